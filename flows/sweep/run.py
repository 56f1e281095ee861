"""The stages of one sweep. Each takes the results of earlier ones, and stores its own.

A stage that has finished is read back from the ledger, which is how a sweep resumes.
`orchestration/flow.py` calls them in order.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeVar

from papergraft.flows.canary.memory import production_traces
from papergraft.flows.prompting.research import Research
from papergraft.flows.stages import STAGES
from papergraft.flows.stages.context import Part, StageContext
from papergraft.flows.stages.s1_audit.host import run_audit
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stages.s2_literature.stage import Literature
from papergraft.flows.stages.s3_topics.stage import Topics
from papergraft.flows.stages.s4_implement import host as modules
from papergraft.flows.stages.s4_implement.host import Brief, Findings
from papergraft.flows.stages.s4_implement.host_edits import write_edits
from papergraft.flows.stages.s4_implement.records import Attempt, WrittenEdit
from papergraft.flows.stages.s4_implement.shortlist import Shortlist
from papergraft.flows.stages.s5_checks.host import CandidatePool, EditChecks
from papergraft.flows.stages.s5_checks.stage import Checks
from papergraft.flows.stages.s6_crossover.host import fitted_finalist, run_crossover
from papergraft.flows.stages.s6_crossover.host_drafts import best_draft
from papergraft.flows.stages.s6_crossover.records import Search
from papergraft.flows.stages.s7_promote.stage import Decision
from papergraft.flows.stages.s7_promote.unconfirmed import Unconfirmed
from papergraft.flows.sweep import stored
from papergraft.flows.sweep.briefing import Briefing
from papergraft.flows.sweep.evidence import Evidence, harness_of, seen_in
from papergraft.flows.sweep.generations import Generations
from papergraft.flows.sweep.inputs import SweepInputs
from papergraft.flows.sweep.needs import literature_if_possible, topics_if_possible
from papergraft.flows.sweep.plan import PLAN, Plan, plan
from papergraft.flows.sweep.results import design, read_result
from papergraft.flows.sweep.reviews import Approvals
from papergraft.flows.sweep.verdict import Deciding
from papergraft.flows.traces.trace import Trace
from papergraft.gateway.meter import Amount
from papergraft.harness.bundle import Bundle, Entry
from papergraft.helpers.progress import watcher
from papergraft.ledger import Store, SweepRow
from papergraft.sandbox.episodes.batches import BatchRunner

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class Lineage:
    """What the generations so far hand on to the next one, or to the gate."""

    harness: Bundle  # The last finalist, or else the champion.
    generations: Generations
    tried_papers: list[str]
    finished: int = 0  # Generations.
    goes_on: bool = True
    # The gate compares with the first champion, so all generations share one `max_trade`.
    traded: dict[str, float] = field(default_factory=dict)
    search: Search = field(default_factory=Search)  # The last one.
    edits: list[tuple[WrittenEdit, Search]] = field(default_factory=list)
    context: StageContext | None = None  # The last generation's.


class Audited(NamedTuple):
    """A generation's audit, with the episodes that it rests on, which later stages read too."""

    audit: Audit
    lineage: Lineage
    context: StageContext
    edit_checks: EditChecks


class Checked(NamedTuple):
    checks: Checks
    genes: dict[str, Part]  # The champion's parts, and the candidates that passed.


