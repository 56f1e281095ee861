"""Breeding five-slot genomes with DEAP. Its operators use the global `random`."""

import random
from collections.abc import Callable, Sequence
from typing import Final, Literal

import numpy as np
from deap import algorithms, base, tools
from numpy.typing import NDArray

from papergraft.config import Record
from papergraft.harness.contracts import SLOTS, Slot

POPULATION = 32
EDITS: Final = "edits"

Genome = tuple[str, ...]  # Gene ids, slot by slot, each chain innermost first.
# Scores genomes under draws of the effects: a row for each genome, and a column for each draw.
Scorer = Callable[[Sequence[Genome]], NDArray[np.float64]]


class Gene(Record):
    """A module or an edit that a harness may hold."""

    id: str
    module: str  # Two versions of one module never share a harness.
    slot: Slot | Literal["edits"]
    in_champion: bool = False
    relevance: float = 0  # The share of the audited failures that it addresses.
    rivals: tuple[str, ...] = ()  # The edits that this one overlaps.
    tokens: int = 0  # That an edit adds.
    knows_evolve: bool = True  # It may have been written for those tasks, or fitted on them.

    def clashes(self, other: "Gene") -> bool:
        return self.module == other.module or other.id in self.rivals


def slots_of(genes: Sequence[Gene]) -> tuple[str, ...]:
    """Edits are like one more slot, which holds any number of them."""
    return (*SLOTS, EDITS) if any(gene.slot == EDITS for gene in genes) else SLOTS


class _Fitness(base.Fitness):  # type: ignore[misc]
    weights = (1.0,)


class _Individual(list[tuple[str, ...]]):
    """A chain for each slot. Its fitness is its score under one draw of the effects."""

    def __init__(self, chains: Sequence[tuple[str, ...]]) -> None:
        super().__init__(chains)
        self.fitness = _Fitness()

    @property
    def genome(self) -> Genome:
        return sum(self, ())


def _fittest(population: list[_Individual], scores: list[float]) -> _Individual:
    """Give each individual its score as its fitness, and select the best. The first wins a tie."""
    for individual, score in zip(population, scores, strict=True):
        individual.fitness.values = (score,)
    best: _Individual = tools.selBest(population, 1)[0]
    return best


class Breeder:
    """Chains keep the order of `genes`, so each set of genes is one harness."""

    def __init__(self, genes: Sequence[Gene], chain: int) -> None:
        self._genes, self._ids, self._chain = {g.id: g for g in genes}, [g.id for g in genes], chain
        self._place = {gene.id: place for place, gene in enumerate(genes)}
        self._slots = slots_of(genes)
        self._slot = {gene.id: self._slots.index(gene.slot) for gene in genes}
        self.champion = self._individual([g.id for g in genes if g.in_champion]).genome
        self._toolbox = base.Toolbox()
        self._toolbox.register("clone", _Individual)
        self._toolbox.register("mate", tools.cxUniform, indpb=0.5)  # Swaps whole slots.
        self._toolbox.register("mutate", lambda it: (self._toggle(it, random.choice(self._ids)),))

    def breed(self, score: Scorer, parents: Sequence[Genome]) -> list[Genome]:
        """The fittest genome that was found under each draw.

        All the draws share one population. In each generation, the fittest under each draw
        survives, and the survivors mate.
        """
        survivors = [self._individual(genome) for genome in (self.champion, *parents)]
        offspring: list[_Individual] = []
        for _ in range(6 + len(self._ids) // 4):
            distinct = {each.genome: each for each in (*survivors, *offspring)}
            population, draws = list(distinct.values()), score(list(distinct)).T.tolist()
            survivors = [_fittest(population, scores) for scores in draws]
            mates = tools.selRandom(survivors, POPULATION)
            offspring = algorithms.varAnd(mates, self._toolbox, cxpb=0.5, mutpb=0.8)
        return [each.genome for each in survivors]

    def climb(self, score: Scorer, genome: Genome) -> Genome:
        """Add or remove one gene at a time, while that raises the score under the first draw."""
        while True:
            near = [genome, *(self.toggled(genome, gene) for gene in self._ids)]
            population = list(map(self._individual, near))
            best = _fittest(population, score(near)[:, 0].tolist())
            if best is population[0]:
                return genome
            genome = best.genome

    def spread_out(self, count: int) -> list[Genome]:
        """The champion with candidates dealt out in turn, so that each is tried about as often."""
        decks = [
            [g.id for g in self._genes.values() if g.slot == slot and not g.in_champion]
            for slot in self._slots
        ]
        genomes = [self.champion] * count
        for deck in filter(None, decks):
            # None leaves the slot as it is. Candidates come up in order of priority.
            hands = [[*deck, ""][turn % (len(deck) + 1)] for turn in range(count)]
            random.shuffle(hands)
            genomes = [
                self.toggled(genome, gene) if gene else genome
                for genome, gene in zip(genomes, hands, strict=True)
            ]
        return genomes

    def toggled(self, genome: Genome, gene: str) -> Genome:
        """Without the gene if it is there. Otherwise with it, in another's place if need be."""
        return self._toggle(self._individual(genome), gene).genome

    def changes(self, genome: Genome) -> list[str]:
        """The genes that it adds to the champion, then those that it removes."""
        added = [gene for gene in genome if gene not in self.champion]
        return added + [gene for gene in self.champion if gene not in genome]

    def undone(self, genome: Genome, gene: str) -> Genome | None:
        """The genome with one change from the champion taken back, if that can be done alone.

        Taking back a newer version of a module or an edit restores the champion's.
        """
        clashing = {other for other in self._ids if self._genes[gene].clashes(self._genes[other])}
        restored, rest = clashing.intersection(self.champion), set(genome) - {gene}
        if gene in self.champion and clashing & set(genome) - restored:
            return None
        genes = rest | {other for other in restored if rest.isdisjoint(self._genes[other].rivals)}
        individual = self._individual(sorted(genes))
        if genes == set(genome) or len(individual[self._slot[gene]]) > self._room(gene):
            return None
        return individual.genome

    def _room(self, gene: str) -> int:
        """The champion may already hold a longer chain than the search would build."""
        return max(self._limit(gene), sum(self._slot[g] == self._slot[gene] for g in self.champion))

    def _limit(self, gene: str) -> int:
        return len(self._ids) if self._genes[gene].slot == EDITS else self._chain

    def _individual(self, genes: Sequence[str]) -> _Individual:
        individual = _Individual([()] * len(self._slots))
        for gene in sorted(self._place.keys() & genes, key=self._place.__getitem__):
            individual[self._slot[gene]] += (gene,)
        return individual

    def _toggle(self, individual: _Individual, gene: str) -> _Individual:
        slot, clashes = self._slot[gene], self._genes[gene].clashes
        chain = [other for other in individual[slot] if not clashes(self._genes[other])]
        if gene not in individual[slot]:
            if len(chain) >= self._limit(gene):
                chain.remove(random.choice(chain))
            chain.append(gene)
        individual[slot] = tuple(sorted(chain, key=self._place.__getitem__))
        return individual
