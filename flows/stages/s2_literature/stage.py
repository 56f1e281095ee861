"""Turn the audit into search phrases, and retrieve each slot's papers."""

from collections import defaultdict

from papergraft.config import Record
from papergraft.flows.papers.pool import Paper, Pool, pooled
from papergraft.flows.prompting.questions import RESEARCH, Asker, Voice
from papergraft.flows.prompting.templates import SlotNote
from papergraft.flows.stages.s1_audit.diagnosis import Gap
from papergraft.harness.contracts import Slot
from papergraft.helpers.text import counted
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Service, Stage

from .queries import Queries, fixed_queries, on_topic, phrase_scores, word_scores, written_queries

SEARCH_ARXIV = Service("arxiv", list[str], list[list[Paper]])


class Inputs(Record):
    slots: dict[Slot, SlotNote]
    pool: Pool | None  # None is live arXiv.
    retrieve: int  # Papers for each slot.
    modes: dict[str, int] = {}
    gaps: list[Gap] = []
    phrases: list[str] = []  # The user's own, in place of any others.
    voice: Voice | None = None


class Hit(Paper):
    rank: int  # 0 is the slot's best.


class Literature(Record):
    pool: int
    skipped: int
    unreadable: dict[str, str] = {}
    queries: dict[Slot, list[str]]
    hits: dict[Slot, list[Hit]]
    considered: list[str] = []  # Every paper in the pool.
    notice: str = ""  # Why a sweep went on without this stage.

    @property
    def retrieved(self) -> int:
        return len({hit.id for hits in self.hits.values() for hit in hits})

    def __str__(self) -> str:
        if self.notice:
            return self.notice
        skipped = (f"Skipped {name}: {reason}." for name, reason in self.unreadable.items())
        return "\n  ".join(
            [f"Retrieved {self.retrieved} of {counted(self.pool, 'paper')}.", *skipped]
        )


def run(inputs: Inputs, ask: Ask) -> Literature:
    queries = _queries(inputs, ask)
    phrases = list(dict.fromkeys(phrase for each in queries.values() for phrase in each))
    # Each phrase has a request and a quota of its own, so no cap can skip the later ones.
    found = {} if inputs.pool else dict(zip(phrases, SEARCH_ARXIV.ask(ask, phrases), strict=True))
    pool = inputs.pool or pooled([paper for each in found.values() for paper in each])
    # Someone chose each paper of a small curated pool, so none is left out.
    chosen = bool(inputs.pool) and len(pool.papers) <= inputs.retrieve and not inputs.phrases
    papers = {p.id: p for p in pool.papers if chosen or inputs.phrases or p.file or on_topic(p)}
    scores = phrase_scores(list(papers.values()), phrases)
    for phrase, each in found.items():
        # arXiv stems words in its own way, so its matches count even where ours do not.
        scores[phrase] = {p.id: 0.1 for p in each if p.id in papers} | scores[phrase]

    totals: dict[str, dict[Slot, float]] = defaultdict(lambda: dict.fromkeys(queries, 0.0))
    for slot, weights in queries.items():
        for phrase, weight in weights.items():
            for name, score in scores[phrase].items():
                totals[name][slot] += weight * score
        for name, score in word_scores(pool.papers * chosen, weights).items():
            totals[name][slot] += score / 100
    home = {name: max(each, key=each.__getitem__) for name, each in totals.items()}

    hits = {}
    for slot, weights in queries.items():
        # A research model can tell which slots a paper suits, where there are few enough to ask.
        ours = {name for name in home if home[name] == slot or (chosen and inputs.voice)}
        # Phrases take turns, a weightier one more often, so that none crowds the others out.
        turns = []
        for phrase, weight in weights.items():
            names = [name for name in scores[phrase] if name in ours]
            names.sort(key=lambda name: (-scores[phrase][name] - totals[name][slot] / 4, name))
            turns += [((place + 1) / weight, name) for place, name in enumerate(names)]
        rest = sorted(ours, key=lambda name: (-totals[name][slot], name))
        best = list(dict.fromkeys([*(name for _, name in sorted(turns)), *rest]))[: inputs.retrieve]
        hits[slot] = [Hit(**papers[name].model_dump(), rank=n) for n, name in enumerate(best)]
    return Literature(
        pool=len(pool.papers),
        skipped=pool.skipped if inputs.pool else 0,
        unreadable=pool.unreadable,
        queries={slot: list(weights) for slot, weights in queries.items()},
        hits=hits,
        considered=[paper.id for paper in pool.papers],
    )


def _queries(inputs: Inputs, ask: Ask) -> Queries:
    if inputs.phrases:
        return {slot: dict.fromkeys(inputs.phrases, 1.0) for slot in inputs.slots}
    if inputs.voice is None:
        return {
            slot: each for slot, each in fixed_queries(inputs.modes).items() if slot in inputs.slots
        }
    return written_queries(Asker(inputs.voice, ask), inputs.gaps, inputs.slots)


STAGE = Stage("literature", run, Inputs, Literature, (SEARCH_ARXIV, RESEARCH))
