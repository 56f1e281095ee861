"""How large effects tend to be, in log-odds. Agents differ tenfold in this, so it is learned."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

Array = NDArray[np.float64]

# Modules' effects share one scale, but for a few outliers: a rescue, or a disaster.
SCALES = np.array([0.06, 0.12, 0.2, 0.3, 0.45, 0.7, 1.0, 1.5])
SCALE_CHANCES = np.array([0.1, 0.1, 0.15, 0.15, 0.15, 0.15, 0.1, 0.1])
OUTLIER_SDS, OUTLIER_CHANCES = np.array([0.8, 3.0]), np.array([0.08, 0.04])
PAIR_SDS = {0.03: 0.4, 0.1: 0.25, 0.2: 0.15, 0.35: 0.1, 0.6: 0.06, 1.0: 0.04}  # With their chances.
LEAST_PRECISION = 0.1
WIDENING, LEAST_WIDE = 2.0, 0.4
STEP = 0.7  # A full step can swing back and forth.


class ModulePrior(NamedTuple):
    """For each gene, a normal prior that stands in for the true one, whose tails are heavy.

    This is expectation propagation: the stand-in gives the gene the same posterior mean and
    variance. So a clear, large effect is hardly shrunk, while a faint one is shrunk hard.
    """

    precisions: Array
    shifts: Array  # Each mean, times its precision.
    sizes: Array  # The root mean square of each gene's effect.
    scale: float

    @classmethod
    def first(cls, genes: int) -> Self:
        return cls(np.ones(genes), np.zeros(genes), np.full(genes, 0.5), 0.5)

    def updated(self, means: Array, variances: Array) -> Self:
        """Given each gene's posterior under this prior."""
        # What the episodes alone say. Rows are genes, and columns the scales and then the outliers.
        known = np.maximum(1 / variances - self.precisions, 0)
        evidence = means / variances - self.shifts
        sds = np.concatenate([SCALES, OUTLIER_SDS])
        precisions = known[:, None] + sds**-2
        fits = _shares(evidence[:, None] ** 2 / precisions / 2 - np.log(precisions * sds**2) / 2)

        usual = fits[:, : len(SCALES)] * (1 - OUTLIER_CHANCES.sum())
        outlying = fits[:, len(SCALES) :] * OUTLIER_CHANCES
        either = usual + outlying.sum(axis=1, keepdims=True) + 1e-300
        scales = _shares(np.log(SCALE_CHANCES) + np.log(either).sum(axis=0))
        given = scales / either
        chances = np.hstack([usual * given, outlying * given.sum(axis=1, keepdims=True)])

        centres = evidence[:, None] / precisions
        mean = (chances * centres).sum(axis=1)
        variance = (chances * ((centres - mean[:, None]) ** 2 + 1 / precisions)).sum(axis=1)
        precision = np.maximum(1 / variance - known, LEAST_PRECISION)
        shift = mean * (known + precision) - evidence
        return type(self)(
            self.precisions + STEP * (precision - self.precisions),
            self.shifts + STEP * (shift - self.shifts),
            np.sqrt(mean**2 + variance),
            float(scales @ SCALES),
        )

    def widened(self) -> Self:
        scale = max(self.scale, LEAST_WIDE)
        sds = WIDENING * np.maximum(self.sizes, scale)
        return type(self)(sds**-2, np.zeros(len(sds)), self.sizes, scale)


def likeliest_pair_sd(
    information: Array, evidence: Array, precisions: Callable[[float], Array]
) -> float:
    """The scale of pair effects, averaged over `PAIR_SDS` by how well each fits."""
    logs = []
    for sd, chance in PAIR_SDS.items():
        prior = precisions(sd)
        factor = cho_factor(information + np.diag(prior), check_finite=False)
        fit = evidence @ cho_solve(factor, evidence, check_finite=False) + np.log(prior).sum()
        logs.append(np.log(chance) + fit / 2 - np.log(np.diag(factor[0])).sum())
    return float(_shares(np.array(logs)) @ np.array(list(PAIR_SDS)))


def _shares(logs: Array) -> Array:
    """Chances that add up to 1 along the last axis, from their logarithms."""
    odds = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True))
