"""OpenAI's chat completions. It is the inner form, so there is little to do."""

import json
from typing import Any

from papergraft.apis.inner import (
    BROKEN,
    HEADERS,
    KEPT,
    LOOKUP,
    VERBATIM,
    parts_of,
    text_of,
    without,
)
from papergraft.harness import Json, Message

NAME, PATH = "chat", "/chat/completions"
# DeepSeek's two words for a reply that it broke off, and Mistral's for a full context.
_ENDINGS = {"insufficient_system_resource": BROKEN, "aborted": BROKEN, "model_length": "length"}


def read_request(body: Json) -> Json:
    if not isinstance(body["messages"], list):
        raise TypeError
    return without(body, *KEPT.values(), VERBATIM, HEADERS, LOOKUP)


def write_settings(request: Json) -> Json:
    return without(request, "messages", "tools", *KEPT.values(), VERBATIM, HEADERS)


def write_request(request: Json) -> Json:
    """A request that came from another API is put in the forms that every server takes."""
    if not request.keys() & KEPT.values():
        return without(request, HEADERS)
    body, turns = write_settings(request), []
    pictures: list[Json] = []
    for message in [*request["messages"], None]:
        # A tool's result may hold only text, so its pictures follow the last result.
        if pictures and (message is None or message["role"] != "tool"):
            turns.append({"role": "user", "content": pictures})
            pictures = []
        if message is None:
            break
        turn = _plain(message)
        if turn["role"] == "tool" and isinstance(turn["content"], list):
            pictures += [part for part in turn["content"] if part["type"] != "text"]
            turn["content"] = text_of(turn)
        turns.append(turn)
    if not (tools := [without(tool, *KEPT.values()) for tool in request.get("tools") or ()]):
        return {**without(body, "tool_choice", "parallel_tool_calls"), "messages": turns}
    return {**body, "messages": turns, "tools": tools}


def _plain(message: Json) -> Json:
    turn = without(message, *KEPT.values())
    if turn["role"] == "developer":
        turn["role"] = "system"
    if isinstance(turn.get("content"), list):
        parts = [without(part, *KEPT.values()) for part in parts_of(turn["content"])]
        turn["content"] = text_of(turn) if all(p["type"] == "text" for p in parts) else parts
    return turn


def read_response(body: Json) -> Json:
    """Arguments sent as an object become text, since servers refuse the object in a history."""
    choice = body["choices"][0]
    if ending := _ENDINGS.get(choice.get("finish_reason")):
        choice["finish_reason"] = ending
    message = choice["message"]
    message.setdefault("role", "assistant")
    calls = [call for call in message.get("tool_calls") or () if call.get("type") != "custom"]
    for call in calls:
        if not isinstance(arguments := call["function"].get("arguments"), str):
            call["function"]["arguments"] = json.dumps(arguments or {})
    Message.from_json({**message, "tool_calls": calls})
    if not isinstance(body.get("usage", {}), dict):
        body["usage"] = None
    return body


def write_response(response: Json, asked: Json) -> Json:
    return without(response, *KEPT.values())


def error(status: int, message: str, code: Any = None) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
