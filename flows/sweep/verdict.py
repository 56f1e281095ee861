"""A sweep's last stage: the gate, or else the evidence of fresh tasks, and what follows either."""

import logging
from dataclasses import dataclass

from papergraft.errors import BudgetReached, OutageError
from papergraft.flows.stages.context import Episodes, Part
from papergraft.flows.stages.s4_implement.shortlist import Shortlist
from papergraft.flows.stages.s7_promote.contributions import Contributions, Measuring, playing
from papergraft.flows.stages.s7_promote.host import examples, run_gate
from papergraft.flows.stages.s7_promote.stage import Decision
from papergraft.flows.stages.s7_promote.unconfirmed import Unconfirmed
from papergraft.flows.stats.gate import points
from papergraft.flows.stats.looks import next_look
from papergraft.flows.sweep import stored
from papergraft.flows.sweep.evidence import Evidence, seen_so_far
from papergraft.flows.sweep.inputs import SweepInputs
from papergraft.flows.sweep.plan import Plan
from papergraft.flows.sweep.results import SweepResult, design, read_result
from papergraft.harness.bundle import Bundle
from papergraft.ledger import Store, SweepRow

log = logging.getLogger(__name__)


@dataclass
class Deciding:
    inputs: SweepInputs
    row: SweepRow
    episodes: Episodes
    evidence: Evidence
    plan: Plan
    finalist: Bundle

    @property
    def _store(self) -> Store:
        return Store(self.inputs.project.ledger, self.row.id)

    def decision(self) -> Decision:
        metrics = self.inputs.project.config.gate.metrics
        lower = [name for name, metric in metrics.items() if metric.better == "lower"]
        higher = [name for name, metric in metrics.items() if metric.better == "higher"]
        directions = {"lower_is_better": lower, "higher_is_better": higher}
        return self._decided().model_copy(update=directions)

    def _decided(self) -> Decision:
        store, weighed = self._store, self._store.find(*stored.WEIGHED)
        if weighed and weighed.state == "confirmed":
            return self.evidence.decision(weighed)
        decision = self._gate()
        result = read_result(store.ledger, self.row, decision)
        if result.promoted:
            return decision
        if not store.has(stored.UNCONFIRMED.name) and (
            change := self._newly_frozen(result, weighed)
        ):
            store.remember(*stored.UNCONFIRMED, lambda: change)
        if not (frozen := store.find(*stored.UNCONFIRMED)):
            return decision
        if frozen.state == "confirmed":
            return self.evidence.decision(frozen)
        look = next_look(store.ledger, self.inputs.split("confirm"), self.inputs.champion)
        return decision.model_copy(update={"uses": look.uses})

    def _gate(self) -> Decision:
        champion, finalist, attempt = self.inputs.champion, self.finalist, f"sweep-{self.row.id}"
        is_new = finalist.id != champion.id
        repeats = self.inputs.memory.proposed.get(design(finalist)) if is_new else None
        if is_gated := is_new and not repeats and self.plan.searches:
            self._store.remember(*stored.EXAMPLES, lambda: examples(self.episodes, finalist))
        harness = finalist if is_gated else champion
        decision = run_gate(self.episodes, harness, attempt, self.plan.trials, may_spare=True)
        return decision.model_copy(update={"repeats": repeats, "searched": self.plan.searches})

    def _newly_frozen(self, result: SweepResult, weighed: Unconfirmed | None) -> Unconfirmed | None:
        """The finalist, unless it shows no promise, or an earlier change should stay instead."""
        remembered, gain = self.inputs.memory.unconfirmed, result.generations[-1].crossover.gain
        earlier = weighed or (remembered and remembered.model_copy(update={"news": []}))
        its_design, chosen_for = design(self.finalist), self._promise(result)
        if not chosen_for or (earlier and its_design in earlier.ruled_out):
            return None
        if earlier and earlier.state != "ended":
            is_rival = self.evidence.can_be_run(earlier) and its_design != earlier.design
            if not (is_rival and self.evidence.gives_way(earlier, gain)):
                return None
            earlier = earlier.told(f"A far better draft has replaced {earlier.branch}.")
        shortlist = Shortlist(
            candidates=[each.candidate for each in result.added],
            attempts=result.attempts,
            edits=[each.written for each in result.edits],
        )
        seen, evidence = seen_so_far(self.inputs), self.evidence
        change = evidence.frozen(self.finalist, shortlist, result.genome, seen, chosen_for, earlier)
        return evidence.weighed(evidence.on_a_branch(change), self.plan.fresh_trials)

    def _promise(self, result: SweepResult) -> str:
        """Why the finalist is worth testing further, if it is."""
        decision, search = result.decision, result.generations[-1].crossover
        if self.finalist.id == self.inputs.champion.id or decision.repeats:
            return ""
        if search.finalist and (trial := search.trials.get(search.finalist[-1])):
            return (
                f"On the tasks that it was chosen on, it fixed {trial.fixed} of {trial.failures} "
                f"failures, and broke {trial.broke} of {trial.successes} solved tasks."
            )
        if (gate := decision.gate) and gate.gain > 0 and not gate.vetoes and not decision.stopped:
            return (
                f"At the gate it fixed {gate.better} tasks and broke {gate.worse}, or "
                f"{points(gate.gain)} points, which did not rule out luck."
            )
        return ""

    def contributions(self, result: SweepResult) -> Contributions:
        if not self.inputs.project.config.gate.contributions:
            return Contributions()
        modules = {entry.name: entry for entry in self.finalist.entries}
        parts: dict[str, Part] = {each.name: modules[each.name] for each, _ in result.added}
        parts |= {written.name: written.edit for written, _ in result.edits}
        tasks, phase = self.episodes.split("confirm"), f"confirm/sweep-{self.row.id}"
        play = playing(self.episodes, tasks, self.plan.trials, phase)
        if result.decision.since and (change := result.unconfirmed):
            play = self.evidence.playing(change, self.plan.fresh_trials)
        try:
            return Measuring(self.episodes, self.finalist, play, result.generations[0].audit).all(
                parts
            )
        except (BudgetReached, OutageError) as fault:  # The verdict stands without them.
            log.warning("Each change could not be measured by itself. %s", fault)
            return Contributions()
