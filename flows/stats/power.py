"""What the gate can be expected to confirm, and so how many episodes a sweep gets by default."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from statistics import NormalDist, fmean, harmonic_mean, variance
from typing import NamedTuple

import numpy as np

from papergraft.config import Gate, Search
from papergraft.flows.stats.gaffke import Differences
from papergraft.sandbox.episodes.results import Result

# The variance of one trial around its task's own mean, for binary rewards on tasks of mixed ease.
TYPICAL_NOISE = 0.14
UNEVENNESS = 0.5  # The variance of tasks' own gains, as a share of the gain squared.
POWER = 0.8
MIN_REPEATED = 10  # Tasks, before noise counts as measured.
MOST_GROUPS = 1_000_000


class Sample(NamedTuple):
    """Groups of tasks, in outline. Gains are shares of the most that a task can lose."""

    gain: float
    spread: float  # The standard deviation of a group's gain.
    groups: int

    @classmethod
    def like(cls, seen: Differences, margin: float = 0) -> "Sample":
        groups, unit = float(seen.counts.sum()), seen.worst + margin
        spread = math.sqrt(seen.counts @ (seen.means - seen.mean) ** 2 / groups)
        return cls((seen.mean - margin) / unit, spread / unit, round(groups))

    @property
    def error(self) -> float:
        return self.spread / math.sqrt(self.groups)

    def passes(self, alpha: float, luck: float = 0) -> bool:
        """Whether it passes if the gain that is seen is `luck` above the true one."""
        means = self.gain + luck + np.array([-self.spread, self.spread])
        return Differences(means, np.full(2, self.groups / 2), worst=1).p_value() < alpha

    def usually_passes(self, alpha: float) -> bool:
        return self.passes(alpha, luck=NormalDist().inv_cdf(1 - POWER) * self.error)


def fewest_groups(alpha: float) -> int:
    """With fewer groups than this, even a clean sweep has a p-value of `alpha` or more."""
    return math.floor(-math.log2(alpha)) + 1


def groups_to_confirm(sample: Sample, alpha: float) -> int | None:
    """How many such groups would pass four times in five. None if no likely number would."""

    def enough(groups: int) -> bool:
        return sample._replace(groups=groups).usually_passes(alpha)

    if sample.gain <= 0 or not enough(MOST_GROUPS):
        return None
    return bisect_left(range(MOST_GROUPS), True, lo=fewest_groups(alpha), key=enough)


def measured_noise(results: Iterable[Result]) -> float | None:
    """The variance between trials of one harness on one task. None if few were repeated."""
    trials = defaultdict(list)
    for result in results:
        if result.harness and result.reward is not None:
            trials[result.harness, result.task].append(result.reward)
    repeated = [rewards for rewards in trials.values() if len(rewards) > 1]
    return fmean(map(variance, repeated)) if len(repeated) >= MIN_REPEATED else None


def planned(gain: float, sizes: list[int], trials: int, noise: float = TYPICAL_NOISE) -> Sample:
    """A true gain in the average group, on groups of these sizes.

    The more an agent's failures repeat, the more a gain means a few groups fixed outright and the
    rest unchanged. Further trials cannot even that out.
    """
    size, repeating = harmonic_mean(sizes), max(0, 1 - noise / TYPICAL_NOISE)
    uneven = repeating * gain * (1 - gain) + (1 - repeating) * UNEVENNESS * gain**2
    spread = math.sqrt(2 * noise / (size * trials) + uneven)
    return Sample(gain, spread, len(sizes))


def detectable_gain(
    sizes: list[int], trials: int, alpha: float, noise: float = TYPICAL_NOISE
) -> float:
    """The smallest true gain that passes four times in five, to a tenth of a point."""

    def enough(tenths: int) -> bool:
        return planned(tenths / 1000, sizes, trials, noise).usually_passes(alpha)

    return bisect_left(range(1000), True, key=enough) / 1000


EPISODES_PER_TASK = 15  # For the search and the gate together.
# The modules to compare are as many on few tasks, so those get more each, up to this total.
FEW_TASKS_EACH, FEW_TASKS_TOTAL = 25, 1500
HARNESSES_PER_TASK = 8  # For the search, if the model is deterministic.
SEARCH_RANGE = (200, 3000)
GATE_EPISODES = 300  # For each harness: enough to confirm about ten points.
MAX_TRIALS = 10
WORTH_A_TRIAL = 0.97  # One more trial must bring the detectable gain down to this share.
MIN_TRYOUT = 30
EXAMPLE_TASKS = 12  # Search tasks that the report may show before and after.


class Size(NamedTuple):
    episodes: int  # For the search.
    trials: int  # For each confirm task and harness.


def size(
    search: Search, gate: Gate, search_tasks: int, confirm_tasks: int, deterministic: bool = False
) -> Size:
    least, most = SEARCH_RANGE
    if deterministic:  # No episode is worth repeating, at the gate or in the search.
        trials, left = gate.trials or 1, HARNESSES_PER_TASK * search_tasks
    else:
        trials = gate.trials or _useful_trials(confirm_tasks, gate.level(gate.alpha))
        tasks = search_tasks + confirm_tasks
        total = max(EPISODES_PER_TASK * tasks, min(FEW_TASKS_EACH * tasks, FEW_TASKS_TOTAL))
        left = total - 2 * confirm_tasks * trials
    return Size(search.episodes or min(max(left, least), most), trials)


@cache
def _useful_trials(tasks: int, alpha: float) -> int:
    """Only more tasks can rule out a rare loss, so on few tasks further trials soon add nothing."""
    most = min(MAX_TRIALS, math.ceil(GATE_EPISODES / tasks))
    gains = {trials: detectable_gain([1] * tasks, trials, alpha) for trials in range(1, most + 1)}
    return max(
        (n for n in range(2, most + 1) if gains[n] <= WORTH_A_TRIAL * gains[n - 1]), default=1
    )


def tryout_size(search_tasks: int, confirm_tasks: int) -> int:
    """How many search tasks a finalist is tried on, before it may use a confirm split again."""
    return min(search_tasks, max(MIN_TRYOUT, confirm_tasks // 2))


def left_to_gain(rewards: Sequence[float]) -> float:
    """One success and one failure are added, as a few episodes can all be lucky."""
    return 1 - (sum(rewards) + 1) / (len(rewards) + 2)
