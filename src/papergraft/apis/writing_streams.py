"""Writing a reply as a stream of server-sent events, in the caller's API.

A writer may first be given the reply's text piece by piece. `finish` then sends all the rest.
"""

import json
import time
from collections.abc import Iterator
from itertools import count
from typing import Any, Protocol

from papergraft.apis import Api, messages, responses
from papergraft.apis.inner import new_id, only, without
from papergraft.harness import Json

EVENT_STREAM = "text/event-stream"
KEEP_ALIVE = b": keep-alive\n\n"  # A comment, which every client skips.
_DONE = b"data: [DONE]\n\n"


class StreamWriter(Protocol):
    def __init__(self, asked: Json) -> None: ...

    def text(self, piece: str) -> bytes: ...

    def finish(self, body: Json) -> bytes:
        """Given the whole reply, in this API's form."""

    def fail(self, error: Json) -> bytes:
        """Given an error's body. Clients raise it, so a broken reply never passes for whole."""


def _unnamed(data: Json) -> bytes:
    return f"data: {json.dumps(data)}\n\n".encode()


def _named(kind: str, **data: Any) -> bytes:
    return f"event: {kind}\n".encode() + _unnamed({"type": kind, **data})


def relayed(api: Api, events: list[Json], are_last: bool = False) -> bytes:
    """A provider's own events, written again for a caller of the same API."""
    if api.NAME == "chat":
        return b"".join(map(_unnamed, events)) + (_DONE if are_last else b"")
    return b"".join(f"event: {event.get('type')}\n".encode() + _unnamed(event) for event in events)


class ChatWriter:
    def __init__(self, asked: Json) -> None:
        self._asked = asked
        self._head: Json = {}

    def text(self, piece: str) -> bytes:
        delta = {"content": piece}
        if not self._head:
            model, now = self._asked.get("model", ""), int(time.time())
            self._head = {"id": new_id("chatcmpl"), "created": now, "model": model}
            delta["role"] = "assistant"
        return self._chunk([{"index": 0, "delta": delta, "finish_reason": None}])

    def finish(self, body: Json) -> bytes:
        sent = ("role", "content") if self._head else ()
        self._head = {**body, **self._head}
        chunks = []
        for choice in body["choices"]:
            message, place = without(choice["message"], *sent), {"index": choice.get("index", 0)}
            calls = enumerate(message.pop("tool_calls", None) or ())
            deltas = [message, *({"tool_calls": [{**call, "index": n}]} for n, call in calls)]
            parts = [{**place, "delta": delta, "finish_reason": None} for delta in deltas]
            parts[0]["logprobs"] = choice.get("logprobs")
            parts.append({**place, "delta": {}, "finish_reason": choice.get("finish_reason")})
            chunks += [self._chunk([part]) for part in parts]
        options = self._asked.get("stream_options")
        if isinstance(options, dict) and options.get("include_usage"):
            chunks.append(self._chunk([], body.get("usage")))
        return b"".join(chunks) + _DONE

    def fail(self, error: Json) -> bytes:
        return _unnamed(error)

    def _chunk(self, choices: list[Json], usage: Json | None = None) -> bytes:
        fields = {"object": "chat.completion.chunk", "choices": choices, "usage": usage}
        return _unnamed({**self._head, **fields})


