"""The default search: Thompson sampling over bred genomes, then pruning.

Each round draws plausible effects from the model, breeds the best genome for each draw, and runs
those on the tasks that say the most. The genome that then looks best loses the changes that do not
earn their place.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations, cycle
from typing import Literal

import numpy as np

from .arena import Arena
from .breeding import EDITS, Breeder, Genome, Scorer
from .effects import Cell, Effects
from .estimates import Estimates
from .priors import Array
from .records import Inputs, Search
from .scheduling import Scheduler
from .side_effects import SideEffects

CHANGE_COST = 0.025  # In log-odds, as all effects are. It keeps proposals small.
# An edit of so many tokens costs half of that. No edit costs as much as a module, so it wins a tie.
EDIT_TOKENS = 200
HARMFUL = -0.6
SETTLED = 0.02  # The most that the leader can be expected to trail the best.
BOLDNESS = 1.4  # Draws are widened, as the aim is to find the best harness and not to earn reward.
DOUBT = 0.3  # Standard deviations that a change must clear to stay.
MIN_ROUND = 10  # Episodes.
GENOMES = 24  # In a round.
CONTROL_EVERY = 3  # Genomes.
PAIRED_GENES = 24
EPISODES_TO_TELL = 100  # With each choice in a slot, to find one that gains ten points.


class Adaptive:
    def __init__(self, inputs: Inputs, arena: Arena) -> None:
        self._inputs, self._arena = inputs, arena
        self._rng = np.random.default_rng(random.getrandbits(64))
        self._tasks = random.sample(inputs.tasks, min(len(inputs.tasks), inputs.episodes))
        self._scheduler = Scheduler(self._tasks, arena, inputs.deterministic)
        self._genes = list(inputs.genes)  # Without those that have been dropped.
        self._breeder = Breeder(self._genes, inputs.chain)
        self._dropped: dict[str, Literal["crashed", "harmful"]] = {}
        self._idle: dict[str, int] = {}
        self._edits = {gene.id: gene.tokens for gene in inputs.genes if gene.slot == EDITS}
        self._leader = self._breeder.champion
        self._side = SideEffects(inputs, arena, self._breeder.champion)
        self._effects = self._fit(None)

    def run(self) -> Search:
        settled = self._explore()
        modelled = self._estimates()
        # The model alone cannot tell a module that does nothing from one that does a little.
        self._idle = self._arena.idle_genes()
        self._effects = self._fit(self._effects)
        finalist, champion = self._pruned(), self._breeder.champion
        estimates, effects = self._estimates(), {}
        for gene in (gene.id for gene in self._inputs.genes):
            rest = champion if gene in self._dropped else finalist
            effects[gene] = estimates.effect(rest, gene)
            # Being idle on a few tasks can say less than the model does.
            if gene in self._idle and (other := modelled.effect(rest, gene)).sd < effects[gene].sd:
                effects[gene] = other
        if finalist != champion:
            effects |= estimates.contributions(finalist, self._breeder)
        return Search(
            finalist=None if finalist == champion else finalist,
            gain=estimates.gain(finalist, champion).mean(),
            effects=effects,
            dropped=self._dropped,
            trades=self._side.trades(finalist),
            held_back=self._held_back(finalist),
            settled=settled,
            enough=None if settled else self._enough(),
        )

    def _estimates(self) -> Estimates:
        # Shrinking undoes the luck of the chosen, but can also hide a module's real worth.
        fits = self._effects, self._fit(self._effects, wide=True)
        return Estimates(fits, self._arena, self._idle, self._rng)

    def _enough(self) -> int | None:
        """The episodes that would find a useful module, if that is far more than it had."""
        slots = Counter(gene.slot for gene in self._inputs.genes if not gene.in_champion)
        needed = EPISODES_TO_TELL * (1 + max(slots.values(), default=0))
        return needed if self._inputs.episodes < needed / 2 else None

    def _explore(self) -> bool:
        """Plays the rounds, and says whether more of them would leave the leader as it is."""
        inputs, arena = self._inputs, self._arena
        rounds = max(1, min(inputs.rounds, inputs.episodes // MIN_ROUND))
        count = max(GENOMES, len(self._genes) // 2)
        genomes = [self._leader, *self._breeder.spread_out(count - 1)]
        for number in range(1, rounds + 1):
            size = (inputs.episodes - arena.episodes) // (rounds + 1 - number)
            if not (plan := self._scheduler.plan(self._effects, genomes, size)):
                return True
            arena.play(f"Round {number} of {rounds}", plan)
            self._learn()
            if not self._genes:
                return True
            genomes, regret = self._breed(genomes)
            if regret < SETTLED:
                return True
            genomes = self._with_controls(genomes)
        return False

    def _with_controls(self, genomes: list[Genome]) -> list[Genome]:
        """If the leader has done harm, only episodes without its changes can show whose it is."""
        if not self._side.seen_with(self._leader):
            return genomes
        changes = self._breeder.changes(self._leader)
        undone = [self._breeder.undone(self._leader, gene) for gene in changes]
        controls = cycle([g for g in undone if g is not None] or [self._breeder.champion])
        return [g if n % CONTROL_EVERY else next(controls) for n, g in enumerate(genomes)]

    def _fit(self, earlier: Effects | None, wide: bool = False) -> Effects:
        index = {task: n for n, task in enumerate(self._tasks)}
        # A crash would make the modules beside the one that crashed look bad.
        crashers = {gene for gene, why in self._dropped.items() if why == "crashed"}
        rewards: dict[tuple[Genome, int], dict[int, float]] = defaultdict(dict)
        for genome, by_task in self._arena.results.items():
            if crashers.isdisjoint(genome):
                # Episodes that differ only by idle genes are copies of one episode.
                active = tuple(gene for gene in genome if gene not in self._idle)
                for task, trials in by_task.items():
                    scored = {n: r.reward for n, r in trials.items() if r.reward is not None}
                    rewards[active, index[task]] |= scored
        cells = [Cell(*where, list(each.values())) for where, each in rewards.items() if each]
        paired = self._genes
        if earlier and len(paired) > PAIRED_GENES:
            # Pairs grow as the square, and only those of promising genes can matter.
            names = [gene.id for gene in paired]
            promise = dict(zip(names, np.add(*earlier.alone(names)), strict=True))
            paired = sorted(paired, key=lambda g: (g.id not in self._leader, -promise[g.id]))
        kept = {gene.id for gene in paired[:PAIRED_GENES]}
        pairs = [
            (first.id, second.id)
            for first, second in combinations([gene for gene in self._genes if gene.id in kept], 2)
            if self._inputs.chain > 1 or first.slot != second.slot or first.slot == EDITS
            if second.id not in first.rivals
        ]
        return Effects(
            self._inputs.genes, pairs, len(self._tasks), cells, earlier, wide, self._idle
        )

    def _learn(self) -> None:
        """Drop the candidates that crash, refit the model, and drop those that are harmful."""
        suspects = [gene.id for gene in self._genes if not gene.in_champion]
        while crasher := self._arena.crasher(suspects, set(self._dropped)):
            self._dropped[crasher] = "crashed"
        self._effects = self._fit(self._effects)
        self._side.learn_harms()
        self._side.learn_savings([gene.id for gene in self._genes])
        for gene, effect, sd in zip(suspects, *self._effects.alone(suspects), strict=True):
            if effect + 2 * sd < HARMFUL:
                self._dropped.setdefault(gene, "harmful")
        if gone := [gene for gene in suspects if gene in self._dropped]:
            self._genes = [gene for gene in self._genes if gene.id not in gone]
            self._leader = tuple(gene for gene in self._leader if gene not in gone)
            self._breeder = Breeder(self._genes, self._inputs.chain)

    def _scorer(self, weights: Array) -> Scorer:
        def score(genomes: Sequence[Genome]) -> Array:
            changes = np.array(list(map(self._size, genomes)))
            scores = self._effects.features(genomes) @ weights
            if self._side.matter:
                scores += np.array([[self._side.merit(genome)] for genome in genomes])
            return np.asarray(scores - CHANGE_COST * changes[:, None])

        return score

    def _size(self, genome: Genome) -> float:
        """Its changes of modules, and a share of one for each of its edits, by the tokens added."""
        changed = set(self._breeder.champion).symmetric_difference(genome) - self._edits.keys()
        tokens = [max(0, self._edits[gene]) for gene in genome if gene in self._edits]
        return len(changed) + sum(count / (count + EDIT_TOKENS) for count in tokens)

    def _breed(self, parents: list[Genome]) -> tuple[list[Genome], float]:
        """The next round's genomes, and by how much they can be expected to beat the leader."""
        errors = BOLDNESS * self._effects.errors(self._rng, len(parents) + 1)
        errors[:, 0] = 0
        score = self._scorer(self._effects.mean[:, None] + errors)
        leader, *genomes = self._breeder.breed(score, [self._leader, *parents])
        self._leader = self._breeder.climb(score, leader)
        scores = score([self._leader, *genomes])[:, 1:]
        return genomes, float((scores.max(axis=0) - scores[0]).mean())

    def _pruned(self) -> Genome:
        """The leader without the changes that do not earn their place."""
        breeder, best = self._breeder, self._with_edits_for_modules(self._leader)
        while changes := breeder.changes(best):
            weakest = min(changes, key=lambda gene: self._certainty(best, gene))
            if self._certainty(best, weakest) > DOUBT:
                break
            best = breeder.undone(best, weakest) or ()
        champion = breeder.champion
        ahead = self._effects.contrast(best, champion)[0] + self._side.edge(best, champion) > 0
        return best if ahead else champion

    def _with_edits_for_modules(self, genome: Genome) -> Genome:
        """A module gives way to an edit that may be as good, since an edit needs no proxy."""
        breeder = self._breeder
        edits = [gene.id for gene in self._genes if gene.slot == EDITS]
        for module in (gene for gene in breeder.changes(genome) if gene not in edits):
            rest = breeder.undone(genome, module) if module in genome else None
            for edit in (gene for gene in edits if rest is not None and gene not in genome):
                other = breeder.toggled(rest or (), edit)
                effect, sd = self._effects.contrast(genome, other)
                if effect + self._side.edge(genome, other) < DOUBT * sd:
                    genome = other
                    break
        return genome

    def _held_back(self, finalist: Genome) -> dict[str, str]:
        found = {}
        for gene in (gene.id for gene in self._genes if gene.id not in finalist):
            effect, _ = self._effects.contrast(more := (*finalist, gene), finalist)
            if effect > 0 and (veto := self._side.new_veto(more, finalist)):
                found[gene] = veto
        return found

    def _certainty(self, genome: Genome, gene: str) -> float:
        """What one of its changes adds, in standard deviations."""
        if (simpler := self._breeder.undone(genome, gene)) is None:
            return np.inf
        effect, sd = self._effects.contrast(genome, simpler)
        edge = self._side.edge(genome, simpler)
        if gene in self._idle:
            return np.inf if edge > CHANGE_COST else -np.inf
        return (effect + edge) / sd
