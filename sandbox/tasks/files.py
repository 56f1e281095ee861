"""A user's tasks, from a spreadsheet or a file of JSON."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, get_args

from papergraft.errors import InputError
from papergraft.harness import Json, Message
from papergraft.harness.bundle import digest
from papergraft.helpers.rows import group_of, has_decimal_commas, read_rows, refuse_summary
from papergraft.helpers.text import trimmed, yes_or_no
from papergraft.sandbox.environments import Split, Task
from papergraft.sandbox.environments.plain.graders import ASSERTIONS
from papergraft.sandbox.hosts.agent import SAMPLE
from papergraft.sandbox.tasks.copies import LATER
from papergraft.sandbox.tasks.promptfoo import translated
from papergraft.sandbox.tasks.workspaces import sample_of

MAX_BYTES = 200 * 2**20
NAMES = {
    "id": ("id", "task_id"),
    "input": ("input", "prompt", "question", "request", "instruction", "query"),
    "expected": ("expected", "answer", "expected_answer", "expected_output", "target"),
}
_DECIMAL_COMMA = re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}([. \xa0\u202f']\d{3})+),\d+")


def read_tasks(path: Path, grader: object = "exact", own_agent: bool = False) -> list[Task]:
    if path.is_dir() or path.suffix.lower() in (".yaml", ".yml", ".py"):
        runner = "harbor" if path.is_dir() else "inspect" if path.suffix == ".py" else "promptfoo"
        raise InputError(
            f"{path} is not a table of tasks. If it is for {runner}, add [runner] with name = "
            f'"{runner}" to papergraft.toml, or start with `papergraft init {runner}`.'
        )
    tasks, lines = [], defaultdict(list)
    commas = grader == "exact" and has_decimal_commas(path, MAX_BYTES, [NAMES["input"]])
    for line, row in read_rows(path, MAX_BYTES, [NAMES["input"]]):
        where = f"{path}, line {line}"
        row = translated(row, grader, where)
        needs_expected = grader in ("exact", "text") and ASSERTIONS not in row
        task = _task(row, where, needs_expected, own_agent)
        if own_agent and (sample := sample_of(row, path.parent, where)):
            task.data[SAMPLE] = sample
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


def _task(row: Json, where: str, needs_expected: bool, own_agent: bool) -> Task:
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
    data |= _conversation(data, where, own_agent)
    if not isinstance(data["input"], str):
        data["input"] = json.dumps(data["input"], ensure_ascii=False)
    split: Any = str(data.pop("split", "")).strip().lower() or None
    if split and split not in get_args(Split):
        raise InputError(f"{where}: the split {split!r} must be {', '.join(get_args(Split))}.")
    try:
        json.dumps(data, allow_nan=False)
    except ValueError:
        raise InputError(f"{where} holds NaN or Infinity. Write null, or quote it.") from None
    name = str(data.pop("id", "")).strip() or _default_id(data)
    group = group_of(row, where) or None
    data.pop("group", None)
    named = tuple(filter(None, (str(phrase).strip() for phrase in phrases)))
    return Task(name, data, group, split, feasible, named)


def _default_id(data: Json) -> str:
    later = [data[name] for name in (*LATER, "earlier_turns") if name in data]
    return digest([data["input"].strip(), *later] if later else data["input"].strip())[:12]


def _conversation(data: Json, where: str, own_agent: bool) -> Json:
    """The columns that an `input` of several turns stands for, and `later_turns` as a list."""
    if isinstance(later := data.get("later_turns"), str):
        try:
            later = json.loads(later) if later.lstrip().startswith("[") else later.splitlines()
        except (ValueError, RecursionError):
            raise InputError(f"{where}: write later_turns as a JSON list, or one a line.") from None
    if not isinstance(later or [], list) or not all(isinstance(text, str) for text in later or ()):
        raise InputError(f"{where}: each of later_turns must be a text.")
    found = {"later_turns": list(filter(str.strip, later))} if later else {}
    given = data["input"] if isinstance(data["input"], list) else []
    given = [{"role": "user", "content": each} if isinstance(each, str) else each for each in given]
    if not given or not all(isinstance(each, dict) and "role" in each for each in given):
        return found
    try:
        turns = [Message.from_json({**each, "role": each["role"].lower()}) for each in given]
    except (LookupError, TypeError, AttributeError):
        raise InputError(f"{where}: write each turn of input as chat completions does.") from None
    if any(turn.attachments for turn in turns):
        raise InputError(
            f"{where}: a task's turns may hold only text. Use an environment for more."
        )
    system = "\n\n".join(turn.text for turn in turns if turn.is_policy)
    turns = [turn for turn in turns if not turn.is_policy]
    if not turns or turns[-1].role != "user":
        raise InputError(f"{where}: input must end with a user's turn. Put the answer in expected.")
    # Replies that the file gives are history. A user's own agent can only write its own.
    replies = [n for n, turn in enumerate(turns, 1) if turn.role != "user"]
    start = 0 if own_agent else max(replies, default=0)
    first, *rest = (turn.text for turn in turns[start:] if turn.role == "user")
    columns = {
        "system": system,
        "earlier_turns": [turn.to_json() for turn in turns[:start]],
        "later_turns": [*rest, *found.get("later_turns", ())],
    }
    return {"input": first, **{name: value for name, value in columns.items() if value}}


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
