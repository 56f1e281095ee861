"""The log of an episode's steps: what the agent sent, and what each model was really sent."""

import json
from collections.abc import Callable
from typing import Any

from papergraft.apis.inner import VERBATIM
from papergraft.config import Record
from papergraft.harness import Json
from papergraft.harness.loop import tokens_of
from papergraft.ledger import Ledger
from papergraft.sandbox.hosts.harness import Change, Model

_LISTS = ("messages", "tools")


class ModelCall(Record):
    role: str
    request: Json
    reply: Json | None = None  # None if the model refused it.
    probabilities: list[float] = []  # Of the reply's tokens, if they were asked for.
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0


class LoggedStep(Record):
    request: Json
    calls: list[ModelCall]
    changes: list[Change] = []
    reply: Json | None = None  # None if the step crashed.


class StepLog:
    """Each request repeats most of the one before it, so every message is kept only once."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._steps: list[Json] = []

    def begin(self, request: Json) -> None:
        self._steps.append({"request": self._packed(request), "calls": []})

    def watching(self, role: str, model: Model) -> Model:
        def logged(request: Json) -> Json:
            call: Json = {"role": role, "request": self._packed(request)}
            self._steps[-1]["calls"].append(call)
            response = model(request)
            call["reply"] = response["choices"][0]["message"]
            if tokens := tokens_of(response["choices"][0]):
                call["probabilities"] = [round(probability, 4) for _, probability in tokens]
            return response

        return logged

    def end(self, reply: Json, changes: list[Change]) -> None:
        noted = [self._number(change.model_dump()) for change in changes]
        self._steps[-1] |= {"reply": reply, "changes": noted}

    def to_json(self) -> Json:
        return {"parts": list(self._numbers), "steps": self._steps}

    def _number(self, part: Any) -> int:
        return self._numbers.setdefault(json.dumps(part), len(self._numbers))

    def _packed(self, request: Json) -> Json:
        fields = {k: v for k, v in request.items() if k not in (*_LISTS, VERBATIM)}
        lists = {name: list(map(self._number, request.get(name) or ())) for name in _LISTS}
        return {"fields": self._number(fields), **lists}


def add_usage(log: Json, usage_of: Callable[[str, int], Json]) -> None:
    """`usage_of` takes a role, and a call's position among that role's answered calls."""
    answered: dict[str, int] = {}
    for call in (call for step in log["steps"] for call in step["calls"] if "reply" in call):
        answered[call["role"]] = position = answered.get(call["role"], -1) + 1
        call |= usage_of(call["role"], position)


def stored_steps(ledger: Ledger, key: str) -> list[LoggedStep]:
    """An episode's. One from an earlier release may have no log."""
    *_, details = ledger.whole_episode(key)
    return read_steps(details["log"]) if details.get("log") else []


def read_steps(log: Json) -> list[LoggedStep]:
    parts = list(map(json.loads, log["parts"]))

    def whole(holder: Json) -> Json:
        packed = holder["request"]
        lists = {name: [parts[number] for number in packed[name]] for name in _LISTS}
        return {**holder, "request": parts[packed["fields"]] | lists}

    return [
        LoggedStep.model_validate(
            {
                **whole(step),
                "calls": list(map(whole, step["calls"])),
                "changes": [parts[number] for number in step.get("changes", ())],
            }
        )
        for step in log["steps"]
    ]
