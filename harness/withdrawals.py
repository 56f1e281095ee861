"""Telling when the model has taken back a call that it wrote earlier in the step."""

from collections.abc import Sequence
from typing import NamedTuple

from papergraft.harness.calls import converted
from papergraft.harness.contracts import Proposal
from papergraft.harness.messages import Call, Message, Tool


class Asked(NamedTuple):
    """A request that let the model act, and its reply."""

    messages: tuple[Message, ...]
    tools: tuple[Tool, ...]
    is_sampled: bool
    reply: Proposal


def is_withdrawn(call: Call, asked: Sequence[Asked], tools: Sequence[Tool]) -> bool:
    """Whether the model, asked again after it last wrote the call, answered in prose."""
    if all(each.reply.calls for each in asked):
        return False
    wanted, later = converted(call, tools), list[Asked]()
    for each in reversed(asked):
        for written in each.reply.calls:
            if converted(written, tools) == wanted:
                return any(_reconsiders(again, each, (call, written)) for again in later)
        if not each.reply.calls and each.reply.text.strip():
            later.append(each)
    return False


def _reconsiders(again: Asked, first: Asked, spellings: Sequence[Call]) -> bool:
    """Another sample is a vote, and takes nothing back, unless the model was shown its call."""
    new = [message for message in again.messages if message not in first.messages]
    if any(call in m.calls or str(call) in m.text for m in new for call in spellings):
        return True
    return not again.is_sampled and (again.messages, again.tools) != (first.messages, first.tools)
