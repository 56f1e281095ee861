"""The default search: Thompson sampling over bred genomes, then pruning.

Each round draws plausible effects from the model, breeds the best genome for each draw, and runs
those on the tasks that say the most. The genome that then looks best is run with each of its
changes undone in turn, and loses those that do not earn their place.
"""

import random
from collections.abc import Sequence
from typing import Literal

import numpy as np

from .arena import Arena, Run, Turn
from .breeding import Breeder, Genome, Judges
from .effects import Array, Cell, Effects, possible_pairs
from .records import Effect, Inputs, Search
from .side_effects import SideEffects

CHANGE_COST = 0.025  # In log-odds, as all effects are. It keeps proposals small.
CHAMPION_PRIOR = 0.25  # The champion's modules have passed a gate before.
RELEVANT_PRIOR = 0.25  # For a candidate that addresses every failure in the audit.
HARMFUL = -0.6
SETTLED = 0.02  # The most that the leader can be expected to trail the best.
BOLDNESS = 1.4  # Draws are widened, as the aim is to find the best harness and not to earn reward.
DOUBT = 0.3  # Standard deviations that a change must clear to stay.
PRUNING_SHARE = 0.1
MIN_ROUND = 48  # Episodes, so that workers stay busy.
MIN_PRUNING = 100
GENOMES = 24  # In a round.
PAIRED_GENES = 24
EPISODES_PER_TASK = 6  # With fewer, an easy task looks like a good harness.


