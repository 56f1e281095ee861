"""Evidence that adds up over months: a test that stays valid however often it is read.

Imagine staking a share of your money on each new group of tasks, that the change will do better
there. If it is no better on average, no way of betting can expect to gain. So the chance of ever
multiplying your money by 1 / alpha is at most alpha. The money is split among several shares,
since the best one depends on how much the agent's results vary.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from papergraft.flows.stats.gaffke import Differences

STAKES = np.array([0.1, 0.3, 0.5, 0.7, 0.85, 0.95])
# A change is dropped once a gain of this much is ruled out, as a share of the range.
WORTH_WAITING_FOR = 0.05
DROP_ALPHA = 0.05
MOST_GROUPS = 10_000

Standing = Literal["confirmed", "no help", "waiting"]


@dataclass(frozen=True)
class Accumulated(Differences):
    """The gate's bounds come from its `p_value`, so they too hold at every reading."""

    def p_value(self, margin: float = 0) -> float:
        gains = (self.means - margin) / (self.worst + margin)
        logs = np.log1p(np.outer(STAKES, gains)) @ self.counts
        return math.exp(-max(0, np.logaddexp.reduce(logs) - math.log(len(STAKES))))

    def standing(self, alpha: float, min_gain: float = 0) -> Standing:
        if self.p_value(min_gain) < alpha:
            return "confirmed"
        worthwhile = min(min_gain + WORTH_WAITING_FOR * self.worst, 0.99 * self.worst)
        is_short = replace(self, means=-self.means).p_value(-worthwhile) < DROP_ALPHA
        return "no help" if is_short else "waiting"

    def groups_missing(self, alpha: float, min_gain: float = 0) -> int | None:
        """How many more it would take, if they went as these did. None if no number would."""

        def is_enough(more: int) -> bool:
            counts = self.counts * (1 + more / self.counts.sum())
            return replace(self, counts=counts).p_value(min_gain) < alpha

        found = bisect_left(range(MOST_GROUPS), True, key=is_enough)
        return found if found < MOST_GROUPS else None


def trials_for(noise: float | None) -> int:
    """For each fresh task and harness. A second is paid for once results are known to vary."""
    return 2 if noise else 1


def is_far_better(new: float, old: float, tasks: int) -> bool:
    """Whether a draft's gain on so many evolve tasks is worth giving up the evidence so far."""
    return new >= 2 * old and (new - max(old, 0)) * tasks >= 2 - 1e-3
