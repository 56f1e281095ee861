"""Messages as other APIs write them, in the form of chat completions."""

import json
from collections.abc import Iterator
from typing import Any

from papergraft.harness import Call, Json, Message

ROLES = {"model": "assistant", "ai": "assistant", "human": "user", "function": "tool"}
_KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool")
_TEXT = ("text", "input_text", "output_text")
_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use", "tool_call")
_RESULTS = ("tool_result", "mcp_tool_result", "web_search_tool_result", "tool_call_response")
# The audit has no use for these, and loses no action without them.
_PASSED_OVER = (
    *("thinking", "redacted_thinking", "reasoning", "refusal", "image", "image_url", "input_image"),
    *("input_audio", "audio", "document", "file", "input_file", "blob", "uri"),
)


class UnknownShape(Exception):
    """Reading on would miss calls or results. The message names what was found."""


def chat_messages(messages: list[Json], system: Any = None) -> list[Json]:
    """From chat completions, Anthropic's blocks or OpenTelemetry's parts."""
    opening = [{"role": "system", "content": system}] if isinstance(system, str | list) else []
    return [turn for message in [*opening, *messages] for turn in _turns(message)]


def chat_tools(tools: list[Json] | None) -> list[Json] | None:
    def wrapped(tool: Json) -> Json:
        schema = tool.get("parameters") or tool.get("input_schema")
        function = {"name": tool["name"], "description": tool.get("description")}
        return {"type": "function", "function": {**function, "parameters": schema}}

    return tools and [tool if "function" in tool else wrapped(tool) for tool in tools]


def _turns(message: Json) -> Iterator[Json]:
    if "role" not in message and "content" not in message:
        raise UnknownShape(f"a message with no role, {_named(message)}")
    written = message["role"].strip().lower()
    if (role := ROLES.get(written, written)) not in _KNOWN_ROLES:
        raise UnknownShape(f"a message with the role {written[:40]!r}")
    _require_no_hidden_calls(message)
    message = {**message, "role": role}
    if old_call := message.get("function_call"):
        message["tool_calls"] = [{"function": old_call}]
    parts = message.get("parts") or message.get("content")
    parts = [parts] if isinstance(parts, dict) and role != "tool" else parts
    is_plain_result = role == "tool" and not message.get("parts") and not _holds_results(parts)
    if is_plain_result or not isinstance(parts, list):
        yield {**message, "content": _text(parts)}
        return
    texts, calls, results = [], list(message.get("tool_calls") or ()), []
    for part in ({"type": "text", "text": p} if isinstance(p, str) else p for p in parts):
        if part.get("type") in _TEXT:
            texts.append(part["text"] if "text" in part else part["content"])
        elif part.get("type") in _CALLS:
            calls.append(_call(part))
        elif part.get("type") in _RESULTS:
            results.append(_result(part))
        elif part.get("type") not in _PASSED_OVER:
            raise UnknownShape(f"a message part {_named(part)}")
    kept = {name: value for name, value in message.items() if name != "parts"}
    said = [{**kept, "content": "\n".join(texts), "tool_calls": calls}]
    said = said if texts or calls or not results else []
    # A result follows its call, which is in this message or in the one before.
    yield from [*said, *results] if role == "assistant" else [*results, *said]


def _holds_results(content: Any) -> bool:
    blocks = content if isinstance(content, list) else []
    return any(isinstance(block, dict) and block.get("type") in _RESULTS for block in blocks)


def _require_no_hidden_calls(message: Json) -> None:
    known = ("tool_calls", "tool_call_id", "function_call")
    for name, value in message.items():
        is_about_tools = any(word in name.lower() for word in ("call", "invocation", "tooluse"))
        if is_about_tools and name not in known and value and isinstance(value, list | dict):
            raise UnknownShape(f"a message with the field {name[:40]!r}")


def _call(part: Json) -> Json:
    arguments: Any = next(
        (part[name] for name in ("input", "arguments", "args") if name in part), {}
    )
    call = {"id": part.get("id"), "function": {"name": part["name"], "arguments": arguments}}
    read = Call.from_json(call)
    return Call(read.name, read.arguments, read.id, read.malformed).to_json()


def _result(part: Json) -> Json:
    held = next((part[name] for name in ("content", "response", "result") if name in part), "")
    result = Message("tool", _text(held), call_id=part.get("tool_use_id") or part.get("id") or "")
    if part.get("is_error") and not result.failed:
        result = Message("tool", f"Error: {result.text}", call_id=result.call_id)
    return result.to_json()


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    blocks = content if isinstance(content, list) else []
    if blocks and all(
        isinstance(b, dict) and b.get("type") in _TEXT + _PASSED_OVER for b in blocks
    ):
        return "\n".join(block.get("text", "") for block in blocks)
    return json.dumps(content, ensure_ascii=False)


def _named(value: Json) -> str:
    if isinstance(kind := value.get("type"), str):
        return f"of the type {kind[:40]!r}"
    return f"with the fields {', '.join(map(str, value))[:80]}"
