"""One episode at the desk."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from papergraft.harness import Call, Json, Message, call_problems
from papergraft.sandbox.environments import Opening, Outcome, Task
from papergraft.sandbox.environments.desk.manual import ASKING, POLICY, TOOLS, tools
from papergraft.sandbox.environments.desk.records import Records, Refusal
from papergraft.sandbox.environments.referee import is_question

MAX_ERRORS = 2  # The agent gets one retry.


class DeskSession:
    def __init__(self, task: Task, user: Callable[[Json, str], str] | None = None) -> None:
        self._task, self._user = task, user
        self._records = Records(task.data["state"])
        self._errors = 0
        self._paired = task.feasible is not None

    def opening(self) -> Opening:
        request = Message("user", self._task.data["request"])
        policy = f"{POLICY} {ASKING}" if self._user else POLICY
        return Opening((Message("system", policy), request), tools(self._paired))

    def respond(self, message: Message) -> Sequence[Message]:
        if self._user and is_question(message):
            return [Message("user", self._user(self._task.data, message.text))]
        results = [Message("tool", self._run(call), call_id=call.id) for call in message.calls]
        # Meeting a blocker must not use up the retry.
        return results if self._errors < MAX_ERRORS + self._paired else ()

    def snapshot(self) -> Json:
        return {"state": self._records.state, "errors": self._errors}

    def restore(self, snapshot: Json) -> None:
        self._records, self._errors = Records(snapshot["state"]), snapshot["errors"]

    def grade(self) -> Outcome:
        start, solution = self._task.data["state"], self._task.data["solution"]
        wanted, possible = Records(start, unblocked=True), 0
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

    def _run(self, call: Call) -> str:
        schemas = next((tool.properties for tool in TOOLS if tool.name == call.name), {})
        arguments = {n: _lenient(v, schemas.get(n, {})) for n, v in call.arguments.items()}
        problems = call_problems(replace(call, arguments=arguments), TOOLS)
        if not problems:
            try:
                return str(getattr(self._records, call.name)(**arguments))
            except Refusal as refusal:
                problems = [str(refusal)]
        self._errors += 1
        return f"Error: {'; '.join(problems)}."


def _lenient(value: Any, schema: Json) -> Any:
    """Forgive quoted numbers and letter case, so that no gain comes from formatting alone."""
    if not isinstance(value, str):
        return value
    if schema.get("type") == "integer" and value.isdecimal() and len(value) < 10:
        return int(value)
    return value.lower() if "enum" in schema else value
