"""Joining the events of a provider's stream into the body that they stand for."""

import json
from typing import Any, Protocol

from papergraft.apis.inner import only, parts_of, text_of, without
from papergraft.harness import Json

# Each chunk of chat completions repeats these whole, where it gives other texts in pieces.
_REPEATED = ("role", "id", "type", "format", "finish_reason")


class StreamReader(Protocol):
    is_finished: bool

    def add(self, event: Json) -> str:
        """Take one event's data. Returns the text that it adds to the reply."""

    def body(self) -> Json:
        """Call this once the reply is finished."""


class ChatReader:
    def __init__(self) -> None:
        self._head: Json = {}
        self._choices: dict[int, Json] = {}
        self._endings: dict[int, str] = {}
        self.is_finished = False

    def add(self, event: Json) -> str:
        self._head |= only(event, *event)
        text = ""
        for choice in event.get("choices") or ():
            index, delta = choice.get("index", 0), choice.get("delta") or {}
            message = self._choices.setdefault(index, {})
            _merge(message, without(delta, "tool_calls", "content"))
            if delta.get("content") is not None:
                message.setdefault("content", []).append(delta["content"])
            for call in delta.get("tool_calls") or ():
                _add_to_calls(message.setdefault("tool_calls", []), call)
            if choice.get("finish_reason"):
                self._endings[index] = choice["finish_reason"]
            if index == 0:
                text = text_of(delta)
        self.is_finished = 0 < len(self._endings) == len(self._choices)
        return text

    def body(self) -> Json:
        choices = []
        for index, pieces in sorted(self._choices.items()):
            message = {"role": "assistant", "content": None, **_joined(pieces)}
            if message["content"]:
                message["content"] = _content(message["content"])
            if calls := message.pop("tool_calls", None):
                joined = (without(_joined(call), "index") for call in calls)
                message["tool_calls"] = [{"type": "function", **call} for call in joined]
            ending = self._endings.get(index)
            choices.append({"index": index, "message": message, "finish_reason": ending})
        return {**self._head, "object": "chat.completion", "choices": choices}


def _content(pieces: list[Any]) -> Any:
    """Mistral sends its reasoning as lists of parts, and then its answer as text."""
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    parts: list[Json] = []
    for part in (part for piece in pieces for part in parts_of(piece)):
        if not (parts and part["type"] == parts[-1]["type"] in ("text", "thinking")):
            parts.append({})
        _merge(parts[-1], part)
    return list(map(_joined, parts))


def _add_to_calls(calls: list[Json], piece: Json) -> None:
    """Some servers number no call, give them all one number, or leave their ids empty."""
    index, function = piece.get("index"), piece.get("function") or {}
    alike = (
        c for c in calls[::-1] if c["index"] == index and piece.get("id") in (None, "", c.get("id"))
    )
    call = next(alike, None)
    if call and function.get("name") and (before := _joined(call.get("function", {}))).get("name"):
        is_nameless = index is None and not piece.get("id")
        has_more = function.get("arguments") or function["name"] != before["name"]
        if is_nameless or (has_more and _is_json(before.get("arguments", ""))):
            call = None
        elif function["name"] == before["name"]:
            piece = {**piece, "function": without(function, "name")}
    if call is None:
        calls.append(call := {"index": index})
    _merge(call, without(piece, "index"))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


class _Pieces(list[str]):
    """A text that is still arriving. Joining it once keeps the cost linear."""


def _merge(whole: Json, delta: Json) -> None:
    for name, value in delta.items():
        if isinstance(value, dict):
            _merge(whole.setdefault(name, {}), value)
        elif isinstance(value, list):
            whole.setdefault(name, []).extend(value)
        elif isinstance(value, str) and name not in _REPEATED:
            whole.setdefault(name, _Pieces()).append(value)
        elif value:
            whole[name] = value


def _joined(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _joined(each) for name, each in value.items()}
    return "".join(value) if isinstance(value, _Pieces) else value


class ResponsesReader:
    def __init__(self) -> None:
        self._items: list[Json] = []
        self._body: Json = {}
        self._is_commentary = False  # Whether the item that is arriving is no part of the answer.
        self.is_finished = False

    def add(self, event: Json) -> str:
        match event.get("type"):
            case "response.output_item.added":
                self._is_commentary = event["item"].get("phase") == "commentary"
            case "response.output_text.delta" if not self._is_commentary:
                return str(event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete":
                final = event["response"]
                self._body = {**final, "output": final.get("output") or self._items}
                self.is_finished = True
        return ""

    def body(self) -> Json:
        return self._body


class MessagesReader:
    def __init__(self) -> None:
        self._head: Json = {}
        self._blocks: dict[int, Json] = {}
        self._deltas: dict[int, Json] = {}
        self.is_finished = False

    def add(self, event: Json) -> str:
        match event.get("type"):
            case "message_start":
                self._head = event["message"]
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                return str(event["content_block"].get("text", ""))
            case "content_block_delta":
                # An estimate of progress is no field of the block, which must go back unchanged.
                delta = without(event["delta"], "type", "estimated_tokens")
                if "citation" in delta:
                    delta = {"citations": [delta["citation"]]}
                _merge(self._deltas.setdefault(event["index"], {}), delta)
                return str(delta.get("text", ""))
            case "message_delta":
                usage = event.get("usage") or {}
                usage = (self._head.get("usage") or {}) | only(usage, *usage)
                self._head = {**self._head, **event["delta"], "usage": usage}
            case "message_stop":
                self.is_finished = True
        return ""

    def body(self) -> Json:
        return {**self._head, "content": list(map(self._block, sorted(self._blocks)))}

    def _block(self, index: int) -> Json:
        block, added = dict(self._blocks[index]), _joined(self._deltas.get(index, {}))
        if written := added.pop("partial_json", ""):
            try:
                block["input"] = json.loads(written)
            except ValueError:  # The reply reached its limit in the middle of a call.
                block["input"] = {"INVALID_JSON": written}
        for name, value in added.items():
            block[name] = block[name] + value if block.get(name) else value
        return block


READERS: dict[str, type[StreamReader]] = {
    "chat": ChatReader,
    "responses": ResponsesReader,
    "messages": MessagesReader,
}
