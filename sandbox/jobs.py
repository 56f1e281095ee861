"""Playing episodes on this machine, for a runner that may be on another."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from papergraft.config import Role
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle
from papergraft.project import Project
from papergraft.sandbox.environments import Task
from papergraft.sandbox.episodes import Played, Player
from papergraft.sandbox.forks import Fork
from papergraft.sandbox.world import borrowed_world
from papergraft.workers import work_through

_REPORTED = ("outcome", "transcript", "module_seconds", "state_misses", "record", "snapshots")


@dataclass(frozen=True)
class Job:
    harness: Bundle
    task: Task
    phase: str  # Nothing is shared between phases: neither episodes nor replies.
    trial: int = 0
    fork: Fork | None = None


class Line(Protocol):
    """To the runner, which alone has the keys, the budget and the ledger. It carries only JSON."""

    def begin(self, key: str) -> Json | None:
        """A `ticket`, the `roles` to play with and whether to `record`. None if it is settled."""

    def ask(self, ticket: int, role: Role, request: Json) -> Json: ...

    def end(self, ticket: int, report: Json) -> bool:
        """Whether the episode is settled, or must be tried again."""


def play_jobs(
    label: str, project: Project, player: Player, jobs: Mapping[str, Job], line: Line
) -> None:
    @contextmanager
    def worker(stop: threading.Event) -> Iterator[Callable[[str], None]]:
        def do(key: str) -> None:
            job, steps = jobs[key], project.config.limits.steps
            while terms := line.begin(key):
                models = {r: partial(line.ask, terms["ticket"], r) for r in terms["roles"]}
                played = player.play(Played(job.harness, job.task, world, models, steps, job.fork))
                if terms["record"]:
                    player.record(played)
                if line.end(terms["ticket"], {name: getattr(played, name) for name in _REPORTED}):
                    return

        with borrowed_world(project, stop) as world:
            yield do

    work_through(label, list(jobs), worker, project.workers)
