"""How many episodes the search and the gate get, where the config leaves that open."""

import math
from typing import NamedTuple

from papergraft.config import Gate, Search

EPISODES_PER_TASK = 25  # For the search and the gate together.
HARNESSES_PER_TASK = 8  # For the search, if the model is deterministic.
SEARCH_RANGE = (200, 3000)
GATE_EPISODES = 300  # For each harness: enough to confirm about ten points.
MAX_TRIALS = 10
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
        trials = gate.trials or min(MAX_TRIALS, math.ceil(GATE_EPISODES / confirm_tasks))
        left = EPISODES_PER_TASK * (search_tasks + confirm_tasks) - 2 * confirm_tasks * trials
    return Size(search.episodes or min(max(left, least), most), trials)
