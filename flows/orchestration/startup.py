"""Choosing a Prefect server and a place to play. Prefect reads its settings on import, so this
file imports it only once they are set.
"""

import fcntl
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from typing import Any

from papergraft.errors import InputError, OutageError, PapergraftError, SetupError
from papergraft.flows.sweep.run import Sweep
from papergraft.flows.viewer.episodes import note_signs
from papergraft.gateway.gateway import Gateway
from papergraft.helpers.children import Child
from papergraft.ledger import NO_SWEEP
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.episode import EpisodeRunner
from papergraft.sandbox.episodes.jobs import play_jobs

API, PASSWORD = "PREFECT_API_URL", "PREFECT_API_AUTH_STRING"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
# Our errors are reported once, with their remedy. Prefect would add tracebacks.
QUIET_PREFECT = NO_TELEMETRY | dict.fromkeys(
    ("PREFECT_LOGGING_LEVEL", "PREFECT_LOGGING_INTERNAL_LEVEL"), "CRITICAL"
)


def start_server(project: Project, password: str, ui: tuple[str, int] | None = None) -> Child:
    env = {"PREFECT_SERVER_API_AUTH_STRING": password} if password else {}
    # Prefect also reads the project's .env, which may name a database that is not ours to migrate.
    database = f"sqlite+aiosqlite:///{project.state / 'prefect/prefect.db'}"
    env |= {f"PREFECT_{name}_DATABASE_CONNECTION_URL": database for name in ("API", "SERVER")}
    return Child("papergraft.flows.orchestration.server", ui, project.state / "prefect.log", env)


@contextmanager
def announcing(project: Project) -> Iterator[int]:
    """Yields a file for the API's address, so that sweeps from a terminal show there too."""
    with (project.state / "serving").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PapergraftError(
                f"`papergraft serve` is already running in {project.root}."
            ) from None
        file.truncate(0)
        yield file.fileno()


def _announced(project: Project) -> str:
    with (project.state / "serving").open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            file.seek(0)
            return file.read()
    return ""


def run_from_terminal(sweep: Sweep) -> None:
    """Run a sweep as a Prefect flow, on the project's server or on a private one."""
    project, config = sweep.inputs.project, sweep.inputs.project.config
    os.environ.update(QUIET_PREFECT, PREFECT_HOME=str(project.state / "prefect"))
    with ExitStack() as stack:
        server, password = None, f"papergraft:{secrets.token_hex()}"
        if url := os.environ.get(API) or _announced(project):
            os.environ[API] = url
        elif config.implement.approval and (config.models.coding or sweep.inputs.memory.carried):
            raise InputError(
                "[implement] approval needs the Prefect UI. Start `papergraft serve`, then run "
                "this again."
            )
        else:
            server = stack.enter_context(closing(start_server(project, password)))

        from papergraft.flows.orchestration.flow import reach_server, run_flow

        if not server and (problem := reach_server()):
            raise OutageError(problem)
        settings = {"api.url": server.address(), "api.auth_string": password} if server else {}
        run_flow(sweep, settings)


def _on_cluster(label: str, runner: EpisodeRunner, *rest: Any) -> None:
    if "prefect" not in sys.modules:
        os.environ.update(QUIET_PREFECT, PREFECT_HOME=str(runner.project.state / "prefect"))
    from papergraft.flows.orchestration.cluster import play_on_cluster

    play_on_cluster(label, runner, *rest)


@contextmanager
def batch_runner(
    project: Project, sweep: int = NO_SWEEP, records: bool = False
) -> Iterator[BatchRunner]:
    """A runner that plays on the project's cluster, if it has one, and books spend to `sweep`."""
    if project.config.cluster and not find_spec("prefect_dask"):
        raise SetupError('[cluster] needs the dask extra: run `pip install ".[dask]"` in a clone.')
    with closing(Gateway(project, sweep)) as gateway:
        play = _on_cluster if project.config.cluster else play_jobs
        yield BatchRunner(project, gateway, sweep, records, play)
    note_signs(project.ledger)
