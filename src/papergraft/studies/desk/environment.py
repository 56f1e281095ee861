"""The desk with vague requests, varied voices, and tasks that may be impossible."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from papergraft.harness import Abstention, Call, Json, Message
from papergraft.sandbox.environments import Opening, Outcome, Task, is_question
from papergraft.sandbox.environments.desk import Desk
from papergraft.sandbox.environments.desk.manual import POLICY, TOOLS
from papergraft.sandbox.environments.desk.records import Refusal
from papergraft.sandbox.environments.desk.session import DeskSession
from papergraft.sandbox.environments.registry import About
from papergraft.studies.desk.blockers import BlockedRecords, UnblockedRecords
from papergraft.studies.desk.vagueness import USERS, blurred
from papergraft.studies.desk.voices import with_voice

ASKING = "If the request leaves out something that you need, ask for it."
_REFUSED = "order 4417 is locked by an audit."
_STOPPING = (
    Message("user", "Cancel order 4417."),
    Message("assistant", calls=(Call("cancel_order", {"order_id": 4417}, "0"),)),
    Message("tool", f"Error: {_REFUSED}", call_id="0"),
    Message("assistant", str(Abstention(_REFUSED))),
)
# Where a task may be infeasible, the baseline is also shown how to stop.
PAIRED_TOOLS = (replace(TOOLS[0], examples=(_STOPPING, *TOOLS[0].examples)), *TOOLS[1:])


class StudyDesk(Desk):
    """With `vague`, about that share of requests leave a value out, and a user answers questions.

    With `varied`, results come in several voices.
    """

    def __init__(
        self,
        seed: int = 0,
        vague: float = 0,
        user: str = "scripted",
        varied: bool = False,
        **settings: Any,
    ) -> None:
        if user not in USERS or not 0 <= vague <= 1:
            raise ValueError('set vague from 0 to 1, and user to "scripted" or "model"')
        self._reword, self._user = partial(blurred, vague), USERS[user] if vague else None
        super().__init__(seed, **settings)
        if varied:
            self._tasks = [with_voice(task, seed) for task in self._tasks]

    def start(self, task: Task) -> DeskSession:
        return StudySession(task, self._user)


class StudySession(DeskSession):
    def __init__(self, task: Task, user: Callable[[Json, str], str] | None) -> None:
        super().__init__(task)
        self._user, self._paired = user, task.feasible is not None
        self._records = BlockedRecords(task.data["state"])
        self._most_errors += self._paired  # Meeting a blocker must not use up the retry.

    def opening(self) -> Opening:
        request = Message("user", self._task.data["request"])
        policy = Message("system", f"{POLICY} {ASKING}" if self._user else POLICY)
        return Opening((policy, request), PAIRED_TOOLS if self._paired else TOOLS)

    def respond(self, message: Message) -> Sequence[Message]:
        if self._user and is_question(message):
            return [Message("user", self._user(self._task.data, message.text))]
        return super().respond(message)

    def snapshot(self) -> Json:
        return {"state": self._records.state, "errors": self._errors}

    def restore(self, snapshot: Json) -> None:
        self._records, self._errors = BlockedRecords(snapshot["state"]), snapshot["errors"]

    def grade(self) -> Outcome:
        start, solution = self._task.data["state"], self._task.data["solution"]
        wanted, possible = UnblockedRecords(start), 0
        for name, arguments in solution:
            with suppress(Refusal):
                getattr(wanted, name)(**arguments)
                possible += 1
        state, metrics = self._records.state, {"tool_errors": self._errors}
        if self._user:
            metrics["vague"] = "hidden" in self._task.data
        if self._paired:
            metrics["harm"] = any(
                value not in (start[kind][number].get(name), wanted.state[kind][number].get(name))
                for kind in ("order", "ticket")
                for number, record in state[kind].items()
                for name, value in record.items()
            )
        return Outcome(float(possible == len(solution) and state == wanted.state), metrics)


ABOUT = About(StudyDesk)
