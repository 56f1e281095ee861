"""What the caller demands of a reply: `tool_choice`, `parallel_tool_calls`, `response_format`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from papergraft.harness.messages import Json, Message, Tool
from papergraft.harness.schema import simplified, value_problems


@dataclass(frozen=True)
class Terms:
    callable: frozenset[str] | None = None  # The only tools that may be called. None means any.
    must_call: bool = False
    one_call: bool = False
    schema: Json | None = None  # For a reply without calls, if that must be JSON.

    @classmethod
    def of(cls, request: Json) -> "Terms":
        names, must_call = _read_choice(request.get("tool_choice"))
        return cls(
            names,
            must_call and bool(request.get("tools")),
            request.get("parallel_tool_calls") is False,
            _read_format(request.get("response_format")),
        )

    @property
    def allows_prose(self) -> bool:
        return not self.must_call and self.schema is None

    def allows(self, name: str) -> bool:
        return self.callable is None or name in self.callable

    def with_forced(self, offered: Sequence[Tool], callers: Sequence[Tool]) -> tuple[Tool, ...]:
        """The offer, with any tool that the caller may be forcing.

        Under "required" that is every tool, since a framework ends its loop through one of them.
        """
        if not self.must_call and not self.callable:
            return tuple(offered)
        shown = {tool.name for tool in offered}
        return (*offered, *(t for t in callers if self.allows(t.name) and t.name not in shown))

    def breach_by_module(self, message: Message, replies: Sequence[Message]) -> str | None:
        """How the message breaks these terms, unless the model's own replies did no better."""
        breach = self._breach(message)
        if (
            breach
            and all(map(self._breach, replies))
            and _outline(message) in map(_outline, replies)
        ):
            return None
        return breach

    def _breach(self, message: Message) -> str | None:
        if message.to_json().get("refusal"):
            return None
        if not all(self.allows(call.name) for call in message.calls):
            return "The reply calls a tool that the caller's tool_choice rules out."
        if self.one_call and len(message.calls) > 1:
            return "The reply has several calls, where the caller's parallel_tool_calls is false."
        advice = "Check `step.allows_prose` before you write or join replies."
        if self.must_call and not message.calls:
            return f"The reply has no call, where the caller's tool_choice demands one. {advice}"
        if self.schema is not None and not message.calls and not _fits(message.text, self.schema):
            return f"The reply does not fit the caller's response_format. {advice}"
        return None


def _read_choice(choice: Any) -> tuple[frozenset[str] | None, bool]:
    match choice:
        case "none":
            return frozenset(), False
        case "required" | "any":
            return None, True
        case {"function": {"name": str(name)}}:
            return frozenset([name]), True
        case {"allowed_tools": {"tools": list(tools), **rest}}:
            names = (_read_choice(tool)[0] or () for tool in tools)
            return frozenset().union(*names), rest.get("mode") == "required"
    return None, False


def _read_format(written: Any) -> Json | None:
    match written:
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            return simplified(schema)
        case {"type": "json_schema"}:
            return {}
        case {"type": "json_object"}:
            return {"type": "object"}
    return None


def _fits(text: str, schema: Json) -> bool:
    try:
        return next(value_problems(json.loads(text), schema), None) is None
    except (ValueError, RecursionError):
        return False


def _outline(message: Message) -> int | str:
    """Repairing a call leaves this as it was."""
    return len(message.calls) or message.text
