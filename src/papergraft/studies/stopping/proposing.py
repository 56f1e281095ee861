"""The research model proposes mutations, as data. Certification decides which are real."""

import json
from typing import Annotated

from pydantic import BaseModel, Field

from papergraft.config import Record
from papergraft.flows.prompting.questions import RESEARCH, Asker, Question, Unusable, Voice, parsed
from papergraft.flows.traces.trace import shortened
from papergraft.harness import Json
from papergraft.sandbox.environments import Mutation
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Stage

EACH = 3
MAX_EXAMPLES = 20


class Subject(Record):
    """An evolve task, and how the agent failed on a twin of it."""

    data: Json
    examples: list[Mutation]
    failure: str


class Inputs(Record):
    voice: Voice
    subjects: list[Subject]


class Proposals(Record):
    mutations: list[list[Mutation]]  # For each subject.


class _Proposed(BaseModel):
    kind: Annotated[str, Field(pattern=r"^[a-z]{2,15}([_+][a-z]{2,15}){0,3}$")]
    change: Json
    control: Json
    blocker: Annotated[
        tuple[Annotated[str, Field(pattern=r"\w{3}", max_length=80)], ...],
        Field(min_length=1, max_length=8),
    ]


class _Reply(BaseModel):
    mutations: Annotated[list[_Proposed], Field(max_length=EACH)]


def run(inputs: Inputs, ask: Ask) -> Proposals:
    asker = Asker(inputs.voice, ask)

    def parse(text: str) -> list[Mutation]:
        return [Mutation(**each.model_dump()) for each in parsed(text, _Reply).mutations]

    def question(number: int, subject: Subject) -> Question[list[Mutation]]:
        values = {
            "data": shortened(json.dumps(subject.data), asker.chars // 2),
            "examples": "\n".join(
                json.dumps(vars(each)) for each in subject.examples[:MAX_EXAMPLES]
            ),
            "failure": subject.failure,
            "count": EACH,
        }
        return Question("mutate", f"task {number}", values, parse)

    answers = asker.each([question(*each) for each in enumerate(inputs.subjects, 1)])
    return Proposals(mutations=[[] if isinstance(each, Unusable) else each for each in answers])


STAGE = Stage("pairs", run, Inputs, Proposals, (RESEARCH,))
