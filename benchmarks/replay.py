"""The product's own search on agents' recorded outcomes, beside two plain rules.

A table is a CSV file, gzipped or not, of `config,task,trial,reward`. A draw takes 60 of its tasks
for the search (half, if it has under 120), a champion between its 50th and 80th percentile, and 20
other configs as rivals in one slot. If its configs are named `role=value + role=value`, each role
is a slot. An episode is one of that cell's trials, at random. The gain is the finalist's over the
champion on the other tasks, with no gate.
"""

# ruff: noqa: E402
import argparse
import csv
import gzip
import json
import math
import os
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

for pool in ("OMP", "OPENBLAS", "MKL"):
    os.environ[f"{pool}_NUM_THREADS"] = "1"  # Each draw has a process.

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from papergraft.config import Search
from papergraft.flows.stages.s6_crossover import stage as crossover
from papergraft.flows.stages.s6_crossover.arena import LEFT_ALONE
from papergraft.flows.stages.s6_crossover.breeding import Gene, Genome
from papergraft.harness.contracts import SLOTS
from support.projects import shared_data

SEED = 20_261_230  # The search's constants were chosen on draws of the seeds below 10.
OWN_TABLES = Path(__file__).with_name("outcomes")
SEARCH_TASKS, RIVALS, BUDGETS = 60, 20, (150, 450)

Config = tuple[str, ...]  # A value for each slot.


class Table(NamedTuple):
    trials: dict[Config, dict[str, list[float]]]
    tasks: list[str]  # Those that every config has.

    def mean(self, config: Config, tasks: list[str]) -> float:
        cells = (self.trials[config][task] for task in tasks)
        return 100 * sum(sum(cell) / len(cell) for cell in cells) / len(tasks)


@cache
def read_table(path: Path) -> Table:
    trials: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            if row["reward"]:
                trials[row["config"]][row["task"]].append(float(row["reward"]))
    # One config that ran few tasks should not cost the others theirs.
    most = max(map(len, trials.values()), default=0)
    names = [name for name in trials if len(trials[name]) >= 0.9 * most]
    counts = Counter(task for name in names for task in trials[name])
    roles = [tuple(name.split(" + ")) for name in names]
    values = [set(column) for column in zip(*roles, strict=False)]
    is_crossed = len(values) <= len(SLOTS) and math.prod(map(len, values)) == len(names)
    is_crossed = is_crossed and all(len(each) == len(values) for each in roles)
    configs = roles if is_crossed else [(name,) for name in names]
    return Table(
        {config: trials[name] for config, name in zip(configs, names, strict=True)},
        sorted(task for task, count in counts.items() if count == len(names)),
    )