class Sweep:
    def __init__(self, inputs: SweepInputs, row: SweepRow, runner: BatchRunner) -> None:
        self.inputs, self.row, self._runner = inputs, row, runner
        self._gateway, self._store = runner.gateway, Store(inputs.project.ledger, row.id)
        self._first = inputs.episodes(runner, inputs.champion, inputs.tasks)
        self._evidence = Evidence(inputs, self._first, row.id)

    def start(self) -> Lineage:
        inputs, store = self.inputs, self._store
        store.remember(*stored.ORIGIN, inputs.origin)
        read = partial(production_traces, inputs.project, inputs.champion, inputs.tasks)
        self._first.production = store.remember("production", list[Trace], read)
        store.remember(*stored.SEEN, partial(seen_in, inputs, self._first.production))
        return Lineage(inputs.champion, inputs.generations, inputs.memory.tried)

    def new_tasks(self, lineage: Lineage) -> Lineage:
        """Between two generations, let a study change the tasks."""
        return replace(lineage, generations=lineage.generations.advanced(self._context(lineage)))

    def audit(self, lineage: Lineage) -> Audited:
        context = self._context(lineage)
        episodes = context.episodes
        if lineage.generations.count > 1:
            log.info("Generation %d of up to %d", lineage.finished + 1, lineage.generations.count)

        def audited() -> Audit:
            statuses = [result.status for result in episodes.champion_results]
            live = [trace.status for trace in episodes.production]
            found = run_audit(context.research, [*statuses, *live], episodes.trace)
            counts = {"production": len(live), "production_failed": live.count("failed")}
            return found.model_copy(update=counts)

        audit = self._stage(context.store, stored.AUDIT, audited)
        context = replace(context, has_few_tasks=not self._plan().searches)
        self._weigh_earlier_change()
        return Audited(audit, lineage, context, EditChecks(context))

    def literature(self, audited: Audited) -> Literature:
        search = partial(literature_if_possible, audited.context.research, audited.audit)
        if self._confirmed():  # Nothing will be written, so the papers are left for the next sweep.
            notice = "An earlier change was confirmed, so this sweep read no papers."
            search = partial(Literature, pool=0, skipped=0, queries={}, hits={}, notice=notice)
        return self._stage(audited.context.store, stored.LITERATURE, search)

    def topics(self, audited: Audited, literature: Literature) -> Topics:
        known = [entry.card.paper_id for entry in self.inputs.candidates.values()]
        known += audited.lineage.tried_papers
        research = audited.context.research
        cluster = partial(topics_if_possible, research, literature, known, audited.audit)
        return self._stage(audited.context.store, stored.TOPICS, cluster)

    def briefs(self, audited: Audited, literature: Literature, topics: Topics) -> list[Brief]:
        """Begin the implement stage, and say which modules are to be written."""
        inputs, context = self.inputs, audited.context
        self._begin(context.store, stored.IMPLEMENT.name)
        is_done = context.store.has(stored.IMPLEMENT.name) or self._confirmed()
        if is_done or not inputs.project.config.models.coding:
            return []
        taken = [*inputs.candidates, *(attempt.name for attempt in inputs.memory.carried)]
        return modules.briefs(context, Findings(audited.audit, literature, topics), taken)

    def write(self, audited: Audited, brief: Brief) -> Attempt:
        return modules.write_once(audited.context, brief)

    def implement(
        self, audited: Audited, literature: Literature, topics: Topics, written: list[Attempt]
    ) -> Shortlist:
        """End the implement stage: write the edits, and list every candidate."""
        context, memory = audited.context, self.inputs.memory
        found = Findings(audited.audit, literature, topics)

        def listed() -> Shortlist:
            if change := self._confirmed():
                return change.shortlist
            offered, earlier = self.inputs.candidates, audited.lineage.edits
            shortlist = modules.run_shortlist(
                context, found, offered, memory.carried, written, memory.declined
            )
            edits = write_edits(
                context, found, audited.edit_checks, memory.carried_edits, earlier, memory.declined
            )
            return shortlist.model_copy(update={"edits": edits})

        return self._result(context.store, stored.IMPLEMENT, listed)

    def approvals(self, audited: Audited, shortlist: Shortlist) -> Approvals:
        config, store = self.inputs.project.config, audited.context.store
        unread = (
            [] if self._confirmed() else shortlist.attempts
        )  # That was read when it was frozen.
        return Approvals(unread, config, store, self._gateway.meter)

    def checks(self, audited: Audited, shortlist: Shortlist, allowed: dict[str, Entry]) -> Checked:
        """Check the candidates. Of the modules that a model wrote, only the `allowed` are run."""
        if change := self._confirmed():  # It passed them then, and has not changed since.
            passed = partial(Checks, findings={gene: [] for gene in change.genome})
            return Checked(self._stage(audited.context.store, stored.CHECKS, passed), {})
        entries = self.inputs.candidates | allowed
        edits = {written.name: written.subject for written in shortlist.edits}
        pool = CandidatePool(audited.context, entries, audited.audit, edits)
        check = partial(pool.check, shortlist.names, shortlist.exposed, audited.edit_checks)
        checks = self._stage(audited.context.store, stored.CHECKS, check)
        return Checked(checks, pool.genes(checks))

    def crossover(self, audited: Audited, shortlist: Shortlist, checked: Checked) -> Lineage:
        context, old, genes = audited.context, audited.lineage, checked.genes

        def searched() -> Search:
            if change := self._confirmed():
                return Search(finalist=change.genome, searched=False)
            if context.has_few_tasks:
                return best_draft(context, genes, audited.audit, self._may_be_frozen)
            search = run_crossover(context, genes, audited.audit, self._plan().search, old.traded)
            return old.generations.reviewed(context, search, genes, old.traded)

        search = self._stage(context.store, stored.CROSSOVER, searched)
        has_gained = search.finalist is not None and search.retained is not False
        # After no gain, new tasks may still bring one, and so may revised edits.
        may_gain = has_gained or old.generations.tasks_change or bool(self.inputs.editable)
        new = replace(
            old,
            finished=old.finished + 1,
            goes_on=may_gain and search.searched and old.finished + 1 < old.generations.count,
            tried_papers=[*old.tried_papers, *(each.order.paper_id for each in shortlist.attempts)],
            search=search,
            context=context,
            edits=[*old.edits, *((edit, search) for edit in shortlist.edits)],
        )
        if search.finalist is None:
            return new
        if change := self._confirmed():
            return replace(new, harness=harness_of(self._store.ledger, change))
        chosen = context.episodes.harness(genes[name] for name in search.finalist)
        return replace(new, harness=fitted_finalist(context, chosen), traded=search.trades)

    def promote(self, lineage: Lineage) -> Decision:
        store, plan = self._store, self._plan()
        store.remember("gate opened", bool, lambda: True)
        self._gateway.meter.set_aside(Amount())
        deciding = Deciding(
            self.inputs, self.row, self._first, self._evidence, plan, lineage.harness
        )
        decision = self._stage(store, stored.PROMOTE, deciding.decision)
        lineage.generations.save(self.row.id)
        result = read_result(store.ledger, self.row)
        if result.promoted:
            store.remember(*stored.CONTRIBUTIONS, partial(deciding.contributions, result))
        elif lineage.context:
            store.remember(*stored.BRIEF, Briefing(lineage.context, result.generations[-1]).brief)
        return decision

    def _weigh_earlier_change(self) -> None:
        """It comes first, as nothing more need be written if it is confirmed."""
        change, evidence = self.inputs.memory.unconfirmed, self._evidence
        if change and change.state == "waiting" and not evidence.can_be_run(change):
            news = (
                f"{change.branch} was not tested, as only one paper was tried, or a file that it "
                "edits has uncommitted changes."
            )
            self._store.remember(
                *stored.WEIGHED, lambda: change.model_copy(update={"news": [news]})
            )
        elif change and change.state != "ended" and evidence.can_be_run(change):
            trials = self._plan().fresh_trials
            self._gateway.stage = stored.PROMOTE.name
            self._gateway.meter.set_aside(Amount())
            self._store.remember(
                *stored.WEIGHED, lambda: evidence.weighed(evidence.carried(change), trials)
            )
            self._plan()

    def _may_be_frozen(self, harness: Bundle) -> bool:
        """Not if it was dropped or proposed before, as it would then keep out every other draft."""
        memory = self.inputs.memory
        earlier = self._store.find(*stored.WEIGHED) or memory.unconfirmed
        return design(harness) not in [*memory.proposed, *(earlier.ruled_out if earlier else ())]

    def _confirmed(self) -> Unconfirmed | None:
        """An earlier sweep's change, if this one's fresh tasks have confirmed it."""
        change = self._store.find(*stored.WEIGHED)
        return change if change and change.state == "confirmed" else None

    def _plan(self) -> Plan:
        """The plan by the champion's measured episodes. It sets the gate's budget aside."""
        settled = self._store.remember(
            *PLAN, partial(plan, self.inputs, self._first.champion_results)
        )
        if not self._store.has("gate opened"):
            self._gateway.meter.set_aside(settled.gate_share)
        return settled

    def _context(self, lineage: Lineage) -> StageContext:
        inputs, parent, episodes = self.inputs, lineage.harness, self._first
        if lineage.finished:
            episodes = inputs.episodes(self._runner, parent, lineage.generations.tasks)
            episodes.production = self._first.production
        research = Research(inputs.papers, self._gateway, parent, episodes.texts, episodes.traces)
        store = replace(self._store, generation=lineage.finished + 1)
        return StageContext(inputs.project, parent, episodes, research, store, inputs.editable)

    def _stage(self, store: Store, key: stored.Key[T], compute: Callable[[], T]) -> T:
        self._begin(store, key.name)
        return self._result(store, key, compute)

    def _begin(self, store: Store, stage: str) -> None:
        """Announce a stage, and book what is spent from now on to it."""
        self._gateway.stage = stage
        log.info("[%d/%d] %s", STAGES.index(stage) + 1, len(STAGES), stage)
        each, count = len(STAGES) - 1, self.inputs.generations.count  # The gate comes only once.
        before = count - 1 if stage == STAGES[-1] else store.generation - 1
        place, whole = before * each + STAGES.index(stage), count * each + 1
        watcher.get().begin(f"The {stage} stage", place / whole, (place + 1) / whole)

    def _result(self, store: Store, key: stored.Key[T], compute: Callable[[], T]) -> T:
        """Read a stage's result from the ledger, or else compute and store it. Log its summary."""
        result = store.remember(*key, compute)
        summary, _, details = str(result).partition("\n")
        is_empty = isinstance(result, Literature) and not result.pool and not result.notice
        if is_empty and self.inputs.memory.seen:
            summary = "Earlier sweeps had already read every paper."
        log.info("  %s", summary)
        if details:  # These can quote a trace, and only warnings stay out of Prefect's log.
            log.warning("%s", details)
        return result
