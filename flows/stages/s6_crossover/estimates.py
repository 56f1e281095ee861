"""The model's estimates as a report gives them: in reward, with their uncertainty."""

from collections.abc import Sequence

import numpy as np

from .arena import Arena
from .breeding import Breeder, Genome
from .effects import Effects
from .priors import Array
from .records import Effect

DRAWS = 200  # From each fit.


class Estimates:
    """Each is worked out under many plausible sets of effects, drawn from all the fits."""

    def __init__(
        self, fits: Sequence[Effects], arena: Arena, idle: dict[str, int], rng: np.random.Generator
    ) -> None:
        self._arena, self._idle = arena, idle
        halves = [fit.honest_errors(rng, DRAWS // 2) for fit in fits]
        self._draws = [
            (fit, np.hstack([half, -half])) for fit, half in zip(fits, halves, strict=True)
        ]

    def gain(self, genome: Genome, other: Genome) -> Array:
        return self._rewards(genome) - self._rewards(other)

    def effect(self, genome: Genome, gene: str) -> Effect:
        """What having the gene adds to the rest of a genome."""
        without = _without(genome, gene)
        return self._described(gene, self.gain((*without, gene), without))

    def contributions(self, finalist: Genome, breeder: Breeder) -> dict[str, Effect]:
        """Its gain over the champion, divided among its changes by their Shapley values."""
        champion, total = breeder.champion, self.gain(finalist, breeder.champion)
        after, before = self._log_odds(finalist, champion)
        slope = np.divide(total, after - before, np.zeros_like(total), where=after != before)
        found = {}
        for gene in breeder.changes(finalist):
            # With no effects beyond pairs, making a change first and making it last is enough.
            rests = _without(champion, gene), _without(finalist, gene)
            both = [np.subtract(*self._log_odds((*rest, gene), rest)) for rest in rests]
            found[gene] = self._described(gene, slope * np.mean(both, axis=0))
        return found

    def _log_odds(self, *genomes: Genome) -> Array:
        return np.hstack([fit.log_odds(genomes, errors) for fit, errors in self._draws])

    def _rewards(self, genome: Genome) -> Array:
        return np.hstack([fit.rewards(genome, errors) for fit, errors in self._draws])

    def _described(self, gene: str, gains: Array) -> Effect:
        # What never happened on n tasks may still happen on 3 in n, at two standard deviations.
        sd = 1.5 / self._idle[gene] if gene in self._idle else gains.std()
        return Effect(gain=gains.mean(), sd=sd, episodes=self._arena.uses(gene))


def _without(genome: Genome, gene: str) -> Genome:
    return tuple(other for other in genome if other != gene)