class ResponsesWriter:
    def __init__(self, asked: Json) -> None:
        self._opening, self._numbers = responses.opening(asked), count()
        self._streamed = ""  # The id of the message whose text has been sent.

    def text(self, piece: str) -> bytes:
        start = []
        if not self._streamed:
            self._streamed = new_id("msg")
            item = {"id": self._streamed, "type": "message", "role": "assistant"}
            part = {"type": "output_text", "text": "", "annotations": []}
            start = [self._start(self._opening), self._added(0, {**item, "content": []})]
            start.append(self._event("content_part.added", part=part, **_at(0, item, 0)))
        place = _at(0, {"id": self._streamed}, 0)
        return b"".join(
            [*start, self._event("output_text.delta", delta=piece, logprobs=[], **place)]
        )

    def finish(self, body: Json) -> bytes:
        output, written = list(body["output"]), []
        if self._streamed:
            output[0] = {**output[0], "id": self._streamed}
            body = {**body, "id": self._opening["id"], "output": output}
        else:
            written.append(self._start({**body, "status": "in_progress", "usage": None}))
        for index, item in enumerate(output):
            written += self._item(index, item)
            written.append(self._event("output_item.done", output_index=index, item=item))
        ending = "incomplete" if body.get("status") == "incomplete" else "completed"
        return b"".join([*written, self._event(ending, response=body)])

    def fail(self, error: Json) -> bytes:
        # The API's own event has flat fields, but OpenAI's clients raise only on `error`.
        fields = {"code": None, "param": None, **only(error["error"], "code", "message", "param")}
        return _named(
            "error", sequence_number=next(self._numbers), **fields, **only(error, "error")
        )

    def _item(self, index: int, item: Json) -> Iterator[bytes]:
        if item["type"] == "function_call":
            place, arguments = {"output_index": index, "item_id": item.get("id")}, item["arguments"]
            yield self._added(index, {**item, "arguments": ""})
            yield self._event("function_call_arguments.delta", delta=arguments, **place)
            yield self._event("function_call_arguments.done", arguments=arguments, **place)
        elif item["type"] != "message":
            yield self._event("output_item.added", output_index=index, item=item)
        else:
            is_open = item["id"] == self._streamed
            if not is_open:
                yield self._added(index, {**item, "content": []})
            for number, part in enumerate(item["content"]):
                yield from self._part(part, _at(index, item, number), is_open and number == 0)

    def _part(self, part: Json, place: Json, is_open: bool) -> Iterator[bytes]:
        kind = part["type"]
        field = "refusal" if kind == "refusal" else "text"
        more: Json = {"logprobs": []} if field == "text" else {}
        if not is_open:
            yield self._event("content_part.added", part={**part, field: ""}, **place)
            yield self._event(f"{kind}.delta", delta=part[field], **more, **place)
        yield self._event(f"{kind}.done", **only(part, field), **more, **place)
        yield self._event("content_part.done", part=part, **place)

    def _start(self, body: Json) -> bytes:
        empty = {**body, "output": []}
        return self._event("created", response=empty) + self._event("in_progress", response=empty)

    def _added(self, index: int, item: Json) -> bytes:
        unfinished = {**item, "status": "in_progress"}
        return self._event("output_item.added", output_index=index, item=unfinished)

    def _event(self, kind: str, **data: Any) -> bytes:
        return _named(f"response.{kind}", sequence_number=next(self._numbers), **data)


def _at(index: int, item: Json, part: int) -> Json:
    return {"output_index": index, "item_id": item["id"], "content_index": part}


class MessagesWriter:
    def __init__(self, asked: Json) -> None:
        self._asked, self._streamed = asked, False

    def text(self, piece: str) -> bytes:
        start = b""
        if not self._streamed:
            self._streamed = True
            start = _named("message_start", message=messages.opening(self._asked))
            start += _block_start(0, {"type": "text", "text": ""})
        return start + _block_delta(0, "text_delta", text=piece)

    def finish(self, body: Json) -> bytes:
        ending = {"stop_reason": None, "stop_sequence": None}
        written = []
        if not self._streamed:
            written.append(_named("message_start", message={**body, **ending, "content": []}))
        for index, block in enumerate(body["content"]):
            if index > 0 or not self._streamed:
                written += _block(index, block)
            written.append(_named("content_block_stop", index=index))
        ending |= only(body, *ending, "stop_details", "container")
        written.append(_named("message_delta", delta=ending, usage=body.get("usage")))
        return b"".join([*written, _named("message_stop")])

    def fail(self, error: Json) -> bytes:
        return _named("error", error=error["error"])


def _block(index: int, block: Json) -> Iterator[bytes]:
    match block["type"]:
        case "text":
            yield _block_start(index, {**block, "text": ""})
            yield _block_delta(index, "text_delta", text=block["text"])
        case "tool_use" | "server_tool_use":
            yield _block_start(index, {**block, "input": {}})
            yield _block_delta(index, "input_json_delta", partial_json=json.dumps(block["input"]))
        case "thinking":
            yield _block_start(index, {**block, "thinking": "", "signature": ""})
            yield _block_delta(index, "thinking_delta", thinking=block["thinking"])
            yield _block_delta(index, "signature_delta", signature=block.get("signature", ""))
        case _:
            yield _block_start(index, block)


def _block_start(index: int, block: Json) -> bytes:
    return _named("content_block_start", index=index, content_block=block)


def _block_delta(index: int, kind: str, **fields: str) -> bytes:
    return _named("content_block_delta", index=index, delta={"type": kind, **fields})


WRITERS: dict[str, type[StreamWriter]] = {
    "chat": ChatWriter,
    "responses": ResponsesWriter,
    "messages": MessagesWriter,
}


def encoded(api: Api | None, asked: Any, status: int, body: Any) -> tuple[str, bytes]:
    """A whole reply's content type and bytes. It is a stream if the caller asked for one."""
    if api and status == 200 and isinstance(asked, dict) and asked.get("stream"):
        return EVENT_STREAM, WRITERS[api.NAME](asked).finish(body)
    return "application/json", json.dumps(body).encode()
