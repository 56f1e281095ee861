"""Starting or resuming a sweep, and what follows its verdict: the branch and the reports."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from papergraft.config import Role
from papergraft.errors import BudgetReached
from papergraft.flows.git.status import ProposedBranch, Publication
from papergraft.flows.operations.publish import publish
from papergraft.flows.orchestration.startup import batch_runner
from papergraft.flows.prompting.judge import trusted_judge
from papergraft.flows.report.markdown import commit_message, render
from papergraft.flows.report.page import render_page
from papergraft.flows.sweep.inputs import SweepInputs
from papergraft.flows.sweep.memory import recall
from papergraft.flows.sweep.plan import first_plan
from papergraft.flows.sweep.results import SweepMemory, SweepResult, design, read_result
from papergraft.flows.sweep.run import Observer, Sweep, Work
from papergraft.gateway.gateway import Gateway
from papergraft.harness.bundle import Bundle, digest
from papergraft.ledger import NO_SWEEP, Store, SweepRow
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import BatchRunner

log = logging.getLogger(__name__)

# Given a run's name, whether it may pause for approval, and the work, it does that work.
Orchestrator = Callable[[str, bool, Work], None]


@dataclass(frozen=True)
class Finished:
    result: SweepResult
    publication: Publication | None
    report: Path
    page: Path


def run_sweep(project: Project, orchestrate: Orchestrator, wait: bool = False) -> Finished:
    """Take the sweep for the project as it stands to its end."""
    with project.exclusive(wait):
        inputs, ledger = SweepInputs.read(project), project.ledger
        # arXiv has new papers each month, even if nothing here has changed.
        month = f"{datetime.now(UTC):%Y-%m}" if inputs.papers.online else ""
        with closing(Gateway(project, NO_SWEEP)) as gateway:
            stale_before = max(month, gateway.newest_since())
        row = ledger.begin_sweep(inputs.fingerprint(), inputs.base, stale_before)
        if row.state == "finished":
            # Running it again until it passes would make the gate meaningless.
            log.info("Nothing has changed since sweep %d, so its result stands.", row.id)
        else:
            _resume(inputs, row, orchestrate)
        result = read_result(ledger, ledger.sweeps()[row.id - 1])
        publication = publish(project, result) if result.promoted else None
        report, html = (project.state / f"sweep-{row.id}.{kind}" for kind in ("md", "html"))
        report.write_text(render(result, local=True), "utf-8")
        html.write_text(render_page(ledger, result), "utf-8", errors="replace")
        return Finished(result, publication, report, html)


def _resume(inputs: SweepInputs, row: SweepRow, orchestrate: Orchestrator) -> None:
    project, config = inputs.project, inputs.project.config
    ledger, store = project.ledger, Store(project.ledger, row.id)
    inputs.repository.require_signing(inputs.base)
    if not store.has("plan"):
        log.info("%s", first_plan(inputs))
    verb = "Resuming" if store.has("origin") else "Starting"
    log.info("%s sweep %d from %s", verb, row.id, row.base[:8])
    inputs = inputs.remembering(store.remember("memory", SweepMemory, partial(recall, inputs)))
    for notice in inputs.memory.notices:
        log.info("%s", notice)
    ledger.set_note(row.id, "paused", None)
    pauses = config.implement.approval and bool(config.models.coding or inputs.memory.carried)
    try:
        with batch_runner(project, row.id) as runner:
            writers: tuple[Role, ...] = ("research", "coding")
            runner.gateway.connect(*(role for role in writers if getattr(config.models, role)))
            trusted_judge(project, runner.gateway, inputs.tasks)
            orchestrate(f"sweep-{row.id}", pauses, partial(_complete, inputs, row, runner))
    except BudgetReached as reached:
        ledger.set_note(row.id, "paused", str(reached).partition("\n")[0])
        raise


def _complete(inputs: SweepInputs, row: SweepRow, runner: BatchRunner, observer: Observer) -> None:
    ledger, sweep = inputs.project.ledger, Sweep(inputs, row.id, runner, observer)
    finalist, decision = sweep.run()
    if decision.gate and decision.gate.promote:
        Store(ledger, row.id).remember(
            "proposal", ProposedBranch, lambda: _propose(inputs, row, finalist)
        )
    ledger.finish_sweep(row.id)
    observer.decided(read_result(ledger, row))


def _propose(inputs: SweepInputs, row: SweepRow, finalist: Bundle) -> ProposedBranch:
    ledger, champion = inputs.project.ledger, inputs.champion.as_written

    def branch() -> str:
        result, name = read_result(ledger, row), f"papergraft/sweep-{row.id}-{finalist.id[:8]}"
        report, message = render(result, local=False), commit_message(result)
        return inputs.repository.propose(name, row.base, finalist, report, message)

    held = {entry.source for entry in champion.entries}
    before, after = ({entry.card.name for entry in each.entries} for each in (champion, finalist))
    name = Store(ledger, row.id).remember("branch", str, branch)
    edits = {written.name: written.edit for written, _ in read_result(ledger, row).edits}
    files = {edit.file for edit in finalist.edits}
    return ProposedBranch(
        branch=name,
        harness=inputs.repository.version(f"refs/heads/{name}", files),
        edits=edits,
        champion=champion.id,
        design=design(finalist),
        added={e.card.name: digest(e.source) for e in finalist.entries if e.source not in held},
        removed=sorted(before - after),
    )
