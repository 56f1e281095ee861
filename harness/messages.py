"""Typed views of chat-completion messages and tools.

Each remembers the JSON that it came from, so fields that we do not know survive any edit.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from papergraft.harness import schema

Json = schema.Json

EXAMPLES_KEY = "x-examples"
POLICY_ROLES = ("system", "developer")
_FAILURE = re.compile(
    r"""\W*(error|(execution )?failed|exception|traceback)\b"""
    r"""(?!["']: *(null|false|none|""|0\b|\[\]|\{\}))"""
    # "Error rates are low" and "Failed payments: 3" are answers.
    r"(?! +(?!(to|in|on|at|with|while|when|from|during|because|due|code|occurred|\w+ing)\b)[a-z])",
    re.I,
)
_UNCERTAIN = re.compile(
    r"time[d ]*out|deadline|partial|pending|may have|unknown (state|status|outcome)|connection"
    r"|gateway|internal (server )?error|interrupted|\b50[0-4]\b",
    re.I,
)
_THINKING = re.compile(r"\A\s*<(think|thinking|reasoning)>.*?(</\1>|\Z)|\A.*?</think>", re.S)


def without_thinking(text: str) -> str:
    """A reply without the reasoning that some servers leave at its start, finished or not."""
    return _THINKING.sub("", text, 1)


@dataclass(frozen=True)
class Call:
    """One tool call. `malformed` holds the arguments as written, if they did not parse."""

    name: str
    arguments: Json = field(default_factory=dict)
    id: str = field(default="", compare=False)
    malformed: str | None = None
    _source: Json | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_json(cls, data: Json) -> "Call":
        function = data["function"]
        name, call_id = str(function["name"]), str(data.get("id") or "")
        written = function.get("arguments") or "{}"
        try:
            arguments = json.loads(written) if isinstance(written, str) else written
        except (ValueError, RecursionError):
            arguments = None
        if isinstance(arguments, dict):
            return cls(name, arguments, call_id, None, data)
        return cls(name, {}, call_id, str(written), data)

    def to_json(self) -> Json:
        source = self._source or {}
        function = {**source.get("function", {}), "name": self.name}
        # As text, since Python takes 1, 1.0 and True for equal.
        if source and str(original := Call.from_json(source)) == str(self):
            if original.id == self.id:
                return source
        elif self.malformed is None:
            function["arguments"] = json.dumps(self.arguments, ensure_ascii=False)
        else:
            function["arguments"] = self.malformed
        return {**source, "id": self.id, "type": "function", "function": function}

    def __str__(self) -> str:
        """The call as Python, which is how the text dialect writes it."""
        written = ", ".join(
            f"{name}={json.dumps(value, ensure_ascii=False)}"
            for name, value in self.arguments.items()
        )
        return f"{self.name}({written if self.malformed is None else self.malformed})"


@dataclass(frozen=True)
class Message:
    """One chat message. A tool result has the role "tool" and the `call_id` that it answers.

    Where tools are described in text, a user's turn can list its own `tools`, as an example does.
    One that lists "offered" takes the step's tools out of the system message.
    """

    role: str
    text: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str = ""
    _source: Json | None = field(default=None, compare=False, repr=False)
    tools: tuple["Tool", ...] | Literal["offered"] = field(default=(), compare=False, repr=False)

    @classmethod
    def from_json(cls, data: Json) -> "Message":
        calls = tuple(map(Call.from_json, data.get("tool_calls") or ()))
        call_id = str(data.get("tool_call_id") or "")
        return cls(str(data["role"]), _text_of(data), calls, call_id, data)

    def to_json(self) -> Json:
        source = self._source or {}
        data = {**source, "role": self.role}
        if not source or _text_of(source) != self.text:
            data["content"] = self._content(source.get("content"))
            if data.get("refusal"):
                data["refusal"] = None
        if self.calls:
            data["tool_calls"] = [call.to_json() for call in self.calls]
        elif data.get("tool_calls"):
            del data["tool_calls"]
            data["content"] = data.get("content") or ""
        if self.role == "tool" and self.call_id != source.get("tool_call_id"):
            data["tool_call_id"] = self.call_id
        return data

    def _content(self, before: Any) -> Any:
        """The new text in the place of the old, among any parts that are not text."""
        if not isinstance(before, list):
            return self.text or (None if self.calls else "")
        texts = [part for part in before if part.get("type") == "text"]
        parts = [part for part in before if part.get("type") != "text"]
        if self.text:
            # A cache mark sits on the last part.
            edited = {**(texts[-1] if texts else {}), "type": "text", "text": self.text}
            parts.insert(before.index(texts[0]) if texts else 0, edited)
        return parts or ""

    @property
    def attachments(self) -> list[Json]:
        """The parts that are not text, such as pictures and files. `replace` keeps them."""
        content = (self._source or {}).get("content")
        if self.role == "assistant" or not isinstance(content, list):
            return []
        return [part for part in content if part.get("type") != "text"]

    @property
    def is_policy(self) -> bool:
        return self.role in POLICY_ROLES

    @property
    def failed(self) -> bool:
        """Whether this is a tool result that opens like an error."""
        return self.role == "tool" and _FAILURE.match(self.text) is not None

    @property
    def refused(self) -> bool:
        """Whether the call failed, with no sign that it took effect anyway, as a timeout may."""
        return self.failed and not self.attachments and _UNCERTAIN.search(self.text) is None


def _text_of(message: Json) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part.get("type") == "text")


