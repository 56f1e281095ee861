"""Simulated worlds, which know each harness's true score.

A trial succeeds with probability logistic(the task's ease + the effects of the harness's modules
+ the effects of their pairs).
"""

from collections import defaultdict
from functools import partial
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from papergraft.flows.stages.s6_crossover.breeding import Gene, Genome
from papergraft.flows.stages.s6_crossover.records import Search
from papergraft.harness.contracts import SLOTS

EASE_MEAN, EASE_SD = 1.2, 2.0
SUIT_SD = 1.0
SPREADS = {"null": (0, 0), "mixed": (0.3, 0.1), "sparse": (0, 0), "tangled": (0.2, 0.3)}
SPARSE = [0.5] * 2 + [0.0] * 8 + [-0.2] * 7 + [-4.0] * 3
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(40)


class World:
    def __init__(
        self,
        kind: str,
        tasks: int,
        seed: list[int],
        candidates: int = 20,
        sizes: tuple[int, ...] = (1,),
    ) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.genes = [
            Gene(id=f"m{n}", module=f"m{n}", slot=SLOTS[n % len(SLOTS)]) for n in range(candidates)
        ]
        self.ease = {f"t{n}": rng.normal(EASE_MEAN, EASE_SD) for n in range(tasks)}
        names = list(self.ease)
        ends = [0, *np.cumsum(np.resize(sizes, tasks))]  # Groups have these sizes, in turn.
        self.groups = {f"g{a}": names[a:b] for a, b in pairwise(ends) if a < tasks}
        self._group = {task: group for group, members in self.groups.items() for task in members}
        # A harness suits some groups and not others, so a group's tasks are not independent.
        self._suits: dict[tuple[Genome, str], float] = defaultdict(
            partial(rng.normal, 0, SUIT_SD) if max(sizes) > 1 else float
        )
        main_sd, pair_sd = SPREADS[kind]
        mains = rng.permutation(SPARSE) if kind == "sparse" else rng.normal(0, main_sd, candidates)
        self._main = {gene.id: effect for gene, effect in zip(self.genes, mains, strict=True)}
        pairs = list(combinations(sorted(self._main), 2))
        self._pair = dict(zip(pairs, rng.normal(0, pair_sd, len(pairs)), strict=True))
        self.episodes = 0
        self.covered: list[bool] = []

    def effect(self, genome: Genome) -> float:
        pairs = combinations(sorted(genome), 2)
        return float(sum(map(self._main.__getitem__, genome)) + sum(self._pair[p] for p in pairs))

    def true_gain(self, genome: Genome) -> float:
        """In points, over the whole distribution of ease."""
        ease = EASE_MEAN + EASE_SD * _NODES
        return 100 * np.average(expit(ease + self.effect(genome)) - expit(ease), weights=_WEIGHTS)

    def check_intervals(self, found: Search, tasks: list[str]) -> None:
        """Notes whether each module's 95% interval holds its true effect on these tasks."""
        ease, finalist = np.array([self.ease[task] for task in tasks]), found.finalist or ()

        def added(gene: str, rest: Genome) -> float:
            after, before = self.effect((*rest, gene)), self.effect(rest)
            return float(np.mean(expit(ease + after) - expit(ease + before)))

        for gene, effect in found.effects.items():
            if gene in finalist:  # Its Shapley value.
                others, size = [other for other in finalist if other != gene], len(finalist)
                by_size = [[added(gene, r) for r in combinations(others, n)] for n in range(size)]
                truth = np.mean([np.mean(gains) for gains in by_size])
            else:
                truth = added(gene, () if gene in found.dropped else finalist)
            self.covered.append(abs(effect.gain - truth) <= 1.96 * effect.sd)

    def play(self, genome: Genome, tasks: list[str]) -> list[dict[str, Any]]:
        self.episodes += len(tasks)
        ease = [self.ease[task] + self._suits[genome, self._group[task]] for task in tasks]
        chances = expit(np.array(ease) + self.effect(genome))
        solved = (self.rng.random(len(tasks)) < chances).tolist()
        return [
            {
                "key": "",
                "task": task,
                "group": self._group[task],
                "status": "solved" if won else "failed",
                "reward": float(won),
            }
            for task, won in zip(tasks, solved, strict=True)
        ]

    def round(self, _: str, request: dict[str, Any]) -> dict[str, Any]:
        """The host's service to the search."""
        plan = request["plan"]
        results = [self.play(tuple(r["genome"]), [task for task, _ in r["turns"]]) for r in plan]
        return {"plan": plan, "results": results}

    def meet(self, finalist: Genome, tasks: list[str], trials: int) -> list[list[dict[str, Any]]]:
        return [self.play((), tasks * trials), self.play(finalist, tasks * trials)]

    def add_gain(self, gene: str, points: float) -> None:
        """From now on, this module alone is worth so much."""

        def short_by(effect: float) -> float:
            self._main[gene] = effect
            return self.true_gain((gene,)) - points

        short_by(brentq(short_by, 0, 10))
