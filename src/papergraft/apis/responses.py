"""OpenAI's Responses API, to and from the inner form."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import groupby, pairwise
from typing import Any

from papergraft.apis import chat, inner
from papergraft.apis.inner import Notes, count, keeping, new_id, no_equivalent, only, without
from papergraft.harness import Json

NAME, PATH = "responses", "/responses"
KEY = inner.KEPT[NAME]

_SHARED = ("model", "temperature", "top_p", "parallel_tool_calls")
_STORED = ("previous_response_id", "conversation", "prompt", "background")
_HINTS = (*inner.HINTS, "truncation", "stream", "stream_options", "reasoning", "text")
_TRANSLATED = ("tool_choice", "response_format", "verbosity", "reasoning_effort", "stop")
_FUNCTION = ("name", "description", "parameters", "strict")
_FILE = ("file_data", "filename")
_CUT = {"max_output_tokens": "length", "content_filter": "content_filter"}

error = chat.error


# Requests


def read_request(body: Json) -> Json:
    notes = Notes(without(body, *_SHARED, "input", "instructions", "tools", "max_output_tokens"))
    request = only(body, *_SHARED) | _read_settings(notes)
    if body.get("max_output_tokens") is not None:
        request["max_tokens"] = body["max_output_tokens"]
    items = body.get("input") or []
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    turns = []
    if body.get("instructions"):
        turns.append({"role": "system", "content": body["instructions"], KEY: {"at_top": True}})
    for by_model, group in groupby(items, _is_by_model):
        run = list(group)
        turns += [_read_turn(run)] if by_model else _read_inputs(run, notes)
    for tool in body.get("tools") or ():
        if tool["type"] != "function" or tool.get("defer_loading"):
            notes.hide(f"The tool {tool.get('name') or tool['type']}")
            continue
        read = {"type": "function", "function": only(tool, *_FUNCTION)}
        request.setdefault("tools", []).append({**read, KEY: without(tool, *read["function"])})
    return {**request, "messages": turns, KEY: vars(notes)}


def _read_settings(notes: Notes) -> Json:
    """Takes from the notes' fields whatever chat completions has a form for."""
    fields = notes.fields
    read: Json = {}
    text, reasoning = fields.get("text") or {}, fields.get("reasoning") or {}
    match text.get("format"):
        case {"type": "json_schema", **schema}:
            read["response_format"] = {"type": "json_schema", "json_schema": schema}
        case {"type": "json_object"} as form:
            read["response_format"] = form
    read |= only(text, "verbosity")
    if reasoning.get("effort"):
        read["reasoning_effort"] = reasoning["effort"]
    if choice := fields.pop("tool_choice", None):
        read["tool_choice"] = _read_choice(choice, notes)
    for name, value in fields.items():
        if value and name in _STORED:
            notes.hide(name)
        elif name == "include":
            notes.needs += [each for each in value or () if each != "reasoning.encrypted_content"]
        elif value and name not in _HINTS:
            notes.needs.append(name)
    return read


def _read_choice(choice: Any, notes: Notes) -> Any:
    match choice:
        case str():
            return choice
        case {"type": "function", "name": name}:
            return {"type": "function", "function": {"name": name}}
        case {"type": "allowed_tools", "mode": mode, "tools": tools}:
            allowed = {"mode": mode, "tools": [_read_choice(tool, notes) for tool in tools]}
            return {"type": "allowed_tools", "allowed_tools": allowed}
    notes.hide(f"The tool_choice {choice['type']}")
    return "auto"


def _is_by_model(item: Json) -> bool:
    return item.get("type") in ("reasoning", "function_call") or item.get("role") == "assistant"


def _read_inputs(items: list[Json], notes: Notes) -> Iterator[Json]:
    for item in items:
        if item.get("type") == "function_call_output" and item.get("call_id"):
            turn = {"role": "tool", "tool_call_id": item["call_id"]}
            turn["content"] = _read_content(item["output"], notes)
            yield keeping(turn, KEY, without(item, "type", "call_id", "output"))
        elif "role" in item and item.get("type", "message") == "message":
            turn = {"role": item["role"], "content": _read_content(item["content"], notes)}
            yield keeping(turn, KEY, without(item, "role", "content"))
        else:
            notes.hide(f"An input item of the type {item.get('type', 'item_reference')}")


def _read_content(content: Any, notes: Notes) -> Any:
    return content if isinstance(content, str) else [_read_part(part, notes) for part in content]


