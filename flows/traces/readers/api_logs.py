"""Logs of a model's API: whole conversations, or each request with its response."""

from collections.abc import Iterator
from typing import Any

from papergraft.flows.traces.formats import Found, LoggedStep, Source
from papergraft.flows.traces.losses import UnknownShape, lose
from papergraft.flows.traces.readers.definitions import chat_tools
from papergraft.flows.traces.readers.pairing import trace_of
from papergraft.flows.traces.readers.parts import decoded, fields_of, first, named
from papergraft.flows.traces.readers.payloads import body_of, read_exchange, system_of
from papergraft.flows.traces.readers.pydantic_messages import is_pydantic_message
from papergraft.flows.traces.readers.shapes import chat_messages, is_message
from papergraft.harness import Json
from papergraft.sandbox.episodes.conversations import answered

_REQUESTS = ("request", "request_body")
_RESPONSES = ("response", "response_body")
_CONVERSATIONS = ("messages", "items", "input", "contents", "data")
_CONVERSATION_IDS = (
    *("conversation_id", "session_id", "thread_id", "chat_id", "episode_id", "episode"),
    *("trace_id", "task_id"),
)


def is_conversation(fields: Json) -> bool:
    return "messages" in fields or _turns(fields) is not None


def read_conversation(fields: Json, source: Source) -> Found:
    written = decoded(fields["messages"]) if "messages" in fields else _turns(fields)
    messages = chat_messages(written, system_of(fields))
    if written and not messages:
        return {}
    reply = fields.get("response")
    if reply and messages and messages[-1]["role"] != "assistant":
        if isinstance(reply, str):
            messages.append({"role": "assistant", "content": reply})
        else:
            lose(f"has a response {named(reply)}, which we cannot read.")
    tools = chat_tools(first(fields, "tools", "functions"))
    return {"": trace_of(messages, tools, source.reward_among(fields))}


def _turns(fields: Json) -> Any:
    lists = (fields.get(name) for name in _CONVERSATIONS)
    return next((v for v in lists if isinstance(v, list) and v and is_message(v[0])), None)


def is_pair(fields: Json) -> bool:
    if isinstance(body_of(first(fields, *_REQUESTS)), dict):
        return "messages" not in fields and any(name in fields for name in _RESPONSES)
    # The request's fields may be the line's own.
    choices = fields.get("choices")
    has_choices = isinstance(choices, list) and any(_is_response(each) for each in choices)
    if has_choices or _is_response(body_of(fields.get("response"))):
        return "messages" in fields or "input" in fields
    output = fields.get("output")
    if "messages" in fields or "input" not in fields or not output:
        return False
    return bool(_turns(fields) or _turns({"items": output}))


def _is_response(value: Any) -> bool:
    marks = {"choices", "output", "content", "candidates", "message", "role", "error"}
    return isinstance(value, dict) and not marks.isdisjoint(value)


def read_pair(fields: Json, source: Source) -> Found:
    request = body_of(first(fields, *_REQUESTS) or fields)
    if any(name in fields for name in _RESPONSES):
        response = body_of(first(fields, *_RESPONSES))
        if response and isinstance(response, dict) and not _is_response(response):
            raise UnknownShape(f"a response {named(response)}")
    else:
        response = {name: fields[name] for name in ("id", "choices", "output") if name in fields}
        if isinstance(response.get("output"), str):
            response = response["output"]
    asked, replied, tools = read_exchange(request, response)
    if replied and asked[-len(replied) :] == replied:
        asked = asked[: -len(replied)]  # The messages were logged after the reply was added.
    about = response if isinstance(response, dict) else {}
    parent = str(request.get("previous_response_id") or "") or None
    error = str(about.get("error") or "")
    trace = trace_of([*asked, *replied], tools, source.reward_among(fields), error=error)
    # Only the Responses API refers to a reply by its id. Mock servers give every reply the same.
    step_id = about.get("id") if "input" in request else None
    return {"": LoggedStep(trace, 0 if parent else answered(asked), step_id, parent)}


def opens_one_conversation(value: Any) -> bool:
    """Messages that name their conversation may be of several, as the rows of a table are."""
    return is_message(value) and (is_pydantic_message(value) or _conversation_of(value) is None)


def loose_message(message: Json) -> Iterator[tuple[str, Json]]:
    name = _conversation_of(message)
    yield "" if name is None else f", conversation {name}", message


def join_messages(messages: list[Json], source: Source) -> Found:
    graded = next((m for m in reversed(messages) if m.get("reward") is not None), {})
    turns = chat_messages(messages)
    return {"": trace_of(turns, reward=source.reward(graded.get("reward")))} if turns else {}


def _conversation_of(message: Json) -> Any:
    return first(fields_of(message), *_CONVERSATION_IDS)
