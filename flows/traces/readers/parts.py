"""The parts of a message's content, as each API and framework writes them."""

import json
import re
from functools import lru_cache
from typing import Any, Literal

from papergraft.flows.traces.losses import UnknownShape, lose
from papergraft.harness import Call, Json, Message
from papergraft.helpers.text import column_name

Kind = Literal["text", "call", "result", "attachment", "passed over"]

ERROR_MARK = "Error: "
MISSING_MARK = "[not recorded]"  # It stands where a tracer hid a text.
# What OpenInference, Langfuse, LiteLLM, Logfire and others write in place of a value.
_HIDDEN = re.compile(
    r"__REDACTED__|<truncated due to size exceeding limit>|redacted-by-litellm"
    r"|\[Scrubbed due to '[^']*'\]|(?i:[\[<]redacted[\]>])"
)

_TEXT = ("text", "input_text", "output_text", "refusal", "search_result")
_CALLS = (
    *("tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "server_tool_call", "tool-call"),
    *("function_call", "functionCall", "toolUse"),
)
_RESULTS = (
    *("tool_result", "tool_call_response", "server_tool_call_response", "tool-result"),
    *("function_response", "functionResponse", "toolResult"),
)
# The audit has no use for these, and loses no action without them.
_PASSED_OVER = (
    *("thinking", "redacted_thinking", "reasoning", "reasoningContent", "encrypted_content"),
    *("fallback", "compaction", "step-start", "cachePoint"),
)
ATTACHMENT_MARK = "[attachment]"  # It stands where a picture, a recording or a file was.
_ATTACHMENTS = (
    *("image", "image_url", "input_image", "input_audio", "audio", "video", "document", "file"),
    *("input_file", "blob", "uri", "binary", "image-url", "audio-url", "video-url", "document-url"),
    *("inline_data", "inlineData", "file_data", "fileData", "container_upload"),
)
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(_PASSED_OVER, "passed over"),
    **dict.fromkeys(_ATTACHMENTS, "attachment"),
    **dict.fromkeys(_TEXT, "text"),
    **dict.fromkeys(_CALLS, "call"),
    **dict.fromkeys(_RESULTS, "result"),
}
_field_name = lru_cache(maxsize=1000)(column_name)


def named(value: Any) -> str:
    if not isinstance(value, dict):
        return f"that is only {str(value)[:40]!r}"
    if isinstance(kind := value.get("type"), str):
        return f"of the type {kind[:40]!r}"
    return f"with the fields {', '.join(map(str, value))[:80]}"


def fields_of(record: Any) -> Json:
    """Its fields, named in lower_snake_case."""
    return {_field_name(k): v for k, v in record.items()} if isinstance(record, dict) else {}


def unless_hidden(value: Any, instead: Any = None) -> Any:
    """The value, or `instead` if it is only a tracer's mark for what it did not keep."""
    if not isinstance(value, str) or not _HIDDEN.fullmatch(value.strip('"')):
        return value
    lose(f"has text that its tracer did not keep, and wrote as {value}.")
    return instead


def first(fields: Json, *names: str) -> Any:
    """The value of the first of these fields that has one."""
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def decoded(value: Any) -> Any:
    """Tracing tools keep JSON as text, some of them twice over. Other text is left as it is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[", '"')):
        return value
    try:
        return decoded(json.loads(value))
    except ValueError:
        return value


def classified(part: Any) -> tuple[Kind | None, Json]:
    """A part's kind, if we know it, and its fields."""
    if isinstance(part, str):
        return "text", {"text": part}
    if not isinstance(part, dict):
        return None, {}
    written = part.get("type") or ("tool-call" if "toolName" in part else None)
    if written is not None:
        # Anthropic names the result of each of its own tools differently.
        return _KINDS.get(str(written), "result" if "_tool_result" in str(written) else None), part
    # Gemini and Bedrock have no types. The one field that is set says what the part is.
    for name, value in part.items():
        if name in _KINDS and value is not None:
            kind = "passed over" if part.get("thought") and name == "text" else _KINDS[name]
            return kind, value if isinstance(value, dict) else part
    return None, part


def said(part: Json) -> str:
    if part.get("type") == "search_result":
        found = (part.get("title"), part.get("source"), text_of(part.get("content")))
        return "\n".join(filter(None, found))
    if part.keys() == {"type"}:
        lose("has a message without its text. Have the tracer keep the content.")
        return MISSING_MARK
    return str(unless_hidden(first(part, "text", "content", "refusal"), MISSING_MARK) or "")


def call_of(written: Json) -> Json:
    """A call, as chat completions write it."""
    inner = first(written, "function", "server_tool_call")
    fields = {**written, **inner} if isinstance(inner, dict) else written
    if isinstance(custom := written.get("custom"), dict):
        fields = {**written, "name": custom["name"], "arguments": {"input": custom["input"]}}
    name = first(fields, "name", "toolName", "tool_name", "function")
    if not isinstance(name, str):
        raise UnknownShape(f"a call with no name, {named(written)}")
    arguments = unless_hidden(first(fields, "arguments", "input", "args"))
    if arguments is not None and not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    call_id = first(written, "call_id", "tool_call_id", "toolCallId", "toolUseId", "id")
    read = Call.from_json({"id": call_id, "function": {"name": name, "arguments": arguments}})
    return Call(read.name, read.arguments, read.id, read.malformed).to_json()


def result_of(part: Json) -> Json:
    held = first(part, "content", "response", "result", "output", "server_tool_call_response")
    failed = bool(first(part, "is_error", "isError")) or part.get("status") == "error"
    if isinstance(held, dict):
        kind = str(held.get("type"))
        failed = failed or kind.startswith("error-") or kind.endswith("_error")
        # The AI SDK wraps a result with its type.
        held = held["value"] if held.keys() == {"type", "value"} else held
    call_id = first(part, "tool_use_id", "tool_call_id", "toolCallId", "toolUseId", "id")
    return tool_result(held, call_id, failed, first(part, "name", "toolName"))


def tool_result(held: Any, call_id: Any, failed: bool = False, name: str | None = None) -> Json:
    """A failure is made to open like one, as that is how the audit knows it."""
    text = text_of(held)
    if failed and not Message("tool", text).failed:
        text = ERROR_MARK + text
    result = {"role": "tool", "content": text, "tool_call_id": str(call_id or "")}
    return {**result, "name": name} if name else result


def text_of(content: Any) -> str:
    """The text of a list of parts. Anything else is data, and is kept as JSON."""
    if content is None or isinstance(content, str):
        return str(unless_hidden(content, MISSING_MARK) or "")
    blocks = content if isinstance(content, list) else [content]
    if blocks and all(map(_is_block, blocks)):
        texts = [said(block) for block in blocks if classified(block)[0] == "text"]
        if texts or all(map(_is_picture, blocks)):
            marks = (ATTACHMENT_MARK for block in blocks if classified(block)[0] == "attachment")
            return "\n".join([*texts, *marks])
    return json.dumps(content, ensure_ascii=False)


def _is_block(block: Any) -> bool:
    if not isinstance(block, dict) or not ("type" in block or block.keys() == {"text"}):
        return False
    kind, _ = classified(block)
    has_text = kind == "text" and first(block, "text", "content") is not None
    return has_text or kind in ("attachment", "passed over")


def _is_picture(block: Json) -> bool:
    """A tool's own data may well have "type": "file", as in a listing of a folder."""
    return bool(block.keys() & {"source", "image_url", "image", "data", "file_data", "file_id"})