def _read_part(part: Json, notes: Notes) -> Json:
    match part:
        case {"type": "input_text", "text": text, **rest}:
            return keeping({"type": "text", "text": text}, KEY, rest)
        case {"type": "input_image", "image_url": str(url), **rest}:
            picture = {"url": url, **only(rest, "detail")}
            return {"type": "image_url", "image_url": picture, KEY: rest}
        case {"type": "input_file", "file_data": str()}:
            return {"type": "file", "file": only(part, *_FILE), KEY: without(part, *_FILE)}
    notes.needs.append(f"A part of the type {part['type']} that holds no data of its own")
    return {"type": inner.OPAQUE, KEY: part}


def _read_turn(items: list[Json]) -> Json:
    """Everything that the model wrote in one turn, as one message."""
    seals = [i["encrypted_content"] for i in items if inner.is_seal(i.get("encrypted_content"))]
    items = [item for item in items if item.get("encrypted_content") not in seals]
    asides = _asides(items)
    said = [i["content"] for i in items if i.get("role") == "assistant" and i not in asides]
    parts = [part for content in said for part in inner.parts_of(content)]
    calls = [
        inner.tool_call(item["call_id"], item["name"], item["arguments"])
        for item in items
        if item.get("type") == "function_call"
    ]
    message = inner.assistant_turn("".join(part.get("text", "") for part in parts), calls)
    if refusal := "".join(part.get("refusal", "") for part in parts):
        message["refusal"] = refusal
    if seals:
        return inner.unsealed(message, seals[0])
    return {**message, KEY: {"items": items}}


def _asides(items: list[Json]) -> list[Json]:
    """A turn's commentary, if it also has an answer. That is then no part of its text."""
    said = [item for item in items if item.get("role") == "assistant"]
    commentary = [item for item in said if item.get("phase") == "commentary"]
    return commentary if len(commentary) < len(said) else []


def write_settings(request: Json) -> Json:
    if request.get("stop"):
        raise no_equivalent("stop", NAME)
    body = dict(request.get(KEY, {}).get("fields", {}))
    text = only(request, "verbosity")
    if form := request.get("response_format"):
        text["format"] = {"type": form["type"], **form.get("json_schema", {})}
    if text:
        body["text"] = (body.get("text") or {}) | text
    if effort := request.get("reasoning_effort"):
        body["reasoning"] = (body.get("reasoning") or {}) | {"effort": effort}
    if choice := request.get("tool_choice"):
        body["tool_choice"] = _write_choice(choice)
    if limit := inner.limit_of(request):
        body["max_output_tokens"] = limit
    return body | inner.passed_on(request, NAME, _TRANSLATED)


def _write_choice(choice: Any) -> Any:
    match choice:
        case {"function": {"name": name}}:
            return {"type": "function", "name": name}
        case {"allowed_tools": {"mode": mode, "tools": tools}}:
            return {"type": "allowed_tools", "mode": mode, "tools": list(map(_write_choice, tools))}
    return choice


def write_request(request: Json) -> Json:
    # Chat completions neither stores a conversation nor enforces a schema, unless it is asked to.
    body: Json = ({} if KEY in request else {"store": False}) | write_settings(request)
    if KEY not in request and "max_output_tokens" in body:
        body["max_output_tokens"] = max(16, body["max_output_tokens"])  # OpenAI refuses less.
    turns, items = list(request["messages"]), []
    if turns and turns[0].get(KEY, {}).get("at_top"):
        body["instructions"] = inner.text_of(turns.pop(0))
    for turn in turns:
        kept, content = without(turn.get(KEY, {}), "at_top"), turn.get("content") or ""
        if turn["role"] == "assistant":
            items += _write_turn(turn, for_caller=False)
            continue
        content = content if isinstance(content, str) else list(map(_write_part, content))
        if turn["role"] == "tool":
            result = {"call_id": turn["tool_call_id"], "output": content}
            items.append({**kept, "type": "function_call_output", **result})
        else:
            items.append({**kept, "role": turn["role"], "content": content})
    defaults = {"type": "function", "parameters": None, "strict": False}
    for tool, function in inner.functions(request, NAME):
        body.setdefault("tools", []).append(tool.get(KEY, defaults) | only(function, *_FUNCTION))
    return {**body, "input": items}


def _write_part(part: Json) -> Json:
    kept: Json = part.get(KEY, only(part, "prompt_cache_breakpoint"))
    match part:
        case {"type": "text", "text": text}:
            return {**kept, "type": "input_text", "text": text}
        case {"type": "image_url", "image_url": picture}:
            detail = {} if KEY in part else {"detail": picture.get("detail", "auto")}
            return {**kept, **detail, "type": "input_image", "image_url": picture["url"]}
        case {"type": "file", "file": file}:
            return {**kept, **file, "type": "input_file"}
        case {"type": inner.OPAQUE} if KEY in part:
            return kept
    raise no_equivalent(f"A part of the type {part['type']}", NAME)


