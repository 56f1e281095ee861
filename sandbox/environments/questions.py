"""Asking the user as an action, with a cap and a cost, the same way in every environment."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from papergraft.harness import Json, Message
from papergraft.sandbox.environments import Outcome
from papergraft.sandbox.environments.referee import Referee, is_question


class Questions:
    """A session in which each question is charged, and one past the cap ends the episode."""

    def __init__(self, session: Any, cap: int, cost: float) -> None:
        self._session, self._cap, self._cost, self._asked = session, cap, cost, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def respond(self, message: Message) -> Sequence[Message]:
        if is_question(message):
            if self._asked == self._cap:
                return ()
            self._asked += 1
        return self._session.respond(message) or ()

    def recount(self, messages: Sequence[Message]) -> None:
        self._asked = min(self._cap, sum(map(is_question, messages)))
        if isinstance(self._session, Referee):
            self._session.messages = list(messages)

    def adopt(self, run: Json) -> None:
        self._session.adopt(run)
        self.recount([*map(Message.from_json, run["messages"])])

    def grade(self) -> Outcome:
        graded: Outcome = self._session.grade()
        net = {"questions": self._asked, "net_reward": graded.reward - self._cost * self._asked}
        return replace(graded, metrics={**graded.metrics, **net})
