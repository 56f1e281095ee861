"""Changes to a request's body that a provider asks for by name, in its error message."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from papergraft.apis.inner import without
from papergraft.harness import Json
from papergraft.harness.bundle import digest

_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")


@dataclass(frozen=True)
class Quirk:
    name: str
    error: str  # A pattern for the provider's own words.
    change: Callable[[Json], Json]


def _renamed(old: str, new: str, body: Json) -> Json:
    return {new if name == old else name: value for name, value in body.items()}


def _not_strict(body: Json) -> Json:
    def loosened(tool: Json) -> Json:
        if "function" in tool:
            return {**tool, "function": loosened(tool["function"])}
        return {**tool, "strict": False} if tool.get("strict") else tool

    return {**body, "tools": list(map(loosened, body["tools"]))} if body.get("tools") else body


def _short_ids(body: Json) -> Json:
    def short(data: Json, key: str) -> Json:
        if not isinstance(data.get(key), str) or _SHORT_ID.fullmatch(data[key]):
            return data
        return {**data, key: digest(data[key])[:9]}

    turns = [short(turn, "tool_call_id") for turn in body.get("messages", ())]
    for number, turn in enumerate(turns):
        if turn.get("tool_calls"):
            turns[number] = {**turn, "tool_calls": [short(c, "id") for c in turn["tool_calls"]]}
    return {**body, "messages": turns} if turns else body


QUIRKS = (
    Quirk(
        "max_completion_tokens in place of max_tokens",
        "Unsupported parameter: 'max_tokens'",  # OpenAI
        partial(_renamed, "max_tokens", "max_completion_tokens"),
    ),
    Quirk(
        "max_tokens in place of max_completion_tokens",
        "Unrecognized request argument supplied: max_completion_tokens",  # Azure
        partial(_renamed, "max_completion_tokens", "max_tokens"),
    ),
    Quirk(
        "no top_p",
        "Unsupported (parameter|value): 'top_p'"  # OpenAI
        "|`top_p` (is deprecated|cannot both be specified)",  # Anthropic
        lambda body: without(body, "top_p"),
    ),
    Quirk(
        "no temperature",
        "Unsupported (parameter|value): 'temperature'"  # OpenAI
        "|`temperature` (is deprecated|may only be set to 1)",  # Anthropic
        lambda body: without(body, "temperature"),
    ),
    Quirk("no strict schemas", "Invalid schema for function", _not_strict),  # OpenAI
    Quirk("short call ids", "must be a-z, A-Z, 0-9, with a length of 9", _short_ids),  # Mistral
)


def quirk_named_in(error: str, body: Json) -> Quirk | None:
    """The first quirk that the error names, and that would change the body."""
    named = (quirk for quirk in QUIRKS if re.search(quirk.error, error))
    return next((quirk for quirk in named if quirk.change(body) != body), None)
