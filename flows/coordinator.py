"""The trusted side of a sweep: its plan, its generations, the one gate, and the branch."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from papergraft.config import Role
from papergraft.flows import history
from papergraft.flows.brief import Brief
from papergraft.flows.folders import write_folder
from papergraft.flows.gating import run_gate
from papergraft.flows.generation import Generation, once
from papergraft.flows.monthly.records import design
from papergraft.flows.planning import Plan, plan
from papergraft.flows.promote import stage as promote
from papergraft.flows.promote.report import commit_message, render
from papergraft.flows.pulls.records import Proposal
from papergraft.flows.records import Records
from papergraft.gateway.gateway import Gateway
from papergraft.gateway.meter import Amount
from papergraft.harness.bundle import Bundle, digest
from papergraft.ledger import SweepRow
from papergraft.sandbox.pairs import write_pairs

log = logging.getLogger(__name__)


@contextmanager
def coordinating(brief: Brief, sweep: SweepRow) -> Iterator["Coordinator"]:
    models = brief.project.config.models
    roles: tuple[Role, ...] = ("research", "coding")
    with closing(Gateway(brief.project, sweep.id)) as gateway:
        gateway.connect(*(role for role in roles if getattr(models, role)))
        yield Coordinator(brief, sweep, gateway)


class Coordinator:
    def __init__(self, brief: Brief, sweep: SweepRow, gateway: Gateway) -> None:
        self.sweep, self._brief, self._gateway = sweep, brief, gateway
        self._config, self._ledger = brief.project.config, brief.project.ledger
        self.project = brief.project
        self.needs_approval = self._config.implement.approval and bool(
            self._config.models.coding or brief.memory.carried
        )
        self.generations = self._config.generations
        self.coevolving = brief.curriculum is not None
        self._grown = brief  # With every pair admitted so far.
        self._records = Records(self._ledger, sweep.id)
        self._first = Generation(brief, self._records, gateway)
        self._records.remember("origin", lambda: brief.origin().model_dump())

    def generation(self, number: int, parent: Bundle | None) -> Generation:
        if self.generations > 1:
            log.info("Generation %d of up to %d", number, self.generations)
        return self._first if number == 1 else self._later(number, parent)

    def run_pairs(self, number: int, parent: Bundle | None) -> None:
        """Add pairs that the current harness fails, for this generation and those after it."""
        batch = self._later(number, parent).next_batch()
        log.info("%s", batch)
        if batch.admitted:
            self._grown = self._grown.with_pairs(batch.pairs)

    def _later(self, number: int, parent: Bundle | None) -> Generation:
        brief = replace(self._grown, champion=parent or self._brief.champion)
        return Generation(brief, replace(self._records, generation=number), self._gateway)

    def enter(self, stage: str) -> None:
        self._gateway.stage = stage

    @contextmanager
    def waiting(self, reason: str) -> Iterator[None]:
        log.info("Waiting %s.", reason)
        self._ledger.set_note(self.sweep.id, "paused", f"Waiting {reason}.")
        try:
            with self._gateway.meter.stopped_clock():
                yield
        finally:
            self._ledger.set_note(self.sweep.id, "paused", None)

    def settle_plan(self) -> Plan:
        """Plan again, now that the champion's episodes are measured. This plan is kept."""
        measured = self._first.broker.champion_results
        stored = self._records.remember("plan", lambda: plan(self._brief, measured).model_dump())
        if not self._records.get("gate opened"):
            self._gateway.meter.set_aside(Plan(**stored).gate_share)
        return Plan(**stored)

    def run_promote(self, finalist: Bundle | None) -> promote.Decision:
        brief, broker, trials = self._brief, self._first.broker, self.settle_plan().trials
        repeats = brief.memory.proposed.get(design(finalist)) if finalist else None
        finalist = finalist if finalist and not repeats else brief.champion
        self._records.remember("gate opened", lambda: True)
        self._gateway.meter.set_aside(Amount())

        def gate() -> promote.Decision:
            if finalist.id != brief.champion.id:
                self._records.remember("examples", lambda: broker.examples(finalist))
            attempt = f"sweep-{self.sweep.id}"
            decision = run_gate(brief, broker, finalist, attempt, trials, may_spare=True)
            return decision.model_copy(update={"repeats": repeats})

        decision = once(self._records, promote.STAGE, gate)
        if decision.gate and decision.gate.promote:
            branch = self._records.remember("branch", lambda: self._branch(finalist))
            self._records.remember(
                "proposal", lambda: self._proposal(branch, finalist).model_dump()
            )
        else:
            self._offer_mended()
        if self.coevolving:
            write_pairs(
                self.project.state / f"sweep-{self.sweep.id}-pairs.jsonl", self._grown.pairs
            )
        self._ledger.finish_sweep(self.sweep.id)
        return decision

    def _offer_mended(self) -> None:
        """A mended module that merely scores the same passes no gate, and is still worth having."""
        if harness := self._first.mended_champion():
            folder = self.project.state / f"sweep-{self.sweep.id}-mended"
            write_folder(harness, folder)
            log.warning(
                "The champion with its unsafe modules mended is in %s. It has not met the gate. "
                "Score it with `papergraft evaluate`, then copy it over your harness folder.",
                folder,
            )

    def story(self) -> history.Story:
        return history.read_story(self._ledger, self.sweep)

    def _branch(self, finalist: Bundle) -> str:
        story, name = self.story(), f"papergraft/sweep-{self.sweep.id}-{finalist.id[:8]}"
        report, message = render(story, local=False), commit_message(story)
        return self._brief.repository.propose(name, self.sweep.base, finalist, report, message)

    def _proposal(self, branch: str, finalist: Bundle) -> Proposal:
        champion = self._brief.champion
        held = {entry.source for entry in champion.entries}
        return Proposal(
            branch=branch,
            harness=finalist.id,
            champion=champion.id,
            design=design(finalist),
            added={e.card.name: digest(e.source) for e in finalist.entries if e.source not in held},
            removed=sorted(
                {e.card.name for e in champion.entries} - {e.card.name for e in finalist.entries}
            ),
        )
