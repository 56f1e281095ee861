"""Playing episodes on this machine, which may be a worker of a cluster."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from papergraft.config import Role
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle
from papergraft.helpers.workers import work_through
from papergraft.sandbox.environments import Task
from papergraft.sandbox.episodes.episode import EpisodeRunner
from papergraft.sandbox.episodes.state import EpisodeState
from papergraft.sandbox.hosts.environment import EnvironmentProcess, borrowed_environment
from papergraft.sandbox.hosts.harness import Model

_REPORTED = (
    "outcome",
    "transcript",
    "module_seconds",
    "counts",
    "record",
    "snapshots",
    "steps_taken",
    "live_calls",
)


@dataclass(frozen=True)
class Job:
    harness: Bundle
    task: Task
    phase: str  # Nothing is shared between phases: neither episodes nor replies.
    trial: int = 0
    # For an episode that starts part of the way through another, whose `trial` this holds.
    resume_from: Json | None = None


class Assignment(NamedTuple):
    """One try at a job. The models and `end` lead back to whoever has the keys and the ledger."""

    models: Mapping[Role, Model]
    record: bool  # Whether to add the benchmark's own account of the episode.
    end: Callable[[Json], bool]  # It takes the report, and says whether the job is settled.


Begin = Callable[[str], Assignment | None]  # Given an episode's key. None if it is settled.


def play_jobs(label: str, runner: EpisodeRunner, jobs: Mapping[str, Job], begin: Begin) -> None:
    project, steps = runner.project, runner.project.config.limits.steps

    def play(process: EnvironmentProcess, key: str) -> None:
        job = jobs[key]
        while assignment := begin(key):
            state = EpisodeState(
                job.harness, job.task, process, assignment.models, steps, job.resume_from
            )
            runner.play(state)
            if assignment.record:
                runner.record(state)
            report = {name: getattr(state, name) for name in _REPORTED}
            if assignment.end({**report, "log": state.log.to_json()}):
                return

    work_through(label, list(jobs), partial(borrowed_environment, project), play, project.workers)
