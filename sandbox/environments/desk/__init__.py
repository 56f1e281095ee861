"""The built-in environment: a service desk with orders and tickets, graded on final state."""

from collections.abc import Iterable
from dataclasses import replace

from papergraft.harness import Json
from papergraft.sandbox.environments import Task
from papergraft.sandbox.environments.certifying import edited
from papergraft.sandbox.environments.desk import mutations
from papergraft.sandbox.environments.desk.session import DeskSession, scripted, simulated
from papergraft.sandbox.environments.desk.tasks import generate
from papergraft.sandbox.environments.registry import About

_USERS = {"scripted": scripted, "model": simulated}


class Desk:
    """`seed` draws the names and numbers. It never changes the wordings or their splits.

    With `vague`, about that share of requests leave a value out, and a user answers questions.
    """

    solution = staticmethod(mutations.solution)
    mutations = staticmethod(mutations.mutations)

    def __init__(
        self,
        seed: int = 0,
        per_wording: int = 1,
        wordings: int | None = None,
        vague: float = 0,
        user: str = "scripted",
    ) -> None:
        if user not in _USERS or not 0 <= vague <= 1:
            raise ValueError('set vague from 0 to 1, and user to "scripted" or "model"')
        self._tasks = generate(seed, per_wording, wordings, vague)
        self._user = _USERS[user] if vague else None

    def tasks(self) -> Iterable[Task]:
        return self._tasks

    def start(self, task: Task) -> DeskSession:
        return DeskSession(task, self._user)

    def mutate(self, task: Task, change: Json) -> tuple[Task, Json]:
        state, undo = edited(task.data["state"], change)
        return replace(task, data={**task.data, "state": state}), undo


ABOUT = About(Desk)
