"""Anthropic's Messages API, to and from the inner form."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

from papergraft.apis import inner
from papergraft.apis.inner import Notes, count, keeping, new_id, no_equivalent, only, without
from papergraft.harness import Call, Json, Message
from papergraft.harness.messages import POLICY_ROLES

NAME, PATH = "messages", "/messages"
KEY = inner.KEPT[NAME]
VERSION = "2023-06-01"
BINDING_BETA = "thinking-binding-controls-2026-08-01"  # `thinking.block_binding` needs it.
DEFAULT_LIMIT = 8192  # This API demands a limit, where the others do not.

_SHARED = ("model", "max_tokens", "temperature", "top_p")
_HINTS = (
    *("cache_control", "context_management", "diagnostics", "metadata", "output_config"),
    *("service_tier", "speed", "stream", "user_profile_id", "workspace_id"),
)
_TRANSLATED = ("stop", "response_format", "reasoning_effort", "tool_choice", "parallel_tool_calls")
_IN_A_TURN = ("text", "tool_use", "thinking", "redacted_thinking")
_CHOICES = {"auto": "auto", "none": "none", "any": "required"}
_FAILED = "Error: "
ENDINGS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "compaction": "length",
    "server_timeout": "length",
    "schema_enforcement_failed": inner.BROKEN,
}
_LIFETIMES = ("5m", "1h")  # Of a cache entry.
_EFFORTS = {"none": "low", "minimal": "low"}  # This API has none lower.
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def error(status: int, message: str, code: Any = None) -> Json:
    kind = _ERRORS.get(status, "invalid_request_error" if status < 500 else "api_error")
    # Agents on this API know a full context by these words, and not by a code.
    prefix = "prompt is too long: " if code == "context_length_exceeded" else ""
    return {"type": "error", "error": {"type": kind, "message": prefix + message}}


# Requests


def read_request(body: Json) -> Json:
    notes = Notes(without(body, *_SHARED, "system", "messages", "tools"))
    request, turns = only(body, *_SHARED) | _read_settings(notes), []
    if body.get("system"):
        turns.append({"role": "system", "content": _read_content(body["system"], notes)})
    for turn in body["messages"]:
        if turn["role"] != "assistant":
            turns += _read_inputs(turn, notes)
            continue
        blocks = inner.parts_of(turn["content"])
        for kind in sorted({block["type"] for block in blocks} - {*_IN_A_TURN}):
            notes.hide(f"A block of the type {kind}")
        turns.append(_read_turn(blocks))
    for tool in body.get("tools") or ():
        if tool.get("type") not in (None, "custom") or tool.get("defer_loading"):
            notes.hide(f"The tool {tool.get('name') or tool['type']}")
            continue
        function = {
            **only(tool, "name", "description", "strict"),
            "parameters": tool["input_schema"],
        }
        rest = without(tool, *function, "input_schema")
        read = keeping({"type": "function", "function": function}, KEY, rest)
        request.setdefault("tools", []).append(read)
    return {**request, "messages": turns, KEY: vars(notes)}


def _read_settings(notes: Notes) -> Json:
    """Takes from the notes' fields whatever chat completions has a form for."""
    fields, read = notes.fields, {}
    if stop := fields.pop("stop_sequences", None):
        read["stop"] = stop
    if choice := fields.pop("tool_choice", None):
        named = {"type": "function", "function": {"name": choice.get("name")}}
        read["tool_choice"] = named if choice["type"] == "tool" else _CHOICES[choice["type"]]
        if (one := choice.get("disable_parallel_tool_use")) is not None:
            read["parallel_tool_calls"] = not one
    output = fields.get("output_config") or {}
    if form := output.get("format"):
        schema = {"name": "reply", "schema": form["schema"], "strict": True}
        read["response_format"] = {"type": "json_schema", "json_schema": schema}
    if output.get("effort"):
        read["reasoning_effort"] = output["effort"]
    for name, value in fields.items():
        if value and name in ("container", "mcp_servers"):
            notes.hide(name)
        elif name == "thinking":
            # Other models also decide for themselves how much to think, but none takes a budget.
            notes.needs += ["thinking.budget_tokens"] * bool((value or {}).get("budget_tokens"))
        elif value and name not in _HINTS:
            notes.needs.append(name)
    return read


