"""What each module and each pair of modules adds, estimated from episodes of whole harnesses.

A Bayesian logistic model, by Laplace's method:

    log-odds of reward = the task's ease + the modules' effects + the effects of their pairs

A module's prior has heavy tails, since most do little and a few do a great deal. How much pairs
matter, how tasks vary and how noisy rewards are is learned from the episodes.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.linalg.lapack import dpotri
from scipy.special import expit

from .breeding import Genome

MODULE_SD, TAIL = 0.33, 5  # The scale and degrees of freedom of a Student's t.
PAIR_SDS = {0.03: 0.45, 0.1: 0.3, 0.2: 0.15, 0.35: 0.1}  # With their prior chances.
ITERATIONS = 4

Array = NDArray[np.float64]


class Cell(NamedTuple):
    """One harness on one task."""

    genome: Genome
    task: int
    rewards: Sequence[float]


class Effects:
    """Weights are the base rate, then one for each gene, then one for each pair."""

    def __init__(
        self,
        priors: Mapping[str, float],
        pairs: Sequence[tuple[str, str]],
        tasks: int,
        cells: Sequence[Cell],
        earlier: "Effects | None" = None,
    ) -> None:
        """`priors` is each gene's expected effect. An `earlier` fit is the place to start from."""
        self._column = {gene: column for column, gene in enumerate(priors, 1)}
        self._names: list[object] = [None, *priors, *pairs]
        columns = [[self._column[gene] for gene in pair] for pair in pairs]
        self._first, self._second = np.array(columns, int).reshape(-1, 2).T
        self._genes = slice(1, 1 + len(priors))
        self._expected = np.array([0.0, *priors.values(), *[0.0] * len(pairs)])
        known = dict(zip(earlier._names, earlier.mean, strict=True)) if earlier else {}
        self.mean: Array = np.array([known.get(name, 0.0) for name in self._names])
        self._ease: Array = earlier._ease if earlier else np.zeros(tasks)
        self._ease_sd: float = earlier._ease_sd if earlier else 2.0
        self._fit(cells)

    def features(self, genomes: Sequence[Genome]) -> Array:
        present = np.zeros((len(genomes), self._genes.stop))
        rows = np.repeat(np.arange(len(genomes)), [len(genome) for genome in genomes])
        present[rows, [self._column[gene] for genome in genomes for gene in genome]] = 1
        present[:, 0] = 1
        return np.hstack([present, present[:, self._first] * present[:, self._second]])

    def draws(self, rng: np.random.Generator, count: int) -> Array:
        """Plausible errors of `mean`, one in each column."""
        noise = rng.standard_normal((len(self.mean), count))
        return np.asarray(solve_triangular(self._factor[0], noise, check_finite=False))

    def contrast(self, genome: Genome, other: Genome) -> tuple[float, float]:
        """How much better the first is, in log-odds, and the standard deviation of that."""
        first, second = self.features([genome, other])
        change = first - second
        used = np.flatnonzero(change)
        variance = change[used] @ self._covariance[np.ix_(used, used)] @ change[used]
        return float(change @ self.mean), float(np.sqrt(variance))

    def reward(self, log_odds: Array) -> Array:
        """The mean reward over the tasks, for each of some harnesses' log-odds."""
        damping = np.sqrt(1 + np.pi / 8 * self._ease_variance)  # Averages over unknown ease.
        return np.asarray(expit((log_odds[..., None] + self._ease) / damping).mean(axis=-1))

    def information(self, genome: Genome) -> Array:
        """For each task, how much an episode can be expected to tell about such a harness."""
        damping = np.sqrt(1 + np.pi / 8 * self._ease_variance)
        chance = expit((self.features([genome])[0] @ self.mean + self._ease) / damping)
        return np.asarray(chance * (1 - chance))

    def _fit(self, cells: Sequence[Cell]) -> None:
        rows = {genome: row for row, genome in enumerate(dict.fromkeys(c.genome for c in cells))}
        features = self.features(list(rows))
        row, task = np.array([(rows[c.genome], c.task) for c in cells], int).reshape(-1, 2).T
        sums = [(len(c.rewards), sum(c.rewards), sum(r * r for r in c.rewards)) for c in cells]
        count, total, squares = np.array(sums, float).reshape(-1, 3).T
        spread = (self.mean - self._expected)[self._genes] ** 2 + MODULE_SD**2
        pair_sd = 0.1
        for iteration in range(ITERATIONS):
            chance = expit((features @ self.mean)[row] + self._ease[task])
            worth = _worth(count, total, squares, chance)
            weights = np.zeros((len(rows), len(self._ease)))
            weights[row, task] = worth * count * np.maximum(chance * (1 - chance), 1e-3)
            surprise = worth * (total - count * chance)

            # One Newton step, with the tasks solved out, so the cost is linear in their number.
            self._ease_variance: Array = 1 / (weights.sum(axis=0) + self._ease_sd**-2)
            pull = np.bincount(task, surprise, len(self._ease)) - self._ease / self._ease_sd**2
            cross = features.T @ weights
            information = (features.T * weights.sum(axis=1)) @ features
            information -= (cross * self._ease_variance) @ cross.T
            evidence = features.T @ np.bincount(row, surprise, len(rows))
            evidence += information @ (self.mean - self._expected)
            evidence -= cross @ (pull * self._ease_variance)

            variances = (TAIL * MODULE_SD**2 + spread) / (TAIL + 1)
            if iteration == ITERATIONS - 2:
                pair_sd = self._likeliest_pair_sd(information, evidence, variances)
            self._factor = cho_factor(
                information + np.diag(self._precisions(variances, pair_sd)), check_finite=False
            )
            step = self._expected + cho_solve(self._factor, evidence) - self.mean
            ease_step = (pull - cross.T @ step) * self._ease_variance
            # Newton's method overshoots where the logistic curve is flat.
            scale = 2.5 / max(2.5, np.abs(features @ step).max(initial=0))
            self.mean = self.mean + scale * step
            self._ease = self._ease + np.clip(scale * ease_step, -2, 2)

            upper = np.triu(dpotri(self._factor[0])[0])
            self._covariance: Array = upper + np.triu(upper, 1).T
            own = upper.diagonal()[self._genes]
            spread = (self.mean - self._expected)[self._genes] ** 2 + own
            seen = (self._ease**2 + self._ease_variance)[weights.any(axis=0)]
            self._ease_sd = float(np.sqrt((seen.sum() + 5 * 2.0**2) / (len(seen) + 5)))

    def _precisions(self, variances: Array, pair_sd: float) -> Array:
        return np.concatenate([[0.1], 1 / variances, np.full(len(self._first), pair_sd**-2)])

    def _likeliest_pair_sd(self, information: Array, evidence: Array, variances: Array) -> float:
        """The scale of pair effects, averaged over `PAIR_SDS` by how well each fits."""
        logs = []
        for sd, chance in PAIR_SDS.items():
            prior = self._precisions(variances, sd)
            factor = cho_factor(information + np.diag(prior), check_finite=False)
            fit = evidence @ cho_solve(factor, evidence) + np.log(prior).sum()
            logs.append(np.log(chance) + fit / 2 - np.log(np.diag(factor[0])).sum())
        return float(np.average(list(PAIR_SDS), weights=np.exp(np.array(logs) - max(logs))))


def _worth(count: Array, total: Array, squares: Array, chance: Array) -> Array:
    """What each episode of a cell is worth, in independent coin flips.

    Graded rewards vary less than coins do. Repeats say less when they tend to agree, and nothing
    when the model is deterministic.
    """
    coin = chance * (1 - chance)
    errors = squares - 2 * chance * total + count * chance**2
    agreement = ((total - count * chance) ** 2 - errors).sum()
    noise = (errors.sum() + 1) / (errors.sum() + (total - squares).sum() + 1)
    correlation = np.clip(agreement / noise / ((count * (count - 1) * coin).sum() + 2), 0, 1)
    return np.asarray(1 / (max(noise, 0.1) * (1 + (count - 1) * correlation)))


def possible_pairs(
    genes: Sequence[str], slots: Mapping[str, str], chain: int
) -> list[tuple[str, str]]:
    """The pairs of these genes that one harness can hold."""
    return [(a, b) for a, b in combinations(genes, 2) if chain > 1 or slots[a] != slots[b]]
