"""The built-in environment: a service desk with orders and tickets, graded on final state."""

from collections.abc import Iterable
from dataclasses import replace

from papergraft.harness import Json
from papergraft.sandbox.environments import Task
from papergraft.sandbox.environments.desk import mutations
from papergraft.sandbox.environments.desk.session import DeskSession
from papergraft.sandbox.environments.desk.tasks import generate
from papergraft.sandbox.environments.edits import edited


class Desk:
    """`seed` draws the names and numbers. It never changes the wordings or their splits."""

    solution = staticmethod(mutations.solution)
    mutations = staticmethod(mutations.mutations)

    def __init__(self, seed: int = 0, per_wording: int = 1, wordings: int | None = None) -> None:
        self._tasks = generate(seed, per_wording, wordings)

    def tasks(self) -> Iterable[Task]:
        return self._tasks

    def start(self, task: Task) -> DeskSession:
        return DeskSession(task)

    def mutate(self, task: Task, change: Json) -> tuple[Task, Json]:
        state, undo = edited(task.data["state"], change)
        return replace(task, data={**task.data, "state": state}), undo
