"""What the inner form holds beyond chat completions, so that nothing of another API is lost."""

import base64
import json
import secrets
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from papergraft.harness import Json

# On a request, message, part or tool: what chat completions cannot say. Only that API reads it.
KEPT = {"responses": "x-responses", "messages": "x-messages"}
# On a request that no module has changed: the caller's own body, for a provider of the same API.
VERBATIM = "x-verbatim"
# On a request: the caller's headers that choose a version of its API.
HEADERS = "x-headers"
# On a request that asks for no reply, such as a count of tokens: its path at the provider.
LOOKUP = "x-lookup"
VERSION_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
OPAQUE = "x-opaque"  # The type of a part that has no form in chat completions.

# What reading or writing JSON of the wrong shape can raise.
MALFORMED = (LookupError, TypeError, AttributeError, ValueError)

LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
BROKEN = "error"  # The finish_reason of a reply that must be thrown away.
UNSUPPORTED = "unsupported_parameter"
# Fields of chat completions that neither of the other APIs has.
CHAT_ONLY = (
    *("audio", "frequency_penalty", "function_call", "functions", "logit_bias", "logprobs"),
    *("presence_penalty", "top_logprobs", "web_search_options"),
)
# These change what a call costs or how it is filed, and not what the model is asked to do.
HINTS = (
    *("metadata", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    *("safety_identifier", "service_tier", "store", "user"),
)
_NEVER_PASSED = ("messages", "tools", "seed", "prediction", "n", "modalities", "stream_options")
_SEAL = "papergraft:"
_USUAL = ("role", "content", "refusal", "annotations", "tool_calls", "id", "index", "type")


TOO_SLOW = "too_slow"  # The code of a request that the provider did not finish in time.


class RequestRefused(Exception):
    """This request will never be taken. The fault is the sender's, and is not an outage."""

    def __init__(self, message: str, code: Any = None, status: int = 400, body: Any = None) -> None:
        super().__init__(message)
        self.code = code  # Agents look for ones such as "context_length_exceeded".
        self.status, self.body = status, body  # The body is the provider's, if it refused.


@dataclass
class Notes:
    """What reading a request has found that chat completions has no equivalent for."""

    fields: Json = field(default_factory=dict)  # The request's own, to write back.
    needs: list[str] = field(default_factory=list)  # Names of what only this API can serve.
    unseen: bool = False  # The model will see or do something that no module can.

    @classmethod
    def of(cls, request: Json) -> "Notes":
        return next((cls(**request[key]) for key in KEPT.values() if key in request), cls())

    def hide(self, name: str) -> None:
        self.needs.append(name)
        self.unseen = True


def no_equivalent(name: str, api: str) -> RequestRefused:
    return RequestRefused(
        f"{name!s:.100} has no equivalent in the provider's API, which is {api!r}. Leave it out, "
        "or change `api` in the model's settings.",
        UNSUPPORTED,
    )


def without(data: Json, *keys: str) -> Json:
    return {key: value for key, value in data.items() if key not in keys}


def only(data: Json, *keys: str) -> Json:
    return {key: data[key] for key in keys if data.get(key) is not None}


def keeping(data: Json, key: str, rest: Any) -> Json:
    return {**data, key: rest} if rest else data


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def passed_on(request: Json, api: str, handled: Collection[str]) -> Json:
    """The fields that go to another API as they are. Those may be its own, from the settings."""
    lacking = [name for name in CHAT_ONLY if request.get(name)]
    if (request.get("n") or 1) != 1:
        lacking.append("n")
    if lacking:
        raise no_equivalent(lacking[0], api)
    ours = (*KEPT.values(), VERBATIM, HEADERS)
    rest = without(request, *handled, *ours, *LIMITS, *CHAT_ONLY, *_NEVER_PASSED)
    return only(rest, *rest)


def limit_of(request: Json) -> Any:
    return next(iter(only(request, *LIMITS).values()), None)


def parts_of(content: Any) -> list[Json]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def text_of(message: Json) -> str:
    return "\n".join(p["text"] for p in parts_of(message.get("content")) if p["type"] == "text")


def functions(request: Json, api: str) -> Iterator[tuple[Json, Json]]:
    """Each tool of a request, and its function."""
    for tool in request.get("tools") or ():
        if "function" not in tool:
            raise no_equivalent(f"A tool of the type {tool.get('type')}", api)
        yield tool, tool["function"]


def assistant_turn(text: str, calls: list[Json]) -> Json:
    turn = {"role": "assistant", "content": text or (None if calls else "")}
    return {**turn, "tool_calls": calls} if calls else turn


def tool_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def completion(body: Json, message: Json, ending: str, usage: Json | None) -> Json:
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": ending}
    head = {**only(body, "id", "model"), "created": int(body.get("created_at") or 0)}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}


