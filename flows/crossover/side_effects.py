"""What each module does besides changing the reward: to the cost, and to errors that can veto."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from papergraft.flows.crossover.arena import Arena
from papergraft.flows.crossover.breeding import Genome
from papergraft.flows.crossover.records import Inputs
from papergraft.flows.promote.metrics import HIGHER_IS_BETTER, LOWER_IS_BETTER
from papergraft.sandbox.results import Result

RIDGE = 1.0
REWARD_PER_LOG_ODDS = 0.15  # On tasks of mixed ease.
# A point past max_trade outweighs ten of reward. It is no wall, since the estimates are rough.
TRADE_COST = 10 / REWARD_PER_LOG_ODDS

ByGene = dict[str, float]


class SideEffects:
    def __init__(self, inputs: Inputs, arena: Arena, champion: Genome) -> None:
        self._inputs, self._arena, self._champion = inputs, arena, champion
        self._thrift: ByGene = {}  # What each gene's saving is worth, in log-odds.
        self._harms: dict[str, ByGene] = {}  # For each metric that max_trade guards.

    @property
    def matter(self) -> bool:
        return bool(self._thrift or self._harms)

    def learn_savings(self, genes: Sequence[str]) -> None:
        if cheaper := self._inputs.cheaper:
            # The saving that the user asks for is worth half the loss that they would accept.
            worth = cheaper.margin / 2 / REWARD_PER_LOG_ODDS / -np.log1p(-cheaper.saving)
            savings = _regressed(self._arena, genes, _log_saving)
            self._thrift = {gene: worth * saving for gene, saving in savings.items()}

    def learn_harms(self) -> None:
        genes = [gene.id for gene in self._inputs.genes]
        reported = {name for _, _, r in self._arena.played() for name in r.get("metrics", ())}
        self._harms = {
            name: _regressed(self._arena, genes, partial(_badness, name))
            for name in HIGHER_IS_BETTER | LOWER_IS_BETTER
            if name in reported
        }

    def trades(self, genome: Genome) -> dict[str, float]:
        """How much worse each guarded metric looks than for the harness that the gate will meet."""
        return {
            name: self._inputs.traded.get(name, 0)
            + sum(harm[gene] for gene in genome)
            - sum(harm[gene] for gene in self._champion)
            for name, harm in self._harms.items()
        }

    def merit(self, genome: Genome) -> float:
        """In log-odds: what it saves, less what would get it vetoed."""
        excess = sum(max(0, t - self._inputs.max_trade) for t in self.trades(genome).values())
        return sum(self._thrift.get(gene, 0) for gene in genome) - TRADE_COST * excess

    def edge(self, genome: Genome, other: Genome) -> float:
        return self.merit(genome) - self.merit(other)

    def new_veto(self, genome: Genome, other: Genome) -> str | None:
        """The worst metric that is past the limit for this genome, and not for the other."""
        trades, others = self.trades(genome), self.trades(other)
        over = [name for name in trades if trades[name] > self._inputs.max_trade >= others[name]]
        return max(over, key=trades.__getitem__, default=None)


def _log_saving(result: Result) -> float | None:
    # An episode that ended in a crash or an outage only looks cheap.
    ended = result.status in ("solved", "failed")
    return -np.log(result.expense) if ended and result.expense else None


def _badness(name: str, result: Result) -> float | None:
    value = result.metrics.get(name)
    return value if value is None or name in LOWER_IS_BETTER else -value


def _regressed(
    arena: Arena, genes: Sequence[str], value: Callable[[Result], float | None]
) -> ByGene:
    """Harnesses are compared only within a task."""
    by_task = defaultdict(list)
    for genome, task, result in arena.played():
        if (found := value(Result(**result))) is not None:
            by_task[task].append([*(gene in genome for gene in genes), found])
    centred = [np.array(rows) - np.mean(rows, axis=0) for rows in by_task.values()]
    table = np.concatenate([np.zeros((0, len(genes) + 1)), *centred])
    features, values = table[:, :-1], table[:, -1]
    gram = features.T @ features + RIDGE * np.eye(len(genes))
    return dict(zip(genes, np.linalg.solve(gram, features.T @ values).tolist(), strict=True))
