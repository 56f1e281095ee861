"""Changes to a request's body that a provider asks for by name, in its error message."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from papergraft.apis.inner import parts_of, without
from papergraft.apis.messages import BINDING_BETA, is_thinking
from papergraft.harness import Json
from papergraft.harness.bundle import digest

_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")


@dataclass(frozen=True)
class Quirk:
    name: str
    error: str  # A pattern for the provider's own words.
    change: Callable[[Json], Json]
    lasts: bool = True  # Whether later requests get the change before they are refused.
    # Whether it also changes an agent's own body. A harness can leave that in need of it.
    mends_history: bool = False
    api: str | None = None  # The only API that it is for.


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


def _reply_not_strict(body: Json) -> Json:
    """Anthropic enforces schemas with optional fields, which OpenAI's strict mode refuses."""
    match body:
        case {"response_format": {"json_schema": schema} as form}:
            return {**body, "response_format": {**form, "json_schema": without(schema, "strict")}}
        case {"text": {"format": form} as text}:
            return {**body, "text": {**text, "format": {**form, "strict": False}}}
    return body


def _system_on_top(body: Json) -> Json:
    turns = body.get("messages", ())
    later = [part for t in turns if t["role"] == "system" for part in parts_of(t["content"])]
    if not later:
        return body
    rest = [turn for turn in turns if turn["role"] != "system"]
    return {**body, "system": [*parts_of(body.get("system")), *later], "messages": rest}


def _drop_stale_thinking(body: Json) -> Json:
    """Asks Anthropic to leave out each thinking block whose earlier conversation has changed."""
    thinking = body.get("thinking") or {"type": "adaptive"}  # The default of models that bind.
    blocks = (block for turn in body.get("messages", ()) for block in parts_of(turn.get("content")))
    if thinking.get("type") not in ("adaptive", "enabled") or not any(map(is_thinking, blocks)):
        return body
    binding = {**(thinking.get("block_binding") or {}), "prefix_mismatch_behavior": "drop_block"}
    return {**body, "thinking": {**thinking, "block_binding": binding}}


def _without_thinking(body: Json) -> Json:
    """For where that cannot be asked: with other kinds of thinking, and through gateways."""
    if isinstance(items := body.get("input"), list):
        return {**body, "input": [item for item in items if item.get("type") != "reasoning"]}
    if "messages" not in body:
        return body
    turns = []
    for turn in body["messages"]:
        turn = without(turn, "thinking_blocks", "reasoning_details")  # LiteLLM's and OpenRouter's.
        if isinstance(turn.get("content"), list):
            turn["content"] = [block for block in turn["content"] if not is_thinking(block)]
        if turn.get("content") != [] or turn.get("tool_calls"):
            turns.append(turn)
    if body.get("thinking"):
        body = {**body, "thinking": without(body["thinking"], "block_binding")}
    return {**body, "messages": turns}


_BOUND = "bound to a different conversation"  # Anthropic
NO_THINKING = Quirk(
    "no earlier thinking",
    f"{_BOUND}|block_binding|{BINDING_BETA}|invalid beta flag"  # The last is Bedrock's.
    # Anthropic, once a module has taken a call or a text from among a turn's thinking.
    "|latest assistant message cannot be modified|assistant message cannot be `thinking`",
    _without_thinking,
    lasts=False,
    mends_history=True,
)
QUIRKS = (
    Quirk(
        "leave to drop stale thinking",
        _BOUND,
        _drop_stale_thinking,
        mends_history=True,
        api="messages",
    ),
    NO_THINKING,
    Quirk(
        "every system message at the top",
        r"role 'system' is not supported|Unexpected role \W+system|unknown variant `system`",
        _system_on_top,
        api="messages",  # Older Claude models, and servers that copy the API.
    ),
    Quirk(
        "an output schema that is not strict",
        "Invalid schema for response_format 'reply'",  # OpenAI, of one that came from Messages.
        _reply_not_strict,
        lasts=False,
    ),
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


def quirk_named_in(error: str, api: str, body: Json, is_verbatim: bool) -> Quirk | None:
    """The first quirk that the error names, and that would change the body."""
    allowed = (quirk for quirk in QUIRKS if quirk.mends_history or not is_verbatim)
    named = (
        quirk for quirk in allowed if quirk.api in (None, api) and re.search(quirk.error, error)
    )
    return next((quirk for quirk in named if quirk.change(body) != body), None)
