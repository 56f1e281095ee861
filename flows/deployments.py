"""The flows that Prefect schedules and its UI starts.

The project comes from PAPERGRAFT_PROJECT and is no parameter, so a form cannot name other code.
Prefect shows each docstring in the form.
"""

import logging
import os
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.artifacts import create_link_artifact
from prefect.client.schemas.objects import State
from prefect.exceptions import CancelledRun, FailedRun
from prefect.states import Cancelled, Completed, Failed

from papergraft import plugins
from papergraft.errors import BudgetReached, PapergraftError
from papergraft.flows.operations.evaluate import score_harness
from papergraft.flows.operations.sweep import run_sweep
from papergraft.flows.orchestration import artifacts
from papergraft.flows.orchestration.flow import run_stages
from papergraft.flows.orchestration.watching import watching
from papergraft.flows.report.markdown import headline
from papergraft.harness import HarnessError
from papergraft.harness.contracts import Slot
from papergraft.helpers.children import exit_with
from papergraft.project import Project
from papergraft.sandbox.environments import Split

PROJECT, PARENT = "PAPERGRAFT_PROJECT", "PAPERGRAFT_SERVE_PID"

log = logging.getLogger(__name__)


@flow(name="papergraft-sweep", persist_result=False)
def sweep(
    since: date | None = None,
    until: date | None = None,
    reread: bool = False,
    cost_cap: float | None = None,
    token_cap: int | None = None,
    seed: int | None = None,
) -> State[Any]:
    """Audit the agent, read the new papers, breed a harness, and propose it if the gain holds.

    With the same settings, a sweep that stopped resumes. Empty fields come from papergraft.toml.

    Args:
        since: Read papers first submitted from this day. By default, since the last sweep.
        until: Read papers first submitted up to this day. By default, today.
        reread: Also consider the papers that earlier sweeps did.
        cost_cap: The most that the sweep may cost. Raise it to resume one that paused.
        token_cap: The most tokens that it may use, over all models.
        seed: Another seed makes another search.
    """
    if since and until and since > until:
        return refused("Since is after Until. Swap them.")
    if problem := not_positive(cost_cap=cost_cap, token_cap=token_cap):
        return refused(problem)
    papers = {"since": since, "until": until, "remember": False if reread else None}
    budget = {"cost": cost_cap, "tokens": token_cap}
    return run_in_project(sweep_project, papers=papers, budget=budget, seed=seed)


@flow(name="papergraft-try-paper", persist_result=False)
def try_paper(paper: str, slot: Slot | None = None) -> State[Any]:
    """Turn one paper into a module, and propose it if it beats the champion. Needs a coding model.

    Args:
        paper: An arXiv id or address, such as 2504.01400, or the path of a PDF on the server.
        slot: The part of the harness to write it for. By default, each that it fits.
    """
    if not paper.strip():
        return refused("Name a paper: its arXiv id, or the path of its PDF.")
    return run_in_project(sweep_project, papers={"only": paper.strip(), "slot": slot})


@flow(name="papergraft-evaluate", persist_result=False)
def evaluate(
    harness: str | None = None,
    split: Split = "search",
    trials: int = 1,
) -> State[Any]:
    """Score one harness on one split.

    Args:
        harness: A git branch or commit. By default, the champion.
        split: Using confirm counts as a look at it, which makes later gates stricter.
        trials: Episodes for each task.
    """
    if not 1 <= trials <= 1000:
        return refused("Trials must be from 1 to 1,000.")

    def work(project: Project) -> State[Any]:
        summary, _ = score_harness(project, harness or None, split, trials, wait=True)
        artifacts.evaluation(summary, split)
        if not summary["solved"] and not summary["failed"]:
            return Failed(message="No episode was played to its end. Run `papergraft doctor`.")
        return Completed(message=f"Mean reward {summary['reward']:.3f}. See the artifact.")

    return run_in_project(work)


def by_deployment() -> dict[str, Any]:
    ours = {"monthly": sweep, "on-demand": sweep, "try-this-paper": try_paper, "evaluate": evaluate}
    return ours | plugins.DEPLOYMENTS.merged()


def __getattr__(name: str) -> Any:
    """A study's flow, since deploy/prefect.yaml gives every entry point as a name in this file."""
    if name.startswith("_") or not (found := plugins.DEPLOYMENTS.merged().get(name)):
        raise AttributeError(name)
    return found


def not_positive(**fields: float | None) -> str:
    """A message for the first field that is not above 0, in plainer words than a schema's."""
    for name, value in fields.items():
        if value is not None and not value > 0:
            return f"{name.replace('_', ' ').capitalize()} must be above 0, or left empty."
    return ""


def refused(message: str) -> State[Any]:
    _set_up_logging()
    return Failed(message=message)


def run_in_project(work: Callable[[Project], State[Any]], **settings: Any) -> State[Any]:
    if parent := os.environ.get(PARENT):
        exit_with(int(parent))
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    _set_up_logging()
    try:
        with watching():
            project = Project.open(Path(os.environ.get(PROJECT, "")))
            return work(project.changed("the form", **settings))
    except BudgetReached as reached:
        return Cancelled(name="AtBudgetCap", message=str(reached))
    except (PapergraftError, HarnessError) as error:
        return Failed(message=str(error))


def _set_up_logging() -> None:
    """`watching` sends our progress to the run's log. Warnings stay on this machine."""
    ours, warnings = logging.getLogger("papergraft"), logging.StreamHandler()
    warnings.setLevel(logging.WARNING)
    ours.addHandler(warnings)
    ours.setLevel(logging.INFO)
    ours.propagate = False
    # The graph already shows each task's end, and the run's own message says what failed.
    logging.getLogger("prefect.task_runs").setLevel(logging.CRITICAL)
    logging.getLogger("prefect.flow_runs").addFilter(_is_news)


def _is_news(record: logging.LogRecord) -> bool:
    """False for Prefect's traceback of a failed run, which only repeats the run's message."""
    return not (record.exc_info and isinstance(record.exc_info[1], FailedRun | CancelledRun))


def sweep_project(project: Project) -> State[Any]:
    done = run_sweep(project, run_stages, wait=True)
    artifacts.verdict(done.result)
    log.info("The report is %s", done.page)
    said = f"Sweep {done.result.sweep.id}: {headline(done.result)}."
    if not (pull := done.publication):
        return Completed(message=f"{said} Next: read the brief in `papergraft report`.")
    if pull.url:
        create_link_artifact(pull.url, f"Pull request {pull.number}", "pull-request")
    step = f"Next: review {pull.url or done.result.branch}, and merge it."
    ending = Failed if pull.problem else Completed
    return ending(message=" ".join([said, *pull.notes, pull.problem or step]))
