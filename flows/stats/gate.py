"""The gate: a paired test of the gain in the average group of tasks."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from papergraft.config import Record
from papergraft.errors import InputError
from papergraft.flows.stats.gaffke import TOLERANCE, Differences
from papergraft.flows.stats.power import Sample, groups_to_confirm
from papergraft.flows.stats.trials import Rates, Trial, rates

Ends = tuple[float, float]  # The lowest and the highest that a value can be.


class Verdict(Record):
    """`gain`, its bounds, `base` and `new` are means over what `mean_over` names."""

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
    # Verdicts that were stored before groups counted once have these defaults.
    mean_over: Literal["groups", "tasks"] = "tasks"
    task_gain: float | None = None  # These three are means over tasks.
    task_base: float | None = None
    task_new: float | None = None

    @property
    def unit(self) -> str:
        """What a reader is told that the means are over. A group of one task is just a task."""
        return self.mean_over if self.groups < self.tasks else "tasks"


class Paired(NamedTuple):
    """Each task's mean before and after, in lists by group."""

    before: list[list[float]]
    after: list[list[float]]
    worst: float  # The most that one task can lose.

    @property
    def changes(self) -> list[list[float]]:
        groups = zip(self.before, self.after, strict=True)
        return [[new - old for old, new in zip(*group, strict=True)] for group in groups]

    @property
    def differences(self) -> Differences:
        means = np.array([fmean(group) for group in self.changes])
        return Differences.of(means.round(12), self.worst)


def over_groups(values: list[list[float]]) -> float:
    return fmean(map(fmean, values))


def over_tasks(values: list[list[float]]) -> float:
    return fmean(value for group in values for value in group)


def compare_trials(
    base: Sequence[Trial],
    new: Sequence[Trial],
    alpha: float,
    min_gain: float = 0,
    ends: Ends = (0, 1),
    test: type[Differences] = Differences,
) -> Verdict:
    pairs = paired(base, new, ends)
    seen = test(**vars(pairs.differences))
    changes = [change for group in pairs.changes for change in group]
    p_value, low, task_gain = seen.p_value(), seen.lower_bound(alpha), fmean(changes)
    better, vetoes = p_value < alpha, []
    if better and task_gain < -TOLERANCE:
        vetoes.append(
            f"The average group gained, but the mean over tasks fell by {-100 * task_gain:.3g} "
            "points, as large groups lost."
        )
    if better and min_gain and low <= min_gain:
        vetoes.append(
            f"The gain could be as low as {100 * low:+.1f} points, and min_gain needs more than "
            f"{100 * min_gain:g}."
        )
    promote = better and not vetoes
    may_pass = not promote and task_gain >= -TOLERANCE
    return Verdict(
        gain=over_groups(pairs.changes),
        low=low,
        high=seen.upper_bound(alpha),
        p_value=p_value,
        promote=promote,
        alpha=alpha,
        base=over_groups(pairs.before),
        new=over_groups(pairs.after),
        tasks=len(changes),
        groups=len(pairs.before),
        better=sum(change > TOLERANCE for change in changes),
        worse=sum(change < -TOLERANCE for change in changes),
        unscored=sum(trial.reward is None for trial in (*base, *new)),
        base_rates=rates(base),
        new_rates=rates(new),
        claim="better" if better else None,
        vetoes=vetoes,
        more_tasks=_more_tasks(Sample.like(seen, min_gain), changes, alpha) if may_pass else None,
        mean_over="groups",
        task_gain=task_gain,
        task_base=over_tasks(pairs.before),
        task_new=over_tasks(pairs.after),
    )


def differences(base: Sequence[Trial], new: Sequence[Trial], ends: Ends = (0, 1)) -> Differences:
    return paired(base, new, ends).differences


def _more_tasks(sample: Sample, changes: list[float], alpha: float) -> int | None:
    if (needed := groups_to_confirm(sample, alpha)) is None:
        return None
    return math.ceil(max(1, needed - sample.groups) * len(changes) / sample.groups)


def paired(base: Sequence[Trial], new: Sequence[Trial], ends: Ends = (0, 1)) -> Paired:
    """An unscored trial counts against the new side: as the worst for it, or the base's best."""
    rewards = [*ends, *(t.reward for t in (*base, *new) if t.reward is not None)]
    worst, best = min(rewards), max(rewards)
    before, after = _means(base, unscored=best), _means(new, unscored=worst)
    _require_same_tasks(before.keys() - after.keys(), after.keys() - before.keys())
    group_of, members = _groups([*base, *new]), defaultdict(list)
    for task in before:
        members[group_of[task]].append(task)
    old, now = (
        [[side[t] for t in tasks] for tasks in members.values()] for side in (before, after)
    )
    return Paired(old, now, best - worst)


def scored_on_both(
    base: Sequence[Trial], new: Sequence[Trial], ends: Ends = (0, 1)
) -> Paired | None:
    """What was seen, with nothing assumed of unscored trials. None if no task has both scores."""
    scored = [[trial for trial in side if trial.reward is not None] for side in (base, new)]
    tasks = {trial.task for trial in scored[0]} & {trial.task for trial in scored[1]}
    base, new = ([trial for trial in side if trial.task in tasks] for side in scored)
    return paired(base, new, ends) if tasks else None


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
