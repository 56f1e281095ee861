"""Playing rounds through the host, and keeping every result."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from papergraft.config import Record
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Service

from .breeding import Genome

IDLE_TASKS = 12  # On which a gene must have made no difference, to count as idle.
PAIRED = 20  # The most episodes of one trial to compare, as pairs grow with the square.

Turn = tuple[str, int]  # A task id and a trial number.


class Run(Record):
    """One harness in some episodes. A round's plan is a list of these."""

    genome: Genome
    turns: list[Turn]


class Round(Record):
    number: int
    label: str
    plan: list[Run]


class PlayedRound(Record):
    plan: list[Run]  # A resumed round keeps the plan that was stored.
    results: list[list[Result]]
    calls: int = 0  # To the task model, apart from those that this search had already made.


class Replay(Record):
    gene: str
    genome: Genome  # The harness that played the episodes.
    episodes: list[str]  # Their keys.


PLAY_ROUND = Service("round", Round, PlayedRound)
LEFT_ALONE = Service("left alone", Replay, list[str])  # The tasks on which the gene does not act.


class _Pair(NamedTuple):
    """Two harnesses' episodes in one trial of a task."""

    task: str
    unshared: set[str]  # The genes that only one of them has.
    sizes_differ: bool
    rewards_differ: bool


class Arena:
    def __init__(self, ask: Ask) -> None:
        self._ask, self._rounds = ask, 0
        # Each genome's results, by task and then by trial.
        self.results: dict[Genome, dict[str, dict[int, Result]]] = defaultdict(dict)
        self.episodes = self.unscored = self.calls = 0

    def play(self, label: str, plan: Sequence[Run]) -> list[list[Result]]:
        self._rounds += 1
        played = PLAY_ROUND.ask(self._ask, Round(number=self._rounds, label=label, plan=list(plan)))
        self.calls += played.calls
        for run, results in zip(played.plan, played.results, strict=True):
            by_task = self.results[run.genome]
            for (task, trial), result in zip(run.turns, results, strict=True):
                trials = by_task.setdefault(task, {})
                if trial not in trials:
                    trials[trial] = result
                    self.episodes += 1
                    self.unscored += result.reward is None
        return played.results

    def played(self) -> Iterator[tuple[Genome, str, Result]]:
        """Every episode, with its genome and task."""
        for genome, by_task in self.results.items():
            for task, trials in by_task.items():
                yield from ((genome, task, result) for result in trials.values())

    def means(self, genome: Genome) -> dict[str, float]:
        """Its mean reward on each task that has a scored trial."""
        return {
            task: fmean(rewards)
            for task, trials in self.results[genome].items()
            if (rewards := [r.reward for r in trials.values() if r.reward is not None])
        }

    def uses(self, gene: str) -> int:
        """How many episodes have had this gene."""
        holders = [by_task for genome, by_task in self.results.items() if gene in genome]
        return sum(len(trials) for by_task in holders for trials in by_task.values())

    def idle_genes(self) -> dict[str, int]:
        """The genes whose presence has never mattered, with the number of tasks that show it.

        Harnesses that send the same requests in one trial share the replies. So wherever two
        rewards differ, a gene that only one of the harnesses has must be to blame.
        """
        pairs = list(self._pairs())
        compared = Counter(gene for pair in pairs for gene in pair.unshared)
        disputes = [pair.unshared for pair in pairs if pair.rewards_differ]
        involved = Counter(gene for genes in disputes for gene in genes)
        blamed = set(involved)
        for gene in sorted(involved, key=lambda gene: (involved[gene] / compared[gene], gene)):
            if all(genes & blamed != {gene} for genes in disputes):
                blamed.remove(gene)
        # Modules that do the same job would look idle where one only takes another's place.
        telling = [p for p in pairs if p.sizes_differ and blamed.isdisjoint(p.unshared)]
        agreed = {(gene, pair.task) for pair in telling for gene in pair.unshared}
        tasks = Counter(gene for gene, _ in agreed)
        return {gene: count for gene, count in sorted(tasks.items()) if count >= IDLE_TASKS}

    def _pairs(self) -> Iterator[_Pair]:
        turns = defaultdict(list)
        for genome, by_task in self.results.items():
            for task, trials in by_task.items():
                for trial, result in trials.items():
                    if result.reward is not None:
                        turns[task, trial].append((set(genome), result.reward))
        for (task, _), episodes in turns.items():
            for (genes, reward), (others, other_reward) in combinations(episodes[-PAIRED:], 2):
                yield _Pair(task, genes ^ others, len(genes) != len(others), reward != other_reward)

    def crasher(self, suspects: Sequence[str], dropped: set[str]) -> str | None:
        """The suspect that best explains the crashes, if one clearly does."""
        live = [
            (genome, result.status == "crashed")
            for genome, _, result in self.played()
            if dropped.isdisjoint(genome)
        ]

        def excess(gene: str) -> float:
            present = [crashed for genome, crashed in live if gene in genome]
            absent = [crashed for genome, crashed in live if gene not in genome]
            return fmean(present) - fmean(absent or [0]) if sum(present) > 2 else 0

        involved = {gene for genome, crashed in live if crashed for gene in genome}
        worst = max((gene for gene in suspects if gene in involved), key=excess, default=None)
        return worst if worst and excess(worst) >= 0.4 else None