def _read_inputs(turn: Json, notes: Notes) -> Iterator[Json]:
    """A turn of the caller's, in which each tool result becomes a message of its own."""
    # A system turn among the messages must go back there, and not to the top.
    kept = without(turn, "content") if turn["role"] != "user" else {}
    notes.needs += [name for name in kept if name != "role"]
    if isinstance(content := turn.get("content", []), str) or not content:
        yield keeping({"role": turn["role"], "content": content}, KEY, kept)
        return
    for are_results, run in groupby(turn["content"], lambda block: block["type"] == "tool_result"):
        if are_results:
            yield from (_read_result(block, notes) for block in run)
        else:
            content = _read_content(list(run), notes)
            yield keeping({"role": turn["role"], "content": content}, KEY, kept)


def _read_result(block: Json, notes: Notes) -> Json:
    content = _read_content(block.get("content") or "", notes)
    turn = {"role": "tool", "tool_call_id": block["tool_use_id"], "content": content}
    rest = without(block, "type", "tool_use_id", "content")
    # Modules, the audit and other providers can tell a failure only by its text.
    if block.get("is_error") and not Message.from_json(turn).failed:
        turn["content"] = [{"type": "text", "text": _FAILED}, *inner.parts_of(content)]
        rest["labelled"] = True
    return keeping(turn, KEY, rest)


def _read_content(content: Any, notes: Notes) -> Any:
    return content if isinstance(content, str) else [_read_block(each, notes) for each in content]


def _read_block(block: Json, notes: Notes) -> Json:
    rest = without(block, "type", "text", "source")
    match block:
        case {"type": "text", "text": text}:
            return keeping({"type": "text", "text": text}, KEY, rest)
        case {"type": "image", "source": {"type": "base64" | "url"} as source}:
            return keeping({"type": "image_url", "image_url": {"url": _url(source)}}, KEY, rest)
        case {"type": "document", "source": {"type": "base64"} as source}:
            file = {"file_data": _url(source), "filename": "document.pdf"}
            return keeping({"type": "file", "file": file}, KEY, rest)
    notes.needs.append(f"A block of the type {block['type']} with this source")
    notes.unseen |= block["type"] in ("tool_addition", "tool_removal")
    return {"type": inner.OPAQUE, KEY: block}


def _url(source: Json) -> str:
    return source.get("url") or f"data:{source['media_type']};base64,{source['data']}"


def _read_turn(blocks: list[Json]) -> Json:
    seals = [block["data"] for block in blocks if inner.is_seal(block.get("data"))]
    calls = [
        inner.tool_call(block["id"], block["name"], json.dumps(block["input"], ensure_ascii=False))
        for block in blocks
        if block["type"] == "tool_use"
    ]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    message = inner.assistant_turn(text, calls)
    if seals:
        return inner.unsealed(message, seals[0])
    return message if _fresh_blocks(message, []) == blocks else {**message, KEY: {"blocks": blocks}}


def write_settings(request: Json) -> Json:
    body = dict(request.get(KEY, {}).get("fields", {}))
    if stop := request.get("stop"):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    effort = request.get("reasoning_effort")
    output: Json = {"effort": _EFFORTS.get(str(effort), effort)} if effort else {}
    match request.get("response_format"):
        case {"json_schema": {"schema": schema}}:
            output["format"] = {"type": "json_schema", "schema": schema}
        case {"type": kind} if kind != "text":
            raise no_equivalent("A response_format with no schema", NAME)
    if output:
        body["output_config"] = (body.get("output_config") or {}) | output
    if choice := _write_choice(request):
        body["tool_choice"] = choice
    if limit := inner.limit_of(request):
        body["max_tokens"] = limit
    return body | inner.passed_on(request, NAME, (*_TRANSLATED, *inner.HINTS, "verbosity"))


def _write_choice(request: Json) -> Json | None:
    choice, parallel = request.get("tool_choice"), request.get("parallel_tool_calls")
    written: Json
    match choice:
        case None if parallel is not False or not request.get("tools"):
            return None
        case "none":
            return {"type": "none"}
        case None | "auto" | "required":
            written = {"type": "any" if choice == "required" else "auto"}
        case {"function": {"name": name}}:
            written = {"type": "tool", "name": name}
        case {"type": "auto" | "any" | "tool" | "none"}:  # From the model's own settings.
            return dict(choice)
        case _:
            raise no_equivalent("This kind of tool_choice", NAME)
    return written if parallel is None else {**written, "disable_parallel_tool_use": not parallel}


