"""Giving back the provider's fields to messages, calls and tools that a module built afresh.

Providers refuse a history that has lost a signature or its reasoning.
"""

from collections.abc import Sequence
from dataclasses import replace

from papergraft.harness.messages import Call, Message, Tool

_COMMON_FIELDS = {"id", "type", "function", "index"}


class Originals:
    def __init__(self, messages: Sequence[Message], tools: Sequence[Tool]) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._turns = {call.id: turn for turn in messages for call in turn.calls if call.id}
        self._replies: list[Message] = []

    def add_reply(self, reply: Message) -> None:
        self._replies.append(reply)
        self._turns.update((call.id, reply) for call in reply.calls if call.id)

    def tool(self, tool: Tool) -> Tool:
        if tool._source is None and tool.name in self._tools:
            return replace(tool, _source=self._tools[tool.name]._source)
        return tool

    def turn(self, message: Message) -> Message:
        """A turn of a prompt. One that was built afresh is known by the id of one of its calls."""
        if not message.calls:
            return message
        if message._source is not None:
            return _restored(message, Message.from_json(message._source))
        ids = (str((call._source or {}).get("id") or call.id) for call in message.calls)
        original = next((self._turns[each] for each in ids if each in self._turns), None)
        return _restored(message, original) if original else message

    def reply(self, message: Message) -> Message:
        """The step's reply. One that a module wrote takes the place of the model's last."""
        same_kind = [each for each in self._replies if bool(each.calls) == bool(message.calls)]
        own = [each for each in self._replies if each._source is message._source]
        originals = own or same_kind or self._replies
        return _restored(message, originals[-1]) if originals else message


def _restored(message: Message, original: Message) -> Message:
    """Edits by `replace` have lost nothing, unless they dropped the first of several calls."""
    by_id = {call.id: call for call in original.calls if call.id}
    calls = list(message.calls)
    for position, call in enumerate(calls):
        before = by_id.get(call.id) or next(iter(original.calls[position:]), None)
        if before and call._source is None:
            calls[position] = replace(call, _source=before._source)
    if calls and original.calls:
        calls[0] = _signed(calls[0], original.calls[0])
    source = original._source if message._source is None else message._source
    return replace(message, calls=tuple(calls), _source=source)


def _signed(call: Call, first: Call) -> Call:
    """Gemini signs only the first call of a turn, and wants the signature there."""
    extra = {k: v for k, v in (first._source or {}).items() if k not in _COMMON_FIELDS}
    if not extra or call._source is None or call._source.keys() - _COMMON_FIELDS:
        return call
    return replace(call, _source={**call._source, **extra})
