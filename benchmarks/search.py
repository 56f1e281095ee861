"""Drives the product's own search and gate through simulated worlds, with default settings.

`rows` compares the default rule with the paper's, which is judged by its own verdict.
`null_rows` has harder null worlds, and `gate_rows` the gate alone at the edge of its promises.
`year_rows` has twelve monthly sweeps on the same tasks.
"""

# ruff: noqa: E402
import argparse
import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

for pool in ("OMP", "OPENBLAS", "MKL"):
    os.environ[f"{pool}_NUM_THREADS"] = "1"  # Each world has a process.

import numpy as np

from edges import EDGES, UNEQUAL, promoted_at
from papergraft.config import Gate, Search, Splits
from papergraft.flows.stages.s6_crossover import stage as crossover
from papergraft.flows.stages.s6_crossover.breeding import Genome
from papergraft.flows.stages.s7_promote import stage as promote
from papergraft.flows.stats.looks import Look
from papergraft.flows.stats.power import (
    size,
    tryout_size,
)
from worlds import SPREADS, World

SEED = 20_261_225  # The search's constants were chosen on other seeds.
SHAPE = {"rounds": Search().rounds, "chain": 1}  # One module a slot, as these worlds are defined.
LATE_GAIN = 20  # Points.


class Cell(NamedTuple):
    rule: str
    world: str
    tasks: int
    candidates: int = 20
    sizes: tuple[int, ...] = (1,)
    generations: int = 1
    budget: float = 1  # A share of the default's episodes, or of the paper's three trials.


HARDER = {
    "groups of 3": {"sizes": (3,)},
    "unequal groups": {"sizes": UNEQUAL},
    "100 candidates": {"candidates": 100},
    "3 generations": {"generations": 3},
}


def sweep(cell: Cell, number: int) -> tuple[int, bool, float, int, int]:
    """Episodes, whether anything was promoted, the true gain, and right intervals among all."""
    seed = [SEED, list(SPREADS).index(cell.world), cell.tasks, number]
    world = World(cell.world, cell.tasks, seed, cell.candidates, cell.sizes)
    if cell.rule == "published":
        trials = round(Search().trials * cell.budget)
        given = {"strategy": "published", "trials": trials, "episodes": 0, "seed": number, **SHAPE}
        inputs = crossover.Inputs(genes=world.genes, tasks=list(world.ease), **given)
        found = crossover.run(inputs, world.round)
        finalist, promoted = found.finalist or (), bool(found.retained)
        return world.episodes, promoted, world.true_gain(finalist) * promoted, 0, 0

    decision, finalist = default_sweep(world, cell, number, looks=0)
    promoted = bool(decision.gate and decision.gate.promote)
    gain = world.true_gain(finalist) * promoted
    return world.episodes, promoted, gain, sum(world.covered), len(world.covered)


def default_sweep(
    world: World, cell: Cell, seed: int, looks: int
) -> tuple[promote.Decision, Genome]:
    """The search and the gate, on confirm tasks that have had so many looks."""
    settings, shares, groups = Search(), Splits(), list(world.groups)
    cut = round(len(groups) * shares.search / (shares.search + shares.confirm))
    tasks = [task for group in groups[:cut] for task in world.groups[group]]
    counts = len(tasks), cell.tasks - len(tasks)
    episodes, trials = size(settings, Gate(), *counts)
    episodes = round(episodes * cell.budget) // cell.generations
    finalist, trials = (), max(1, int(trials * cell.budget))
    for _ in range(cell.generations):
        genes = [
            gene.model_copy(update={"in_champion": gene.id in finalist}) for gene in world.genes
        ]
        inputs = crossover.Inputs(genes=genes, tasks=tasks, episodes=episodes, seed=seed, **SHAPE)
        found = crossover.run(inputs, world.round)
        if not finalist:
            world.check_intervals(found, tasks)
        if found.finalist is None:
            break
        finalist = found.finalist
    if not finalist:
        return promote.Decision(), ()

    def serve(service: str, asked: list[str]) -> list[list[dict[str, Any]]]:
        if service == "tryout":
            tryout = world.rng.choice(tasks, tryout_size(*counts), replace=False)
            return world.meet(finalist, tryout.tolist(), trials)
        return world.meet(finalist, [task for g in asked for task in world.groups[g]], trials)

    look, sizes = Look.after([looks]), {name: len(world.groups[name]) for name in groups[cut:]}
    inputs = promote.Inputs(rules=Gate(), groups=sizes, look=look, tryout=look.needs_tryout)
    return promote.run(inputs, serve), finalist


