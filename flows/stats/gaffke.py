"""Gaffke's test for a mean. It needs only independent groups, and a bound on their differences.

Each group counts once, whatever its size, so the claim is about the average group. One made-up
group is added, as bad as can be. It stands for a rare loss that the sample has missed. Every group
then gets a random weight from a flat Dirichlet distribution, and the p-value is the chance that the
weighted mean is at most the margin. On differences of -1, 0 and 1 this is the exact sign test.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

TOLERANCE = 1e-9
STEP, BLOCK, LAST = 0.04, 32, 30  # Of the integral in `_chance_of_no_gain`.

Vector = NDArray[np.float64]


@dataclass(frozen=True)
class Differences:
    """How much better one harness did than another, in each kind of group."""

    means: Vector  # Of a group's tasks.
    counts: Vector  # How many groups are like this one. For planning, it may be a fraction.
    worst: float  # The most that one task can lose.

    @classmethod
    def of(cls, means: Vector, worst: float) -> "Differences":
        # This also sorts them, so that neither names nor row order can move a result.
        kinds, counts = np.unique(means, return_counts=True)
        return cls(kinds, counts.astype(float), worst)

    @property
    def mean(self) -> float:
        return float(self.counts @ self.means / self.counts.sum())

    def p_value(self, margin: float = 0) -> float:
        """Against the hypothesis that the average group gains at most `margin`."""
        values = np.append(self.means, -self.worst) - margin
        return _chance_of_no_gain(values, np.append(self.counts, 1))

    def is_clear_gain(self, alpha: float) -> bool:
        """For raising an alarm, where allowing for an unseen disaster would excuse what was seen.

        The made-up group is no more extreme than a real one.
        """
        return replace(self, worst=float(np.abs(self.means).max())).p_value() < alpha

    def lower_bound(self, alpha: float) -> float:
        """The largest margin that the test rejects."""
        least = -self.worst + 100 * TOLERANCE
        high, step = self.mean, self.worst / np.sqrt(self.counts.sum())
        while self.p_value(low := max(least, high - step)) >= alpha:
            if low == least:
                return -self.worst
            high, step = low, 2 * step
        bound = _root(lambda margin: self.p_value(margin) - alpha, low, high, xtol=1e-8)
        return round(bound, 7)

    def upper_bound(self, alpha: float) -> float:
        return -replace(self, means=-self.means).lower_bound(alpha)


def _root(function: Callable[[float], float], low: float, high: float, **options: float) -> float:
    from scipy.optimize import brentq  # It takes half a second, which `status` should not pay.

    return float(brentq(function, low, high, **options))


def _chance_of_no_gain(values: Vector, counts: Vector) -> float:
    """The chance that the values add up to zero or less, each with an exponential weight.

    Dirichlet weights are exponential ones divided by their sum, which changes no sign. The weighted
    sum has a known Laplace transform, and inverting it gives even a tiny chance to nine digits,
    where sampling would add noise to a verdict.
    """
    kept = np.abs(values) > TOLERANCE
    values, counts = values[kept], counts[kept]
    if not (values > 0).any():
        return 1.0
    if not (values < 0).any():
        return 0.0
    values = values / -values.min()

    def slope(point: float) -> float:
        return float(counts @ (values / (1 + point * values)) + 1 / point)

    # The path of integration goes through the saddle point, where the integrand waves least.
    saddle = _root(slope, 1e-15, 1 - 1e-15)
    width = (counts @ (values / (1 + saddle * values)) ** 2 + saddle**-2) ** -0.5
    chance = 0.0
    for start in np.arange(0, LAST, STEP * BLOCK):
        places = start + STEP * (np.arange(BLOCK) + 0.5)
        points = saddle + 1j * width * np.sinh(places)
        real, imaginary = 1 + saddle * values, np.outer(points.imag, values)
        logs = np.log(real**2 + imaginary**2) @ counts / 2, np.arctan(imaginary / real) @ counts
        transform = np.exp(-logs[0] - 1j * logs[1])
        terms = transform / points * width * np.cosh(places) * STEP / np.pi
        chance += terms.real.sum()
        if abs(terms[-1]) <= 1e-14 * abs(chance):
            break
    # Rounded, so that a chance of exactly `alpha` is never just below it.
    return min(1.0, float(f"{chance:.9g}"))
