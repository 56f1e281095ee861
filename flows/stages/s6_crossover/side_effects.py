"""What each module does besides changing the reward: to the cost, and to errors that can veto."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from papergraft.config import Metric
from papergraft.flows.stats.harm import DEFAULT_MARGIN
from papergraft.flows.stats.metrics import HIGHER_IS_BETTER, LOWER_IS_BETTER, side_effects
from papergraft.sandbox.episodes.results import Result

from .arena import Arena
from .breeding import Genome
from .priors import Array
from .records import Inputs

RIDGE = 1.0
REWARD_PER_LOG_ODDS = 0.15  # On tasks of mixed ease.
# A point past a metric's limit costs ten of reward. Estimates are too rough for a hard limit.
TRADE_COST = 10 / REWARD_PER_LOG_ODDS
# The gate vetoes most rises in harm. The search allows the default margin, as its estimates are
# noisy, and blames a gene only for a rise of so many standard errors.
HARM_LIMIT, CLEAR = DEFAULT_MARGIN, 2.0
HARM_WEIGHT = 5  # Past so low a limit, a veto is nearly certain.

ByGene = dict[str, float]
Value = Callable[[Result], float | None]  # None where an episode has none.


class SideEffects:
    def __init__(self, inputs: Inputs, arena: Arena, champion: Genome) -> None:
        self._inputs, self._arena, self._champion = inputs, arena, champion
        self._thrift: ByGene = {}  # What each gene's saving is worth, in log-odds.
        self._harms: dict[str, ByGene] = {}  # For each metric that can veto.
        self._limits: dict[str, float] = {}  # How much worse each may get.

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
        reported = {name for _, _, r in self._arena.played() for name in r.metrics}
        for name in (name for name in HIGHER_IS_BETTER | LOWER_IS_BETTER if name in reported):
            self._harms[name] = _regressed(self._arena, genes, partial(_traded, name))
            self._limits[name] = self._inputs.max_trade
        for name, metric in side_effects(reported, self._inputs.metrics).items():
            if name in reported:
                badness, (least, most) = partial(_badness, name, metric), metric.range
                self._harms[name] = _blamed(self._arena, genes, badness)
                # A margin must be ruled out, and not merely met.
                limit = metric.margin / (most - least) / 2 if metric.margin else HARM_LIMIT
                self._limits[name] = min(limit, self._limits.get(name, limit))

    def seen_with(self, genome: Genome) -> bool:
        """Whether any episode with one of its new genes had a side effect."""
        new = set(genome) - set(self._champion)
        results = [result for played, _, result in self._arena.played() if new.intersection(played)]
        reported = {name for result in results for name in result.metrics}
        metrics = side_effects(reported, self._inputs.metrics).items()
        return any(_badness(name, metric, r) for name, metric in metrics for r in results)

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
        excess = sum(
            max(0, by - self._limits[name])
            * (HARM_WEIGHT if self._limits[name] <= HARM_LIMIT else 1)
            for name, by in self.trades(genome).items()
        )
        return sum(self._thrift.get(gene, 0) for gene in genome) - TRADE_COST * excess

    def edge(self, genome: Genome, other: Genome) -> float:
        return self.merit(genome) - self.merit(other)

    def new_veto(self, genome: Genome, other: Genome) -> str | None:
        """The worst metric that is past the limit for this genome, and not for the other."""
        trades, others = self.trades(genome), self.trades(other)
        over = [name for name in trades if trades[name] > self._limits[name] >= others[name]]
        return max(over, key=trades.__getitem__, default=None)


def _log_saving(result: Result) -> float | None:
    # An episode that ended in a crash or an outage only looks cheap.
    ended = result.status in ("solved", "failed")
    return -np.log(result.expense) if ended and result.expense else None


def _badness(name: str, metric: Metric, result: Result) -> float | None:
    if name in result.metrics:
        return metric.badness(result.metrics[name])
    # As at the gate, an episode that does not report a side effect is free of it.
    return 0 if metric.better == "lower" and result.reward is not None else None


def _traded(name: str, result: Result) -> float | None:
    value = result.metrics.get(name)
    return value if value is None or name in LOWER_IS_BETTER else -value


def _regressed(arena: Arena, genes: Sequence[str], value: Value) -> ByGene:
    features, values = _within_tasks(arena, genes, value)
    gram = features.T @ features + RIDGE * np.eye(len(genes))
    return dict(zip(genes, np.linalg.solve(gram, features.T @ values).tolist(), strict=True))


def _blamed(arena: Arena, genes: Sequence[str], value: Value) -> ByGene:
    """Only clear effects, the clearest first, so that no gene is blamed for its companions."""
    features, values = _within_tasks(arena, genes, value)
    spreads, blamed = (features**2).sum(axis=0) + RIDGE, dict.fromkeys(genes, 0.0)
    for _ in genes:
        effects = values @ features / spreads
        # From each episode's own residual, as harnesses that never do harm have no noise at all.
        errors = np.linalg.norm(features * (values[:, None] - features * effects), axis=0) / spreads
        clarity = np.abs(effects) / (errors + 1e-9)
        if clarity[clearest := int(clarity.argmax())] < CLEAR:
            break
        blamed[genes[clearest]] += float(effects[clearest])
        values = values - features[:, clearest] * effects[clearest]
    return blamed


def _within_tasks(arena: Arena, genes: Sequence[str], value: Value) -> tuple[Array, Array]:
    """Each episode's genes and value, less their task's means."""
    by_task = defaultdict(list)
    for genome, task, result in arena.played():
        if (found := value(result)) is not None:
            by_task[task].append([*(gene in genome for gene in genes), found])
    centred = [np.array(rows) - np.mean(rows, axis=0) for rows in by_task.values()]
    table = np.concatenate([np.zeros((0, len(genes) + 1)), *centred])
    return table[:, :-1], table[:, -1]
