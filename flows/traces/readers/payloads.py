"""What was sent to a model and what came back, as logs and tracers keep them."""

import json
import re
from typing import Any, NamedTuple

from papergraft.flows.traces.losses import UnknownShape
from papergraft.flows.traces.readers.definitions import chat_tools, united
from papergraft.flows.traces.readers.parts import classified, decoded, first, named, unless_hidden
from papergraft.flows.traces.readers.reprs import from_repr
from papergraft.flows.traces.readers.shapes import chat_messages, is_message, joined, with_system
from papergraft.harness import Json

_SYSTEM = ("system", "instructions", "system_instruction", "systemInstruction", "system_prompt")
_HISTORY = ("messages", "input", "contents", "items", "prompt")
_SPEAKER = re.compile(r"^(system|user|assistant): ", re.M)
_MENTIONS_CALLS = re.compile(r'"(tool_?(call|use|name)|function_?call|role|delta)\w*"', re.I)
_MENTIONS_MESSAGES = re.compile(r"\b(role|additional_kwargs)(=|': )")


class Exchange(NamedTuple):
    asked: list[Json]
    replied: list[Json]
    tools: list[Json] | None


def read_exchange(request: Any, response: Any) -> Exchange:
    request, response = body_of(request), body_of(response)
    asked, tools = _request(request)
    if isinstance(response, dict) and "output" in response:
        # A reply of the Responses API repeats these, and some tracers keep them only there.
        asked = with_system(asked, response.get("instructions"))
        tools = united(tools, chat_tools(response.get("tools")))
    return Exchange(joined(asked), joined(_reply(response)), tools)


def body_of(payload: Any) -> Any:
    """Without the envelope of an HTTP log or a batch."""
    payload = unless_hidden(decoded(payload))
    if isinstance(payload, str) and _MENTIONS_MESSAGES.search(payload):
        payload = from_repr(payload)
    if isinstance(payload, dict) and (body := first(payload, "body", "params")):
        return decoded(body)
    return payload


def system_of(request: Json) -> Any:
    config = request.get("config")
    return first(request, *_SYSTEM) or (isinstance(config, dict) and first(config, *_SYSTEM)) or ""


def history_of(request: Any) -> list[Any]:
    """The request's messages, as they were written."""
    if isinstance(request, dict) and not is_message(request):
        request = first(request, *_HISTORY)
    history = unless_hidden(decoded(request)) or []
    if isinstance(history, str):
        return _transcript(history)
    if not isinstance(history, list):
        return [history]
    # LangChain sends a batch of one.
    return history[0] if len(history) == 1 and isinstance(history[0], list) else history


def _request(request: Any) -> tuple[list[Json], list[Json] | None]:
    if not isinstance(request, dict) or is_message(request):
        request = {"messages": request}
    elif request and not request.keys() & set(_HISTORY):
        raise UnknownShape(f"a request {named(request)}")
    history = history_of(request)
    settings = first(request, "config", "toolConfig") or {}
    tools = chat_tools(first(request, "tools", "functions") or settings.get("tools"))
    if offered := [message["content"] for message in history if _is_definition(message)]:
        tools = united(tools, chat_tools(offered))
    history = [message for message in history if not _is_definition(message)]
    return chat_messages(history, system_of(request)), tools


def _transcript(text: str) -> list[Json]:
    """Some tracers write the messages as one text, with a role at the start of each."""
    if not _SPEAKER.match(text):
        return [{"role": "user", "content": text}]
    pieces = _SPEAKER.split(text)[1:]
    turns = zip(pieces[::2], pieces[1::2], strict=True)
    return [{"role": role, "content": content.removesuffix("\n")} for role, content in turns]


def _is_definition(message: Any) -> bool:
    """Langfuse's LangChain handler lists the tools as messages that answer no call."""
    if not isinstance(message, dict) or message.get("role") != "tool":
        return False
    content = message.get("content")
    is_tool = isinstance(content, dict) and bool(content.keys() & {"function", "input_schema"})
    return is_tool and not message.get("tool_call_id")


def _reply(response: Any) -> list[Json]:
    if response in (None, "", [], {}):
        return []
    if isinstance(response, str) and response.startswith(("event: ", "data: ")):
        raise UnknownShape("a response that is a raw stream of events")
    if isinstance(response, list) and any(map(is_message, response)):
        return chat_messages(response)
    if isinstance(response, list) and all(_is_part(part) for part in response):
        return chat_messages([{"role": "assistant", "content": response}])
    if isinstance(response, dict):
        if is_message(response):
            return chat_messages([response])
        if response.get("error"):
            return []
        if options := first(response, "choices", "candidates", "generations"):
            return _reply(options[0][0] if isinstance(options[0], list) else options[0])
        inner = first(response, "message", "output", "completion", "messages")
        if isinstance(inner, list | dict) or (inner and len(response) == 1):
            return _reply(inner)
        if isinstance(response.get("content"), dict):
            return _reply({"role": "assistant", **response["content"]})
        if response.keys() & {"content", "tool_calls", "toolCalls", "text"}:
            content = first(response, "content", "text")
            return chat_messages([{**response, "role": "assistant", "content": content}])
    # The model was asked for JSON, so this is its answer. It must not hide a call.
    text = json.dumps(response, ensure_ascii=False) if not isinstance(response, str) else response
    if not isinstance(response, str) and _MENTIONS_CALLS.search(text):
        raise UnknownShape(f"a response {named(response)}")
    return [{"role": "assistant", "content": text}]


def _is_part(part: Any) -> bool:
    return isinstance(part, dict) and classified(part)[0] is not None