def write_request(request: Json) -> Json:
    body: Json = {"max_tokens": DEFAULT_LIMIT, **write_settings(request), "messages": []}
    turns, waiting = body["messages"], None
    for message in request["messages"]:
        role, content = _write_message(message)
        content = _without_blanks(content) or []
        if not content and "output_config" not in message.get(KEY, {}):
            continue  # The API refuses an empty turn, unless it sets the effort.
        if role in POLICY_ROLES and KEY not in message:
            waiting = _joined(waiting, content)
            if not turns:
                body["system"], waiting = _joined(body.get("system"), waiting), None
        elif turns and turns[-1]["role"] == role == "user":
            turns[-1]["content"] = _joined(turns[-1]["content"], content)
        else:
            # A later system message must come between a user's turn and the model's.
            if waiting and role == "assistant" and turns[-1]["role"] == "user":
                turns.append({"role": "system", "content": waiting})
                waiting = None
            kept = message.get(KEY, {}) if role in POLICY_ROLES else {}
            turns.append({**kept, "role": role, "content": content})
    if waiting and turns[-1]["role"] == "user":
        turns.append({"role": "system", "content": waiting})
    elif waiting:
        body["system"] = _joined(body.get("system"), waiting)
    for tool, function in inner.functions(request, NAME):
        written = tool.get(KEY, only(tool, "cache_control"))
        written = written | only(function, "name", "description", "strict")
        schema = function.get("parameters") or {"type": "object", "properties": {}}
        body.setdefault("tools", []).append({**written, "input_schema": schema})
    return body


def _without_blanks(content: Any) -> Any:
    """The API refuses text that is only white space."""
    if isinstance(content, str):
        return content if content.strip() else ""
    return [block for block in content if block["type"] != "text" or block["text"].strip()]


def _joined(first: Any, second: Any) -> Any:
    return [*inner.parts_of(first), *inner.parts_of(second)] if first else second


def _write_message(message: Json) -> tuple[str, Any]:
    if message["role"] == "assistant":
        return "assistant", _write_turn(message)
    content = message.get("content") or ""
    if isinstance(content, list):
        content = list(map(_write_block, content))
    if message["role"] != "tool":
        return message["role"], content
    kept = message.get(KEY, {})
    if kept.get("labelled") and content[:1] == [{"type": "text", "text": _FAILED}]:
        content = content[1:]
    result = {"type": "tool_result", "tool_use_id": message["tool_call_id"]}
    return "user", [
        keeping({**without(kept, "labelled"), **result}, "content", _without_blanks(content))
    ]


def _write_block(part: Json) -> Json:
    kept: Json = part.get(KEY, only(part, "cache_control"))
    match part:
        case {"type": "text", "text": text}:
            return {**kept, "type": "text", "text": text}
        case {"type": "image_url", "image_url": {"url": url}}:
            return {**kept, "type": "image", "source": _source(url)}
        case {"type": "file", "file": {"file_data": str(url)}} if url.startswith("data:"):
            return {**kept, "type": "document", "source": _source(url)}
        case {"type": inner.OPAQUE} if KEY in part:
            return kept
    raise no_equivalent(f"A part of the type {part['type']}", NAME)


def _source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    kind, _, data = url.removeprefix("data:").partition(",")
    return {"type": "base64", "media_type": kind.partition(";")[0], "data": data}


def _write_turn(message: Json) -> list[Json]:
    blocks: list[Json] = message.get(KEY, {}).get("blocks", [])
    if blocks and _fresh_blocks(_read_turn(blocks), []) == _fresh_blocks(message, []):
        return blocks
    edited = _fresh_blocks(message, blocks)
    while edited and is_thinking(edited[-1]):  # The API refuses a turn that ends in thinking.
        edited.pop()
    return edited


