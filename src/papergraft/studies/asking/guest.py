"""In the environment's sandbox: charging for questions, and starting an episode at a fork."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from papergraft.harness import Json, Message
from papergraft.sandbox.environments import Opening, Outcome, Task, is_question
from papergraft.studies.wrapper import Wrapper


def wrapped(environment: Any, settings: Json) -> Any:
    asking = settings.get("clarification")
    return Charging(environment, asking) if asking else environment


class Charging(Wrapper):
    """An environment whose sessions charge for questions."""

    def __init__(self, inner: Any, asking: Json) -> None:
        super().__init__(inner)
        self._asking = asking

    def start(self, task: Task) -> "Questions":
        return Questions(self.inner.start(task), **self._asking)


class Questions(Wrapper):
    """A session in which each question is charged, and one past the cap ends the episode."""

    def __init__(self, inner: Any, cap: int, cost: float) -> None:
        super().__init__(inner)
        self._cap, self._cost, self._asked, self._said = cap, cost, 0, 0
        self.snapshots_by_turn: dict[int, Any] = {}  # By the number of messages so far.

    def opening(self) -> Opening:
        opening: Opening = self.inner.opening()
        self._said = len(opening.messages)
        return opening

    def respond(self, message: Message) -> Sequence[Message]:
        if hasattr(self.inner, "snapshot"):
            self.snapshots_by_turn[self._said] = deepcopy(self.inner.snapshot())
        if is_question(message):
            if self._asked == self._cap:
                return ()
            self._asked += 1
        replies = self.inner.respond(message) or ()
        self._said += 1 + len(replies)
        return replies

    def resume(self, fork: Json, opened: int) -> list[Json]:
        """Go to the fork, and return its `history`, with any `message` and the replies to that."""
        history = [*map(Message.from_json, fork["history"])]
        if fork["snapshot"] is None:
            self._replay(history[opened:])
        else:
            self.inner.restore(fork["snapshot"])
            self._take_over(history)
        if not (message := fork["message"]):
            return [*fork["history"]]
        replies = self.respond(Message.from_json(message))
        return [*fork["history"], message, *(reply.to_json() for reply in replies)]

    def adopt(self, run: Json) -> None:
        self.inner.adopt(run)
        self._take_over([*map(Message.from_json, run["messages"])])

    def grade(self) -> Outcome:
        graded: Outcome = self.inner.grade()
        net = {"questions": self._asked, "net_reward": graded.reward - self._cost * self._asked}
        return replace(graded, metrics={**graded.metrics, **net})

    def _replay(self, history: list[Message]) -> None:
        replayed: list[Message] = []
        for message in history:
            if message.role == "assistant":
                replayed += [message, *self.respond(message)]
        if [m.text.strip() for m in replayed] != [m.text.strip() for m in history]:
            raise ValueError(
                "it answered a replay differently, so the episode cannot fork. Make it repeatable, "
                "or give its session snapshot and restore."
            )

    def _take_over(self, history: list[Message]) -> None:
        """Go on from messages that did not pass through this session."""
        self._asked, self._said = min(self._cap, sum(map(is_question, history))), len(history)
        if hasattr(self.inner, "set_history"):
            self.inner.set_history(history)
