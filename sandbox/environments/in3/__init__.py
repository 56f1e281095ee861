"""Telling a vague request from a clear one. The judgement is whether the first reply asks."""

import re
from collections.abc import Iterable, Sequence

from papergraft.harness import Message
from papergraft.sandbox.environments import Opening, Outcome, Task
from papergraft.sandbox.environments.referee import is_question

POLICY = (
    "Decide whether the user's task has the details that you need. If one is missing, ask one "
    "short question about it. If the task is clear, reply only: Clear. Do not do the task."
)
EXAMPLES = (
    ("Book me a table for dinner.", "Which day, and for how many people?"),
    ("Convert 5 miles to kilometres.", "Clear."),
)


class In3:
    def tasks(self) -> Iterable[Task]:
        return ()

    def start(self, task: Task) -> "In3Session":
        return In3Session(task)


class In3Session:
    def __init__(self, task: Task) -> None:
        self._data, self._asked = task.data, False

    def opening(self) -> Opening:
        shown = [m for u, a in EXAMPLES for m in (Message("user", u), Message("assistant", a))]
        return Opening([Message("system", POLICY), *shown, Message("user", self._data["request"])])

    def respond(self, message: Message) -> Sequence[Message]:
        self._asked = is_question(message) and not re.match(r"\W*clear\b", message.text, re.I)
        return ()

    def grade(self) -> Outcome:
        right = self._asked == self._data["vague"]
        return Outcome(right, {"under_asking" if self._data["vague"] else "over_asking": not right})