def _fresh_blocks(message: Json, before: list[Json]) -> list[Json]:
    """The message's text and calls, in the places that they have among the blocks `before`."""
    text = inner.text_of(message) or message.get("refusal")

    def said(block: Json) -> Json:
        return {**without(block, "citations"), "type": "text", "text": text}

    def called(written: Json, block: Json) -> Json:
        if "function" not in written:
            raise no_equivalent(f"A call of the type {written.get('type')}", NAME)
        call = Call.from_json(written)
        # An input must be an object. An empty one could pass for a valid call.
        given = call.arguments if call.malformed is None else {"INVALID_JSON": call.malformed}
        return {**block, "type": "tool_use", "id": call.id, "name": call.name, "input": given}

    calls: list[Any] = [partial(called, call) for call in message.get("tool_calls") or ()]
    return inner.edited_turn(before, ("text", "tool_use"), said if text else None, calls)


# Replies


def read_response(body: Json) -> Json:
    ending = ENDINGS.get(body.get("stop_reason") or "", "stop")
    usage = _read_usage(body.get("usage"))
    response = inner.completion(body, _read_turn(body["content"]), ending, usage)
    return {**response, KEY: without(body, "content")}


def has_thinking(message: Json) -> bool:
    """Whether a reply in the inner form came with thinking blocks."""
    return any(map(is_thinking, message.get(KEY, {}).get("blocks", ())))


def is_thinking(block: Json) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking")


def _read_usage(usage: Any) -> Json | None:
    """Here `input_tokens` leaves out what was read from the cache or written to it."""
    if not isinstance(usage, dict) or "output_tokens" not in usage:
        return None
    # The totals leave out what it cost to compact the conversation.
    bills = [usage, *(i for i in usage.get("iterations") or () if i["type"] == "compaction")]

    def total(*path: str) -> int:
        return sum(count(bill, *path) for bill in bills)

    lifetimes = {
        f"ttl_{ttl}_tokens": total("cache_creation", f"ephemeral_{ttl}_input_tokens")
        for ttl in _LIFETIMES
    }
    cache: Json = {
        "cached_tokens": total("cache_read_input_tokens"),
        "cache_write_tokens": max(total("cache_creation_input_tokens"), sum(lifetimes.values())),
    }
    read, written = total("input_tokens") + sum(cache.values()), total("output_tokens")
    if any(lifetimes.values()):
        cache["cache_write_tokens_details"] = lifetimes
    totals = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return {**totals, "prompt_tokens_details": cache}


def opening(asked: Json) -> Json:
    """A message with no content yet."""
    head = {"id": new_id("msg"), "type": "message", "role": "assistant", "content": []}
    unfinished = {"stop_reason": None, "stop_sequence": None, "usage": _write_usage(None)}
    return {**head, "model": asked.get("model", ""), **unfinished}


def write_response(response: Json, asked: Json) -> Json:
    choice, usage = response["choices"][0], response.get("usage")
    message, ending = inner.with_call_ids(choice["message"]), choice.get("finish_reason")
    blocks = _write_turn(message)
    if seal := inner.sealed(message, KEY):
        blocks.insert(int(blocks[0]["type"] == "text"), {"type": "redacted_thinking", "data": seal})
    body = response.get(KEY) or opening(asked) | only(response, "model")
    is_theirs = KEY in response and not message.get("refusal")
    if not is_theirs or ENDINGS.get(body.get("stop_reason") or "", "stop") != ending:
        body = {**body, "stop_reason": _stop_reason(message, ending), "stop_sequence": None}
    if KEY not in response or _read_usage(body.get("usage")) != usage:
        body = {**body, "usage": _write_usage(usage)}
    return {**body, **only(response, "abstention"), "content": blocks}


def _stop_reason(message: Json, ending: str | None) -> str:
    if message.get("refusal") or ending == "content_filter":
        return "refusal"
    if ending == "length":
        return "max_tokens"
    return "tool_use" if message.get("tool_calls") else "end_turn"


def _write_usage(usage: Json | None) -> Json:
    cached = count(usage, "prompt_tokens_details", "cached_tokens")
    stored = count(usage, "prompt_tokens_details", "cache_write_tokens")
    written: Json = {
        "input_tokens": max(0, count(usage, "prompt_tokens") - cached - stored),
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": stored,
        "output_tokens": inner.tokens_written(usage),
    }
    path = "prompt_tokens_details", "cache_write_tokens_details"
    lifetimes = {
        f"ephemeral_{ttl}_input_tokens": count(usage, *path, f"ttl_{ttl}_tokens")
        for ttl in _LIFETIMES
    }
    return {**written, "cache_creation": lifetimes} if any(lifetimes.values()) else written
