"""Reading a sweep's records back, for its reports and for `--json`."""

import logging
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import NamedTuple

from papergraft import plugins
from papergraft.config import Record
from papergraft.flows.git.status import ProposedBranch
from papergraft.flows.stages import STAGES
from papergraft.flows.stages.brief import ResearchBrief
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stages.s2_literature.stage import Literature
from papergraft.flows.stages.s3_topics.stage import Topics
from papergraft.flows.stages.s4_implement.records import Attempt, WrittenEdit
from papergraft.flows.stages.s4_implement.shortlist import Candidate, Shortlist
from papergraft.flows.stages.s5_checks.stage import Checks
from papergraft.flows.stages.s6_crossover.records import Search
from papergraft.flows.stages.s7_promote.contributions import Contributions
from papergraft.flows.stages.s7_promote.stage import Decision
from papergraft.flows.stages.s7_promote.unconfirmed import Unconfirmed
from papergraft.flows.sweep import stored
from papergraft.flows.sweep.pairs import Pair, finalist_pairs
from papergraft.flows.sweep.reviews import Review, read_reviews
from papergraft.flows.sweep.stored import Origin, SweepMemory
from papergraft.harness import Json
from papergraft.harness.bundle import MAIN_ROLE, Bundle, digest
from papergraft.ledger import DamagedFile, Ledger, Spend, Store, SweepRow

log = logging.getLogger(__name__)


def design(bundle: Bundle) -> str:
    """A hash of a harness that leaves out its fitted artifacts."""
    modules = [
        digest([entry.source, entry.full_settings, *({entry.role} - {MAIN_ROLE})])
        for entry in bundle.entries
    ]
    return digest(sorted(modules + [edit.id for edit in bundle.edits]))


class GenerationResult(Record):
    """The results of one generation's six stages."""

    parent: dict[str, str]  # Gene id to module name.
    audit: Audit
    literature: Literature
    topics: Topics
    implement: Shortlist
    checks: Checks
    crossover: Search
    note: str = ""  # From a study.

    def kept(self) -> dict[str, str]:
        """For each gene of the next generation's parent, its id in this one."""
        genome = self.parent if self.crossover.finalist is None else self.crossover.finalist
        return {f"champion.{n}": gene for n, gene in enumerate(genome)}


class Added(NamedTuple):
    candidate: Candidate
    generation: GenerationResult


class Edited(NamedTuple):
    written: WrittenEdit
    generation: GenerationResult


@dataclass(frozen=True)
class SweepResult:
    """All the records of a sweep that has reached its verdict."""

    sweep: SweepRow
    origin: Origin
    generations: list[GenerationResult]
    decision: Decision
    episodes: int
    spend: Spend
    memory: SweepMemory
    branch: str | None
    proposal: ProposedBranch | None
    rechecks: list[Json]
    reviews: dict[str, Review]  # By a generated module's source.
    unconfirmed: Unconfirmed | None
    contributions: Contributions  # It is empty if they were not measured.
    brief: ResearchBrief | None
    pairs: list[Pair]  # The search tasks that both the champion and the finalist ran.

    @property
    def promoted(self) -> bool:
        return bool(self.decision.gate and self.decision.gate.promote)

    @property
    def added(self) -> list[Added]:
        """The finalist's modules that the champion lacks."""
        return [each for each in self._finalist if isinstance(each, Added)]

    @property
    def edits(self) -> list[Edited]:
        return [each for each in self._finalist if isinstance(each, Edited)]

    @property
    def attempts(self) -> list[Attempt]:
        """Of the new modules, those that a model wrote."""
        written = ((c.name, generation.implement.attempts) for c, generation in self.added)
        return [each for name, attempts in written for each in attempts if each.name == name]

    @property
    def changes_modules(self) -> bool:
        return bool(self.added or self.removed)

    @property
    def needs_no_proxy(self) -> bool:
        """Whether the finalist is the user's own agent, with edits and no module."""
        return all(isinstance(each, Edited) for each in self._finalist)

    @property
    def removed(self) -> list[str]:
        held = self.origin.champion_modules
        return [held[gene] for gene in held if gene not in self._finalist]

    @property
    def shortfall(self) -> str:
        """What to say of a search that was too small for its failure to mean much."""
        search = self.generations[-1].crossover
        if self.promoted or self.decision.repeats or not search.enough:
            return ""
        return (
            f"With {search.episodes:,} episodes, the search was too small to tell. To find a "
            "module that gains 10 points among these, set [search] episodes to about "
            f"{search.enough * len(self.generations):,}, or try fewer candidates."
        )

    @property
    def waiting(self) -> Unconfirmed | None:
        """The change that is still gathering evidence, if there is one."""
        change = self.unconfirmed
        return change if change and change.state == "waiting" and not self.promoted else None

    @property
    def genome(self) -> tuple[str, ...]:
        """The finalist's genes, as a sweep of one generation would name them."""
        return tuple(each if isinstance(each, str) else each[0].name for each in self._finalist)

    @property
    def new_genes(self) -> list[tuple[str, GenerationResult]]:
        """The name of each new module and edit, with the generation that chose it."""
        modules = [(candidate.name, generation) for candidate, generation in self.added]
        return modules + [(written.name, generation) for written, generation in self.edits]

    @cached_property
    def _finalist(self) -> list[Added | Edited | str]:
        held: dict[str, Added | Edited | str] = {
            gene: gene for gene in self.origin.champion_modules
        }
        for generation in self.generations:
            held |= {c.name: Added(c, generation) for c in generation.implement.candidates}
            held |= {each.name: Edited(each, generation) for each in generation.implement.edits}
            held = {new: held[old] for new, old in generation.kept().items()}
        return list(held.values())


