"""What real providers demand of a request beyond its types. Each rule names its source.

An API has the rules of all the providers that speak it, so a request that passes suits them all.
A source that is an error is in no provider's docs, and is known from users' public reports of it.
"""

import hashlib
import json
import re
from collections import defaultdict

SIGNATURE = "signed-by-the-provider"
SIGNED = {"google": {"thought_signature": SIGNATURE}}  # As Gemini signs a chat completion's call.
BINDING_BETA = "thinking-binding-controls-2026-08-01"
BOUND = (
    "Invalid `signature` in `thinking` block. The block is bound to a different conversation. "
    'Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
)
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_RULES = defaultdict(list)


def rule(*apis):
    """Marks a function that yields each way in which a body breaks one rule."""

    def add(check):
        for api in apis:
            _RULES[api].append(check)
        return check

    return add


def broken(api, body):
    return next((problem for check in _RULES[api] for problem in check(body)), None)


def blocks(turn):
    content = turn.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _items(body):
    return [] if isinstance(body["input"], str) else body["input"]


def _of_type(kind, parts, field):
    return [part[field] for part in parts if part.get("type") == kind]


def results(api, body):
    """The ids of the calls that have been answered."""
    if api == "chat":
        return [turn["tool_call_id"] for turn in body["messages"] if turn["role"] == "tool"]
    if api == "responses":
        return _of_type("function_call_output", _items(body), "call_id")
    return _of_type("tool_result", [b for t in body["messages"] for b in blocks(t)], "tool_use_id")


def _functions(body):
    tools = [tool.get("function", tool) for tool in body.get("tools") or ()]
    return [tool for tool in tools if "name" in tool]


@rule("chat", "responses", "messages")
def tool_names(body):
    """The openai SDK's FunctionDefinition.name. Anthropic's error for a name used twice."""
    names = [function["name"] for function in _functions(body)]
    yield from (f"Invalid tool name {name!r}." for name in names if not _NAME.fullmatch(name))
    if len(set(names)) < len(names):
        yield "Tool names must be unique."


@rule("chat", "responses", "messages")
def forced_tool(body):
    """Anthropic's error for a tool_choice that names no offered tool. Not confirmed for OpenAI."""
    if isinstance(choice := body.get("tool_choice"), dict):
        name = choice.get("function", choice).get("name")
        if name and name not in [function["name"] for function in _functions(body)]:
            yield f"Tool '{name}' not found in provided tools."


@rule("chat")
def tool_settings(body):
    """OpenAI's errors: "only allowed when 'tools' are specified", and "empty array"."""
    for name in ("tool_choice", "parallel_tool_calls"):
        if name in body and not body.get("tools"):
            yield f"'{name}' is only allowed when 'tools' are specified."
    if body.get("tools") == [] or any(t.get("tool_calls") == [] for t in body["messages"]):
        yield "Invalid: empty array."


def _loose_objects(schema):
    if isinstance(schema, dict):
        if schema.get("type") == "object" and (
            schema.get("additionalProperties") is not False
            or set(schema.get("required", ())) != set(schema.get("properties", ()))
        ):
            yield schema
        named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        for inner in [*named, *schema.get("anyOf", ()), schema.get("items")]:
            yield from _loose_objects(inner)


@rule("chat", "responses")
def strict_schemas(body):
    """OpenAI's errors, and its SDK's lib/_pydantic.py: objects are closed, and fields required."""
    for function in _functions(body):
        if function.get("strict") and any(_loose_objects(function.get("parameters"))):
            yield f"Invalid schema for function '{function['name']}'."
    form = body.get("response_format") or (body.get("text") or {}).get("format") or {}
    form = form.get("json_schema", form)
    if form.get("strict") and any(_loose_objects(form["schema"])):
        yield f"Invalid schema for response_format '{form['name']}'."


@rule("chat")
def chat_results(body):
    """OpenAI's errors: a turn with 'tool_calls' "must be followed by tool messages"."""
    waiting = []
    for turn in [*body["messages"], {"role": "end"}]:
        if turn["role"] == "tool":
            if turn["tool_call_id"] not in waiting:
                yield "A tool message must respond to a preceding message with 'tool_calls'."
                return
            waiting.remove(turn["tool_call_id"])
            continue
        if waiting:
            yield "A message with 'tool_calls' must be followed by a tool message for each."
        waiting = [call["id"] for call in turn.get("tool_calls") or ()]


