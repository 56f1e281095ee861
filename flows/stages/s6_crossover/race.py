"""The search for agents whose episodes can be compared task by task.

The leader starts as the champion. Each gene stands for a challenger: the leader with that gene
added, or taken out. A challenger plays only the tasks on which its gene acts, since elsewhere its
difference is known to be zero. It plays them a few at a time, for as long as it may still win, and
takes the lead once it has won on the whole of them.

The evolve tasks are as fair a test as the search tasks for a gene that has never seen them. They
are always played without the candidates that have.
"""

import random
from collections.abc import Callable
from itertools import chain, count, zip_longest
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from papergraft.sandbox.episodes.results import Result

from .arena import Arena, Replay, Run
from .breeding import EDITS, Breeder, Genome
from .priors import Array
from .records import Effect, Inputs, Search
from .side_effects import SideEffects

BATCH = 8  # Episodes in a round.
EPISODES_PER_TASK = 4  # The champion's own episodes may take one in so many.
TASKS_TO_TELL = 40
DRAWS = 400
# What is expected of an untried challenger, as made-up episodes in which it did so and did not.
FIXES, BREAKS = (0.5, 2.0), (0.5, 3.0)
FIXES_BY_REMOVAL = (0.2, 2.0)  # The champion's own genes have passed a gate.
HOPELESS, NEARLY_SURE = 0.05, 0.9  # Chances of winning.
LEAST_LEAD = 0.04  # On each task that a change touches. Less is not worth disturbing them all.
HARMFUL, AMPLE = -2.0, 3.0  # Leads, in standard errors.


class Forecast(NamedTuple):
    """How a challenger could stand against the leader after all its tasks, in many draws."""

    lead: Array  # The sum of its differences in reward.
    squares: Array  # The sum of their squares, which is the variance of a lead that is luck.
    wins: Array


