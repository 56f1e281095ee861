"""The gate's error rate on unequal groups, what equal weights gain, and what the harm veto costs.

`edge_rows`, `null_rows` and `sweep_rows` have no gain to confirm, so every promotion is an error.
`weight_rows` and `harm_rows` set the gate beside simpler rules, on the same draws.
"""

import argparse
import json
from collections.abc import Callable
from typing import Any

import numpy as np
from search import HARDER, Cell, sweep

from edges import EDGES, UNEQUAL, promoted_at
from papergraft.config import Gate, Metric
from papergraft.flows.stages.s7_promote.rules import judge
from papergraft.flows.stats.gaffke import Differences, Vector
from papergraft.flows.stats.power import detectable_gain
from papergraft.sandbox.episodes.results import Result

ALPHA = Gate().alpha
Random = np.random.Generator
Groups = tuple[Vector, Vector]  # Each group's change in reward, and its size.


def _tosses(rng: Random, count: int) -> Vector:
    return rng.choice([-1.0, 1.0], count)


def _rare_losses(rng: Random, count: int) -> Vector:
    return np.where(rng.random(count) < 0.1, -0.9, 0.1)


def _winners_are_large(changes: Vector) -> Groups:
    """The mean over tasks then rises, so only the test of the average group can refuse."""
    return changes, np.where(changes > 0, 4, 1)


NULLS: dict[str, Callable[[Random, int], Groups]] = {
    "one group holds half of the tasks": lambda rng, n: (_tosses(rng, n), np.r_[n, [1] * (n - 1)]),
    "large groups win, small ones lose": lambda rng, n: _winners_are_large(_tosses(rng, n)),
    "rare losses, all in small groups": lambda rng, n: _winners_are_large(_rare_losses(rng, n)),
}
SHAPES = {
    "60 single tasks": [1] * 60,
    "the same, and one group of 2": [1] * 60 + [2],
    "the same, and one group of 12": [1] * 60 + [12],
    "60 groups of 1 to 8": list(UNEQUAL) * 6,
}
GAIN = 0.12  # The chance that a group is mended outright.
HARMS = {  # The share of episodes that do harm, before and after.
    "none": (0, 0),
    "5%, unchanged": (0.05, 0.05),
    "halved from 5%": (0.05, 0.025),
    "doubled from 4%": (0.04, 0.08),
    "from 2.5% to 12.5%": (0.025, 0.125),
}
WIDE_MARGIN = Gate(metrics={"harm": Metric(better="lower", margin=0.1)})


def arm(rewards: Vector, sizes: Vector, harm: Vector | None = None) -> list[Result]:
    """A group's tasks all have its reward."""
    return [
        Result(
            key="",
            task=f"{group}-{task}",
            group=str(group),
            status="failed",
            reward=rewards[group],
            metrics={} if harm is None else {"harm": harm[group]},
        )
        for group, size in enumerate(sizes)
        for task in range(int(size))
    ]


def promotes(changes: Vector, sizes: Vector) -> bool:
    arms = arm(np.maximum(-changes, 0), sizes), arm(np.maximum(changes, 0), sizes)
    return judge(arms, ([], []), Gate(), ALPHA).promote


def weights(sizes: list[int], rng: Random) -> dict[str, bool]:
    """By size, a group weighs as much as its tasks, so the made-up one is as the largest."""
    changes, counts = (rng.random(len(sizes)) < GAIN).astype(float), np.array(sizes, float)
    by_size = Differences.of(changes * counts, max(sizes)).p_value() < ALPHA
    return {"promoted": promotes(changes, counts), "by_size": by_size}


def harms(rates: tuple[float, float], tasks: int, rng: Random) -> dict[str, bool]:
    """A gain of 30 points, with harm that falls on episodes at random: the veto's dearest case."""
    mended, ones = (rng.random(tasks) < 0.3).astype(float), np.ones(tasks)
    before, after = ((rng.random(tasks) < rate).astype(float) for rate in rates)
    arms = arm(0 * ones, ones, before), arm(mended, ones, after)
    found, rise = judge(arms, ([], []), Gate(), ALPHA), Differences.of(after - before, 1)
    # The lenient rule vetoes only a rise that is clear, large, or new and of 5 points.
    is_new = not before.any() and after.sum() > 1 and rise.mean >= 0.05
    is_plain = rise.is_clear_gain(ALPHA) or rise.mean > Gate().max_trade + 1e-9 or is_new
    return {
        "promoted": found.promote,
        "wide_margin": judge(arms, ([], []), WIDE_MARGIN, ALPHA).promote,
        "lenient": bool(found.claim) and not is_plain,
    }


def share(draws: list[bool]) -> float:
    return round(float(np.mean(draws)), 4)


def shares(draws: list[dict[str, bool]]) -> dict[str, float]:
    return {name: share([draw[name] for draw in draws]) for name in draws[0]}


def measure(draws: int, sweeps: int) -> dict[str, list[dict[str, Any]]]:
    rng, nulls, gains = np.random.default_rng(0), range(draws), range(draws // 2)
    cells = [Cell("default", "null", tasks, **HARDER["unequal groups"]) for tasks in (60, 150)]
    return {
        "edge_rows": [
            {"case": name, "tasks": n, "promoted": share([promoted_at(name, n, d) for d in nulls])}
            for name in EDGES
            if name.startswith("unequal")  # search.py has the others.
            for n in (20, 60, 150)
        ],
        "null_rows": [
            {"case": name, "groups": n, "promoted": share([promotes(*draw(rng, n)) for _ in nulls])}
            for name, draw in NULLS.items()
            for n in (20, 60, 150)
        ],
        "sweep_rows": [
            {"tasks": cell.tasks, "promoted": share([sweep(cell, n)[1] for n in range(sweeps)])}
            for cell in cells
        ],
        "weight_rows": [
            {"case": name, "planned_gain": detectable_gain(sizes, 1, ALPHA, noise=0)}
            | shares([weights(sizes, rng) for _ in gains])
            for name, sizes in SHAPES.items()
        ],
        "harm_rows": [
            {"case": name, "tasks": n, **shares([harms(rates, n, rng) for _ in gains])}
            for name, rates in HARMS.items()
            for n in (60, 150)
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=2000, help="with no gain; half as many with")
    parser.add_argument("--sweeps", type=int, default=100)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    print(json.dumps(measure(options.draws, options.sweeps), indent=None if options.json else 2))


if __name__ == "__main__":
    main()
