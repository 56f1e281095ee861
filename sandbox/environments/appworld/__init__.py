"""AppWorld, through its own engine and grader. It runs in the benchmark's Python."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from papergraft.harness import Json
from papergraft.sandbox.environments import Split, Task
from papergraft.sandbox.environments.registry import About

# The engine writes beside its data, and takes any path with "memory" in it for a database in RAM.
ROOT = Path("/tmp/appworld")
DATASETS: dict[Split, str] = {
    "evolve": "train",
    "search": "dev",
    "confirm": "test_normal",
    "test": "test_challenge",
}


class AppWorld:
    def __init__(self, data: str, datasets: dict[Split, str] | None = None) -> None:
        self._data, self._datasets = Path(data).absolute(), datasets or DATASETS
        if not (self._data / "tasks").is_dir():
            raise ValueError(f"{data} has no tasks. Run `papergraft init appworld`, and mount it")
        ROOT.mkdir()
        (ROOT / "data").symlink_to(self._data)
        os.environ["APPWORLD_ROOT"] = str(ROOT)
        from papergraft.sandbox.environments.appworld import session

        self._session = session

    def tasks(self) -> Iterable[Task]:
        return [
            Task(name, {"hash": self._hash(name)}, group=name.partition("_")[0], split=split)
            for split, dataset in self._datasets.items()
            for name in self._session.load_task_ids(dataset)
        ]

    def start(self, task: Task) -> Any:
        return self._session.AppSession(task.id)

    def export(self, episodes: list[Json], models: Json) -> dict[str, str]:
        """An experiment's output folder for each trial, which `appworld evaluate` reads."""
        return {
            f"trial-{each['trial']}/tasks/{each['task']}/{name}": text
            for each in episodes
            for name, text in each["record"].items()
        }

    def _hash(self, task: str) -> str:
        files = sorted(path for path in (self._data / "tasks" / task).rglob("*") if path.is_file())
        kept = (path for path in files if "__pycache__" not in path.parts)
        return hashlib.sha256(b"".join(map(Path.read_bytes, kept))).hexdigest()


ABOUT = About(AppWorld, is_benchmark=True)
