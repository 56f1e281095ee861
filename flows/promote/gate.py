"""The gate: a paired sign-flip test by group, with tasks weighted equally.

If the two harnesses are interchangeable, each group's difference is as likely to have either
sign. Flipping a subset of groups does at least as well as what we saw just when that subset's
differences add up to zero or less. So the p-value is the share of such subsets, and inverting the
test gives an interval from the subsets' means.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from papergraft.config import Record
from papergraft.errors import InputError
from papergraft.flows.promote.margins import lower_bound
from papergraft.flows.promote.rates import Rates, Trial, rates

MAX_ENUMERATED = 20  # Groups.
MAX_LATTICE_WORK = 5e8
DRAWS = 19_999
TOLERANCE = 1e-9

Vector = NDArray[np.float64]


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


def groups_needed(alpha: float) -> int:
    """With fewer groups than this, even a clean sweep has a p-value of `alpha` or more."""
    return math.floor(-math.log2(alpha)) + 1


def compare(
    base: Sequence[Trial],
    new: Sequence[Trial],
    alpha: float,
    min_gain: float = 0,
    ends: tuple[float, float] = (0, 1),
) -> Verdict:
    before, after, span = _paired(base, new, ends)
    changes = {task: after[task] - before[task] for task in before}
    totals, sizes = _by_group(changes, [*base, *new])
    p_value = _p_value(totals[np.abs(totals) > TOLERANCE])
    low, high = _interval(totals, sizes, alpha, span)
    gain = math.fsum(changes.values()) / len(changes)
    better, vetoes = p_value < alpha and gain > 0, []
    if better and min_gain and (sure := lower_bound(totals, sizes, span, alpha)) <= min_gain:
        vetoes.append(
            f"The gain could be as low as {100 * sure:+.1f} points, and min_gain needs more than "
            f"{100 * min_gain:g}."
        )
    return Verdict(
        gain=gain,
        low=low,
        high=high,
        p_value=p_value,
        promote=better and not vetoes,
        alpha=alpha,
        base=math.fsum(before.values()) / len(before),
        new=math.fsum(after.values()) / len(after),
        tasks=len(changes),
        groups=len(totals),
        better=sum(change > TOLERANCE for change in changes.values()),
        worse=sum(change < -TOLERANCE for change in changes.values()),
        unscored=sum(trial.reward is None for trial in (*base, *new)),
        base_rates=rates(base),
        new_rates=rates(new),
        claim="better" if better else None,
        vetoes=vetoes,
    )


def sure_gain(
    base: Sequence[Trial], new: Sequence[Trial], alpha: float, ends: tuple[float, float] = (0, 1)
) -> float:
    """A lower bound on the gain that holds however skewed it is, for values between `ends`."""
    before, after, span = _paired(base, new, ends)
    changes = {task: after[task] - before[task] for task in before}
    return lower_bound(*_by_group(changes, [*base, *new]), span, alpha)


def _paired(
    base: Sequence[Trial], new: Sequence[Trial], ends: tuple[float, float]
) -> tuple[dict[str, float], dict[str, float], float]:
    """Each task's mean on both sides, and the range of a reward."""
    rewards = [*ends, *(t.reward for t in (*base, *new) if t.reward is not None)]
    worst, best = min(rewards), max(rewards)
    before, after = _means(base, unscored=best), _means(new, unscored=worst)
    _require_same_tasks(before.keys() - after.keys(), after.keys() - before.keys())
    return before, after, best - worst


def _by_group(changes: dict[str, float], trials: Sequence[Trial]) -> tuple[Vector, Vector]:
    group_of, members = _groups(trials), defaultdict(list)
    for task, change in changes.items():
        members[group_of[task]].append(change)
    # Sorted by value, so that neither names nor row order can move a sampled result.
    totals, sizes = np.array(sorted((math.fsum(m), len(m)) for m in members.values())).T
    return totals, sizes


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


def _p_value(totals: Vector) -> float:
    if len(totals) > MAX_ENUMERATED and (steps := _lattice(totals)) is not None:
        # The distribution of a random subset's sum, with negative steps moved to the threshold.
        chances = np.ones(1)
        for step in np.abs(steps):
            chances = (np.pad(chances, (0, step)) + np.pad(chances, (step, 0))) / 2
        return min(1.0, float(chances[: 1 - steps[steps < 0].sum()].sum()))
    return float(np.mean(_subset_sums(totals[:, None])[:, 0] <= TOLERANCE))


def _lattice(totals: Vector) -> NDArray[np.int64] | None:
    """The totals as small whole multiples of one unit, as binary rewards give."""
    unit = 1
    for total in set(totals.tolist()):
        unit = math.lcm(unit, Fraction(total).limit_denominator(1000).denominator)
        if unit * np.abs(totals).sum() * len(totals) > MAX_LATTICE_WORK:
            return None
    steps = np.rint(totals * unit)
    return steps.astype(np.int64) if np.allclose(steps / unit, totals, 0, 1e-12) else None


def _interval(totals: Vector, sizes: Vector, alpha: float, span: float) -> tuple[float, float]:
    sums, counts = _subset_sums(np.column_stack([totals, sizes])).T
    means = np.sort(sums[counts > 0] / counts[counts > 0])
    # The empty subset counts against every value, so it uses up one place in each tail.
    place = math.ceil(alpha * len(sums)) - 1 - int(np.sum(counts == 0))
    return (-span, span) if place < 0 else (float(means[place]), float(means[-1 - place]))


def _subset_sums(rows: Vector) -> Vector:
    """Column sums for every subset of the rows, or for the empty one and a seeded sample."""
    sums = np.zeros((1, rows.shape[1]))
    if len(rows) <= MAX_ENUMERATED:
        for row in rows:
            sums = np.concatenate([sums, sums + row])
        return sums
    rng, sampled = np.random.default_rng(0), np.zeros((DRAWS, rows.shape[1]))
    for row, count in zip(*np.unique(rows, axis=0, return_counts=True), strict=True):
        times = (
            rng.integers(0, 2, DRAWS, np.int8) if count == 1 else rng.binomial(count, 0.5, DRAWS)
        )
        sampled += np.outer(times, row)
    return np.concatenate([sums, sampled])
