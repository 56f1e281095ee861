"""How many episodes the search and the gate get, where the config leaves that open."""

import math
from functools import cache
from typing import NamedTuple

from papergraft.config import Gate, Search
from papergraft.flows.promote.power import detectable_gain

EPISODES_PER_TASK = 25  # For the search and the gate together.
HARNESSES_PER_TASK = 8  # For the search, if the model is deterministic.
SEARCH_RANGE = (200, 3000)
GATE_EPISODES = 300  # For each harness: enough to confirm about ten points.
MAX_TRIALS = 10
WORTH_A_TRIAL = 0.97  # One more trial must bring the detectable gain down to this share.
MIN_TRYOUT = 30
EXAMPLES = 12  # Search tasks that the report may show before and after.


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
        left = EPISODES_PER_TASK * (search_tasks + confirm_tasks) - 2 * confirm_tasks * trials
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
