"""A user's tasks, from a CSV or JSONL file."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, get_args

from papergraft.errors import InputError
from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.rows import read_rows
from papergraft.sandbox.environments import Split, Task
from papergraft.textfiles import yes_or_no

MAX_BYTES = 200 * 2**20
NAMES = {
    "id": ("id", "task_id"),
    "input": ("input", "prompt", "question", "request", "instruction", "query"),
    "expected": ("expected", "answer", "expected_answer", "expected_output", "target"),
}


def read_tasks(path: Path, needs_expected: bool) -> list[Task]:
    tasks, lines = [], defaultdict(list)
    for line, row in read_rows(path, MAX_BYTES, [NAMES["input"]]):
        tasks.append(_task(row, f"{path}, line {line}", needs_expected))
        lines[tasks[-1].id].append(str(line))
    if not tasks:
        raise InputError(f"{path} has no tasks. Give it a row for each, with id and input.")
    if repeated := [f"{name} (lines {', '.join(at[:5])})" for name, at in lines.items() if at[1:]]:
        raise InputError(
            f"{path} repeats these task ids: {'; '.join(repeated[:10])}. Give each task its own. "
            "A task with no id is named after its input."
        )
    if re.fullmatch(r"(grand )?total:?", tasks[-1].id, re.I):
        raise InputError(f"{path} ends with a {tasks[-1].id} row. Remove it.")
    return tasks


def _task(row: Json, where: str, needs_expected: bool) -> Task:
    trimmed = {name: v.strip() if isinstance(v, str) else v for name, v in row.items()}
    data = {name: value for name, value in trimmed.items() if value not in (None, "")}
    for name, spellings in NAMES.items():
        present = [spelling for spelling in spellings if spelling in row]
        if name not in row and len(present) > 1:
            raise InputError(f"{where} has both {' and '.join(present)}. Rename one to {name}.")
        if present and present[0] in data:
            data[name] = data.pop(present[0])
    feasible = _feasible(row, data, where)
    blocker = data.pop("blocker", []) if feasible is False else []
    phrases = blocker if isinstance(blocker, list) else str(blocker).split("|")
    for name in ("input", "expected")[: 1 + (needs_expected and feasible is not False)]:
        if name not in data:
            raise InputError(f"{where} has no {name}. Add it, or remove the line.")
    if not isinstance(data["input"], str):
        data["input"] = json.dumps(data["input"], ensure_ascii=False)
    split: Any = str(data.pop("split", "")).lower() or None
    if split and split not in get_args(Split):
        raise InputError(f"{where}: the split {split!r} must be {', '.join(get_args(Split))}.")
    try:
        json.dumps(data, allow_nan=False)
    except ValueError:
        raise InputError(f"{where} holds NaN or Infinity. Write null, or quote it.") from None
    name = str(data.pop("id", "")) or digest(data["input"])[:12]
    group = str(data.pop("group", "")) or None
    named = tuple(filter(None, (str(phrase).strip() for phrase in phrases)))
    return Task(name, data, group, split, feasible, named)


def _feasible(row: Json, data: Json, where: str) -> bool | None:
    """From a column named infeasible or feasible. An empty cell is a task that can be done."""
    if "feasible" in row and "infeasible" in row:
        raise InputError(f"{where} has both feasible and infeasible. Keep one.")
    name = "feasible" if "feasible" in row else "infeasible"
    if name not in data:
        return None
    if (said := yes_or_no(data.pop(name))) is None:
        raise InputError(f"{where}: write {name} as yes or no, and any reason under blocker.")
    return None if said == (name == "feasible") else False
