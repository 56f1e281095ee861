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
    Unusable,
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


class Chosen(Record):
    papers: list[list[Reading]]


class _Choice(BaseModel):
    paper: int
    advice: Prose


class _Choices(BaseModel):
    papers: list[_Choice] = Field(max_length=PAPERS)


def run(inputs: Inputs, ask: Ask) -> Chosen:
    """A gap with no usable reply gets no papers, as none is known to address it."""

    def parse(papers: Sequence[Reading], text: str) -> list[Reading]:
        choices = {each.paper: each.advice for each in parsed(text, _Choices).papers}
        if not choices.keys() <= set(range(1, len(papers) + 1)):
            raise Invalid(f"number the papers from 1 to {len(papers)}")
        return [
            papers[number - 1].model_copy(update={"advice": REDACT.ask(ask, advice)})
            for number, advice in choices.items()
        ]

    questions: dict[int, Question[list[Reading]]] = {}
    for place, (gap, papers) in enumerate(zip(inputs.gaps, inputs.papers, strict=True)):
        if papers:
            values = {"gap": gap, "papers": papers, "model": inputs.model, "most": PAPERS}
            questions[place] = Question(
                "reading", f"gap {place + 1}", values, partial(parse, papers)
            )
    replies = Asker(inputs.voice, ask).each([*questions.values()])
    answers = zip(questions, replies, strict=True)
    usable = {place: each for place, each in answers if not isinstance(each, Unusable)}
    return Chosen(papers=[usable.get(place, []) for place in range(len(inputs.gaps))])


STAGE = Stage("reading", run, Inputs, Chosen, (RESEARCH, REDACT))
