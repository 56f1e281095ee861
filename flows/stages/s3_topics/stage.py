"""Cluster each slot's papers, and choose a few that differ and would mend a failure."""

import re
from collections.abc import Collection
from itertools import zip_longest

import numpy as np

from papergraft.config import Record
from papergraft.flows.prompting.questions import RESEARCH, Asker, Voice
from papergraft.flows.prompting.templates import SlotNote
from papergraft.flows.stages.s1_audit.diagnosis import Gap
from papergraft.flows.stages.s2_literature.stage import Hit
from papergraft.harness.contracts import Slot
from papergraft.helpers.text import counted
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import EMBED, Stage

from .clustering import cluster
from .families import Placing, name_families, place_papers

_NO_MECHANISM = re.compile(r"survey|benchmark|bench\b|\breview\b|^position\b", re.I)
PAPERS_FOR_A_GAP, LEAST_PROMISE = 2, 2


class Inputs(Record):
    hits: dict[Slot, list[Hit]]
    choose: int  # Papers for each slot.
    slots: dict[Slot, SlotNote] = {}
    known: list[str] = []  # Papers that already have a module.
    voice: Voice | None = None
    gaps: list[Gap] = []  # The failures to choose papers for. With none, the largest topics decide.
    model: str = ""  # The task model, in words.


class Member(Record):
    id: str
    title: str
    chosen: bool = False
    quotation: str = ""  # Found in its abstract.
    point: tuple[float, float] = (0, 0)  # On the slot's map.
    mends: int | None = None  # The place of the gap that its method would mend.
    promise: int | None = None  # From 0 to 3. None if no model has judged it.


class Topic(Record):
    slot: Slot
    label: str
    papers: list[Member]  # In retrieval order.
    centre: list[float]
    definition: str = ""
    provided: str = ""  # How the champion already does this. If it does, no paper is chosen.


class Screened(Record):
    slot: Slot
    id: str
    reason: str


class Topics(Record):
    topics: list[Topic]  # Within a slot, the largest first.
    screened: list[Screened] = []
    notice: str = ""  # Why a sweep went on without this stage.

    def __str__(self) -> str:
        chosen = sum(paper.chosen for topic in self.topics for paper in topic.papers)
        said = f"Chose {counted(chosen, 'paper')} from {counted(len(self.topics), 'topic')}."
        return self.notice or said


def run(inputs: Inputs, ask: Ask) -> Topics:
    hits = {
        s: sorted(each, key=lambda h: (h.rank, h.id)) for s, each in inputs.hits.items() if each
    }
    texts = {h.id: f"{h.title}. {h.abstract}" for each in hits.values() for h in each}
    vectors = dict(zip(texts, EMBED.ask(ask, list(texts.values())), strict=True))
    points = {slot: _flattened({h.id: vectors[h.id] for h in each}) for slot, each in hits.items()}

    def topic(slot: Slot, label: str, members: dict[str, Placing], **more: str) -> Topic:
        centre = np.mean([vectors[name] for name in members], axis=0)
        papers = [
            Member(
                id=h.id,
                title=h.title,
                quotation=members[h.id].reason,
                point=points[slot][h.id],
                mends=members[h.id].mends,
                promise=members[h.id].promise,
            )
            for h in hits[slot]
            if h.id in members
        ]
        unit = (centre / np.linalg.norm(centre)).round(4).tolist()
        return Topic(slot=slot, label=label, papers=papers, centre=unit, **more)

    clusters = {}
    for slot, each in hits.items():
        # Titles name mechanisms best, so they count three times in a topic's label.
        found = cluster(
            [f"{h.title}. " * 2 + texts[h.id] for h in each], [vectors[h.id] for h in each]
        )
        clusters[slot] = [(label, [each[n] for n in members]) for label, members in found]

    screened = []
    if inputs.voice is None:
        topics = [
            topic(slot, label, {hit.id: Placing(label, "") for hit in members})
            for slot, groups in clusters.items()
            for label, members in groups
        ]
    else:
        asker = Asker(inputs.voice, ask)
        families = name_families(asker, clusters, inputs.slots)
        placed = place_papers(asker, hits, families, inputs.slots, inputs.gaps, inputs.model)
        topics = [
            topic(slot, f.name, members, definition=f.definition, provided=f.provided or "")
            for slot, each in families.items()
            for f in each
            if (
                members := {n: p for (s, n), p in placed.items() if (s, p.family) == (slot, f.name)}
            )
        ]
        screened = [
            Screened(slot=s, id=n, reason=p.reason) for (s, n), p in placed.items() if not p.family
        ]
    return Topics(topics=_with_choices(topics, hits, inputs), screened=screened)


