"""How well a judge agrees with a person's labels."""

from collections.abc import Sequence
from math import hypot, sqrt
from typing import NamedTuple

from papergraft.config import Record

Z = 1.96
FEWEST = 5  # Labels of each kind. With fewer, even a perfect judge could be mistaken for chance.


class Rated(NamedTuple):
    name: str
    label: bool
    verdict: bool | None  # None if the judge gave none, which counts as a disagreement.
    reason: str


class Agreement(Record):
    """Balanced accuracy is the mean of the shares of passes and of failures that are found."""

    passes: int = 0  # By the labels.
    failures: int = 0
    balanced_accuracy: float | None = None
    low: float = 0  # The 95% interval.
    high: float = 1

    @classmethod
    def of(cls, rated: Sequence[Rated]) -> "Agreement":
        """The interval is Newcombe's, from the Wilson intervals of the two shares."""
        sides = [[r.verdict is kind for r in rated if r.label is kind] for kind in (True, False)]
        counts = {"passes": len(sides[0]), "failures": len(sides[1])}
        if not all(sides):
            return cls.model_validate(counts)
        shares, below, above = zip(*map(_wilson, sides), strict=True)
        mean = sum(shares) / 2
        ends = {"low": mean - hypot(*below) / 2, "high": mean + hypot(*above) / 2}
        return cls.model_validate({**counts, "balanced_accuracy": mean, **ends})

    @property
    def is_measured(self) -> bool:
        return min(self.passes, self.failures) >= FEWEST

    @property
    def is_chance(self) -> bool:
        return self.is_measured and self.low <= 0.5

    def __str__(self) -> str:
        if not self.is_measured:
            return (
                f"The judge has not been measured. That takes at least {FEWEST} passes and as "
                f"many failures among your labels, which have {self.passes} and {self.failures}."
            )
        return (
            f"On {self.passes + self.failures} labelled episodes, the judge's balanced accuracy is "
            f"{self.balanced_accuracy:.0%} (95% interval {self.low:.0%} to {self.high:.0%}), where "
            "chance is 50%."
        )


def _wilson(hits: list[bool]) -> tuple[float, float, float]:
    """A share, and how far its interval reaches below and above it."""
    size, share = len(hits), sum(hits) / len(hits)
    centre = (share + Z**2 / (2 * size)) / (1 + Z**2 / size)
    reach = Z * sqrt(share * (1 - share) / size + Z**2 / (4 * size**2)) / (1 + Z**2 / size)
    return share, share - (centre - reach), centre + reach - share