class Race:
    def __init__(
        self, inputs: Inputs, arena: Arena, left_alone: Callable[[Replay], list[str]]
    ) -> None:
        self._inputs, self._arena, self._left_alone = inputs, arena, left_alone
        self._rng, self._rounds = np.random.default_rng(random.getrandbits(64)), count(1)
        self._genes = {gene.id: gene for gene in inputs.genes}
        self._breeder = Breeder(inputs.genes, inputs.chain)
        self._leader = self._breeder.champion
        self._side = SideEffects(inputs, arena, self._leader)
        most = max(1, inputs.episodes // EPISODES_PER_TASK)
        tasks = random.sample(inputs.tasks, min(len(inputs.tasks), most))
        self._evolve = set[str]()
        if not all(gene.knows_evolve for gene in inputs.genes):
            tasks += inputs.evolve[: most - len(tasks)]
            self._evolve = set(inputs.evolve)
            random.shuffle(tasks)
        played = self._play(self._leader, tasks)
        self._champions = {task: r for task, r in played.items() if r.reward is not None}
        self._leaders = dict(self._champions)  # The leader's episode of each task.
        self._calls_allowed = (inputs.paid or inputs.episodes) * _mean_calls(self._champions)
        self._challengers: dict[str, Genome] = {}
        self._reach: dict[str, list[str]] = {}  # The tasks on which each challenger may differ.
        self._played: dict[str, dict[str, Result]] = {gene: {} for gene in self._genes}
        self._dropped: dict[str, Literal["crashed", "harmful"]] = {}
        self._held_back: dict[str, str] = {}

    def run(self) -> Search:
        self._line_up()
        while gene := self._most_promising():
            room = self._inputs.episodes - self._arena.episodes
            if not self._unplayed(gene):
                self._decide(gene)
            elif room > 0 and self._arena.calls < self._calls_allowed:
                tasks = self._unplayed(gene)[: min(room, BATCH)]
                self._played[gene] |= self._play(self._challengers[gene], tasks)
                self._drop_if_bad(gene)
            else:
                break
        return self._result()

    def _play(self, genome: Genome, tasks: list[str]) -> dict[str, Result]:
        genes = (self._genes[gene] for gene in genome)
        on_evolve = tuple(gene.id for gene in genes if gene.in_champion or not gene.knows_evolve)
        genomes = {task: on_evolve if task in self._evolve else genome for task in tasks}
        plan = [
            Run(genome=each, turns=[(task, 0) for task in tasks if genomes[task] == each])
            for each in dict.fromkeys(genomes.values())
        ]
        self._arena.play(f"Round {next(self._rounds)}", plan)
        # A resumed round may have had another plan. Its tasks then count as unscored.
        stored = self._arena.results
        missing = Result(key="", task="", group="", status="unscored", reward=None)
        return {task: stored[genomes[task]].get(task, {}).get(0, missing) for task in tasks}

    def _fair_tasks(self, *genes: str) -> list[str]:
        knows_evolve = any(self._genes[gene].knows_evolve for gene in genes)
        return [task for task in self._leaders if not (knows_evolve and task in self._evolve)]

    def _line_up(self) -> None:
        """Make each gene's challenger to the present leader, and find where it may differ."""
        breeder, leader = self._breeder, self._leader
        self._challengers = {}
        for gene in (gene for gene in self._genes if gene not in self._dropped):
            everywhere = self._fair_tasks(gene)
            if gene in breeder.changes(leader):
                challenger = breeder.undone(leader, gene)
            else:
                challenger = breeder.toggled(leader, gene)
                self._reach[gene] = everywhere
                only_adds = set(challenger) > set(leader)
                if only_adds and self._genes[gene].slot != EDITS:
                    keys = [self._leaders[task].key for task in everywhere]
                    idle = set(self._left_alone(Replay(gene=gene, genome=leader, episodes=keys)))
                    self._reach[gene] = [task for task in everywhere if task not in idle]
            if challenger is not None:
                self._challengers[gene] = challenger
                self._reach.setdefault(gene, everywhere)

    def _unplayed(self, gene: str) -> list[str]:
        """The leader's failures and successes in turn, which show what it fixes and breaks."""
        tasks = [task for task in self._reach[gene] if task not in self._played[gene]]
        failed = [task for task in tasks if self._leaders[task].status != "solved"]
        solved = [task for task in tasks if self._leaders[task].status == "solved"]
        return [task for task in chain(*zip_longest(failed, solved)) if task is not None]

    def _scored(self, gene: str) -> dict[str, Result]:
        return {task: r for task, r in self._played[gene].items() if r.reward is not None}

    def _pairs(self, gene: str) -> tuple[Array, Array]:
        """The leader's rewards on the tasks that the challenger has played, and the differences."""
        scored = self._scored(gene)
        before = np.array([self._leaders[task].reward for task in scored], float)
        return before, np.array([result.reward for result in scored.values()], float) - before

    def _forecast(self, gene: str) -> Forecast:
        before, differences = self._pairs(gene)
        left = np.array([self._leaders[task].reward for task in self._unplayed(gene)], float)

        def more(prior: tuple[float, float], seen: float, chances: float, ahead: float) -> Array:
            rate = self._rng.beta(prior[0] + seen, prior[1] + chances - seen, DRAWS)
            return self._rng.binomial(int(np.ceil(ahead)), rate).astype(float)

        fixes = FIXES_BY_REMOVAL if self._genes[gene].in_champion else FIXES
        fixed = more(fixes, differences.clip(min=0).sum(), (1 - before).sum(), (1 - left).sum())
        broke = more(BREAKS, -differences.clip(max=0).sum(), before.sum(), left.sum())
        lead = differences.sum() + fixed - broke
        squares = differences @ differences + fixed + broke
        if self._takes_back(gene):  # A change stays only while it is seen to help.
            return Forecast(lead, squares, lead >= 0)
        return Forecast(lead, squares, (lead > 0) & (lead >= np.sqrt(squares) - 1e-9))

    def _takes_back(self, gene: str) -> bool:
        return gene in self._breeder.changes(self._leader)

    def _most_promising(self) -> str | None:
        """The challenger that is expected to gain the most for the calls that it still needs."""
        ranks = {}
        for gene in self._challengers:
            forecast = self._forecast(gene)
            if forecast.wins.mean() > HOPELESS:
                calls = len(self._unplayed(gene)) * _mean_calls(self._played[gene] or self._leaders)
                worth = (forecast.lead * forecast.wins).mean() / (1 + calls)
                # An edit needs no proxy, so it goes before a module that might do the same job.
                is_edit = self._genes[gene].slot == EDITS
                ranks[gene] = (self._takes_back(gene), is_edit, not calls, worth)
        return max(ranks, key=ranks.__getitem__, default=None)

    def _drop_if_bad(self, gene: str) -> None:
        if gene in self._leader or self._genes[gene].in_champion:
            return
        if self._arena.crasher([gene], set(self._dropped)):
            self._dropped[gene] = "crashed"
        elif _clarity(self._pairs(gene)[1]) <= HARMFUL:
            self._dropped[gene] = "harmful"
        if gene in self._dropped:
            del self._challengers[gene]

    def _decide(self, gene: str) -> None:
        """Give a challenger that has won the lead, unless the gate would like it less."""
        challenger, played = self._challengers.pop(gene), self._scored(gene)
        if not self._takes_back(gene) and (
            self._is_vetoed(gene, challenger) or self._is_slight(gene)
        ):
            return
        for other, theirs in self._played.items():
            self._played[other] = {task: r for task, r in theirs.items() if task not in played}
        self._played[gene] = {task: self._leaders[task] for task in played}
        self._leader, self._leaders = challenger, self._leaders | played
        self._line_up()

    def _is_slight(self, gene: str) -> bool:
        differences = self._pairs(gene)[1]
        # One task alone is exactly a standard error, and luck gives that half of the time.
        if (differences > 0).sum() <= 1 or differences.mean() < LEAST_LEAD:
            return True
        # A small gain that reshuffles many tasks would hide a clear one from the gate.
        with_it = self._clarity_of(self._leaders | self._scored(gene))
        return with_it < min(self._clarity_of(self._leaders), AMPLE)

    def _is_vetoed(self, gene: str, challenger: Genome) -> bool:
        self._side.learn_harms()
        if veto := self._side.new_veto(challenger, self._leader):
            self._held_back[gene] = veto
        return veto is not None

    def _clarity_of(self, results: dict[str, Result]) -> float:
        """How clearly these episodes beat the champion's."""
        pairs = ((results[task].reward, old.reward) for task, old in self._champions.items())
        return _clarity(np.array([(new or 0) - (old or 0) for new, old in pairs]))

    def _result(self) -> Search:
        finalist = self._leader
        tasks = {gene: max(1, len(self._fair_tasks(gene))) for gene in self._reach}
        forecasts = {gene: self._forecast(gene) for gene in self._reach}
        fair = self._fair_tasks(*self._breeder.changes(finalist))
        rewards = ((self._leaders[task].reward, self._champions[task].reward) for task in fair)
        gain = fmean([(new or 0) - (old or 0) for new, old in rewards] or [0])
        hopeful = [gene for gene in self._challengers if forecasts[gene].wins.mean() > HOPELESS]
        # The budget may have ended just before a clear winner had played its last task.
        for gene in sorted(hopeful, key=lambda gene: -forecasts[gene].lead.mean()):
            is_sure = forecasts[gene].wins.mean() >= NEARLY_SURE
            is_worth_it = is_sure and (self._takes_back(gene) or not self._is_slight(gene))
            if is_worth_it and not self._is_vetoed(gene, self._challengers[gene]):
                finalist = self._challengers[gene]
                gain += forecasts[gene].lead.mean() / tasks[gene]
                break
        effects = {
            gene: Effect(
                gain=(-1 if gene in self._leader else 1) * each.lead.mean() / tasks[gene],
                sd=np.sqrt(each.lead.var() + max(1, each.squares.mean())) / tasks[gene],
                episodes=self._arena.uses(gene),
            )
            for gene, each in forecasts.items()
        }
        self._side.learn_harms()
        enough = self._enough(hopeful)
        return Search(
            finalist=None if finalist == self._breeder.champion else finalist,
            gain=gain,
            effects=effects,
            dropped=self._dropped,
            trades=self._side.trades(finalist),
            held_back={gene: why for gene, why in self._held_back.items() if gene not in finalist},
            no_use=[g for g in self._reach if not self._arena.uses(g) and not self._can_mend(g)],
            settled=not hopeful and not enough,
            enough=enough,
        )

    def _can_mend(self, gene: str) -> bool:
        return any(self._leaders[task].status != "solved" for task in self._reach[gene])

    def _enough(self, hopeful: list[str]) -> int | None:
        """The episodes that it needed, if it left a challenger untried or had too few tasks."""
        for_tasks = EPISODES_PER_TASK * min(TASKS_TO_TELL, len(self._inputs.tasks))
        if all(self._played[gene] for gene in hopeful) and self._inputs.episodes >= for_tasks:
            return None
        to_finish = sum(len(self._unplayed(gene)) for gene in hopeful)
        return max(for_tasks, self._arena.episodes + to_finish)


def _clarity(differences: Array) -> float:
    """Their sum, in standard errors."""
    return float(differences.sum() / np.sqrt(differences @ differences or 1))


def _mean_calls(results: dict[str, Result]) -> float:
    return max(1, fmean([result.usage.get("calls", 1) for result in results.values()] or [1]))
