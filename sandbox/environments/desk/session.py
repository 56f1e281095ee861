"""One episode at the desk: the results of its calls, and the grade."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from papergraft.harness import Call, Json, Message, call_problems
from papergraft.sandbox.environments import Opening, Outcome, Task
from papergraft.sandbox.environments.desk.manual import POLICY, TOOLS
from papergraft.sandbox.environments.desk.records import DeskRecords, Refusal

MAX_ERRORS = 2  # The agent gets one retry.


class DeskSession:
    def __init__(self, task: Task) -> None:
        self._task, self._records, self._errors = task, DeskRecords(task.data["state"]), 0
        self._most_errors = MAX_ERRORS

    def opening(self) -> Opening:
        request = Message("user", self._task.data["request"])
        return Opening((Message("system", POLICY), request), TOOLS)

    def respond(self, message: Message) -> Sequence[Message]:
        results = [Message("tool", self._run(call), call_id=call.id) for call in message.calls]
        return results if self._errors < self._most_errors else ()

    def grade(self) -> Outcome:
        wanted = DeskRecords(self._task.data["state"])
        for name, arguments in self._task.data["solution"]:
            getattr(wanted, name)(**arguments)
        return Outcome(float(self._records.state == wanted.state), {"tool_errors": self._errors})

    def _run(self, call: Call) -> str:
        schemas = next((tool.properties for tool in TOOLS if tool.name == call.name), {})
        arguments = {n: _lenient(v, schemas.get(n, {})) for n, v in call.arguments.items()}
        problems = call_problems(replace(call, arguments=arguments), TOOLS)
        if problems:
            self._errors += 1
            return f"Error: {'; '.join(problems)}."
        try:
            return str(getattr(self._records, call.name)(**arguments))
        except Refusal as refusal:
            self._errors += 1
            return self._records.refused(str(refusal))


def _lenient(value: Any, schema: Json) -> Any:
    """Forgive quoted numbers and letter case, so that no gain comes from formatting alone."""
    if not isinstance(value, str):
        return value
    if schema.get("type") == "integer" and value.isdecimal() and len(value) < 10:
        return int(value)
    return value.lower() if "enum" in schema else value
