"""Other people's evals, each run and scored by its own program. This file is the seam.

A runner is the user's trusted program, so it runs with no sandbox of ours. The modules keep theirs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.sandbox.environments import Task

JUDGE = "papergraft-judge"  # A scorer asks for this model to get [models.judge].
NEEDS_JUDGE = (
    "The scorer asks a model, and that must not be the one that the modules wrap. Add "
    "[models.judge] to papergraft.toml."
)
OUT_OF_STEPS = "The episode has used all its steps."
RUNNERS_OWN = "__runner"  # In a task: what its runner needs to find it again.


class Unscored(Exception):
    """The runner gave no score. That is its own failure, and says nothing of the harness."""


@dataclass(frozen=True)
class Setting:
    root: Path
    program: Path
    options: list[str]
    tasks: str
    folder: Path  # Empty, and for this run alone. So nothing is cached from an earlier one.
    # For an episode: where its models are served, the key, and the task model's name.
    address: str = ""
    token: str = ""
    model: str = ""
    has_judge: bool = False


@dataclass(frozen=True)
class Launch:
    command: list[str | Path]
    env: dict[str, str] = field(default_factory=dict)
    is_scoring: Callable[[], bool] = lambda: False  # Whether a request now is the scorer's.


class Runner(Protocol):
    def find(self, root: Path) -> list[str]:
        """What `tasks` could be, in a repository."""

    def tasks(self, setting: Setting, run: Callable[[Launch], None]) -> list[Task]:
        """Every task, with no model called."""

    def launch(self, setting: Setting, task: Task) -> Launch:
        """One try at one task, with no retry, cache or telemetry."""

    def outcome(self, setting: Setting) -> Json:
        """The `reward` and a `reason`, from its own log. Raises Unscored."""


def runners_task(name: object, asked: str, expected: Any, own: Json, group: object = None) -> Task:
    """`own` holds a hash of the whole task, so that a change to it makes its results stale."""
    data = {"input": asked, RUNNERS_OWN: own}
    data |= {} if expected in (None, "", []) else {"expected": expected}
    return Task(str(name or digest(own["hash"])[:12]), data, str(group) if group else None)


def own_files(root: Path, pattern: str) -> list[Path]:
    """Those that match, outside hidden folders and installed packages."""
    skipped = ("node_modules", "site-packages")
    found = (path.relative_to(root) for path in root.rglob(pattern))
    return sorted(p for p in found if not any(n[0] == "." or n in skipped for n in p.parts))