@rule("chat")
def chat_content(body):
    """ChatCompletionAssistantMessageParam.content: required unless there are tool calls."""
    for turn in body["messages"]:
        if turn.get("content") is None and not (turn.get("tool_calls") or turn.get("refusal")):
            yield "Invalid value for 'content': expected a string, got null."


@rule("chat")
def thought_signatures(body):
    """Gemini's page on thought signatures: each turn of calls since the user last spoke has one."""
    for turn in reversed(body["messages"]):
        if turn["role"] == "user":
            return
        if (calls := turn.get("tool_calls")) and calls[0].get("extra_content") != SIGNED:
            yield "Function call is missing a thought_signature."


@rule("responses")
def responses_results(body):
    """OpenAI's errors: "No tool output found for function call", and "No tool call found"."""
    calls = _of_type("function_call", _items(body), "call_id")
    if sorted(calls) != sorted(results("responses", body)) and not body.get("previous_response_id"):
        yield "Each function call needs one output."


@rule("responses")
def least_limit(body):
    """OpenAI's error: "integer below minimum value. Expected a value >= 16"."""
    if (body.get("max_output_tokens") or 16) < 16:
        yield "Invalid 'max_output_tokens': integer below minimum value."


@rule("responses")
def reasoning_items(body):
    """OpenAI's errors for an item "provided without its required" reasoning or following item."""
    items, has_reasoning = _items(body), False
    for item, after in zip(items, [*items[1:], {}], strict=False):
        kind = item.get("type")
        if kind == "reasoning":
            has_reasoning = True
            if item.get("encrypted_content") != SIGNATURE:
                yield "The encrypted content could not be verified."
            if after.get("type") != "function_call" and after.get("role") != "assistant":
                yield "A reasoning item was provided without its required following item."
        elif kind == "function_call" and "id" in item and not has_reasoning:
            yield "A function_call was provided without its required 'reasoning' item."
        elif kind != "function_call" and item.get("role") != "assistant":
            has_reasoning = False


@rule("messages")
def blank_text(body):
    """Anthropic's errors: content must be non-empty, and text "must contain non-whitespace"."""
    for turn in body["messages"]:
        inner = [
            b for block in blocks(turn) for b in blocks(block) if block["type"] == "tool_result"
        ]
        if not blocks(turn):
            yield "All messages must have non-empty content."
        if not all(text.strip() for text in _of_type("text", [*blocks(turn), *inner], "text")):
            yield "Text content blocks must contain non-whitespace text."
        if any(block.get("is_error") and not blocks(block) for block in blocks(turn)):
            yield "Content cannot be empty if `is_error` is true."


@rule("messages")
def tool_results(body):
    """Anthropic's errors: results come next, and ids are unique. Not confirmed: the rest."""
    waiting, seen = [], []
    for turn in [*body["messages"], {}]:
        answered = _of_type("tool_result", blocks(turn), "tool_use_id")
        if sorted(answered) != sorted(waiting):
            yield "`tool_use` ids were found without `tool_result` blocks immediately after."
        if any(block["type"] != "tool_result" for block in blocks(turn)[: len(answered)]):
            yield "`tool_result` blocks must come first."
        waiting = _of_type("tool_use", blocks(turn), "id")
        seen += waiting
    if len(set(seen)) < len(seen) or not all(map(_NAME.fullmatch, seen)):
        yield "`tool_use` ids must be unique, and match ^[a-zA-Z0-9_-]+$."


@rule("messages")
def system_turns(body):
    """Anthropic's page on mid-conversation system messages: after a user's turn, then the model."""
    roles = [None, *(turn["role"] for turn in body["messages"]), "assistant"]
    for before, role, after in zip(roles, roles[1:], roles[2:], strict=False):
        if role == "system" and (before, after) != ("user", "assistant"):
            yield "A system message must follow a user turn, and precede an assistant turn."


