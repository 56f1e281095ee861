"""Trials: reading them from a user's file, and the benchmarks' success rates over them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from math import comb
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from papergraft.config import Record
from papergraft.errors import InputError
from papergraft.helpers.rows import Row, group_of, read_rows, refuse_summary
from papergraft.helpers.text import group_name

MAX_K = 10


class Trial(NamedTuple):
    task: str
    group: str
    reward: float | None  # None is unscored.


class Rates(Record):
    """Over scored trials. None if there are none."""

    task_completion: float | None
    scenario_completion: float | None  # The share of groups with every task solved in one trial.
    pass_k: dict[int, float]  # The chance that k trials of a task all succeed.


def rates(trials: Iterable[Trial]) -> Rates:
    """A task's trials are numbered by their order."""
    outcomes: dict[str, list[bool | None]] = defaultdict(list)
    groups: dict[str, str] = {}
    for task, group, reward in trials:
        outcomes[task].append(None if reward is None else reward >= 1)
        groups[task] = f"group {group}" if group else groups.get(task, task)
    members: dict[str, list[list[bool | None]]] = defaultdict(list)
    for task, each in outcomes.items():
        members[groups[task]].append(each)
    scenarios = [
        fmean(whole)
        for tasks in members.values()
        if (whole := [all(trial) for trial in zip(*tasks, strict=False) if None not in trial])
    ]
    counts = [(o.count(True), n) for o in outcomes.values() if (n := len(o) - o.count(None))]
    fewest = min((n for _, n in counts), default=0)
    pass_k = {
        k: fmean(comb(won, k) / comb(n, k) for won, n in counts)
        for k in range(1, min(fewest, MAX_K) + 1)
    }
    return Rates(
        task_completion=pass_k.get(1),
        scenario_completion=fmean(scenarios) if scenarios else None,
        pass_k=pass_k,
    )


MAX_BYTES = 200 * 2**20

Scale = tuple[float, float]  # The worst reward, and the best.
UNIT: Scale = (0, 1)

_SOLVED = ("true", "yes", "y", "pass", "passed", "success", "correct")
_FAILED = ("false", "no", "n", "fail", "failed", "failure", "incorrect")
_UNSCORED = ("", "null", "none", "na", "n/a", "<na>", "nan")
_SPREADSHEET_ERROR = re.compile(r"#[^\W\d][\w/]*[!?]?")  # #N/A, #DIV/0!, or #WERT! in German.


def read_trials(path: Path, scale: Scale = UNIT) -> list[Trial]:
    rows = list(read_rows(path, MAX_BYTES, [("task_id", "id"), ("reward",)]))
    if not rows:
        raise InputError(f"{path} has no rows. Give it a row per trial, with task_id and reward.")
    refuse_summary(path, _task(rows[-1][1]))
    _refuse_numbered_trials(path, rows)
    trials = []
    for line, row in rows:
        where, task = f"{path}, line {line}", _task(row)
        if not task or "reward" not in row:
            raise InputError(f"{where} has no {'reward' if task else 'task_id'}. Add or remove it.")
        group = group_name(group_of(row, where))
        trials.append(Trial(task, group, read_reward(row["reward"], where, scale)))
    return trials


def _task(row: dict[str, Any]) -> str:
    return _name(row.get("task_id", row.get("id")))


def _refuse_numbered_trials(path: Path, rows: list[Row]) -> None:
    """An id that numbers the rows would make a task's trials count as independent tasks."""
    for column in ("task", "task_name"):
        ids = defaultdict(set)
        for _, row in rows:
            if "task_id" not in row and (task := _name(row.get(column))):
                ids[task].add(_task(row))
        if any(len(each) > 1 for each in ids.values()):
            raise InputError(
                f"{path} has both id and {column}, and they disagree. Rename the one that "
                "identifies a task to task_id."
            )


def _name(value: Any) -> str:
    return "" if value is None else str(value).strip()


class OffScale(InputError):
    """A reward is beyond the worst or the best that was declared."""


def read_reward(value: Any, where: str, scale: Scale = UNIT) -> float | None:
    """From 0 to 1. A percentage and a truth value need no scale."""
    text = _name(value).lower()
    if text in _UNSCORED or _SPREADSHEET_ERROR.fullmatch(text):
        return None
    if text in _SOLVED + _FAILED:
        return float(text in _SOLVED)
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise InputError(f"{where}: the comma in {text} could mean two things. Use a point.")
    try:
        number = float(text.removesuffix("%").replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        number = math.nan
    if not abs(number) < 1e12:
        raise InputError(
            f"{where}: the reward {text[:40]!r} is not a number. Use one, or pass or fail."
        )
    worst, best = (0, 100) if text.endswith("%") else scale
    # Rounded, since 0.7 + 0.2 + 0.1 is meant to be 1.
    if not 0 <= (reward := round((number - worst) / (best - worst), 9)) <= 1:
        raise OffScale(
            f"{where}: the reward {text} is not on the scale of {worst:g} to {best:g}. Give the "
            "worst and the best reward that there can be, as in --scale 0 100."
        )
    return reward
