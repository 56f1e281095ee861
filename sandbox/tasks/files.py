"""A user's tasks, from a CSV or JSONL file."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, get_args

from papergraft.errors import InputError
from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.helpers.rows import group_of, has_decimal_commas, read_rows, refuse_summary
from papergraft.helpers.text import trimmed, yes_or_no
from papergraft.sandbox.environments import Split, Task

MAX_BYTES = 200 * 2**20
NAMES = {
    "id": ("id", "task_id"),
    "input": ("input", "prompt", "question", "request", "instruction", "query"),
    "expected": ("expected", "answer", "expected_answer", "expected_output", "target"),
}
_DECIMAL_COMMA = re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}([. \xa0\u202f']\d{3})+),\d+")


def read_tasks(path: Path, grader: object = "exact") -> list[Task]:
    tasks, lines = [], defaultdict(list)
    commas = grader == "exact" and has_decimal_commas(path, MAX_BYTES, [NAMES["input"]])
    for line, row in read_rows(path, MAX_BYTES, [NAMES["input"]]):
        where = f"{path}, line {line}"
        task = _task(row, where, needs_expected=grader in ("exact", "text"))
        if commas and _DECIMAL_COMMA.fullmatch(task.data.get("expected", "")):
            task.data["expected"] = _both_spellings(task.data["expected"], where)
        tasks.append(task)
        lines[task.id].append(str(line))
    if not tasks:
        raise InputError(f"{path} has no tasks. Give it a row for each, with id and input.")
    if repeated := [f"{name} (lines {', '.join(at[:5])})" for name, at in lines.items() if at[1:]]:
        raise InputError(
            f"{path} repeats these task ids: {'; '.join(repeated[:10])}. Give each task its own. "
            "A task with no id is named after its input."
        )
    for name in (tasks[-1].id, tasks[-1].data["input"]):
        refuse_summary(path, name)
    return tasks


def _both_spellings(number: str, where: str) -> list[str]:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", number):
        raise InputError(
            f"{where}: the comma in {number} could mean two things. Write a decimal point, or no "
            "comma."
        )
    return [re.sub(r"[^-+\d,]", "", number).replace(",", "."), number]


def _task(row: Json, where: str, needs_expected: bool) -> Task:
    cells = {name: _cell(v) if isinstance(v, str) else v for name, v in row.items()}
    data = {name: value for name, value in cells.items() if value not in (None, "")}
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
    split: Any = str(data.pop("split", "")).strip().lower() or None
    if split and split not in get_args(Split):
        raise InputError(f"{where}: the split {split!r} must be {', '.join(get_args(Split))}.")
    try:
        json.dumps(data, allow_nan=False)
    except ValueError:
        raise InputError(f"{where} holds NaN or Infinity. Write null, or quote it.") from None
    name = str(data.pop("id", "")).strip() or digest(data["input"].strip())[:12]
    group = group_of(row, where) or None
    data.pop("group", None)
    named = tuple(filter(None, (str(phrase).strip() for phrase in phrases)))
    return Task(name, data, group, split, feasible, named)


def _cell(text: str) -> str:
    """Text of several lines may be code, in which all spacing matters."""
    return text if "\n" in text.strip() else trimmed(text)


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
