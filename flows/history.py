"""Reading sweeps back from the ledger."""

from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import count, takewhile
from typing import Any, NamedTuple

from papergraft.config import Record
from papergraft.flows.audit.stage import Audit
from papergraft.flows.checks.stage import Checks
from papergraft.flows.coevolution.records import Batch
from papergraft.flows.crossover.records import Search
from papergraft.flows.implement.stage import Candidate, Shortlist
from papergraft.flows.literature.stage import Literature
from papergraft.flows.monthly.records import Memory
from papergraft.flows.origin import Origin
from papergraft.flows.promote.stage import Decision
from papergraft.flows.records import Records
from papergraft.flows.topics.stage import Topics
from papergraft.harness import Json
from papergraft.ledger import Ledger, Spend, SweepRow

STAGES = ("audit", "literature", "topics", "implement", "checks", "crossover", "promote")


class Chapter(Record):
    """One generation."""

    parent: dict[str, str]  # Gene id to module name.
    audit: Audit
    literature: Literature
    topics: Topics
    implement: Shortlist
    checks: Checks
    crossover: Search
    pairs: Batch | None = None

    def kept(self) -> dict[str, str]:
        """For each gene of the next generation's parent, its id in this one."""
        genome = self.parent if self.crossover.finalist is None else self.crossover.finalist
        return {f"champion.{n}": gene for n, gene in enumerate(genome)}


class Added(NamedTuple):
    candidate: Candidate
    chapter: Chapter


@dataclass(frozen=True)
class Story:
    """All the records of a sweep that has reached its verdict."""

    sweep: SweepRow
    origin: Origin
    chapters: list[Chapter]
    decision: Decision
    episodes: int
    spend: Spend
    memory: Memory
    branch: str | None
    rechecks: list[Json]

    @property
    def promoted(self) -> bool:
        return bool(self.decision.gate and self.decision.gate.promote)

    @property
    def added(self) -> list[Added]:
        """The finalist's modules that the champion lacks."""
        return [each for each in self._finalist if isinstance(each, Added)]

    @property
    def removed(self) -> list[str]:
        held = self.origin.champion_modules
        return [held[gene] for gene in held if gene not in self._finalist]

    @cached_property
    def _finalist(self) -> list[Added | str]:
        held: dict[str, Added | str] = {gene: gene for gene in self.origin.champion_modules}
        for chapter in self.chapters:
            held |= {c.card.name: Added(c, chapter) for c in chapter.implement.candidates}
            held = {new: held[old] for new, old in chapter.kept().items()}
        return list(held.values())


def read_story(ledger: Ledger, sweep: SweepRow) -> Story:
    origin = Origin(**ledger.record(sweep.id, "origin"))
    parent, chapters = origin.champion_modules, []
    generations = (Records(ledger, sweep.id, number) for number in count(1))
    for records in takewhile(lambda each: each.get("crossover") is not None, generations):
        stored: dict[str, Any] = {name: records.get(name) for name in (*STAGES[:-1], "pairs")}
        chapters.append(Chapter(parent=parent, **stored))
        parent = {new: parent.get(old, old) for new, old in chapters[-1].kept().items()}
    decision = Decision(**ledger.record(sweep.id, "promote"))
    episodes, spend = ledger.episode_count(sweep.id), ledger.spend(sweep.id)
    memory, branch = Memory(**ledger.record(sweep.id, "memory")), ledger.record(sweep.id, "branch")
    rechecks = ledger.note(sweep.id, "rechecks") or []
    return Story(sweep, origin, chapters, decision, episodes, spend, memory, branch, rechecks)


def summary(ledger: Ledger, sweep: SweepRow) -> Json:
    """A sweep as `--json` gives it, finished or not."""
    story = read_story(ledger, sweep) if sweep.state == "finished" else None
    gate = story.decision.gate if story else None
    changed = story if story and story.promoted else None
    attempts = (
        [a for chapter in story.chapters for a in chapter.implement.attempts] if story else []
    )
    return {
        "sweep": sweep.id,
        "state": sweep.state,
        "started": sweep.started,
        "stages": [name for name in STAGES if ledger.has_record(sweep.id, name)],
        "promoted": changed is not None,
        "branch": ledger.record(sweep.id, "branch"),
        "pull_request": ledger.note(sweep.id, "publication"),
        "paused": ledger.note(sweep.id, "paused"),
        "notices": story.memory.notices if story else [],
        "papers": sum(chapter.literature.pool for chapter in story.chapters) if story else None,
        "added": [each.candidate.card.name for each in changed.added] if changed else [],
        "removed": changed.removed if changed else [],
        "written": [
            {**a.order.model_dump(), "status": a.status, "tries": len(a.tries), "tokens": a.tokens}
            for a in attempts
        ],
        "episodes": ledger.episode_count(sweep.id),
        "gate": gate.model_dump() if gate else None,
        "metrics": story.decision.metrics() if story else {},
        "confirm_uses": story.decision.uses if story else None,
        "spend": asdict(ledger.spend(sweep.id)),
    }
