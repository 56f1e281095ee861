"""What a module needs to learn from the past: whose episode it was, and what was expected."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from papergraft.harness.bundle import digest
from papergraft.harness.calls import call_problems, converted
from papergraft.harness.contracts import Episode
from papergraft.harness.language import DATE
from papergraft.harness.messages import Call, Message, Tool
from papergraft.harness.text_calls import parse_calls

_CLOCK = (
    rf"(?:{DATE}|T?\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d| ?[ap]m\b)?"
    r"|\b(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\b)"
)
# A date that is a rule, as in "the sale ends on 3 May", follows none of these.
_NOW = (
    r"(?im)(?:\b(?:today|now|current|currently|it is|it's)\b[^.\n\d]{0,40}?"
    r"|(?:^|(?<=[.<>(\[]))[ \t*#\"_-]{0,20}"
    r"(?:date|time|datetime|timestamp|date and time)[\"*]*[:=>] *\"?)"
    rf"{_CLOCK}(?:[ ,]*(?:at |the |and the time is )?{_CLOCK})*"
)


def agent_key(messages: Sequence[Message], tools: Sequence[Tool]) -> str:
    """The same for one agent's requests: those with the same tools, and the same policy.

    Only the policy's statement of today's date and time may differ.
    """
    policies = sorted({_timeless(message.text) for message in messages if message.is_policy})
    offered = sorted(digest([tool.name, tool.description, tool.parameters]) for tool in tools)
    return digest([policies, offered])[:16]


@lru_cache(maxsize=64)
def _timeless(policy: str) -> str:
    return " ".join(re.sub(_NOW, " ", policy).split())


def without_people(episodes: Sequence[Episode]) -> list[Episode]:
    """The episodes with stand-ins for people's details, `expected` included.

    Policies stay as they are, for `agent_key`, and must not be shown. Episodes with pictures or
    files are left out. Those that a sweep gives to `fit` have their stand-ins already.
    """
    from papergraft.harness.people import disguised  # Slow to load, and no step needs it.

    shown = [e for e in episodes if not any(message.attachments for message in e.messages)]
    return shown if all(episode.is_anonymous for episode in shown) else disguised(shown)


def rekeyed(data: Any, keys: Mapping[str, str]) -> Any:
    """A copy of some JSON, with the new agent key for each key or value that is an old one."""
    if isinstance(data, dict):
        return {keys.get(key, key): rekeyed(value, keys) for key, value in data.items()}
    if isinstance(data, list):
        return [rekeyed(value, keys) for value in data]
    return keys.get(data, data) if isinstance(data, str) else data


def expected_reply(episode: Episode) -> Message | None:
    """The task's expected answer as a message. With tools, it must be valid calls to them."""
    expected = episode.expected
    if expected is None:
        return None
    if not episode.tools:
        text = expected if isinstance(expected, str) else json.dumps(expected, ensure_ascii=False)
        return Message("assistant", text)
    calls = [converted(call, episode.tools) for call in _calls_in(expected, episode.tools)]
    if not calls or any(call_problems(call, episode.tools) for call in calls):
        return None
    numbered = (Call(call.name, call.arguments, str(n)) for n, call in enumerate(calls))
    return Message("assistant", calls=tuple(numbered))


def _calls_in(expected: Any, tools: Sequence[Tool]) -> Sequence[Call]:
    """From `f(a=1)`, or from objects with a name and arguments, as JSON or as its text."""
    try:
        written = json.loads(expected) if isinstance(expected, str) else expected
    except (ValueError, RecursionError):
        return parse_calls(expected, tools)
    calls = []
    for each in written if isinstance(written, list) else [written]:
        match each:
            case {"function": {"name": str()}}:
                calls.append(Call.from_json(each))
            case {"name": str(), "arguments": _}:
                calls.append(Call.from_json({"function": each}))
            case str():
                calls += parse_calls(each, tools)
            case _:
                return ()
    return calls
