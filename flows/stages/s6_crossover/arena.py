"""Playing rounds through the host, and keeping every result."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from papergraft.config import Record
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Service

from .breeding import Genome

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


PLAY_ROUND = Service("round", Round, PlayedRound)


class Arena:
    def __init__(self, ask: Ask) -> None:
        self._ask, self._rounds = ask, 0
        # Each genome's results, by task and then by trial.
        self.results: dict[Genome, dict[str, dict[int, Result]]] = defaultdict(dict)
        self.episodes = self.unscored = 0

    def play(self, label: str, plan: Sequence[Run]) -> list[list[Result]]:
        self._rounds += 1
        played = PLAY_ROUND.ask(self._ask, Round(number=self._rounds, label=label, plan=list(plan)))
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
        return sum(gene in genome for genome, _, _ in self.played())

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
