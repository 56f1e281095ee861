"""Telling a vague request from a clear one. The judgement is whether the first reply asks.

The data is IN3, from Qian et al., "Tell Me More!" (OpenBMB, Apache-2.0; arXiv 2402.09205).
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from papergraft.errors import InputError
from papergraft.harness import Message
from papergraft.harness.bundle import digest
from papergraft.helpers.rows import read_rows
from papergraft.helpers.text import yes_or_no
from papergraft.sandbox.environments import Opening, Outcome, Split, Task, is_question
from papergraft.sandbox.environments.registry import About

POLICY = (
    "Decide whether the user's task has the details that you need. If one is missing, ask one "
    "short question about it. If the task is clear, reply only: Clear. Do not do the task."
)
CLEAR, QUESTION = "Clear.", "Could you tell me more about what you need?"
EXAMPLES = (
    ("Book me a table for dinner.", "Which day, and for how many people?"),
    ("Convert 5 miles to kilometres.", CLEAR),
)


class In3:
    def tasks(self) -> Iterable[Task]:
        return ()

    def start(self, task: Task) -> "In3Session":
        return In3Session(task)


class In3Session:
    def __init__(self, task: Task) -> None:
        self._data, self._asked = task.data, False

    def opening(self) -> Opening:
        shown = [m for u, a in EXAMPLES for m in (Message("user", u), Message("assistant", a))]
        return Opening([Message("system", POLICY), *shown, Message("user", self._data["request"])])

    def respond(self, message: Message) -> Sequence[Message]:
        self._asked = is_question(message) and not re.match(r"\W*clear\b", message.text, re.I)
        return ()

    def grade(self) -> Outcome:
        right = self._asked == self._data["vague"]
        return Outcome(right, {"under_asking" if self._data["vague"] else "over_asking": not right})


MAX_BYTES = 100 * 2**20


def read_in3(paths: Sequence[Path]) -> list[Task]:
    """Tasks in train.jsonl are evolve and search. Any that is in another file is confirm."""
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
        data = {"request": request, "vague": vague, "expected": QUESTION if vague else CLEAR}
        yield Task(name, data, split=split if _is_train(file) else "confirm")


ABOUT = About(In3, read_data=read_in3)