class Draw:
    def __init__(self, table: Table, seed: int, number: int) -> None:
        self.table, self.number = table, number
        self.rng = rng = np.random.default_rng([seed, number])
        tasks = rng.permutation(table.tasks).tolist()
        count = min(SEARCH_TASKS, len(tasks) // 2)
        self.search, self.others = tasks[:count], tasks[count:]
        ranked = sorted(table.trials, key=lambda config: table.mean(config, table.tasks))
        self.champion = ranked.pop(int(rng.uniform(0.5, 0.8) * len(ranked)))
        self.rivals = [ranked[place] for place in rng.permutation(len(ranked))[:RIVALS]]
        reachable = ranked if len(self.champion) > 1 else self.rivals
        swaps = {swap for config in reachable for swap in enumerate(config)}
        swaps -= set(enumerate(self.champion))
        self._swaps = {
            f"m{n}": swap for n, swap in enumerate(rng.permutation(sorted(swaps)).tolist())
        }
        self.episodes = 0

    def config(self, genome: Genome) -> Config:
        values = dict(enumerate(self.champion))
        values |= {int(slot): value for slot, value in map(self._swaps.__getitem__, genome)}
        return tuple(values.values())

    def gain(self, config: Config) -> float:
        return self.table.mean(config, self.others) - self.table.mean(self.champion, self.others)

    def episode(self, config: Config, task: str) -> float:
        self.episodes += 1
        trials = self.table.trials[config][task]
        return trials[self.rng.integers(len(trials))]

    def searched(self, episodes: int, **settings: Any) -> crossover.Search:
        """The search is told nothing of the table, not even that it may be deterministic."""

        def played(genome: Genome, task: str) -> dict[str, Any]:
            reward = self.episode(self.config(genome), task)
            status = "solved" if reward >= 1 else "failed"
            return {"key": "", "task": task, "group": task, "status": status, "reward": reward}

        def serve(service: str, request: dict[str, Any]) -> Any:
            if service == LEFT_ALONE.name:  # A table does not say where a config acts.
                return []
            plan = request["plan"]
            results = [[played(run["genome"], task) for task, _ in run["turns"]] for run in plan]
            return {"plan": plan, "results": results}

        genes = [
            Gene(id=g, module=g, slot=SLOTS[int(slot)]) for g, (slot, _) in self._swaps.items()
        ]
        shape = {"rounds": Search().rounds, "chain": 1, "seed": self.number, **settings}
        inputs = crossover.Inputs(genes=genes, tasks=self.search, episodes=episodes, **shape)
        return crossover.run(inputs, serve)

    def halving(self, episodes: int) -> Config:
        """Every live arm runs on the same tasks, and the better half goes on."""
        arms, totals, done = [self.champion, *self.rivals], defaultdict(float), 0
        for rounds_left in range(math.ceil(math.log2(len(arms))), 0, -1):
            each = max(1, (episodes - self.episodes) // rounds_left // len(arms))
            for turn in range(done, done + each):
                for arm in arms:
                    totals[arm] += self.episode(arm, self.search[turn % len(self.search)])
            done += each
            arms = sorted(arms, key=lambda arm: -totals[arm])[: math.ceil(len(arms) / 2)]
        return arms[0]

    def covered(self, found: crossover.Search) -> list[bool]:
        """For each effect that a report would show, whether its 95% interval holds the truth."""
        finalist, results = found.finalist or (), []
        for gene, effect in found.effects.items():
            slots = [self._swaps[other][0] for other in finalist if other != gene]
            if not effect.episodes or self._swaps[gene][0] in slots:
                continue
            rest = tuple(other for other in finalist if other != gene)
            bases = [rest, ()] if gene in finalist else [() if gene in found.dropped else rest]
            means = [
                [self.table.mean(self.config(g), self.table.tasks) for g in ((*base, gene), base)]
                for base in bases
            ]
            truth = np.mean([after - before for after, before in means]) / 100
            results.append(abs(effect.gain - truth) <= 1.96 * effect.sd)
        return results


def play(path: Path, seed: int, rule: str, episodes: int, number: int) -> list[float]:
    """The gain, the episodes spent, the intervals that held the truth, and all intervals."""
    draw, covered = Draw(read_table(path), seed, number), []
    if rule == "halving":
        finalist = draw.halving(episodes)
    elif rule == "published":
        finalist = draw.config(draw.searched(0, strategy="published", trials=1).finalist or ())
    else:
        found = draw.searched(episodes, races=rule == "race")
        finalist, covered = draw.config(found.finalist or ()), draw.covered(found)
    return [draw.gain(finalist), draw.episodes, sum(covered), len(covered)]


def table_rows(
    pool: ProcessPoolExecutor, path: Path, seed: int, draws: int
) -> list[dict[str, Any]]:
    def row(rule: str, episodes: int, **more: Any) -> dict[str, Any]:
        played = pool.map(partial(play, path, seed, rule, episodes), range(draws), chunksize=10)
        gains, spent, covered, intervals = np.array(list(played)).T
        found = {
            "table": path.name.partition(".")[0],
            "rule": rule,
            "episodes": episodes or round(spent.mean()),
            "spent": round(spent.mean()),
            "gain": round(gains.mean(), 2),
            "gain_error": round(gains.std() / draws**0.5, 2),  # One standard error.
            **({"coverage": round(covered.sum() / intervals.sum(), 3)} if intervals.any() else {}),
            **more,
        }
        print(*found.values(), file=sys.stderr)
        return found

    published = row("published", 0)
    rules = ("default", "race", "halving")
    rows = [row(rule, episodes) for episodes in BUDGETS for rule in rules]
    return [*rows, published, row("default", published["episodes"] // 4, quarter=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tables", type=Path, help="a folder of tables, in place of the usual ones"
    )
    parser.add_argument("--draws", type=int, default=200, help="in each row")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    folders = [options.tables] if options.tables else [shared_data("outcomes"), OWN_TABLES]
    paths = [path for folder in folders for path in sorted(folder.glob("*.csv*"))]
    if not paths:
        sys.exit(f"{folders[0]} holds no .csv or .csv.gz file.")
    rows = []
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for path in paths:
            table = read_table(path)
            if len(table.trials) < 3 or len(table.tasks) < 4:
                print(f"Skipped {path.name}: a draw needs 3 configs on 4 tasks.", file=sys.stderr)
            else:
                rows += table_rows(pool, path, options.seed, options.draws)
    print(json.dumps({"rows": rows}, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