def read_result(ledger: Ledger, sweep: SweepRow, decision: Decision | None = None) -> SweepResult:
    """With a `decision`, as it would be if that were stored."""
    whole = Store(ledger, sweep.id)
    origin = whole.get(*stored.ORIGIN)
    parent, generations = origin.champion_modules, []
    for store in whole.generations():
        stages = {name: store.get(name, Json) for name in STAGES[:-1]}
        found = {**stages, "parent": parent, "note": " ".join(plugins.NOTE.answers(store))}
        generations.append(GenerationResult.model_validate(found))
        parent = {new: parent.get(old, old) for new, old in generations[-1].kept().items()}
    unconfirmed = whole.find(*stored.UNCONFIRMED) or whole.find(*stored.WEIGHED)
    memory = whole.get(*stored.MEMORY)
    skipped = (stage.notice for each in generations for stage in (each.literature, each.topics))
    notices = [*memory.notices, *dict.fromkeys(filter(None, skipped))]
    notices += unconfirmed.news if unconfirmed else []
    attempts = [attempt for each in generations for attempt in each.implement.attempts]
    reviews = read_reviews(ledger) if attempts else {}
    for attempt in attempts:
        review = reviews.get(attempt.source)
        if review and not review.is_approved and review.sweep < sweep.id:
            notices.append(
                f"{review.name} was rejected in sweep {review.sweep}, so it is left out. To be "
                "asked again, list it in [candidates] reconsider."
            )
    return SweepResult(
        sweep=sweep,
        origin=origin,
        generations=generations,
        decision=decision or whole.get(*stored.PROMOTE),
        episodes=ledger.episode_count(sweep.id),
        spend=ledger.spend(sweep.id),
        memory=memory.model_copy(update={"notices": notices}),
        branch=whole.find(*stored.BRANCH),
        proposal=whole.find(*stored.PROPOSAL),
        rechecks=ledger.note(sweep.id, "rechecks") or [],
        reviews=reviews,
        unconfirmed=unconfirmed,
        contributions=whole.find(*stored.CONTRIBUTIONS) or Contributions(),
        brief=whole.find(*stored.BRIEF),
        pairs=finalist_pairs(ledger, sweep.id),
    )


def summary(ledger: Ledger, sweep: SweepRow) -> Json:
    """A sweep as `--json` gives it, finished or not, and with what is left if it is damaged."""
    store, damage = Store(ledger, sweep.id), ledger.damage(sweep.id)
    for loss in damage:
        log.warning("%s", loss)
    result, decision = None, None
    if sweep.state == "finished":
        decision = store.salvage(*stored.PROMOTE)
        with suppress(DamagedFile):
            result = read_result(ledger, sweep)
    gate = decision.gate if decision else None
    changed = result if result and result.promoted else None
    attempts = (
        [a for generation in result.generations for a in generation.implement.attempts]
        if result
        else []
    )
    return {
        "sweep": sweep.id,
        "state": sweep.state,
        "started": sweep.started,
        "stages": [name for name in STAGES if ledger.has_record(sweep.id, name)],
        "damage": damage,
        "promoted": bool(gate and gate.promote),
        "branch": store.salvage(*stored.BRANCH),
        "pull_request": ledger.note(sweep.id, "publication"),
        "paused": ledger.note(sweep.id, "paused"),
        "notices": result.memory.notices if result else [],
        "papers": sum(generation.literature.pool for generation in result.generations)
        if result
        else None,
        "added": [each.candidate.name for each in changed.added] if changed else [],
        "edits": [each.written.model_dump() for each in changed.edits] if changed else [],
        "removed": changed.removed if changed else [],
        "written": [
            {**a.order.model_dump(), "status": a.status, "tries": len(a.tries), "tokens": a.tokens}
            for a in attempts
        ],
        "unconfirmed": result.waiting.summary() if result and result.waiting else None,
        "contributions": changed.contributions.model_dump() if changed else None,
        "brief": result.brief.model_dump() if result and result.brief else None,
        "episodes": ledger.episode_count(sweep.id),
        "gate": gate.model_dump() if gate else None,
        "metrics": decision.metrics() if decision else {},
        "confirm_uses": decision.uses if decision else None,
        "spend": asdict(ledger.spend(sweep.id)),
    }