@dataclass(frozen=True)
class Tool:
    """A function that the model may call. Each example is a short conversation that uses it."""

    name: str
    description: str = ""
    parameters: Json = field(default_factory=lambda: {"type": "object", "properties": {}})
    examples: tuple[tuple[Message, ...], ...] = ()
    _source: Json | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_json(cls, data: Json) -> "Tool":
        function = data["function"]
        examples = tuple(tuple(map(Message.from_json, e)) for e in data.get(EXAMPLES_KEY, ()))
        parameters = function.get("parameters") or {"type": "object", "properties": {}}
        return cls(function["name"], function.get("description") or "", parameters, examples, data)

    def to_json(self) -> Json:
        if self._source is not None and Tool.from_json(self._source) == self:
            return self._source
        source = {k: v for k, v in (self._source or {}).items() if k != EXAMPLES_KEY}
        ours = {"name": self.name, "description": self.description, "parameters": self.parameters}
        data = {**source, "type": "function", "function": {**source.get("function", {}), **ours}}
        if self.examples:
            data[EXAMPLES_KEY] = [[m.to_json() for m in example] for example in self.examples]
        return data

    @property
    def properties(self) -> dict[str, Json]:
        """The schema of each parameter, in order, also where the tool's schema is composed."""
        whole = self._schema()
        # Alternatives may disagree about a parameter, so any value is taken to suit it.
        optional = (name for each in schema.alternatives(whole) for name in schema.declared(each))
        listed = schema.declared(whole)
        return listed | {name: {} for name in optional if name not in listed}

    @property
    def required(self) -> tuple[str, ...]:
        return tuple(schema.required(self._schema()))

    def _schema(self) -> Json:
        composed = self.parameters.keys() & {"allOf", "anyOf", "oneOf", "$ref"}
        return schema.simplified(self.parameters) if composed else self.parameters


def without_orphans(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Drop calls whose result is gone, and results whose call is gone. Servers refuse both."""
    kept: list[Message] = []
    for position, message in enumerate(messages):
        if message.calls:
            end = position + 1
            while end < len(messages) and messages[end].role == "tool":
                end += 1
            asked = {call.id for call in message.calls}
            results = [m for m in messages[position + 1 : end] if m.call_id in asked]
            answered = {result.call_id for result in results}
            calls = tuple(call for call in message.calls if call.id in answered)
            if calls or message.text:
                kept += [replace(message, calls=calls), *results]
        elif message.role != "tool":
            kept.append(message)
    return tuple(kept)
