"""The research model turns clusters into families of mechanism, and sorts the papers into them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from papergraft.flows.prompting.questions import (
    Asker,
    Invalid,
    Question,
    Unusable,
    parsed,
    quotes,
    required,
)
from papergraft.flows.prompting.templates import SlotNote
from papergraft.flows.stages.s1_audit.diagnosis import Gap, Lower, Name, Prose
from papergraft.flows.stages.s2_literature.stage import Hit
from papergraft.harness import Json
from papergraft.harness.contracts import Slot

MAX_FAMILIES = 12
BATCH = 15
MIN_QUOTED_WORDS = 4

Clusters = Sequence[tuple[str, Sequence[Hit]]]


class Family(BaseModel):
    name: Name
    definition: Prose
    groups: list[int] = []  # The clusters that it draws on, from 1.
    provided: Annotated[str, Field(max_length=800)] | None = None


class _Families(BaseModel):
    families: Annotated[list[Family], Field(max_length=MAX_FAMILIES)]


class _Verdict(BaseModel):
    paper: int
    kind: Annotated[Literal["method", "survey", "benchmark", "other"], Lower]
    family: str | None = None
    quotation: str | None = None
    mends: int | None = None
    promise: int | None = None


class _Verdicts(BaseModel):
    papers: list[_Verdict]


class Placing(NamedTuple):
    """A paper's family and the words that show it, or else why it has none."""

    family: str | None
    reason: str
    mends: int | None = None  # The place of a gap.
    promise: int | None = None  # From 0 to 3, that its method would mend that gap.


def name_families(
    asker: Asker, clusters: Mapping[Slot, Clusters], slots: Mapping[Slot, SlotNote]
) -> dict[Slot, list[Family]]:
    def parse(text: str) -> list[Family]:
        families = parsed(text, _Families).families
        if len({family.name for family in families}) < len(families):
            raise Invalid("two families have the same name; merge them")
        return families

    questions = []
    for slot, groups in clusters.items():
        room = min(1200, asker.chars * 2 // 3 // sum(len(hits) for _, hits in groups))
        shown = [
            {"label": label, "papers": "\n".join(f"- {h.title}. {h.abstract}"[:room] for h in hits)}
            for label, hits in groups
        ]
        values = {"slot": slots[slot], "clusters": shown, "most": MAX_FAMILIES}
        questions.append(Question("families", slot, values, parse))
    answers = zip(clusters, asker.each(questions), strict=True)
    return {slot: required([answer])[0] for slot, answer in answers}


def place_papers(
    asker: Asker,
    hits: Mapping[Slot, Sequence[Hit]],
    families: Mapping[Slot, Sequence[Family]],
    slots: Mapping[Slot, SlotNote],
    gaps: Sequence[Gap] = (),
    model: str = "",
) -> dict[tuple[Slot, str], Placing]:
    """A paper whose quotation is not in its abstract is asked about once more, then left out."""
    placings = {(s, h.id): Placing(None, "no family fits") for s in families for h in hits[s]}
    waiting = {slot: list(hits[slot]) for slot in families if families[slot]}
    size = max(1, min(BATCH, asker.chars // 4000))
    for again in ("", ", again"):
        batches = [
            (s, n, w[n : n + size]) for s, w in waiting.items() for n in range(0, len(w), size)
        ]
        questions = []
        for slot, start, batch in batches:
            listing = "\n".join(f"- {f.name}: {f.definition}" for f in families[slot])
            values: Json = {"slot": slots[slot], "families": listing, "papers": batch}
            values |= {"gaps": gaps, "model": model}
            subject = f"{slot}, from paper {start + 1}{again}"
            questions.append(Question("assign", subject, values, partial(_parse, len(batch))))
        answers, waiting = asker.each(questions), {}
        if not again:
            required(answers)
        for (slot, _, batch), verdicts in zip(batches, answers, strict=True):
            for place, hit in enumerate(batch):
                verdict = None if isinstance(verdicts, Unusable) else verdicts[place]
                if placing := _verified(verdict, hit, families[slot]):
                    placings[slot, hit.id] = placing
                else:
                    placings[slot, hit.id] = Placing(None, "no quotation could be verified")
                    waiting.setdefault(slot, []).append(hit)
    return placings


def _parse(count: int, text: str) -> list[_Verdict]:
    verdicts = sorted(parsed(text, _Verdicts).papers, key=lambda verdict: verdict.paper)
    if [verdict.paper for verdict in verdicts] != list(range(1, count + 1)):
        raise Invalid(f"give one entry for each paper, numbered from 1 to {count}")
    return verdicts


def _verified(verdict: _Verdict | None, hit: Hit, families: Sequence[Family]) -> Placing | None:
    if verdict is None:
        return None
    if verdict.kind != "method":
        return Placing(None, "no family fits" if verdict.kind == "other" else f"a {verdict.kind}")
    name, quotation = " ".join((verdict.family or "").lower().split()), verdict.quotation or ""
    known = any(family.name == name for family in families)
    shown = len(quotation.split()) >= MIN_QUOTED_WORDS and quotes(quotation, hit.abstract)
    mends = verdict.mends - 1 if verdict.mends else None
    return Placing(name, quotation[:300], mends, verdict.promise) if known and shown else None
