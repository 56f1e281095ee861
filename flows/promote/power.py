"""What the gate can be expected to confirm. These run its own test on a typical sample."""

import math
from bisect import bisect_left
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from papergraft.flows.promote.gaffke import Differences

# The variance of one trial around its task's own mean, for binary rewards on tasks of mixed ease.
TYPICAL_NOISE = 0.14
UNEVENNESS = 0.5  # The variance of tasks' own gains, as a share of the gain squared.
POWER = 0.8
MOST_GROUPS = 1_000_000


class Sample(NamedTuple):
    """Groups of tasks, in outline. Gains are shares of the most that a task can lose."""

    gain: float
    spread: float  # The standard deviation of a group's gain.
    groups: int
    largest: float = 1  # The largest group, in groups of the mean size.

    @classmethod
    def like(cls, seen: Differences, margin: float = 0) -> "Sample":
        groups, tasks = float(seen.counts.sum()), float(seen.counts @ seen.sizes)
        gain, size = float(seen.counts @ seen.totals) / tasks, tasks / groups
        spread = math.sqrt(seen.counts @ (seen.totals - gain * seen.sizes) ** 2 / groups) / size
        unit = seen.worst + margin
        return cls((gain - margin) / unit, spread / unit, round(groups), seen.largest / size)

    @property
    def error(self) -> float:
        return self.spread / math.sqrt(self.groups)

    def passes(self, alpha: float, luck: float = 0) -> bool:
        """Whether it passes if the gain that is seen is `luck` above the true one."""
        totals = self.gain + luck + np.array([-self.spread, self.spread])
        halves = np.full(2, self.groups / 2)
        typical = Differences(totals, np.ones(2), halves, worst=1, largest=self.largest)
        return typical.p_value() < alpha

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


def planned(gain: float, sizes: list[int], trials: int) -> Sample:
    """A true gain on groups of these sizes, before any noise has been measured."""
    size = sum(sizes) / len(sizes)
    variance = 2 * TYPICAL_NOISE / (size * trials) + UNEVENNESS * gain**2
    return Sample(gain, math.sqrt(variance), len(sizes), max(sizes) / size)


def detectable_gain(sizes: list[int], trials: int, alpha: float) -> float:
    """The smallest true gain that passes four times in five, to a tenth of a point."""

    def enough(tenths: int) -> bool:
        return planned(tenths / 1000, sizes, trials).usually_passes(alpha)

    return bisect_left(range(1000), True, key=enough) / 1000
