"""Messages as other APIs and frameworks write them, in the form of chat completions."""

from collections.abc import Iterable, Iterator
from typing import Any

from papergraft.flows.traces.losses import UnknownShape, lose, skipping
from papergraft.flows.traces.readers.parts import (
    ATTACHMENT_MARK,
    call_of,
    classified,
    named,
    result_of,
    said,
    text_of,
    tool_result,
)
from papergraft.flows.traces.readers.pydantic_messages import is_pydantic_message, pydantic_turns
from papergraft.flows.traces.readers.reprs import from_repr
from papergraft.flows.traces.readers.response_items import is_item, item_turns
from papergraft.harness import Json
from papergraft.helpers.text import column_name

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **dict.fromkeys(("model", "ai", "bot", "chatbot", "tool_call"), "assistant"),
    **dict.fromkeys(("function", "tool_response", "tool_result", "observation", "ipython"), "tool"),
    "human": "user",
}
_LANGCHAIN_TYPES = ("system", "human", "ai", "tool")
_CALL_FIELDS = ("tool_calls", "toolCalls", "invalid_tool_calls")
_NARRATED_CALLS = "Calling tools:\n"  # smolagents writes this, and then the calls' repr.


def is_message(value: Any) -> bool:
    value = from_repr(value)
    if not isinstance(value, dict) or "messages" in value:
        return False
    return "role" in _unwrapped(value) or is_item(value) or is_pydantic_message(value)


def chat_messages(messages: list[Any], system: Any = None) -> list[Json]:
    if not isinstance(messages, list):
        raise UnknownShape(f"messages that are no list, but a value {named(messages)}")
    turns: list[Json] = []
    for message in map(from_repr, messages):
        with skipping():
            if not isinstance(message, dict):
                raise UnknownShape(f"a message {named(message)}")
            if is_pydantic_message(message):
                system = system or message.get("instructions")
                turns += joined(pydantic_turns(message))
            elif is_item(message):
                # Each of a reply's calls is an item of its own.
                turns[-1:] = joined([*turns[-1:], *item_turns(message)])
            else:
                turns += _turns(_unwrapped(message), turns)
    return with_system(turns, system)


def with_system(turns: list[Json], system: Any) -> list[Json]:
    """The instructions may be text, parts, a message or several."""
    if isinstance(system, dict) and system.keys() & {"parts", "content"}:
        system = [{**system, "role": "system"}]
    is_whole = isinstance(system, list) and all(map(is_message, system))
    written = system if is_whole else [{"content": system}]
    opening = [turn for each in written for turn in _turns({**each, "role": "system"}, [])]
    texts = [turn["content"] for turn in turns if turn["role"] == "system"]
    return [*(turn for turn in opening if turn["content"] not in ("", *texts)), *turns]


def joined(turns: Iterable[Json]) -> list[Json]:
    """With one message for each reply that was logged in pieces."""
    whole: list[Json] = []
    for turn in turns:
        if whole and whole[-1]["role"] == turn["role"] == "assistant":
            both = whole.pop(), turn
            turn = {
                "role": "assistant",
                "content": "\n".join(each["content"] for each in both if each["content"]),
                "tool_calls": [call for each in both for call in each.get("tool_calls") or ()],
            }
        whole.append(turn)
    return whole


def _unwrapped(message: Json) -> Json:
    """LangChain's message, whichever way it was saved. Any other is left as it is."""
    if message.get("lc") and isinstance(inner := message.get("kwargs"), dict):
        kind = message["id"][-1].removesuffix("Chunk").removesuffix("Message").lower()
        message = {**inner, "type": kind}
    elif message.get("type") in _LANGCHAIN_TYPES and isinstance(message.get("data"), dict):
        message = {**message["data"], "type": message["type"]}
    if "role" not in message and message.get("type") in _LANGCHAIN_TYPES and "content" in message:
        message = {**message, "role": message["type"]}
    if isinstance(extra := message.get("additional_kwargs"), dict):
        calls = {name: extra[name] for name in ("tool_calls", "function_call") if name in extra}
        message = message if any(map(message.get, _CALL_FIELDS)) else {**message, **calls}
    return message


def _role(message: Json, earlier: list[Json]) -> str:
    if not (written := message.get("role")):
        raise UnknownShape(f"a message with no role, {named(message)}")
    if role := _ROLES.get(column_name(written).removeprefix("message_role_")):
        return role
    # Langfuse's handler for LangChain.js gives a result the name of its tool as its role.
    calls = (call for turn in reversed(earlier) for call in turn.get("tool_calls") or ())
    if message.get("tool_call_id") or any(call["function"]["name"] == written for call in calls):
        return "tool"
    raise UnknownShape(f"a message with the role {written[:40]!r}")


def _turns(message: Json, earlier: list[Json]) -> Iterator[Json]:
    role = _role(message, earlier)
    _note_unread_calls(message)
    content = next(filter(None, map(message.get, ("parts", "content", "blocks", "refusal"))), None)
    if role == "tool" and not holds_results(content):
        failed = message.get("status") == "error" or bool(message.get("is_error"))
        call_id = message.get("tool_call_id") or message.get("toolCallId")
        held = message.get("parts") or message.get("content")
        yield tool_result(held, call_id, failed, message.get("name"))
        return
    written = [call for name in _CALL_FIELDS for call in message.get(name) or ()]
    if role == "assistant" and (narrated := text_of(content)).startswith(_NARRATED_CALLS):
        shown = from_repr(narrated.removeprefix(_NARRATED_CALLS))
        written, content = (shown, None) if isinstance(shown, list) else (written, content)
    texts, calls, results = [], [], []
    for call in written or filter(None, [message.get("function_call")]):
        with skipping():
            calls.append(call_of(call))
    listed = {call["id"] for call in calls}
    for part in _parts(content):
        with skipping():
            kind, fields = classified(part)
            if kind == "text":
                texts.append(said(fields))
            elif kind == "attachment" and role != "assistant":
                texts.append(ATTACHMENT_MARK)
            elif kind == "call":
                # LangChain keeps Anthropic's blocks beside its own list of the same calls.
                calls += [call for call in [call_of(fields)] if call["id"] not in listed]
            elif kind == "result":
                results.append(result_of(fields))
            elif kind is None:
                raise UnknownShape(f"a message part {named(part)}")
    turn: Json = {"role": role, "content": "\n".join(filter(None, texts))}
    if calls:
        turn["tool_calls"] = calls
    spoken = [turn] if turn["content"] or calls or not results else []
    # A result follows its call, which is in this message or in the one before.
    yield from [*spoken, *results] if role == "assistant" else [*results, *spoken]


def _parts(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return [content if isinstance(content, dict) else text_of(content)]


def holds_results(content: Any) -> bool:
    return isinstance(content, list) and any(classified(part)[0] == "result" for part in content)


def _note_unread_calls(message: Json) -> None:
    known = (*_CALL_FIELDS, "tool_call_id", "function_call", "tool_call_chunks")
    for name, value in message.items():
        if name in known or not value or not isinstance(value, list | dict):
            continue
        if any(word in name.lower() for word in ("call", "invocation", "tooluse")):
            lose(f"has a message with the field {name[:40]!r}, which we cannot read.")
