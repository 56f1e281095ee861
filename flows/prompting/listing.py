"""The research model lists the personal values in the texts of some traces.

Each request also holds a made-up person. A reply that misses them is not trusted.
"""

from collections.abc import Iterator
from functools import partial

from pydantic import BaseModel, ConfigDict

from papergraft.config import Record
from papergraft.harness.stand_ins import Kind, Personal
from papergraft.harness.words import folded_words, is_unspaced
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Stage

from .questions import RESEARCH, Asker, Invalid, Question, Unusable, Voice, parsed

BATCH_CHARS, BATCH_SIZE = 24_000, 200
DECOY = "could you send it on to tamsin okorafe instead, she has to collect her warfarin that day"
_DECOY_WORDS = {"tamsin", "okorafe", "warfarin"}


class Inputs(Record):
    texts: list[str]
    voice: Voice


class Lists(Record):
    values: list[list[Personal] | None]  # For each text. None where the model gave no usable list.


class _Reply(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, extra="forbid")

    names: list[str]
    addresses: list[str] = []
    birth_dates: list[str] = []
    health: list[str] = []
    ids: list[str] = []
    other: list[str] = []

    def values(self) -> list[Personal]:
        kinds: dict[Kind, list[str]] = {
            "name": self.names,
            "address": self.addresses,
            "birth date": self.birth_dates,
            "health": self.health,
            "id": self.ids,
            "other": self.other,
        }
        return [Personal(value, kind) for kind, values in kinds.items() for value in values]


def run(inputs: Inputs, ask: Ask) -> Lists:
    asker = Asker(inputs.voice, ask)
    batches = list(_batches(inputs.texts, min(BATCH_CHARS, asker.chars // 3)))
    questions = []
    for number, batch in enumerate(batches, 1):
        # Late in the request, where a model that has tired would miss it.
        place = 3 * len(batch) // 4
        values = {"texts": [*batch[:place], DECOY, *batch[place:]]}
        questions.append(Question("people", f"part {number}", values, partial(_parse, batch)))
    lists: list[list[Personal] | None] = []
    for batch, answer in zip(batches, asker.each(questions), strict=True):
        lists += [None] * len(batch) if isinstance(answer, Unusable) else answer
    return Lists(values=lists)


def _batches(texts: list[str], chars: int) -> Iterator[list[str]]:
    batch: list[str] = []
    for text in texts:
        if batch and (len(batch) == BATCH_SIZE or sum(map(len, batch)) + len(text) > chars):
            yield batch
            batch = []
        batch.append(text)
    yield batch


def _parse(batch: list[str], reply: str) -> list[list[Personal]]:
    """Each text gets the values that it has a word of."""
    words = {each: set(folded_words(each.value)) for each in parsed(reply, _Reply).values()}
    if not set().union(*words.values()) >= _DECOY_WORDS:
        raise Invalid("it misses some names or health details. Read every text again, to its end")

    def values_in(text: str) -> list[Personal]:
        held = set(folded_words(text))
        return [
            each
            for each in words
            if words[each] & held or (is_unspaced(each.value) and each.value in text)
        ]

    return list(map(values_in, batch))


STAGE = Stage("people", run, Inputs, Lists, (RESEARCH,), runs_anywhere=True)