def _write_turn(message: Json, for_caller: bool) -> list[Json]:
    """Items that are new get ids only for a caller, as a provider would look them up."""
    items: list[Json] = message.get(KEY, {}).get("items", [])
    text, refusal = inner.text_of(message), message.get("refusal") or None
    calls, before = message.get("tool_calls") or [], _read_turn(items)
    was = inner.text_of(before), before.get("refusal"), before.get("tool_calls", [])
    if items and was == (text, refusal, calls):
        return items

    def said(item: Json) -> Json:
        if item.get("phase") and not calls:
            item = {**item, "phase": "final_answer"}
        if not for_caller and "id" not in item:
            return {**item, "role": "assistant", "content": text or refusal}
        parts: list[Json] = [{"type": "refusal", "refusal": refusal}] if refusal else []
        if text or not refusal:
            parts.insert(0, {"type": "output_text", "text": text, "annotations": []})
        fresh = {"id": new_id("msg"), "type": "message", "role": "assistant", "status": "completed"}
        return {**fresh, **item, "content": parts}

    def called(call: Json, item: Json) -> Json:
        if "function" not in call:
            raise no_equivalent(f"A call of the type {call.get('type')}", NAME)
        fresh = {"id": new_id("fc"), "status": "completed"} if for_caller else {}
        ours = {"type": "function_call", "call_id": call.get("id") or new_id("call")}
        return {**fresh, **item, **ours, **only(call["function"], "name", "arguments")}

    editors: list[Any] = [partial(called, call) for call in calls]
    types = "message", "function_call"
    # Calls need their reasoning, and that needs its next item, even if its text has been removed.
    pairs = [(a.get("type"), b.get("type")) for a, b in pairwise(items) if "id" in b]
    holds_reasoning = bool(calls) and ("reasoning", "message") in pairs
    edited = inner.edited_turn(
        items, types, said if text or refusal or holds_reasoning else None, editors, _asides(items)
    )
    # OpenAI refuses a reasoning item whose next item is gone.
    ids = [item.get("id") for item in edited]
    orphans = [
        a for a, b in pairwise(items) if a.get("type") == "reasoning" and b.get("id") not in ids
    ]
    return [item for item in edited if item not in orphans]


# Replies


def read_response(body: Json) -> Json:
    message = _read_turn(body["output"])
    ending = _ending(body, message)
    response = inner.completion(body, message, ending, _read_usage(body.get("usage")))
    return {**response, KEY: without(body, "output")}


def _ending(body: Json, message: Json) -> str:
    if body.get("status") in ("failed", "cancelled"):
        return inner.BROKEN
    if body.get("status") == "incomplete":
        return _CUT.get((body.get("incomplete_details") or {}).get("reason", ""), "length")
    return "tool_calls" if message.get("tool_calls") else "stop"


def _read_usage(usage: Any) -> Json | None:
    if not isinstance(usage, dict):
        return None
    names = {
        "input_tokens": "prompt_tokens",
        "input_tokens_details": "prompt_tokens_details",
        "output_tokens": "completion_tokens",
        "output_tokens_details": "completion_tokens_details",
    }
    return {names.get(name) or name: value for name, value in only(usage, *usage).items()}


def opening(asked: Json) -> Json:
    """A response with no output yet."""
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "model": asked.get("model", ""),
        "status": "in_progress",
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        **only(asked, "parallel_tool_calls", "tool_choice", "tools", "instructions"),
    }


def write_response(response: Json, asked: Json) -> Json:
    choice, usage = response["choices"][0], response.get("usage")
    message = inner.with_call_ids(choice["message"])
    output = _write_turn(message, for_caller=True)
    if seal := inner.sealed(message, KEY):
        item = {"id": new_id("rs"), "type": "reasoning", "summary": [], "encrypted_content": seal}
        output.insert(int(output[0]["type"] == "message"), item)
    body = response.get(KEY) or opening(asked) | only(response, "model")
    if KEY not in response or _ending(body, message) != choice.get("finish_reason"):
        cut = next((why for why, ours in _CUT.items() if ours == choice.get("finish_reason")), None)
        status = "incomplete" if cut else "completed"
        body = {**body, "status": status, "incomplete_details": cut and {"reason": cut}}
    if KEY not in response or _read_usage(body.get("usage")) != usage:
        body = {**body, "usage": _write_usage(usage)}
    return {**body, **only(response, "abstention"), "output": output}


def _write_usage(usage: Json | None) -> Json:
    read, written = count(usage, "prompt_tokens"), inner.tokens_written(usage)
    cache = ("cached_tokens", "cache_write_tokens")
    reasoning = count(usage, "completion_tokens_details", "reasoning_tokens")
    return {
        "input_tokens": read,
        "input_tokens_details": {n: count(usage, "prompt_tokens_details", n) for n in cache},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": reasoning},
        "total_tokens": read + written,
    }
