"""Candidates whose true gain is exactly what the gate's claim must exceed."""

from typing import NamedTuple

import numpy as np

from papergraft.config import Cheaper, Gate, Splits
from papergraft.flows.stages.s7_promote.rules import judge
from papergraft.sandbox.environments import Task
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.tasks.loading import assign_splits

MARGIN = 0.1


class Edge(NamedTuple):
    rules: Gate = Gate()
    gain: float = 0
    loss_in: int = 0  # One question in so many loses a lot, which the rest make up for.
    asked: tuple[int, ...] = (1,)  # How many tasks each question has, in turn.
    grouped: bool = True  # Otherwise a question's tasks are equal rows that name no group.


UNEQUAL = (1, 1, 1, 2, 1, 1, 3, 1, 1, 8)
EDGES = {
    "skewed, zero mean": Edge(loss_in=10),
    "a loss on 1 task in 20": Edge(loss_in=20),
    "a loss on 1 task in 50": Edge(loss_in=50),
    "unequal groups": Edge(asked=UNEQUAL),
    "unequal groups, rare losses": Edge(loss_in=10, asked=UNEQUAL),
    "duplicated tasks": Edge(asked=(5,), grouped=False),
    "at min_gain": Edge(Gate(min_gain=MARGIN), MARGIN),
    "skewed, at min_gain": Edge(Gate(min_gain=MARGIN / 2), MARGIN / 2, loss_in=10),
    "at the cheaper margin": Edge(Gate(cheaper=Cheaper(margin=MARGIN)), -MARGIN),
}


def promoted_at(name: str, tasks: int, number: int) -> bool:
    edge, rng = EDGES[name], np.random.default_rng([tasks, number])
    questions = np.repeat(np.arange(tasks), np.resize(edge.asked, tasks))[:tasks].tolist()
    rows = [
        Task(f"{n}", {"input": f"Question {question}"}, f"g{question}" if edge.grouped else None)
        for n, question in enumerate(questions)
    ]
    grouped = assign_splits(rows, Splits().model_dump())
    champion, finalist = (
        [
            Result(
                key="",
                task=task.id,
                group=str(task.group),
                status="failed",
                reward=rewards[questions[int(task.id)]],
                usage={"cost": cost},
            )
            for task in grouped
        ]
        for rewards, cost in zip(_rewards(edge, tasks, rng), (2, 1), strict=True)
    )
    return judge((champion, finalist), ([], []), edge.rules, edge.rules.alpha).promote


def _rewards(edge: Edge, count: int, rng: np.random.Generator) -> list[list[float]]:
    """The champion's and the finalist's, for each question."""
    if edge.loss_in:
        # The finalist scores 1, or now and then 0.
        new = (rng.random(count) >= 1 / edge.loss_in).astype(float)
        base = np.full(count, 1 - 1 / edge.loss_in - edge.gain)
    elif edge.gain:
        # The harnesses differ only in the true direction, which is the easiest case to pass.
        base = np.full(count, float(edge.gain < 0))
        new = np.where(rng.random(count) < abs(edge.gain), 1 - base, base)
    else:
        base, new = rng.integers(0, 2, (2, count)).astype(float)
    return [base.tolist(), new.tolist()]
