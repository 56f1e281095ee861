"""Starting or resuming a sweep, and what follows its verdict: publishing and the reports."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from papergraft.config import Role
from papergraft.errors import BudgetReached
from papergraft.flows.git.status import Publication
from papergraft.flows.operations.publish import publish
from papergraft.flows.orchestration.startup import batch_runner
from papergraft.flows.prompting.judge import trusted_judge
from papergraft.flows.report.markdown import render
from papergraft.flows.report.page import render_page
from papergraft.flows.sweep import stored
from papergraft.flows.sweep.inputs import SweepInputs
from papergraft.flows.sweep.memory import recall
from papergraft.flows.sweep.needs import require_needs
from papergraft.flows.sweep.plan import PLAN, first_plan
from papergraft.flows.sweep.results import SweepResult, read_result
from papergraft.flows.sweep.run import Sweep
from papergraft.gateway.gateway import Gateway
from papergraft.helpers.progress import watcher
from papergraft.ledger import NO_SWEEP, Store, SweepRow
from papergraft.project import Project

log = logging.getLogger(__name__)

RunStages = Callable[[Sweep], object]  # It takes a sweep to its verdict, in a Prefect run.


@dataclass(frozen=True)
class Finished:
    result: SweepResult
    publication: Publication | None
    report: Path
    page: Path


def run_sweep(project: Project, run_stages: RunStages, wait: bool = False) -> Finished:
    """Start or resume the sweep for the project as it stands, then publish and report it."""
    watcher.get().begin("Getting ready", 0, 0)
    if wait and project.is_busy:
        watcher.get().say("Waiting for another Papergraft command in this project to end.")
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
            _resume(inputs, row, run_stages)
        result = read_result(ledger, ledger.sweeps()[row.id - 1])
        publication = publish(project, result) if result.promoted else None
        report, html = (project.state / f"sweep-{row.id}.{kind}" for kind in ("md", "html"))
        report.write_text(render(result, local=True), "utf-8")
        html.write_text(render_page(ledger, result), "utf-8", errors="replace")
        return Finished(result, publication, report, html)


def _resume(inputs: SweepInputs, row: SweepRow, run_stages: RunStages) -> None:
    project, config = inputs.project, inputs.project.config
    ledger, store = project.ledger, Store(project.ledger, row.id)
    inputs.repository.require_signing(inputs.base)
    verb = "Resuming" if store.has(stored.ORIGIN.name) else "Starting"
    log.info("%s sweep %d from %s", verb, row.id, row.base[:8])
    inputs = inputs.remembering(store.remember(*stored.MEMORY, partial(recall, inputs)))
    for notice in inputs.memory.notices:
        log.info("%s", notice)
    ledger.set_note(row.id, "paused", None)
    try:
        with batch_runner(project, row.id) as runner:
            writers: tuple[Role, ...] = ("research", "coding")
            runner.gateway.connect(*(role for role in writers if getattr(config.models, role)))
            require_needs(inputs, store)
            trusted_judge(project, runner.gateway, inputs.tasks)
            if not store.has(PLAN.name):
                runner.gateway.stage = stored.AUDIT.name
                log.info("%s", first_plan(inputs, runner))
            run_stages(Sweep(inputs, row, runner))
    except BudgetReached as reached:
        ledger.set_note(row.id, "paused", str(reached).partition("\n")[0])
        raise
