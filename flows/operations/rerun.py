"""Running one task afresh."""

import secrets
from collections.abc import Callable

from pydantic import TypeAdapter

from papergraft.errors import InputError, OutageError
from papergraft.flows.operations.evaluate import find_harness
from papergraft.flows.orchestration.startup import batch_runner
from papergraft.flows.stats.looks import record_look
from papergraft.flows.viewer.episodes import AFRESH_NOTE, COUNTED
from papergraft.harness.bundle import Bundle
from papergraft.ledger import EpisodeRow
from papergraft.project import Project
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.tasks.loading import load_tasks

Warn = Callable[[str], None]  # It is told first what a run will cost, and may raise to stop it.


def run_again(project: Project, row: EpisodeRow, warn: Warn) -> EpisodeRow:
    """The same task and harness, with today's agent and model."""
    if (stored := project.ledger.harness(row.harness)) is None:
        raise InputError(
            "An earlier version did not store this episode's harness. Run its task with "
            "`papergraft episodes --task ID --harness REVISION --afresh`."
        )
    return _run(
        project, row.task, TypeAdapter(Bundle).validate_python(stored).without_unsafe(), warn
    )


def run_task(project: Project, task: str, harness: str | None, warn: Warn) -> EpisodeRow:
    return _run(project, task, find_harness(project, harness), warn)


def _run(project: Project, name: str, harness: Bundle, warn: Warn) -> EpisodeRow:
    with project.exclusive():
        if not (tasks := [task for task in load_tasks(project) if task.id == name]):
            raise InputError(f"There is no task {name}. `papergraft episodes` shows tasks' ids.")
        phase = f"afresh/{secrets.token_hex()}"
        if tasks[0].split == "confirm":
            warn(AFRESH_NOTE)
            record_look(project.ledger, phase, tasks)
        with batch_runner(project) as runner:
            [result] = runner.run("Running it afresh", [Job(harness, tasks[0], phase)])
    if result.reward is None:
        raise OutageError(f"The episode could not be scored: {result.error}\nFix that first.")
    project.ledger.add_cached(f"{COUNTED}/{result.key}", True)
    return project.ledger.episodes_starting(result.key)[0]
