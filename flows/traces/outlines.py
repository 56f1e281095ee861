"""A failure told in our own words alone, for the models whose writing leaves the machine.

No word, name or value of the trace is in an outline, so none can be repeated.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from papergraft.flows.traces.detectors import MODES, detect
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Call, Message, Tool, call_problems
from papergraft.harness.abstention import gives_up
from papergraft.sandbox.environments.referee import is_question

OPENING, CLOSING = 8, 8  # Steps that are always shown, beside those with a sign.
MAX_CALLS = MAX_ARGUMENTS = 6
_KINDS = {str: "text", int: "a number", float: "a number", bool: "yes or no", list: "a list"}


def outline(trace: Trace) -> str:
    episode, signs = trace.episode(), defaultdict(list)
    for sign, place in detect(trace).items():
        signs[place].append(MODES[sign])
    messages, tools = episode.messages, _Tools(episode.tools)
    last = len(messages) - 1
    signed = {place + shift for place in signs if place is not None for shift in (0, 1)}
    shown = [n for n in range(last + 1) if n < OPENING or n > last - CLOSING or n in signed]
    lines = [f"The agent had {len(episode.tools)} tools."] if episode.tools else []
    for place in shown:
        if place and place - 1 not in shown:
            lines.append("[steps left out]")
        lines.append(f"[{place}] {_step(messages[place], messages[:place], tools)}")
        lines += [f"    Sign: {sign}." for sign in signs[place]]
    if trace.expected:
        called = ", ".join(tools.name(call["name"]) for call in trace.expected[:MAX_CALLS])
        lines.append(f"The answer key calls: {called}.")
    if trace.answer:
        lines.append(f"The expected answer had {_length(trace.answer)}.")
    return "\n".join([*lines, *(f"Sign: {sign}." for sign in signs[None])])


class _Tools:
    """Numbers tools in the order in which they are first named."""

    def __init__(self, offered: Sequence[Tool]) -> None:
        self.offered, self._numbers = offered, dict[str, int]()

    def name(self, real: str) -> str:
        return f"tool {self._numbers.setdefault(real, len(self._numbers) + 1)}"


def _step(message: Message, before: Sequence[Message], tools: _Tools) -> str:
    length = _length(message.text)
    if message.is_policy:
        return f"Instructions of {length}."
    if message.role == "tool":
        return f"{'An error' if message.failed else 'A result'} of {length}."
    if message.role != "assistant":
        return f"The user writes {length}."
    if message.calls:
        calls = ("; ".join(_call(call, before, tools)) for call in message.calls[:MAX_CALLS])
        return f"The agent calls {', then '.join(calls)}."
    act = "asks" if is_question(message) else "gives up" if gives_up(message.text) else "answers"
    return f"The agent {act}, in {length}."


def _call(call: Call, before: Sequence[Message], tools: _Tools) -> Iterator[str]:
    yield tools.name(call.name)
    if tools.offered and call.name not in (tool.name for tool in tools.offered):
        yield "which does not exist"
    elif call.malformed is not None or (tools.offered and call_problems(call, tools.offered)):
        yield "against its schema"
    if any(call in message.calls for message in before):
        yield "exactly as before"
    values = list(call.arguments.values())[:MAX_ARGUMENTS]
    yield f"with {', '.join(_value(value, before) for value in values) or 'no arguments'}"


def _value(value: Any, before: Sequence[Message]) -> str:
    kind, written = _KINDS.get(type(value), "an object"), str(value).casefold()
    if type(value) not in (str, int, float):
        return kind
    roles = [m.role for m in before if m.role != "assistant" and written in m.text.casefold()]
    sources = {"user": "from the user", "tool": "from a result"}
    return f"{kind} {sources.get(roles[-1], 'from the instructions') if roles else 'of its own'}"


def _length(text: str) -> str:
    count = len(text.split())
    return "1 word" if count == 1 else f"{count} words"
