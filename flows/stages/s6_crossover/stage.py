"""Search for the best combination of modules, on the search split alone."""

import random

from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Stage

from .adaptive import Adaptive
from .arena import PLAY_ROUND, Arena
from .published import published
from .records import Inputs, Search


def run(inputs: Inputs, ask: Ask) -> Search:
    if not inputs.genes:
        return Search()
    random.seed(inputs.seed)
    arena = Arena(ask)
    adaptive = inputs.strategy == "adaptive"
    found = Adaptive(inputs, arena).run() if adaptive else published(inputs, arena)
    counts = {"episodes": arena.episodes, "unscored": arena.unscored}
    return found.model_copy(update={"harnesses": len(arena.results), **counts})


STAGE = Stage("crossover", run, Inputs, Search, (PLAY_ROUND,))
