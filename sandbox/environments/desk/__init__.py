"""The built-in environment: a service desk with orders and tickets, graded on final state."""

from collections.abc import Iterable
from dataclasses import replace

from papergraft.sandbox.environments import Task
from papergraft.sandbox.environments.desk.session import DeskSession, scripted, simulated
from papergraft.sandbox.environments.desk.tasks import generate, with_voice
from papergraft.sandbox.environments.registry import About

_USERS = {"scripted": scripted, "model": simulated}


class Desk:
    """`seed` draws the names and numbers. It never changes the wordings or their splits.

    With `vague`, about that share of requests leave a value out, and a user answers questions.
    With `varied`, results come in several voices. With `reserve`, the confirm split is made of
    wordings that are kept for final measurements, and the usual ones are evolve and search.
    """

    def __init__(
        self,
        seed: int = 0,
        per_wording: int = 1,
        wordings: int | None = None,
        vague: float = 0,
        user: str = "scripted",
        varied: bool = False,
        reserve: bool = False,
    ) -> None:
        if user not in _USERS or not 0 <= vague <= 1:
            raise ValueError('set vague from 0 to 1, and user to "scripted" or "model"')
        tasks = generate(seed, per_wording, wordings, vague)
        if reserve:
            held_out = generate(seed, per_wording, wordings, vague, "reserve.txt")
            groups = list(dict.fromkeys(task.group for task in tasks))
            searched = set(groups[1::2])
            tasks = [replace(t, split="search" if t.group in searched else "evolve") for t in tasks]
            tasks += [replace(task, split="confirm") for task in held_out]
        self._tasks = [with_voice(task, seed) for task in tasks] if varied else tasks
        self._user = _USERS[user] if vague else None

    def tasks(self) -> Iterable[Task]:
        return self._tasks

    def start(self, task: Task) -> DeskSession:
        return DeskSession(task, self._user)


ABOUT = About(Desk)
