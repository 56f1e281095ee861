"""Reading a sweep's records back, for its reports and for `--json`."""

import logging
import math
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

from papergraft import plugins
from papergraft.config import Record
from papergraft.flows.git.status import ProposedBranch
from papergraft.flows.stages import STAGES
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stages.s2_literature.stage import Literature
from papergraft.flows.stages.s3_topics.stage import Topics
from papergraft.flows.stages.s4_implement.records import WrittenEdit
from papergraft.flows.stages.s4_implement.shortlist import Candidate, Shortlist
from papergraft.flows.stages.s5_checks.stage import Checks
from papergraft.flows.stages.s6_crossover.records import Effect, Search
from papergraft.flows.stages.s7_promote.stage import Decision
from papergraft.flows.sweep import stored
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

    @cached_property
    def contributions(self) -> dict[str, Effect]:
        """The gate's gain, divided among the new modules and edits and, under "", the removals.

        The search's estimates flatter what it chose. Each is corrected in proportion to its
        variance, so that they add up to the gain. With no gate, they stand as they are.
        """
        parts = {name: generation.crossover.effects[name] for name, generation in self.new_genes}
        effects = self.generations[0].crossover.effects
        gone = [g for g in self.origin.champion_modules if g not in self._finalist and g in effects]
        if gone:
            parts[""] = Effect(
                gain=-sum(effects[gene].gain for gene in gone),
                sd=math.hypot(*(effects[gene].sd for gene in gone)),
                episodes=sum(effects[gene].episodes for gene in gone),
            )
        if not (gate := self.decision.gate):
            return parts
        missing = gate.gain - sum(part.gain for part in parts.values())
        gate_sd = (gate.high - gate.low) / (2 * NormalDist().inv_cdf(1 - gate.alpha))
        variances = {name: max(part.sd**2, 1e-12) for name, part in parts.items()}
        found = {}
        for name, part in parts.items():
            share = variances[name] / sum(variances.values())
            sd = math.hypot(part.sd * math.sqrt(1 - share), share * gate_sd)
            found[name] = Effect(gain=part.gain + share * missing, sd=sd, episodes=part.episodes)
        return found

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


def read_result(ledger: Ledger, sweep: SweepRow) -> SweepResult:
    whole = Store(ledger, sweep.id)
    origin = whole.get(*stored.ORIGIN)
    parent, generations = origin.champion_modules, []
    for store in whole.generations():
        stages = {name: store.get(name, Json) for name in STAGES[:-1]}
        found = {**stages, "parent": parent, "note": " ".join(plugins.NOTE.answers(store))}
        generations.append(GenerationResult.model_validate(found))
        parent = {new: parent.get(old, old) for new, old in generations[-1].kept().items()}
    memory = whole.get(*stored.MEMORY)
    skipped = (stage.notice for each in generations for stage in (each.literature, each.topics))
    notices = [*memory.notices, *dict.fromkeys(filter(None, skipped))]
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
        decision=whole.get(*stored.PROMOTE),
        episodes=ledger.episode_count(sweep.id),
        spend=ledger.spend(sweep.id),
        memory=memory.model_copy(update={"notices": notices}),
        branch=whole.find(*stored.BRANCH),
        proposal=whole.find(*stored.PROPOSAL),
        rechecks=ledger.note(sweep.id, "rechecks") or [],
        reviews=reviews,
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
        "episodes": ledger.episode_count(sweep.id),
        "gate": gate.model_dump() if gate else None,
        "metrics": decision.metrics() if decision else {},
        "confirm_uses": decision.uses if decision else None,
        "spend": asdict(ledger.spend(sweep.id)),
    }