def year(tasks: int, number: int) -> tuple[bool, bool, int]:
    """Twelve sweeps on the same tasks, with nothing to find, and the twelfth again with a gain.

    Returns whether any of the twelve promoted, whether the gain was, and the looks before it.
    """
    cell, world = Cell("default", "null", tasks), World("null", tasks, [SEED, 12, tasks, number])
    looks, wrong = [0], False
    for month in range(12):
        gate = default_sweep(world, cell, 12 * number + month, looks[-1])[0].gate
        looks.append(looks[-1] + (gate is not None))
        wrong = wrong or bool(gate and gate.promote)
    world.add_gain(world.genes[number % len(world.genes)].id, LATE_GAIN)
    decision, finalist = default_sweep(world, cell, 12 * number + 11, looks[11])
    promoted = bool(decision.gate and decision.gate.promote)
    return wrong, promoted and world.true_gain(finalist) > 0, looks[11]


def year_row(pool: ProcessPoolExecutor, tasks: int, years: int) -> dict[str, Any]:
    wrong, found, looks = np.mean(list(pool.map(partial(year, tasks), range(years))), axis=0)
    shares = {"false_years": round(wrong, 4), "late_gain_promoted": round(found, 4)}
    return {"tasks": tasks, "years": years, **shares, "looks_before": round(looks, 2)}


def row(pool: ProcessPoolExecutor, cell: Cell, worlds: int) -> dict[str, Any]:
    played = pool.map(partial(sweep, cell), range(worlds))
    episodes, promoted, gains, covered, intervals = np.array(list(played)).T
    print(f"{cell}: {promoted.mean():.1%} promoted, {gains.mean():.2f} points", file=sys.stderr)
    return {
        **{name: getattr(cell, name) for name in ("rule", "world", "tasks")},
        "episodes": round(episodes.mean()),
        "most_episodes": int(episodes.max()),
        "promoted": round(promoted.mean(), 4),
        "gain": round(gains.mean(), 2),
        "gain_error": round(gains.std() / worlds**0.5, 2),  # One standard error.
        "coverage": round(covered.sum() / intervals.sum(), 3) if intervals.any() else None,
    }


def plot(pool: ProcessPoolExecutor, worlds: int, target: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    budgets = {"default": (1 / 3, 2 / 3, 1, 3), "published": (1 / 3, 2 / 3, 1)}
    labels = {"default": "Default, with its gate", "published": "Published rule"}
    kinds = ("mixed", "sparse", "tangled")
    for axes, kind in zip(figure.subplots(1, 3, sharey=True), kinds, strict=True):
        for rule, shares in budgets.items():
            rows = [row(pool, Cell(rule, kind, 60, budget=share), worlds) for share in shares]
            x, y, error = ([r[name] for r in rows] for name in ("episodes", "gain", "gain_error"))
            axes.errorbar(x, y, error, marker="o", capsize=2, label=labels[rule])
        axes.set(
            title=f"{kind.capitalize()} world", xlabel="Episodes", xlim=(0, 4800), ylim=(0, 28)
        )
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("True gain promoted (points)")
    figure.axes[1].legend(frameon=False)
    figure.suptitle(f"Simulation: 60 tasks, {worlds} worlds a point, bars of one standard error")
    figure.savefig(target, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=500, help="in each cell")
    parser.add_argument("--plot", type=Path, help="only draw gain against episodes, to this file")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        if options.plot:
            return plot(pool, options.worlds, options.plot)
        cells = [
            Cell(r, w, n) for n in (60, 150) for w in SPREADS for r in ("default", "published")
        ]
        nulls = [
            (name, Cell("default", "null", n, **HARDER[name])) for name in HARDER for n in (60, 150)
        ]
        edges = [(name, tasks) for name in EDGES for tasks in (20, 60, 150)]
        draws = range(4 * options.worlds)
        result = {
            "rows": [row(pool, cell, options.worlds) for cell in cells],
            "null_rows": [
                {"case": name, **row(pool, cell, options.worlds)} for name, cell in nulls
            ],
            "gate_rows": [
                {"case": name, "tasks": tasks, "promoted": np.mean(list(passes))}
                for name, tasks in edges
                for passes in [pool.map(partial(promoted_at, name, tasks), draws, chunksize=50)]
            ],
            "year_rows": [year_row(pool, 150, max(1, 2 * options.worlds // 5))],
        }
    if options.json:
        return print(json.dumps(result))
    for name, rows in result.items():
        print(f"\n{name}")
        for cells in (rows[0], *(each.values() for each in rows)):
            print("".join(f"{cell!s:<{32 if not n else 14}}" for n, cell in enumerate(cells)))
    return None


if __name__ == "__main__":
    main()
