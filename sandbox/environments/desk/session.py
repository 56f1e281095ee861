"""One episode at the desk: its tools, the user who answers questions, and the grade."""

import random
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from papergraft.harness import Call, Json, Message, call_problems
from papergraft.sandbox.environments import Opening, Outcome, Task, ask_model, is_question
from papergraft.sandbox.environments.desk.manual import ASKING, POLICY, TOOLS, tools
from papergraft.sandbox.environments.desk.records import DeskRecords, Refusal

# For each value: how a wording writes it, what can stand in its place, and how to ask for it.
_VALUES = {
    "city": (
        r"\{city\}",
        ("the new address", "the usual place", "where they live now", "the other office"),
        r"city|where|address|destination|place",
    ),
    "amount": (
        r"\$\{amount\}|\{amount\} dollars",
        ("the agreed sum", "what we promised", "the difference", "part of the price"),
        r"amount|how much|sum|dollars",
    ),
    "agent": (
        r"\{agent\}",
        ("my colleague", "the new hire", "the right person", "our specialist"),
        r"agent|\bwho|colleague|person",
    ),
    "order": (
        r"(?<=[Oo]rder) (number |#)?\{order\}",
        (" from yesterday", " that we discussed", " in my email", " from last week"),
        r"order",
    ),
    "ticket": (
        r"(?<=[Tt]icket) (number |#)?\{ticket\}",
        (" from yesterday", " that we discussed", " in my email", " from last week"),
        r"ticket",
    ),
}
_OPEN = re.compile(r"missing|(anything|what) else|clarify|more detail|what do you mean", re.I)
_ROLE = (
    "You asked a service desk: {request}\nYou meant: {intent}\nAnswer its question in one "
    "sentence. Tell it only what it asks for."
)


def blurred(wording: str, rng: random.Random) -> tuple[str, str] | None:
    """The wording without one of its values, and that value's name."""
    options = [
        (re.sub(pattern, rng.choice(phrases), wording), name)
        for name, (pattern, phrases, _) in _VALUES.items()
    ]
    hidden = [(text, n) for text, n in options if text != wording and f"{{{n}}}" not in text]
    return rng.choice(hidden) if hidden else None


def scripted(data: Json, question: str) -> str:
    """It says what it meant if asked about that, or asked openly. Otherwise it has no news."""
    hidden = data.get("hidden")
    if hidden and (_OPEN.search(question) or re.search(_VALUES[hidden][2], question, re.I)):
        return str(data["intent"])
    return str(data["request"])


def simulated(data: Json, question: str) -> str:
    role = _ROLE.format(request=data["request"], intent=data.get("intent", data["request"]))
    messages = [Message("system", role).to_json(), Message("user", question).to_json()]
    reply = ask_model("simulator", {"messages": messages})["choices"][0]["message"]
    return Message.from_json(reply).text


MAX_ERRORS = 2  # The agent gets one retry.


class DeskSession:
    def __init__(self, task: Task, user: Callable[[Json, str], str] | None = None) -> None:
        self._task, self._user = task, user
        self._records = DeskRecords(task.data["state"])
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
        self._records, self._errors = DeskRecords(snapshot["state"]), snapshot["errors"]

    def grade(self) -> Outcome:
        start, solution = self._task.data["state"], self._task.data["solution"]
        wanted, possible = DeskRecords(start, unblocked=True), 0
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
        if problems:
            self._errors += 1
            return f"Error: {'; '.join(problems)}."
        try:
            return str(getattr(self._records, call.name)(**arguments))
        except Refusal as refusal:
            self._errors += 1
            return self._records.refused(str(refusal), f"Error: {refusal}.")


def _lenient(value: Any, schema: Json) -> Any:
    """Forgive quoted numbers and letter case, so that no gain comes from formatting alone."""
    if not isinstance(value, str):
        return value
    if schema.get("type") == "integer" and value.isdecimal() and len(value) < 10:
        return int(value)
    return value.lower() if "enum" in schema else value