class Adaptive:
    def __init__(self, inputs: Inputs, arena: Arena) -> None:
        self._inputs, self._arena = inputs, arena
        self._rng = np.random.default_rng(random.getrandbits(64))
        count = min(len(inputs.tasks), max(8, inputs.episodes // EPISODES_PER_TASK))
        self._tasks = random.sample(inputs.tasks, count)
        self._genes = list(inputs.genes)
        self._breeder = Breeder(self._genes, inputs.chain)
        self._dropped: dict[str, Literal["crashed", "harmful"]] = {}
        self._last_words: dict[str, Effect] = {}
        self._leader = self._breeder.champion
        self._side = SideEffects(inputs, arena, self._breeder.champion)
        self._effects = self._fit(None)

    def run(self) -> Search:
        inputs, arena = self._inputs, self._arena
        pruning = max(
            round(inputs.episodes * PRUNING_SHARE), min(MIN_PRUNING, inputs.episodes // 4)
        )
        exploring = inputs.episodes - pruning
        rounds = max(1, min(inputs.rounds, exploring // MIN_ROUND))
        size, settled = exploring // rounds, False
        count = min(max(GENOMES, len(self._genes) // 2), size)
        genomes = [self._leader, *self._breeder.spread_out(count - 1)]
        for number in range(1, rounds + 1):
            arena.play(f"Round {number} of {rounds}", self._plan(genomes, size))
            self._learn()
            if not self._genes:
                break
            genomes, regret = self._breed(genomes)
            if settled := regret < SETTLED and number < rounds:
                break
        finalist = self._pruned(pruning)
        champion = self._breeder.champion
        effects = {gene.id: self._effect(finalist, gene.id) for gene in self._genes}
        return Search(
            finalist=None if finalist == champion else finalist,
            gain=self._in_reward(finalist, champion)[0],
            effects=effects | self._last_words,
            dropped=self._dropped,
            trades=self._side.trades(finalist),
            held_back=self._held_back(finalist),
            settled=settled,
        )

    def _fit(self, earlier: Effects | None) -> Effects:
        index = {task: n for n, task in enumerate(self._tasks)}
        cells = [
            Cell(genome, index[task], rewards)
            for genome, by_task in self._arena.results.items()
            if self._dropped.keys().isdisjoint(genome)
            for task, trials in by_task.items()
            if (rewards := [r.reward for r in trials.values() if r.reward is not None])
        ]
        priors = {
            gene.id: CHAMPION_PRIOR if gene.in_champion else RELEVANT_PRIOR * gene.relevance
            for gene in self._genes
        }
        paired = list(priors)
        if earlier and len(paired) > PAIRED_GENES:
            # Pairs grow as the square, and only those of promising genes can matter.
            promise = {gene: sum(earlier.contrast((gene,), ())) for gene in paired}
            paired = sorted(paired, key=lambda g: (g not in self._leader, -promise[g]))
        kept = set(paired[:PAIRED_GENES])
        slots = {gene.id: gene.slot for gene in self._genes}
        pairs = possible_pairs([g for g in priors if g in kept], slots, self._inputs.chain)
        return Effects(priors, pairs, len(self._tasks), cells, earlier)

    def _learn(self) -> None:
        """Refit the model, and drop the candidates that crash or are clearly harmful."""
        self._effects = self._fit(self._effects)
        self._side.learn_harms()
        self._side.learn_savings([gene.id for gene in self._genes])
        suspects = [gene.id for gene in self._genes if not gene.in_champion]
        while crasher := self._arena.crasher(suspects, set(self._dropped)):
            self._dropped[crasher] = "crashed"
        for gene in suspects:
            effect, sd = self._effects.contrast((gene,), ())
            if effect + 2 * sd < HARMFUL:
                self._dropped.setdefault(gene, "harmful")
        if gone := [gene for gene in suspects if gene in self._dropped]:
            self._last_words |= {gene: self._effect(self._breeder.champion, gene) for gene in gone}
            self._genes = [gene for gene in self._genes if gene.id not in gone]
            self._leader = tuple(gene for gene in self._leader if gene not in gone)
            self._breeder = Breeder(self._genes, self._inputs.chain)
            self._effects = self._fit(self._effects)

    def _judges(self, weights: Array) -> Judges:
        champion = set(self._breeder.champion)

        def judges(genomes: Sequence[Genome]) -> Array:
            changes = np.array([len(champion.symmetric_difference(g)) for g in genomes])
            scores = self._effects.features(genomes) @ weights
            if self._side.matter:
                scores += np.array([[self._side.merit(genome)] for genome in genomes])
            return np.asarray(scores - CHANGE_COST * changes[:, None])

        return judges

    def _breed(self, parents: list[Genome]) -> tuple[list[Genome], float]:
        """The next round's genomes, and by how much they can be expected to beat the leader."""
        errors = BOLDNESS * self._effects.draws(self._rng, len(parents) + 1)
        errors[:, 0] = 0
        judges = self._judges(self._effects.mean[:, None] + errors)
        leader, *genomes = self._breeder.breed(judges, [self._leader, *parents])
        self._leader = self._breeder.climb(judges, leader)
        scores = judges([self._leader, *genomes])[:, 1:]
        return genomes, float((scores.max(axis=0) - scores[0]).mean())

    def _plan(self, genomes: Sequence[Genome], episodes: int) -> list[Run]:
        shares = dict.fromkeys(genomes, 0)
        for turn in range(episodes):
            shares[genomes[turn % len(genomes)]] += 1
        appeal = self._appeal()
        return [Run(genome=g, turns=self._turns(g, n, appeal)) for g, n in shares.items()]

    def _appeal(self) -> Array:
        """Tasks that always or never pass say little, but may be what some module fixes."""
        return (4 * self._effects.information(self._leader)) ** 4 + 0.02

    def _turns(self, genome: Genome, count: int, appeal: Array) -> list[Turn]:
        """New episodes for a genome. Each repeat of a task makes it less likely to come again."""
        played = self._arena.results.get(genome, {})
        done = np.array([max(played.get(task, [-1])) + 1 for task in self._tasks])
        trials = done + np.arange(2 + 2 * count // len(self._tasks))[:, None]
        waits = (self._rng.exponential(size=trials.shape) * (1 + trials) / appeal).cumsum(axis=0)
        soonest = np.argsort(waits, axis=None)[:count].tolist()
        return [(self._tasks[n % len(self._tasks)], int(trials.flat[n])) for n in soonest]

    def _pruned(self, episodes: int) -> Genome:
        """The leader without the changes that do not earn their place.

        Undoing a module that does nothing repeats the same requests, so it gives the same rewards
        and costs no model calls.
        """
        breeder, best = self._breeder, self._leader
        changes = breeder.changes(best)
        if not changes:
            return best
        turns = self._turns(best, max(1, episodes // (1 + len(changes))), self._appeal())

        def rewards(label: str, genome: Genome) -> list[float | None]:
            [results] = self._arena.play(label, [Run(genome=genome, turns=turns)])
            return [result.reward for result in results]

        scores = rewards("Trying the best", best)
        for gene in sorted(changes, key=lambda gene: self._certainty(best, gene)):
            if (simpler := breeder.undone(best, gene)) is not None:
                # These few tasks may miss what a module fixes, so a tie yields to strong evidence.
                proven = (
                    self._certainty(best, gene) > 2.5
                    or self._side.edge(best, simpler) > CHANGE_COST
                )
                if rewards(f"Undoing {gene}", simpler) == scores and not proven:
                    best = simpler
        self._effects = self._fit(self._effects)
        self._side.learn_harms()
        while changes := breeder.changes(best):
            weakest = min(changes, key=lambda gene: self._certainty(best, gene))
            if self._certainty(best, weakest) > DOUBT:
                break
            best = breeder.undone(best, weakest) or ()
        champion = breeder.champion
        ahead = self._effects.contrast(best, champion)[0] + self._side.edge(best, champion) > 0
        return best if ahead else champion

    def _held_back(self, finalist: Genome) -> dict[str, str]:
        found = {}
        for gene in (gene.id for gene in self._genes if gene.id not in finalist):
            effect, sd = self._effects.contrast(more := (*finalist, gene), finalist)
            if effect > sd and (veto := self._side.new_veto(more, finalist)):
                found[gene] = veto
        return found

    def _certainty(self, genome: Genome, gene: str) -> float:
        """What one of its changes adds, in standard deviations."""
        if (simpler := self._breeder.undone(genome, gene)) is None:
            return np.inf
        effect, sd = self._effects.contrast(genome, simpler)
        return (effect + self._side.edge(genome, simpler)) / sd

    def _effect(self, genome: Genome, gene: str) -> Effect:
        without = tuple(other for other in genome if other != gene)
        gain, sd = self._in_reward((*without, gene), without)
        return Effect(gain=gain, sd=sd, episodes=self._arena.uses(gene))

    def _in_reward(self, genome: Genome, other: Genome) -> tuple[float, float]:
        effect, sd = self._effects.contrast(genome, other)
        start = self._effects.features([other])[0] @ self._effects.mean
        before, after, low, high = self._effects.reward(
            start + np.array([0, effect, effect - sd, effect + sd])
        )
        return float(after - before), float(high - low) / 2
