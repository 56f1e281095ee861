"""What each module does besides changing the reward: to the cost, and to errors that can veto."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from papergraft.flows.crossover.arena import Arena
from papergraft.flows.promote.metrics import HIGHER_IS_BETTER, LOWER_IS_BETTER
from papergraft.sandbox.results import Result

RIDGE = 1.0

ByGene = dict[str, float]


def log_savings(arena: Arena, genes: Sequence[str]) -> ByGene:
    def saving(result: Result) -> float | None:
        # An episode that ended in a crash or an outage only looks cheap.
        ended = result.status in ("solved", "failed")
        return -np.log(result.expense) if ended and result.expense else None

    return _regressed(arena, genes, saving)


def harms(arena: Arena, genes: Sequence[str]) -> dict[str, ByGene]:
    """How much worse each gene makes each metric that `max_trade` guards, where one is reported."""
    reported = {name for _, _, result in arena.played() for name in result.get("metrics", ())}

    def harm(name: str) -> ByGene:
        rises = _regressed(arena, genes, lambda result: result.metrics.get(name))
        return {gene: rise if name in LOWER_IS_BETTER else -rise for gene, rise in rises.items()}

    return {name: harm(name) for name in HIGHER_IS_BETTER | LOWER_IS_BETTER if name in reported}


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
