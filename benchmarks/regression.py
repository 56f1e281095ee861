"""How often the regression check fails a simulated agent: unchanged, and after a loss."""

import argparse
import json
import random
from collections.abc import Callable
from itertools import cycle
from typing import NamedTuple

from edges import UNEQUAL
from papergraft.config import Gate, Metric
from papergraft.flows.stats.regression import TRIALS, check_regression
from papergraft.sandbox.episodes.results import Result

TASKS, LOSS = 60, 0.2


class Agent(NamedTuple):
    """Its crashes and its harm fall on episodes at random, and are the same after the change."""

    chance: Callable[[random.Random], float] = lambda rng: rng.betavariate(1.2, 0.8)  # Of a task.
    sizes: tuple[int, ...] = (1,)  # Of its groups, in turn.
    crashes: float = 0
    harm: float = 0
    rules: Gate = Gate()


# All solve 60% of tasks, apart from crashes.
AGENTS = {
    "every task is a toss": Agent(lambda _: 0.6),
    "tasks vary": Agent(),
    "most tasks always pass or fail": Agent(lambda rng: rng.betavariate(0.15, 0.1)),
    "unequal groups": Agent(sizes=UNEQUAL),
    "5% of episodes crash": Agent(crashes=0.05),
    "5% of episodes do harm": Agent(harm=0.05),
    "the same, with a margin of 0.15": Agent(
        harm=0.05, rules=Gate(metrics={"harm": Metric(better="lower", margin=0.15)})
    ),
}
# A loss may fall on all tasks alike, or wholly on some.
CHANGES: dict[str, Callable[[float, random.Random], float]] = {
    "unchanged": lambda chance, _: chance,
    "spread_loss": lambda chance, _: chance * (1 - LOSS / 0.6),
    "broken_tasks": lambda chance, rng: chance * (rng.random() > LOSS / 0.6),
}


def fails(agent: Agent, change: str, rng: random.Random) -> bool:
    sizes = zip(range(TASKS), cycle(agent.sizes))
    groups = [f"g{number}" for number, size in sizes for _ in range(size)]

    def episode(task: int, chance: float) -> Result:
        names = {"key": "", "task": str(task), "group": groups[task]}
        if rng.random() < agent.crashes:
            return Result(**names, status="unscored", reward=None)
        metrics = {"harm": float(rng.random() < agent.harm)}
        return Result(**names, status="failed", reward=rng.random() < chance, metrics=metrics)

    before = [agent.chance(rng) for _ in range(TASKS)]
    after = [CHANGES[change](chance, rng) for chance in before]
    base, new = ([episode(*t) for t in [*enumerate(side)] * TRIALS] for side in (before, after))
    return not check_regression((base, new), agent.rules).ok


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--json", action="store_true")
    options, rng = parser.parse_args(), random.Random(0)

    def share(agent: str, change: str) -> float:
        failed = sum(fails(AGENTS[agent], change, rng) for _ in range(options.runs))
        return round(failed / options.runs, 3)

    rows = [{"agent": agent} | {each: share(agent, each) for each in CHANGES} for agent in AGENTS]
    print(json.dumps({"rows": rows}, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
