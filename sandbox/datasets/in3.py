"""IN3, from Qian et al., "Tell Me More!" (OpenBMB, Apache-2.0; arXiv 2402.09205)."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from papergraft.errors import InputError
from papergraft.harness.bundle import digest
from papergraft.rows import read_rows
from papergraft.sandbox.environments import Split, Task
from papergraft.textfiles import yes_or_no

MAX_BYTES = 100 * 2**20


def read_in3(paths: Sequence[Path]) -> list[Task]:
    """train.jsonl gives evolve and search, and any other file confirm, which wins a repeat."""
    files = [f for p in paths for f in (sorted(p.glob("*.jsonl")) if p.is_dir() else [p])]
    files.sort(key=lambda file: not _is_train(file))
    if not (tasks := {task.id: task for file in files for task in _tasks(file)}):
        raise InputError(f"{paths[0]} holds no IN3 tasks. Name test.jsonl, or its folder.")
    return list(tasks.values())


def _is_train(file: Path) -> bool:
    return file.stem.lower() == "train"


def _tasks(file: Path) -> Iterator[Task]:
    for line, row in read_rows(file, MAX_BYTES, [["task"], ["vague"]]):
        request, vague = str(row.get("task") or "").strip(), yes_or_no(row.get("vague"))
        if not request or vague is None:
            raise InputError(f"{file}, line {line} needs a task, and vague as true or false.")
        name = digest(request)[:12]
        split: Split = "evolve" if name < "8" else "search"
        data = {"request": request, "vague": vague}
        yield Task(name, data, split=split if _is_train(file) else "confirm")