@rule("messages")
def no_prefill(body):
    """Anthropic's error since Claude 4.6: it "does not support assistant message prefill"."""
    if body["messages"][-1]["role"] == "assistant":
        yield "The conversation must end with a user message."


@rule("messages")
def cache_marks(body):
    """Anthropic's errors: up to four breakpoints, and those of an hour come first."""
    parts = [*(body.get("tools") or ()), *blocks({"content": body.get("system")})]
    parts += [*(block for turn in body["messages"] for block in blocks(turn)), body]
    lifetimes = [p["cache_control"].get("ttl", "5m") for p in parts if p.get("cache_control")]
    if json.dumps(body).count('"cache_control"') > 4:
        yield "A maximum of 4 blocks with cache_control may be provided."
    if lifetimes != sorted(lifetimes):
        yield "A ttl='1h' cache_control block must not come after a ttl='5m' one."


@rule("messages")
def thinking_blocks(body):
    """Anthropic's page on thinking with tool use: they go back unchanged. And its errors."""
    for turn in body["messages"]:
        signatures = _of_type("thinking", blocks(turn), "signature")
        signatures += _of_type("redacted_thinking", blocks(turn), "data")
        if not all(each.startswith(SIGNATURE) for each in signatures):
            yield "Invalid `signature` in `thinking` block."
        if signatures and blocks(turn)[-1]["type"] == "thinking":
            yield "The final block in an assistant message cannot be `thinking`."


@rule("messages")
def thinking_budget(body):
    """The SDK's ThinkingConfigEnabledParam, and Anthropic's page on thinking in tool workflows."""
    if (thinking := body.get("thinking") or {}).get("type") == "enabled":
        if not 1024 <= thinking["budget_tokens"] < body["max_tokens"]:
            yield "`thinking.budget_tokens` must be from 1024 to less than `max_tokens`."
        if (body.get("tool_choice") or {}).get("type") in ("any", "tool"):
            yield "Thinking may not be enabled when tool_choice forces tool use."


def has_lost_reasoning(api, body):
    """Our own rule. These providers take such a request, but their models then do worse."""
    if api == "chat" or not any(each.startswith("call_") for each in results(api, body)[-1:]):
        return False
    # With a previous response, the provider has the reasoning itself.
    return SIGNATURE not in json.dumps(body) and not body.get("previous_response_id")


# Bound thinking: Anthropic's pages on preserved thinking and prefix checks, and the SDK's
# BetaThinkingBlockBindingParam. Not confirmed: that cache marks and empty fields do not count.


def _prefix(body, earlier):
    """A hash of the system prompt, the tools and the earlier turns."""

    def said(turn):
        kept = (block for block in blocks(turn) if block.get("type") != "thinking")
        return [{k: v for k, v in b.items() if v and k != "cache_control"} for b in kept]

    prefix = [said({"content": body.get("system")}), body.get("tools"), list(map(said, earlier))]
    return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()


def _checked(body):
    """The paths of the stale thinking blocks, and the prefix of the last one that is not stale."""
    stale, last, turns = [], "", body.get("messages", [])
    for number, turn in enumerate(turns):
        for position, block in enumerate(blocks(turn)):
            if block["type"] != "thinking":
                continue
            prefix, _, before = block["signature"].removeprefix(f"{SIGNATURE}:").partition(":")
            # No block may be left out from between two others.
            if prefix == _prefix(body, turns[:number]) and last in ("", before, prefix):
                last = prefix
            else:
                stale.append(f"messages.{number}.content.{position}")
    return stale, last


def signature(body):
    """For a thinking block of the reply to this body."""
    return f"{SIGNATURE}:{_prefix(body, body.get('messages', []))}:{_checked(body)[1]}"


def stale_thinking(body):
    return _checked(body)[0]


def may_bind(body):
    """Only these kinds of thinking have `block_binding` among the SDK's beta types."""
    return (body.get("thinking") or {}).get("type") in ("adaptive", "enabled")


def drops_stale_thinking(body):
    binding = (body.get("thinking") or {}).get("block_binding") or {}
    return binding.get("prefix_mismatch_behavior") == "drop_block"
