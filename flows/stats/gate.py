"""The gate: a paired test of the mean gain, with tasks weighted equally and groups as evidence."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from papergraft.config import Record
from papergraft.errors import InputError
from papergraft.flows.stats.gaffke import TOLERANCE, Differences
from papergraft.flows.stats.power import Sample, groups_to_confirm
from papergraft.flows.stats.trials import Rates, Trial, rates

Ends = tuple[float, float]  # The lowest and the highest that a value can be.


class Verdict(Record):
    gain: float
    low: float  # Each bound is one-sided, at `alpha`.
    high: float
    p_value: float
    promote: bool
    alpha: float
    base: float
    new: float
    tasks: int
    groups: int
    better: int  # Tasks.
    worse: int
    unscored: int  # Trials, each taken at its worst for the new harness.
    base_rates: Rates
    new_rates: Rates
    claim: Literal["better", "cheaper"] | None  # What was shown, even if it was then vetoed.
    vetoes: list[str]
    objective: str = "reward"  # What `base`, `new` and the gain are of.
    cheaper: str = ""  # Why that claim failed, if it was tried.
    more_tasks: int | None = None  # How many would probably confirm a gain that was only seen.


def compare_trials(
    base: Sequence[Trial],
    new: Sequence[Trial],
    alpha: float,
    min_gain: float = 0,
    ends: Ends = (0, 1),
) -> Verdict:
    before, after, seen = _paired(base, new, ends)
    changes = [after[task] - before[task] for task in before]
    gain, p_value, low = math.fsum(changes) / len(changes), seen.p_value(), seen.lower_bound(alpha)
    better, vetoes = p_value < alpha, []
    if better and min_gain and low <= min_gain:
        vetoes.append(
            f"The gain could be as low as {100 * low:+.1f} points, and min_gain needs more than "
            f"{100 * min_gain:g}."
        )
    promote = better and not vetoes
    return Verdict(
        gain=gain,
        low=low,
        high=seen.upper_bound(alpha),
        p_value=p_value,
        promote=promote,
        alpha=alpha,
        base=math.fsum(before.values()) / len(before),
        new=math.fsum(after.values()) / len(after),
        tasks=len(changes),
        groups=round(seen.counts.sum()),
        better=sum(change > TOLERANCE for change in changes),
        worse=sum(change < -TOLERANCE for change in changes),
        unscored=sum(trial.reward is None for trial in (*base, *new)),
        base_rates=rates(base),
        new_rates=rates(new),
        claim="better" if better else None,
        vetoes=vetoes,
        more_tasks=None if promote else _more_tasks(Sample.like(seen, min_gain), changes, alpha),
    )


def differences(base: Sequence[Trial], new: Sequence[Trial], ends: Ends = (0, 1)) -> Differences:
    return _paired(base, new, ends)[2]


def _more_tasks(sample: Sample, changes: list[float], alpha: float) -> int | None:
    if (needed := groups_to_confirm(sample, alpha)) is None:
        return None
    return math.ceil(max(1, needed - sample.groups) * len(changes) / sample.groups)


def _paired(
    base: Sequence[Trial], new: Sequence[Trial], ends: Ends
) -> tuple[dict[str, float], dict[str, float], Differences]:
    """Each task's mean on both sides, and each group's difference."""
    rewards = [*ends, *(t.reward for t in (*base, *new) if t.reward is not None)]
    worst, best = min(rewards), max(rewards)
    before, after = _means(base, unscored=best), _means(new, unscored=worst)
    _require_same_tasks(before.keys() - after.keys(), after.keys() - before.keys())
    group_of, members = _groups([*base, *new]), defaultdict(list)
    for task in before:
        members[group_of[task]].append(after[task] - before[task])
    totals, sizes = np.array([(math.fsum(each), len(each)) for each in members.values()]).T
    return before, after, Differences.of(totals.round(12), sizes, best - worst)


def _means(trials: Iterable[Trial], unscored: float) -> dict[str, float]:
    rewards = defaultdict(list)
    for trial in trials:
        rewards[trial.task].append(unscored if trial.reward is None else trial.reward)
    return {task: math.fsum(each) / len(each) for task, each in rewards.items()}


def _require_same_tasks(only_base: set[str], only_new: set[str]) -> None:
    sides = [
        f"{len(tasks)} only in {side} ({', '.join(sorted(tasks)[:5])})"
        for side, tasks in (("the base", only_base), ("the new", only_new))
        if tasks
    ]
    if sides:
        raise InputError(f"The tasks differ: {'; '.join(sides)}. Run both on the same tasks.")


def _groups(trials: Sequence[Trial]) -> dict[str, str]:
    """A task with no group is a group of its own."""
    named: dict[str, str] = {}
    for task, group, _ in trials:
        if group and named.setdefault(task, group) != group:
            raise InputError(f"Task {task} is in groups {named[task]} and {group}. Give it one.")
    return {t.task: f"group {named[t.task]}" if t.task in named else t.task for t in trials}


def points(gain: float) -> str:
    return f"{round(100 * gain, 1) + 0.0:+.1f}"
