"""How actions are written for the model. Modules and callers always see native tool calls."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from papergraft.harness.abstention import Abstention
from papergraft.harness.contracts import Offer, Profile, Proposal
from papergraft.harness.grammar import call_grammar
from papergraft.harness.messages import EXAMPLES_KEY, Call, Json, Message, Tool
from papergraft.harness.text_calls import parse_calls

_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")
_CELL = re.compile(
    r"```(?:python3?|py)?[ \t]*\n(.*?)(?:^[ \t]*```|```\s*\Z|\Z)", re.S | re.M | re.I
)


class Dialect(Protocol):
    def encode(
        self, request: Json, messages: Sequence[Message], offer: Offer, profile: Profile
    ) -> Json: ...

    def decode(self, reply: Json, offer: Offer) -> Proposal: ...


class Native:
    """The server's own tool calling. A constraint becomes strict function schemas."""

    def encode(
        self, request: Json, messages: Sequence[Message], offer: Offer, profile: Profile
    ) -> Json:
        request = {**request, "messages": [message.to_json() for message in messages]}
        if offer.constraint is None:
            specs = [tool.to_json() for tool in offer.tools]
        else:
            specs = [_strict(tool) for tool in _decodable(offer)]
        if not specs:
            return _without(request, *_TOOL_FIELDS)
        return {**request, "tools": [_without(spec, EXAMPLES_KEY) for spec in specs]}

    def decode(self, reply: Json, offer: Offer) -> Proposal:
        message = Message.from_json(reply)
        return Proposal(message.text, message.calls, _source=reply)


class Text:
    """Python-style calls in plain text, for models without tool support."""

    def encode(
        self, request: Json, messages: Sequence[Message], offer: Offer, profile: Profile
    ) -> Json:
        turns = [_as_text(message) for message in messages]
        if offer.tools:
            listing = "\n".join(map(_signature, offer.tools))
            guide = f"To use a tool, reply with only the call. The tools are:\n{listing}"
            policy = next((i for i, (role, _) in enumerate(turns) if role != "system"), len(turns))
            turns.insert(policy, ("system", guide))
        merged: list[Json] = []
        for role, text in turns:
            # Many chat templates refuse two turns in a row from one role.
            if merged and merged[-1]["role"] == role:
                merged[-1]["content"] += f"\n\n{text}"
            else:
                merged.append({"role": role, "content": text})
        request = {**_without(request, *_TOOL_FIELDS), "messages": merged}
        if offer.constraint is not None and profile.grammar:
            request["grammar"] = call_grammar(_decodable(offer))
        return request

    def decode(self, reply: Json, offer: Offer) -> Proposal:
        text = Message.from_json(reply).text.strip()
        # An abstention may quote the call that was refused.
        calls = () if Abstention.read(text) else parse_calls(text, offer.tools)
        return Proposal("" if calls else text, calls)


class Code:
    """A Python block is a call to the tool whose one parameter is `code`. Others stay as text."""

    def encode(
        self, request: Json, messages: Sequence[Message], offer: Offer, profile: Profile
    ) -> Json:
        others = Offer(tuple(tool for tool in offer.tools if not _runs_code(tool)))
        return Text().encode(request, list(map(_as_cells, messages)), others, profile)

    def decode(self, reply: Json, offer: Offer) -> Proposal:
        text = Message.from_json(reply).text.strip()
        if Abstention.read(text):
            return Proposal(text)
        runner, cell = next(filter(_runs_code, offer.tools), None), _CELL.search(text)
        names = {tool.name for tool in offer.tools if tool is not runner}
        # Any line of Python looks like a call, so only the offered names count.
        calls = parse_calls(cell[1] if cell else text, offer.tools)
        if calls and all(call.name in names for call in calls):
            return Proposal(calls=calls)
        if runner and cell:
            # What follows the first block was written without seeing its output.
            call = Call(runner.name, {"code": cell[1].rstrip()})
            return Proposal(text[: cell.start()].strip(), (call,))
        return Proposal(text)


DIALECTS: dict[str, Dialect] = {"native": Native(), "text": Text(), "code": Code()}


def _runs_code(tool: Tool) -> bool:
    return list(tool.properties) == ["code"]


def _as_cells(message: Message) -> Message:
    if message.role == "tool":
        return Message("user", f"Output:\n```\n{message.text.rstrip()}\n```")
    written = (
        f"```python\n{call.arguments['code']}\n```" if [*call.arguments] == ["code"] else str(call)
        for call in message.calls
    )
    return Message(message.role, "\n".join(filter(None, [message.text, *written])))


def _without(data: Json, *keys: str) -> Json:
    return {key: value for key, value in data.items() if key not in keys}


def _decodable(offer: Offer) -> list[Tool]:
    """The offered tools under the constraint. An empty `enum` rules a parameter out."""
    tools = []
    for tool in offer.tools:
        tool = replace(tool, parameters=(offer.constraint or {}).get(tool.name, tool.parameters))
        possible = {name: s for name, s in tool.properties.items() if s.get("enum") != []}
        if all(name in possible for name in tool.required if name in tool.properties):
            tools.append(replace(tool, parameters={**tool.parameters, "properties": possible}))
    return tools


def _strict(tool: Tool) -> Json:
    """Ask for strict decoding where servers accept it: flat schemas with nothing optional."""
    scalars = ("string", "integer", "number", "boolean")
    if set(tool.required) != set(tool.properties) or any(
        schema.get("type") not in scalars for schema in tool.properties.values()
    ):
        return tool.to_json()
    spec = replace(tool, parameters={**tool.parameters, "additionalProperties": False}).to_json()
    return {**spec, "function": {**spec["function"], "strict": True}}


def _as_text(message: Message) -> tuple[str, str]:
    if message.role == "tool":
        return "user", f"Result: {message.text}"
    role = "system" if message.role == "developer" else message.role
    return role, "\n".join(filter(None, [message.text, *map(str, message.calls)]))


def _signature(tool: Tool) -> str:
    parameters = ", ".join(
        f"{name}{'' if name in tool.required else '?'}: {_type_name(schema)}"
        for name, schema in tool.properties.items()
    )
    notes = [f"{n}: {s['description']}" for n, s in tool.properties.items() if "description" in s]
    return " ".join([f"{tool.name}({parameters}) -", tool.description, *notes])


def _type_name(schema: Json) -> str:
    if "enum" in schema:
        return " | ".join(json.dumps(value, ensure_ascii=False) for value in schema["enum"])
    simple = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
    return simple.get(str(schema.get("type"))) or json.dumps(_without(schema, "description"))