def count(usage: Any, *path: str) -> int:
    for name in path:
        usage = usage.get(name) if isinstance(usage, dict) else None
    return usage if isinstance(usage, int) else 0


def tokens_written(usage: Any) -> int:
    """Gemini and xAI bill reasoning as output, but show it only in the total."""
    beyond_the_prompt = count(usage, "total_tokens") - count(usage, "prompt_tokens")
    return max(count(usage, "completion_tokens"), beyond_the_prompt)


def with_call_ids(message: Json) -> Json:
    """Gemini may give calls no ids, but a caller of another API answers each by its id."""
    calls = [{**c, "id": c.get("id") or new_id("call")} for c in message.get("tool_calls") or ()]
    return {**message, "tool_calls": calls} if calls else message


def edited_turn(
    items: list[Json],
    types: tuple[str, str],
    text: Callable[[Json], Json] | None,
    calls: list[Callable[[Json], Json]],
    fixed: Collection[Json] = (),
) -> list[Json]:
    """A turn's items, with new text and calls in the places of the old. Reasoning stays put.

    `types` are those of a text item and of a call. Each function edits an item, or makes one of {}.
    The `fixed` items also stay as they are.
    """
    waiting, edited = iter(calls), []
    for item in items:
        if (kind := item.get("type", types[0])) not in types or item in fixed:
            edited.append(item)
        elif text:
            # The text goes before the calls, even if the model wrote none.
            edited.append(text(item if kind == types[0] else {}))
            text = None
        if kind == types[1] and (call := next(waiting, None)):
            edited.append(call(item))
    return [*edited, *([text({})] if text else []), *(call({}) for call in waiting)]


def sealed(message: Json, own: str) -> str | None:
    """A provider's signatures and reasoning, as one text that a caller of another API sends back.

    Providers insist on these only in a turn with calls, so other replies stay plain.
    """

    def unusual(data: Json) -> Json:
        return {k: v for k, v in without(data, *_USUAL, "function", own).items() if v}

    calls = {call.get("id", ""): unusual(call) for call in message.get("tool_calls") or ()}
    if not calls or not (unusual(message) or any(calls.values())):
        return None
    return _SEAL + base64.b64encode(json.dumps([unusual(message), calls]).encode()).decode()


def is_seal(text: Any) -> bool:
    return isinstance(text, str) and text.startswith(_SEAL)


def unsealed(message: Json, seal: str) -> Json:
    fields, of_calls = json.loads(base64.b64decode(seal.removeprefix(_SEAL)))
    calls = [{**of_calls.get(call["id"], {}), **call} for call in message.get("tool_calls", ())]
    return {**fields, **message, **({"tool_calls": calls} if calls else {})}


def kept_in(request: Json) -> list[tuple[Json, str]]:
    """Each message, part, call or tool that holds something of another API's, and its key."""
    holders = list(request.get("tools") or ())
    for message in request["messages"]:
        holders += [message, *parts_of(message.get("content")), *(message.get("tool_calls") or ())]
    return [(holder, key) for holder in holders for key in KEPT.values() if key in holder]
