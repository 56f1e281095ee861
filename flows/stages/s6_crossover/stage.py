"""Search for the best combination of modules."""

import random
from functools import partial

from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Stage

from .adaptive import Adaptive
from .arena import LEFT_ALONE, PLAY_ROUND, Arena
from .published import published
from .race import Race
from .records import Inputs, Search


def run(inputs: Inputs, ask: Ask) -> Search:
    if not inputs.genes:
        return Search()
    random.seed(inputs.seed)
    arena = Arena(ask)
    if inputs.strategy == "published":
        found = published(inputs, arena)
    elif inputs.races:
        found = Race(inputs, arena, partial(LEFT_ALONE.ask, ask)).run()
    else:
        found = Adaptive(inputs, arena).run()
    counts = {"episodes": arena.episodes, "unscored": arena.unscored}
    return found.model_copy(update={"harnesses": len(arena.results), **counts})


STAGE = Stage("crossover", run, Inputs, Search, (PLAY_ROUND, LEFT_ALONE))
