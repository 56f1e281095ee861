"""Starting or resuming a sweep, and what follows its verdict."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from papergraft.errors import BudgetReached
from papergraft.flows import page
from papergraft.flows.brief import Brief
from papergraft.flows.coordinator import Coordinator, coordinating
from papergraft.flows.history import Story, read_story
from papergraft.flows.monthly.recall import recall
from papergraft.flows.monthly.records import Memory
from papergraft.flows.planning import first_plan
from papergraft.flows.promote.report import render
from papergraft.flows.pulls.publishing import publish
from papergraft.flows.pulls.records import Publication
from papergraft.gateway.gateway import Gateway
from papergraft.ledger import NO_SWEEP, SweepRow
from papergraft.project import Project

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finished:
    story: Story
    publication: Publication | None
    report: Path
    page: Path


def sweep(project: Project, run: Callable[[Coordinator], None], wait: bool = False) -> Finished:
    """Take the sweep for the project as it stands to its end. `run` goes through its stages."""
    with project.exclusive(wait):
        brief, ledger = Brief.read(project), project.ledger
        # arXiv has new papers each month, even if nothing here has changed.
        month = f"{datetime.now(UTC):%Y-%m}" if brief.shelf.online else ""
        with closing(Gateway(project, NO_SWEEP)) as gateway:
            stale_before = max(month, gateway.newest_since())
        row = ledger.begin_sweep(brief.fingerprint(), brief.base, stale_before)
        if row.state == "finished":
            # Running it again until it passes would make the gate meaningless.
            log.info("Nothing has changed since sweep %d, so its result stands.", row.id)
        else:
            _run(brief, row, run)
        story = read_story(ledger, ledger.sweeps()[row.id - 1])
        publication = publish(project, story) if story.promoted else None
        report, html = (project.state / f"sweep-{row.id}.{kind}" for kind in ("md", "html"))
        report.write_text(render(story, local=True), "utf-8")
        html.write_text(page.render(ledger, story), "utf-8", errors="replace")
        return Finished(story, publication, report, html)


def _run(brief: Brief, row: SweepRow, run: Callable[[Coordinator], None]) -> None:
    ledger = brief.project.ledger
    if not ledger.has_record(row.id, "plan"):
        log.info("%s", first_plan(brief))
    resumed = ledger.has_record(row.id, "origin")
    log.info("%s sweep %d from %s", "Resuming" if resumed else "Starting", row.id, row.base[:8])
    memory = Memory(
        **ledger.remember(row.id, "memory", lambda: recall(brief).model_dump(mode="json"))
    )
    for notice in memory.notices:
        log.info("%s", notice)
    ledger.set_note(row.id, "paused", None)
    try:
        with coordinating(brief.remembering(memory), row) as coordinator:
            run(coordinator)
    except BudgetReached as reached:
        ledger.set_note(row.id, "paused", str(reached).partition("\n")[0])
        raise
