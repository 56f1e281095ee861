"""The research model says which papers address each main failure, and what to try from them."""

from collections.abc import Sequence
from functools import partial

from pydantic import BaseModel, Field

from papergraft.config import Record
from papergraft.flows.prompting.questions import (
    REDACT,
    RESEARCH,
    Asker,
    Invalid,
    Question,
    Voice,
    parsed,
)
from papergraft.flows.stages.s1_audit.diagnosis import Gap, Prose
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Stage

PAPERS = 3  # For each failure.


class Reading(Record):
    id: str
    title: str
    abstract: str = ""  # Kept so that a later sweep, which skips this paper, can offer it again.
    advice: str = ""
    outcome: str = ""  # What happened, if it was tried.


class Inputs(Record):
    gaps: list[Gap]
    papers: list[list[Reading]]  # For each gap, those to choose from.
    model: str  # The task model, in words.
    voice: Voice


class Advice(Record):
    first_step: str = ""
    papers: list[Reading] = []


class Advised(Record):
    gaps: list[Advice]


class _Choice(BaseModel):
    paper: int
    advice: Prose


class _Choices(BaseModel):
    first_step: Prose
    papers: list[_Choice] = Field(max_length=PAPERS)


def run(inputs: Inputs, ask: Ask) -> Advised:
    """A gap with no usable reply gets no papers, as none is known to address it."""

    def parse(papers: Sequence[Reading], text: str) -> Advice:
        reply = parsed(text, _Choices)
        choices = {each.paper: each.advice for each in reply.papers}
        if not choices.keys() <= set(range(1, len(papers) + 1)):
            raise Invalid(f"choose only among the {len(papers)} papers, by their numbers")
        chosen = [
            papers[number - 1].model_copy(update={"advice": REDACT.ask(ask, advice)})
            for number, advice in choices.items()
        ]
        return Advice(first_step=REDACT.ask(ask, reply.first_step), papers=chosen)

    questions = []
    for number, (gap, papers) in enumerate(zip(inputs.gaps, inputs.papers, strict=True), 1):
        values = {"gap": gap, "papers": papers, "model": inputs.model, "most": PAPERS}
        questions.append(Question("reading", f"gap {number}", values, partial(parse, papers)))
    replies = Asker(inputs.voice, ask).each(questions)
    return Advised(gaps=[each if isinstance(each, Advice) else Advice() for each in replies])


STAGE = Stage("reading", run, Inputs, Advised, (RESEARCH, REDACT))
