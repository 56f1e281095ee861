"""How actions are written for the model. Modules and callers always see native tool calls."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from papergraft.harness import schema as schemas
from papergraft.harness.abstention import Abstention
from papergraft.harness.contracts import Offer, Profile, Proposal
from papergraft.harness.grammar import answer_grammar, call_grammar
from papergraft.harness.messages import EXAMPLES_KEY, Call, Json, Message, Tool
from papergraft.harness.terms import Terms
from papergraft.harness.text_calls import parse_calls, signature

_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")
_NO_TERMS = Terms()
_STRICT_TYPES = ("string", "integer", "number", "boolean")
_STRICT_KEYS = {"type", "enum", "description", "title"}
_CELL = re.compile(
    r"```(?:python3?|py)?[ \t]*\n(.*?)(?:^[ \t]*```|```\s*\Z|\Z)", re.S | re.M | re.I
)


class Dialect(Protocol):
    def encode(
        self, request: Json, messages: Sequence[Message], offer: Offer, profile: Profile
    ) -> Json: ...

    def decode(self, reply: Json, offer: Offer, terms: Terms) -> Proposal: ...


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
            return _constrained(_without(request, *_TOOL_FIELDS), offer, Terms.of(request), profile)
        return {**request, "tools": [_without(spec, EXAMPLES_KEY) for spec in specs]}

    def decode(self, reply: Json, offer: Offer, terms: Terms = _NO_TERMS) -> Proposal:
        message = Message.from_json(reply)
        return Proposal(message.text, message.calls, _source=reply)


class Text:
    """Python-style calls in plain text, for models without tool support."""

    def encode(
        self, request: Json, messages: Sequence[Message], offer: Offer, profile: Profile
    ) -> Json:
        terms = Terms.of(request)
        offer = replace(offer, tools=tuple(t for t in offer.tools if terms.allows(t.name)))
        turns = [_as_text(message, offer.tools) for message in messages]
        if offer.tools:
            guide = "To use a tool, reply with only the call."
            if terms.must_call:
                guide += " You must call one now."
            if not any(message.tools == "offered" for message in messages):
                guide += f" The tools are:\n{_listing(offer.tools)}"
            policy = next((n for n, t in enumerate(turns) if t["role"] != "system"), len(turns))
            turns.insert(policy, {"role": "system", "content": guide})
        merged: list[Json] = []
        for turn in turns:
            # Many chat templates refuse two turns in a row from one role.
            if merged and merged[-1]["role"] == turn["role"]:
                merged[-1]["content"] = _joined(merged[-1]["content"], turn["content"])
            else:
                merged.append(turn)
        request = {**_without(request, *_TOOL_FIELDS), "messages": merged}
        return _constrained(request, offer, terms, profile)

    def decode(self, reply: Json, offer: Offer, terms: Terms = _NO_TERMS) -> Proposal:
        text = Message.from_json(reply).text.strip()
        # An abstention may quote the call that was refused.
        calls = () if Abstention.read(text) else parse_calls(text, offer.tools)
        if not offer.tools or not all(terms.allows(call.name) for call in calls):
            calls = ()
        return Proposal(
            "" if calls else text, calls[:1] if terms.one_call else calls, _source=reply
        )


class Code:
    """A Python block is a call to the tool whose one parameter is `code`. Others stay as text."""

    def encode(
        self, request: Json, messages: Sequence[Message], offer: Offer, profile: Profile
    ) -> Json:
        others = Offer(tuple(t for t in offer.tools if not _runs_code(t)), answers=offer.answers)
        # A grammar for the other tools would rule out a block of code.
        profile = replace(profile, grammar=profile.grammar and not offer.tools)
        return Text().encode(request, list(map(_as_cells, messages)), others, profile)

    def decode(self, reply: Json, offer: Offer, terms: Terms = _NO_TERMS) -> Proposal:
        text = Message.from_json(reply).text.strip()
        if Abstention.read(text):
            return Proposal(text, _source=reply)
        tools = [tool for tool in offer.tools if terms.allows(tool.name)]
        runner, cell = next(filter(_runs_code, tools), None), _CELL.search(text)
        names = {tool.name for tool in tools if tool is not runner}
        # Any line of Python looks like a call, so only the offered names count.
        calls = parse_calls(cell[1] if cell else text, tools)
        if calls and all(call.name in names for call in calls):
            return Proposal(calls=calls[:1] if terms.one_call else calls, _source=reply)
        if runner and cell:
            # What follows the first block was written without seeing its output.
            call = Call(runner.name, {"code": cell[1].rstrip()})
            return Proposal(text[: cell.start()].strip(), (call,), _source=reply)
        return Proposal(text, _source=reply)


DIALECTS: dict[str, Dialect] = {"native": Native(), "text": Text(), "code": Code()}


def _runs_code(tool: Tool) -> bool:
    return list(tool.properties) == ["code"]


def _as_cells(message: Message) -> Message:
    if message.role == "tool":
        return replace(message, role="user", text=f"Output:\n```\n{message.text.rstrip()}\n```")
    written = (
        f"```python\n{call.arguments['code']}\n```" if [*call.arguments] == ["code"] else str(call)
        for call in message.calls
    )
    return replace(message, text="\n".join(filter(None, [message.text, *written])), calls=())


def _without(data: Json, *keys: str) -> Json:
    return {key: value for key, value in data.items() if key not in keys}


def _constrained(request: Json, offer: Offer, terms: Terms, profile: Profile) -> Json:
    """With a grammar, unless the caller has constrained the reply in a way of its own."""
    if not profile.grammar or terms.schema is not None or "grammar" in request:
        return request
    if offer.tools and (offer.constraint is not None or terms.must_call):
        grammar = call_grammar(_decodable(offer), not terms.must_call, not terms.one_call)
        return {**request, "grammar": grammar}
    if offer.answers and not offer.tools:
        return {**request, "grammar": answer_grammar(offer.answers)}
    return request


def _decodable(offer: Offer) -> list[Tool]:
    """The offered tools under the constraint. One that it leaves no value for is not narrowed."""
    tools = []
    for tool in offer.tools:
        narrowed = replace(
            tool, parameters=(offer.constraint or {}).get(tool.name, tool.parameters)
        )
        impossible = any(schema.get("enum") == [] for schema in narrowed.properties.values())
        tools.append(tool if impossible else narrowed)
    return tools


def _strict(tool: Tool) -> Json:
    """Ask for strict decoding where servers accept it: flat schemas with nothing optional."""
    spec, schema = tool.to_json(), tool.parameters
    flat = all(
        each.get("type") in _STRICT_TYPES and each.keys() <= _STRICT_KEYS
        for each in tool.properties.values()
    )
    complete = schemas.lists_every_key(schema) and set(tool.required) == set(tool.properties)
    if not flat or not complete or "allOf" in schema or "strict" in spec["function"]:
        return spec
    closed = {**schema, "additionalProperties": False}
    return {**spec, "function": {**spec["function"], "parameters": closed, "strict": True}}


def _as_text(message: Message, offered: Sequence[Tool]) -> Json:
    role = "system" if message.is_policy else message.role
    text = "\n".join(filter(None, [message.text, *map(str, message.calls)]))
    if role == "tool":
        role, text = "user", f"Result: {text}"
    elif tools := (offered if message.tools == "offered" else message.tools):
        text = f"Tools:\n{_listing(tools)}\n\nRequest: {text}"
    content = [*_parts(text), *message.attachments] if message.attachments else text
    return {"role": role, "content": content}


def _listing(tools: Sequence[Tool]) -> str:
    return "\n".join(map(signature, tools))


def _joined(first: str | list[Json], second: str | list[Json]) -> str | list[Json]:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return [*_parts(first), *_parts(second)]


def _parts(content: str | list[Json]) -> list[Json]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []
