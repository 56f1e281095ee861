"""A strict provider on loopback, for all three APIs. It shares no code with Papergraft's codecs.

It refuses a body that the SDKs' own types do not allow, or that breaks one of provider_rules.py.
"""

import json
import re
import threading
import types
import typing
from collections import abc
from functools import cache
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

import typing_extensions
from anthropic.types import message_create_params
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params

from support import provider_rules
from support.provider_rules import SIGNATURE, SIGNED
from support.server import Loopback

PATHS = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "messages"}
_PARAMS = {
    "chat": completion_create_params.CompletionCreateParams,
    "responses": response_create_params.ResponseCreateParams,
    "messages": message_create_params.MessageCreateParams,
}
COUNTING = ("/v1/messages/count_tokens", "/v1/responses/input_tokens")


@cache
def _fields(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)


def _is_required(hint):
    origin = typing.get_origin(hint)
    if origin is typing.Annotated:
        return _is_required(typing.get_args(hint)[0])
    return origin in (typing.Required, typing_extensions.Required)


def mismatch(value, kind, where="body"):
    """Why a JSON value is not of an SDK's type, or None."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing_extensions.Required, typing.Annotated):
        return mismatch(value, arguments[0], where)
    if origin in (typing.Union, types.UnionType):
        problems = [mismatch(value, each, where) for each in arguments]
        return max(problems, key=len) if all(problems) else None
    if origin in (typing.Literal, typing_extensions.Literal):
        return None if value in arguments else f"{where}: no"
    if typing_extensions.is_typeddict(kind) and isinstance(value, dict):
        fields = _fields(kind)
        if "type" in value and "type" in fields and mismatch(value["type"], fields["type"]):
            return f"{where}: no"
        # OpenAI takes null for any field, and Gemini's signature is not among OpenAI's types.
        given = {k: v for k, v in value.items() if v is not None and k != "extra_content"}
        problems = [f"{where} has the unknown field {name}" for name in given.keys() - fields]
        problems += [
            f"{where} lacks {n}" for n in fields if _is_required(fields[n]) and n not in value
        ]
        problems += [mismatch(given[n], fields[n], f"{where}.{n}") for n in given.keys() & fields]
        return next(filter(None, problems), None)
    if origin is dict:
        return None if isinstance(value, dict) else f"{where}: no"
    if origin in (list, abc.Iterable, abc.Sequence) and isinstance(value, list):
        problems = (mismatch(v, arguments[0], f"{where}[{n}]") for n, v in enumerate(value))
        return next(filter(None, problems), None)
    plain = {
        float: (int, float),
        str: str,
        int: int,
        bool: bool,
        object: object,
        type(None): type(None),
    }
    return None if isinstance(value, plain.get(kind, ())) else f"{where}: no"


def _first_number(body, calls):
    """A new call's id is one that the conversation does not have yet."""
    used = re.findall(r'"call_(\d+)"', json.dumps(body)) if calls else []
    return max(map(int, used), default=-1) + 1


def two_parcels(body, results):
    """A script gives the reply's text, and each call's name and arguments."""
    if results or not body.get("tools"):
        return "Both parcels are on their way.", []
    return "", [("send_parcel", {"parcel": 4}), ("send_parcel", {"parcel": 5})]


def clerk(body, results):
    """Misspells the tool's name for two parcels in three."""
    parcel = int(re.findall(r"parcel (\d+)", json.dumps(body))[-1])
    name = "sendparcel" if parcel % 3 else "send_parcel"
    return ("Finished.", []) if results else ("", [(name, {"parcel": parcel})])


def _pieces(text):
    return re.findall(r".{1,8}", text, re.S)


def _chat(body, text, calls):
    first = _first_number(body, calls)
    made = [
        {
            "id": f"call_{first + n}",
            "type": "function",
            "function": {"name": name, "arguments": given},
        }
        | ({} if n else {"extra_content": SIGNED})
        for n, (name, given) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": text or None} | (
        {"tool_calls": made} if made else {}
    )
    ending = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    usage["prompt_tokens_details"] = {"cached_tokens": 60}
    head = {"id": "chatcmpl-1", "created": 1, "model": body["model"]}
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in _pieces(text))]
    for index, call in enumerate(made):
        function = call["function"]
        deltas.append(
            {"tool_calls": [{**call, "index": index, "function": {**function, "arguments": ""}}]}
        )
        for piece in _pieces(function["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    chunks = [{"choices": [{"index": 0, "delta": d, "finish_reason": None}]} for d in deltas]
    chunks.append({"choices": [{**ending, "delta": {}}]})
    if (body.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    events = [{**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks]
    whole = {**head, "object": "chat.completion", "usage": usage}
    return {**whole, "choices": [{**ending, "message": message}]}, events


def _responses(body, text, calls):
    output = [{"id": "rs_1", "type": "reasoning", "summary": [], "encrypted_content": SIGNATURE}]
    part = {"type": "output_text", "text": text, "annotations": []}
    if text:
        said = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed"}
        output.append({**said, "content": [part]})
    for n, (name, given) in enumerate(calls, _first_number(body, calls)):
        call = {"id": f"fc_{n}", "call_id": f"call_{n}", "name": name, "arguments": given}
        output.append({**call, "type": "function_call", "status": "completed"})
    name = f"resp_{len(body.get('input', ()))}"  # LangGraph takes equal ids for one message.
    head = {"id": name, "object": "response", "created_at": 1, "model": body["model"]}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    usage["input_tokens_details"] = {"cached_tokens": 60, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 4}
    whole = {**head, "status": "completed", "output": output, "usage": usage}
    events = [("created", {"response": {**head, "status": "in_progress", "output": []}})]
    for index, item in enumerate(output):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(
            item["type"], {}
        )
        events.append(("output_item.added", {"output_index": index, "item": item | empty}))
        if item["type"] == "message":
            at["content_index"] = 0
            events.append(("content_part.added", {**at, "part": {**part, "text": ""}}))
            events += [
                ("output_text.delta", {**at, "delta": p, "logprobs": []}) for p in _pieces(text)
            ]
            events.append(("output_text.done", {**at, "text": text, "logprobs": []}))
            events.append(("content_part.done", {**at, "part": part}))
        for piece in _pieces(item.get("arguments", "")):
            events.append(("function_call_arguments.delta", {**at, "delta": piece}))
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed", {"response": whole}))
    numbered = enumerate(events)
    return whole, [{"type": f"response.{k}", "sequence_number": n, **e} for n, (k, e) in numbered]


def _messages(body, text, calls):
    blocks = []
    signed = provider_rules.signature(body)
    deltas = [("thinking", "thinking", "Send them."), ("signature", "signature", signed)]
    thought = {"type": "thinking", "thinking": "Send them.", "signature": signed}, deltas
    if calls:
        blocks.append(thought)
    if text:
        blocks.append(
            ({"type": "text", "text": text}, [("text", "text", p) for p in _pieces(text)])
        )
    for n, (name, given) in enumerate(calls, _first_number(body, calls)):
        if len(calls) > 2 and blocks[-1] is not thought:  # It may think between calls too.
            blocks.append(thought)
        block = {"type": "tool_use", "id": f"call_{n}", "name": name, "input": json.loads(given)}
        blocks.append((block, [("input_json", "partial_json", piece) for piece in _pieces(given)]))
    usage = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 10}
    ending = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
    if provider_rules.drops_stale_thinking(body):
        dropped = {"type": "thinking_dropped", "reason": "prefix_binding_mismatch"}
        stale = provider_rules.stale_thinking(body)
        head["input_transformations"] = [{**dropped, "path": path} for path in stale]
    start = {**head, "content": [], "usage": {**usage, "output_tokens": 1}, **dict.fromkeys(ending)}
    events = [{"type": "message_start", "message": start}, {"type": "ping"}]
    emptied = {"text": "", "thinking": "", "signature": "", "input": {}}
    for index, (block, deltas) in enumerate(blocks):
        empty = {name: emptied.get(name, value) for name, value in block.items()}
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        for kind, field, piece in deltas:
            delta = {"type": f"{kind}_delta", field: piece}
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": 10}})
    events.append({"type": "message_stop"})
    return {**head, **ending, "usage": usage, "content": [block for block, _ in blocks]}, events


def reply(api, body, text, calls=()):
    """A whole reply, and the same as a stream's events."""
    calls = [(name, json.dumps(arguments)) for name, arguments in calls]
    whole, events = {"chat": _chat, "responses": _responses, "messages": _messages}[api](
        body, text, calls
    )
    written = [
        (f"event: {event['type']}\n" if api != "chat" else "") + f"data: {json.dumps(event)}\n\n"
        for event in events
    ]
    return whole, [event.encode() for event in written + ["data: [DONE]\n\n"] * (api == "chat")]


def error(message):
    body = {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
    return 400, {}, body


class Provider(Loopback):
    """`fault(body)` may give a status, headers and body to send instead.

    `before_event(event)` is called in a stream. It may wait, or give other bytes to end it with.
    `refusals` has the rules that were broken. Stale thinking is expected, so it is in `stale`.
    Nor has it the refusal of a temperature, which only some models give.
    """

    def __init__(self, script=two_parcels, strict=True):
        self.script, self.fault, self.before_event = script, lambda body: None, lambda event: None
        self.requests, self.headers, self.refusals, self.stale = [], [], [], []
        outer, lock = self, threading.Lock()

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def do_GET(self):
                outer.headers.append({**self.headers, "path": self.path})
                details = {"id": unquote(self.path.rpartition("/")[2]), "max_tokens": 64_000}
                self.answer(*outer.fault(None) or (200, {}, details))

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                path = self.path.partition("?")[0]
                if strict:
                    with lock:
                        outer.requests.append(body)
                        outer.headers.append({**self.headers, "path": self.path})
                if path in COUNTING:
                    return self.answer(*outer.fault(body) or (200, {}, {"input_tokens": 42}))
                api, betas = PATHS[path], self.headers.get("anthropic-beta", "").split(",")
                if refusal := outer.fault(body) or (strict and outer.refusal(api, body, betas)):
                    return self.answer(*refusal)
                whole, events = reply(
                    api, body, *outer.script(body, provider_rules.results(api, body))
                )
                if body.get("stream"):
                    return self.stream(events)
                return self.answer(200, {"x-request-id": "req_theirs"}, whole)

            def answer(self, status, headers, data):
                headers = {"Content-Type": "application/json", **headers}
                outer.send(self, status, headers, json.dumps(data).encode())

            def stream(self, events):
                self.send_response(200)
                self.send_header("Content-Type", "text/event-stream")
                self.send_header("Transfer-Encoding", "chunked")
                self.end_headers()
                for event in events:
                    other = outer.before_event(event)
                    if data := event if other is None else other:
                        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
                    if other is not None:
                        break
                self.wfile.write(b"0\r\n\r\n")

        super().__init__(Handler)
        self.url += "/v1"

    def refusal(self, api, body, betas):
        if api == "messages" and "temperature" in body:  # The SDK's types no longer have it.
            return error("`temperature` is deprecated for this model.")
        typed = body
        if provider_rules.BINDING_BETA in betas and provider_rules.may_bind(body):
            thinking = {k: v for k, v in body["thinking"].items() if k != "block_binding"}
            typed = {**body, "thinking": thinking}
        problem = mismatch(typed, _PARAMS[api]) or provider_rules.broken(api, body)
        if not problem and not self.stale and provider_rules.has_lost_reasoning(api, body):
            problem = "The latest turn of calls has lost its reasoning."
        if problem:
            self.refusals.append(problem)
            return error(problem)
        stale = api == "messages" and provider_rules.stale_thinking(body)
        if stale and not provider_rules.drops_stale_thinking(body):
            self.stale.append(stale[0])
            return error(f"{stale[0]}: {provider_rules.BOUND}")
        return None
