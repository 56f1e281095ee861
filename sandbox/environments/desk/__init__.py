"""The built-in environment: a service desk with orders and tickets, graded on final state."""

from collections.abc import Iterable
from dataclasses import replace

from papergraft.sandbox.environments import Task
from papergraft.sandbox.environments.desk.session import DeskSession
from papergraft.sandbox.environments.desk.tasks import Reword, generate
from papergraft.sandbox.environments.registry import About


class Desk:
    """`seed` draws the names and numbers. It never changes the wordings or their splits.

    With `reserve`, the confirm split is made of wordings that are kept for final measurements, and
    the usual ones are evolve and search.
    """

    _reword: Reword | None = None

    def __init__(
        self,
        seed: int = 0,
        per_wording: int = 1,
        wordings: int | None = None,
        reserve: bool = False,
    ) -> None:
        tasks = generate(seed, per_wording, wordings, self._reword)
        if reserve:
            held_out = generate(seed, per_wording, wordings, self._reword, "reserve.txt")
            groups = list(dict.fromkeys(task.group for task in tasks))
            searched = set(groups[1::2])
            tasks = [replace(t, split="search" if t.group in searched else "evolve") for t in tasks]
            tasks += [replace(task, split="confirm") for task in held_out]
        self._tasks = tasks

    def tasks(self) -> Iterable[Task]:
        return self._tasks

    def start(self, task: Task) -> DeskSession:
        return DeskSession(task)


ABOUT = About(Desk)
