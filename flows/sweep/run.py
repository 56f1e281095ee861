"""One sweep, from its first audit to its gate. Each stage's result is stored, so it resumes."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from papergraft.errors import InputError
from papergraft.flows.canary.memory import production_traces
from papergraft.flows.prompting.research import Research
from papergraft.flows.stages import STAGES
from papergraft.flows.stages.context import StageContext
from papergraft.flows.stages.s1_audit.host import run_audit
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stages.s2_literature.stage import Literature
from papergraft.flows.stages.s3_topics.stage import Topics
from papergraft.flows.stages.s4_implement.host import Findings, run_implement
from papergraft.flows.stages.s4_implement.host_edits import write_edits
from papergraft.flows.stages.s4_implement.records import Attempt
from papergraft.flows.stages.s4_implement.shortlist import Shortlist
from papergraft.flows.stages.s5_checks.host import CandidatePool
from papergraft.flows.stages.s5_checks.stage import Checks
from papergraft.flows.stages.s6_crossover.host import fitted_finalist, run_crossover
from papergraft.flows.stages.s6_crossover.records import Search
from papergraft.flows.stages.s7_promote.host import examples, run_gate
from papergraft.flows.stages.s7_promote.stage import Decision
from papergraft.flows.sweep.inputs import SweepInputs
from papergraft.flows.sweep.needs import literature_if_possible, require_needs, topics_if_possible
from papergraft.flows.sweep.plan import Plan, plan
from papergraft.flows.sweep.results import Origin, SweepResult, design
from papergraft.flows.sweep.reviews import WAITING, Review, read_reviews
from papergraft.flows.traces.trace import Trace
from papergraft.gateway.meter import Amount
from papergraft.harness.bundle import Bundle, Entry
from papergraft.ledger import Store
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.results import Result

log = logging.getLogger(__name__)

T = TypeVar("T")


class Observer:
    """Who watches a sweep. This one does nothing, and the one for Prefect shows it in a run."""

    def stage(self, name: str, work: Callable[[], T], span: tuple[float, float]) -> T:
        """`span` is the share of the sweep that is done before it, and after it."""
        return work()

    def audited(self, audit: Audit) -> None: ...

    def clustered(self, topics: Topics) -> None: ...

    def searched(self, shortlist: Shortlist, checked: Checks, search: Search) -> None: ...

    def decided(self, result: SweepResult) -> None: ...

    def approved(self, attempts: list[Attempt], generation: int) -> list[str]:
        """The names of the modules that a person allows to be run."""
        raise InputError("[implement] approval needs the Prefect UI. Start `papergraft serve`.")


class Sweep:
    def __init__(
        self, inputs: SweepInputs, number: int, runner: BatchRunner, observer: Observer
    ) -> None:
        self._inputs, self._runner, self._observer = inputs, runner, observer
        self._config, self._gateway = inputs.project.config, runner.gateway
        self._store = Store(inputs.project.ledger, number)
        self._generations = inputs.generations
        self._first = self._context(1, inputs.champion)
        self._tried_papers = list(inputs.memory.tried)
        # The gate compares with the first champion, so all generations share one `max_trade`.
        self._traded: dict[str, float] = {}

    def run(self) -> tuple[Bundle, Decision]:
        """The finalist, which is the champion if nothing beat it, and the verdict."""
        require_needs(self._inputs, self._store)
        self._store.remember("origin", Origin, self._inputs.origin)
        best = self._inputs.champion
        read = partial(production_traces, self._inputs.project, best, self._inputs.tasks)
        self._first.episodes.production = self._store.remember("production", list[Trace], read)
        count, context = self._generations.count, self._first
        for number in range(1, count + 1):
            if count > 1:
                log.info("Generation %d of up to %d", number, count)
            if number > 1:
                before = self._context(number, best)
                self._generations = self._generations.advanced(before, self._extra_step)
                context = self._context(number, best)
            search, best = self._generation(context)
            # Edits that failed are what the next ones are revised from.
            goes_on = self._generations.tasks_change or self._inputs.editable
            if not goes_on and (search.finalist is None or search.retained is False):
                break
        decision = self._stage(self._first, "promote", Decision, lambda: self._gate(best))
        self._generations.save(self._store.sweep)
        return best, decision

    def _extra_step(self, name: str, work: Callable[[], T]) -> T:
        self._gateway.stage = name
        return self._observer.stage(name, work, (0, 0))

    def _generation(self, context: StageContext) -> tuple[Search, Bundle]:
        """The six stages from a parent harness to a finalist, or else to that parent again."""
        inputs, research, episodes = self._inputs, context.research, context.episodes

        def audited() -> Audit:
            statuses = [result.status for result in episodes.champion_results]
            live = [trace.status for trace in episodes.production]
            found = run_audit(research, [*statuses, *live], episodes.trace)
            counts = {"production": len(live), "production_failed": live.count("failed")}
            return found.model_copy(update=counts)

        audit = self._stage(context, "audit", Audit, audited)
        self._observer.audited(audit)
        budget = self._plan().search

        papers = self._stage(
            context, "literature", Literature, lambda: literature_if_possible(research, audit)
        )

        known = [
            *(entry.card.paper_id for entry in inputs.candidates.values()),
            *self._tried_papers,
        ]
        topics = self._stage(
            context, "topics", Topics, lambda: topics_if_possible(research, papers, known, audit)
        )
        self._observer.clustered(topics)

        memory, found = inputs.memory, Findings(audit, papers, topics)

        def write() -> Shortlist:
            modules = run_implement(
                context, inputs.candidates, memory.carried, memory.declined, found
            )
            edits = write_edits(context, found, memory.carried_edits, memory.declined)
            return modules.model_copy(update={"edits": edits})

        shortlist = self._stage(context, "implement", Shortlist, write)
        self._tried_papers += [attempt.order.paper_id for attempt in shortlist.attempts]

        modules = inputs.candidates | self._approved(context, shortlist)
        edits = {written.name: written.subject for written in shortlist.edits}
        candidates = CandidatePool(context, modules, audit, edits)
        check = partial(candidates.check, shortlist.names, shortlist.exposed)
        checked = self._stage(context, "checks", Checks, check)
        genes = candidates.genes(checked)

        def searched() -> Search:
            search = run_crossover(context, genes, audit, budget, self._traded)
            return self._generations.reviewed(context, search, genes, self._traded)

        search = self._stage(context, "crossover", Search, searched)
        self._observer.searched(shortlist, checked, search)
        if search.finalist is None:
            return search, context.champion
        self._traded = search.trades
        return search, fitted_finalist(context, episodes.harness(genes[g] for g in search.finalist))

    def _gate(self, finalist: Bundle) -> Decision:
        episodes = self._first.episodes
        champion = self._inputs.champion
        trials = self._plan().trials
        is_new = finalist.id != champion.id
        repeats = self._inputs.memory.proposed.get(design(finalist)) if is_new else None
        self._store.remember("gate opened", bool, lambda: True)
        self._gateway.meter.set_aside(Amount())
        if is_new and not repeats:
            self._store.remember(
                "examples", list[list[Result]], lambda: examples(episodes, finalist)
            )
        harness, attempt = champion if repeats else finalist, f"sweep-{self._store.sweep}"
        decision = run_gate(episodes, harness, attempt, trials, may_spare=True)
        return decision.model_copy(update={"repeats": repeats})

    def _context(self, generation: int, parent: Bundle) -> StageContext:
        inputs = self._inputs
        episodes = inputs.episodes(self._runner, parent, self._generations.tasks)
        if generation > 1:
            episodes.production = self._first.episodes.production
        research = Research(inputs.papers, self._gateway, parent, episodes.texts, episodes.traces)
        store = replace(self._store, generation=generation)
        return StageContext(inputs.project, parent, episodes, research, store, inputs.editable)

    def _stage(
        self, context: StageContext, name: str, kind: type[T], compute: Callable[[], T]
    ) -> T:
        """A stage's result. One that has finished is read back from the ledger."""

        def work() -> T:
            log.info("[%d/%d] %s", STAGES.index(name) + 1, len(STAGES), name)
            result = context.store.remember(name, kind, compute)
            summary, _, details = str(result).partition("\n")
            if isinstance(result, Literature) and self._has_read_all(result):
                summary = "Earlier sweeps had already read every paper."
            log.info("  %s", summary)
            if details:  # These can quote a trace, and only warnings stay out of Prefect's log.
                log.warning("%s", details)
            return result

        self._gateway.stage = name
        each, generations = len(STAGES) - 1, self._generations.count  # The gate comes only once.
        before = generations - 1 if name == STAGES[-1] else context.store.generation - 1
        place, whole = before * each + STAGES.index(name), generations * each + 1
        return self._observer.stage(name, work, (place / whole, (place + 1) / whole))

    def _has_read_all(self, found: Literature) -> bool:
        return bool(self._inputs.memory.seen) and not found.pool and not found.notice

    def _plan(self) -> Plan:
        """The plan is made again once the champion's episodes are measured, and is then kept."""
        measured = self._first.episodes.champion_results
        settled = self._store.remember("plan", Plan, lambda: plan(self._inputs, measured))
        if not self._store.has("gate opened"):
            self._gateway.meter.set_aside(settled.gate_share)
        return settled

    def _approved(self, context: StageContext, shortlist: Shortlist) -> dict[str, Entry]:
        """The modules that a model wrote, and that may now be run."""
        passed = [attempt for attempt in shortlist.attempts if attempt.status == "passed"]
        reviews = read_reviews(self._store.ledger) if passed else {}
        again = self._config.candidates.reconsider
        known = {
            attempt.order.name: review
            for attempt in passed
            if (review := reviews.get(attempt.source))
            and (review.is_approved or review.name not in again)
        }
        allowed = [
            a for a in passed if a.order.name not in known or known[a.order.name].is_approved
        ]
        names = [attempt.order.name for attempt in allowed]

        def decide() -> list[str]:
            unread = [
                _with_history(a, reviews.values()) for a in allowed if a.order.name not in known
            ]
            approved = self._ask(unread, context.store.generation) if unread else []
            return [name for name in names if name in known or name in approved]

        if passed and self._config.implement.approval:
            names = context.store.remember("approved", list[str], decide)
        return {a.order.name: Entry(a.source) for a in passed if a.order.name in names}

    def _ask(self, attempts: list[Attempt], generation: int) -> list[str]:
        ledger, sweep = self._store.ledger, self._store.sweep
        log.info("%s", WAITING)
        ledger.set_note(sweep, "paused", WAITING)
        try:
            with self._gateway.meter.stopped_clock():
                return self._observer.approved(attempts, generation)
        finally:
            ledger.set_note(sweep, "paused", None)


def _with_history(attempt: Attempt, reviews: Iterable[Review]) -> Attempt:
    earlier = [
        f"A person rejected a module of this name in sweep {review.sweep}."
        for review in reviews
        if review.name == attempt.order.name and not review.is_approved
    ]
    return attempt.model_copy(update={"concerns": [*earlier, *attempt.concerns]})


Work = Callable[[Observer], None]