def _flattened(vectors: dict[str, list[float]]) -> dict[str, tuple[float, float]]:
    """The first two principal components."""
    matrix = np.array(list(vectors.values()))
    left, sizes, _ = np.linalg.svd(matrix - matrix.mean(axis=0), full_matrices=False)
    points = np.pad(left * sizes, ((0, 0), (0, 2)))[:, :2].round(3)
    return {name: (x, y) for name, (x, y) in zip(vectors, points.tolist(), strict=True)}


def _with_choices(topics: list[Topic], hits: dict[Slot, list[Hit]], inputs: Inputs) -> list[Topic]:
    marked, taken = [], set(inputs.known)
    is_judged = any(paper.promise is not None for topic in topics for paper in topic.papers)
    for_gaps = _for_gaps(topics, inputs) if inputs.gaps and is_judged else None
    for slot, each in hits.items():
        rank = {hit.id: hit.rank for hit in each}
        ours = [topic for topic in topics if topic.slot == slot]
        ours.sort(key=lambda topic: (-len(topic.papers), rank[topic.papers[0].id]))
        if for_gaps is None:
            chosen = _round_robin([t for t in ours if not t.provided], taken, inputs.choose)
        else:
            chosen = {paper for paper, its_slot in for_gaps.items() if its_slot == slot}
        taken |= chosen
        for topic in ours:
            papers = [p.model_copy(update={"chosen": p.id in chosen}) for p in topic.papers]
            marked.append(topic.model_copy(update={"papers": papers}))
    return marked


def _for_gaps(topics: list[Topic], inputs: Inputs) -> dict[str, Slot]:
    """Each gap in turn takes its most promising paper, from a topic that it has not yet used."""
    offered = [
        (paper, topic, place)
        for topic in topics
        for place, paper in enumerate(topic.papers)
        if (paper.promise or 0) >= LEAST_PROMISE and not topic.provided
    ]
    offered.sort(key=lambda each: (-(each[0].promise or 0), each[2]))
    chosen: dict[str, Slot] = {}
    used: set[tuple[int, Slot, str]] = set()
    titles: set[str] = set()
    for gap in [*range(len(inputs.gaps))] * PAPERS_FOR_A_GAP:
        for paper, topic, _ in offered:
            is_new = paper.id not in inputs.known and paper.title.lower() not in titles
            has_room = [*chosen.values()].count(topic.slot) < inputs.choose
            its_topic = gap, topic.slot, topic.label
            if paper.mends == gap and is_new and has_room and its_topic not in used:
                chosen[paper.id] = topic.slot
                used.add(its_topic)
                titles.add(paper.title.lower())
                break
    return chosen


def _round_robin(topics: list[Topic], taken: Collection[str], count: int) -> set[str]:
    """The best of each topic in turn. With no model, surveys are recognised by their titles."""
    usable = (
        [
            p
            for p in t.papers
            if p.id not in taken and (p.quotation or not _NO_MECHANISM.search(p.title))
        ]
        for t in topics
    )
    by_title: dict[str, str] = {}
    for paper in (paper for turn in zip_longest(*usable) for paper in turn if paper):
        by_title.setdefault(paper.title.lower(), paper.id)
    return set(list(by_title.values())[:count])


STAGE = Stage("topics", run, Inputs, Topics, (EMBED, RESEARCH))
