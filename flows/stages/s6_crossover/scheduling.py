"""Which tasks a round's genomes run on."""

from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import count

import numpy as np

from .arena import Arena, Run, Turn
from .breeding import Genome
from .effects import Effects
from .priors import Array

# The variance of a module's effect between tasks, in log-odds. It spreads each module over them.
UNEVENNESS = 1.0
LEAST_INFORMATION = 0.01  # A task that always fails may be just what some module fixes.
EPISODES_PER_TRIAL = 3  # Of one task, by different harnesses.
NO_GENES = ("",)  # The empty harness is spread over the tasks as a gene is.


class Scheduler:
    """Gives each episode the task that says the most about its genome.

    That is one which passes only sometimes, and on which rivals have run, so that its ease is
    known. A genome covers every task before it repeats one.
    """

    def __init__(self, tasks: Sequence[str], arena: Arena, deterministic: bool) -> None:
        self._tasks, self._arena, self._deterministic = tasks, arena, deterministic
        self._place = {task: place for place, task in enumerate(tasks)}

    def plan(self, effects: Effects, wanted: Sequence[Genome], episodes: int) -> list[Run]:
        """The genomes take turns, so one that is listed twice gets twice the episodes."""
        genomes = list(dict.fromkeys(wanted))
        chances = effects.chances(genomes)
        information = dict(zip(genomes, chances * (1 - chances) + LEAST_INFORMATION, strict=True))
        visits = {genome: self._visits(genome) for genome in (*self._arena.results, *genomes)}
        uses: dict[str, Array] = defaultdict(lambda: np.zeros(len(self._tasks)))
        for genome, counts in visits.items():
            for gene in genome or NO_GENES:
                uses[gene] += counts
        played, ease_variance = np.sum(list(visits.values()), axis=0), effects.ease_variance.copy()
        turns: dict[Genome, list[Turn]] = {genome: [] for genome in genomes}
        waiting = deque(wanted)
        while waiting and episodes:
            genome = waiting.popleft()
            fewest = visits[genome].min()
            if fewest and self._deterministic:
                continue
            genes, said = genome or NO_GENES, information[genome]
            used = sum(uses[gene] for gene in genes) / len(genes)
            worth = 1 / (1 / said + ease_variance) / (1 + UNEVENNESS * used * said) ** 2
            place = int((worth * (visits[genome] == fewest)).argmax())
            task = self._tasks[place]
            turns[genome].append((task, self._trial(genome, task, turns[genome], played[place])))
            for counts in (visits[genome], played, *(uses[gene] for gene in genes)):
                counts[place] += 1
            ease_variance[place] = 1 / (1 / ease_variance[place] + said[place])
            waiting.append(genome)
            episodes -= 1
        return [Run(genome=genome, turns=each) for genome, each in turns.items() if each]

    def _visits(self, genome: Genome) -> Array:
        """Its episodes on each task."""
        visits = np.zeros(len(self._tasks))
        for task, trials in self._arena.results.get(genome, {}).items():
            visits[self._place[task]] = len(trials)
        return visits

    def _trial(self, genome: Genome, task: str, planned: list[Turn], played: float) -> int:
        """Equal requests in one trial share a reply, so a task must move on to new trials."""
        if self._deterministic:
            return 0
        taken = {*self._arena.results.get(genome, {}).get(task, ())}
        taken |= {trial for name, trial in planned if name == task}
        return next(n for n in count(int(played) // EPISODES_PER_TRIAL) if n not in taken)
