"""What a span says, in OpenTelemetry's GenAI conventions, old and new, and in OpenInference."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from papergraft.errors import InputError
from papergraft.flows.traces.formats import REWARD_NAMES, Cut, Found, Source
from papergraft.flows.traces.losses import lose, skipping
from papergraft.flows.traces.readers.definitions import chat_tools, united
from papergraft.flows.traces.readers.parts import classified, decoded, first, unless_hidden
from papergraft.flows.traces.readers.payloads import Exchange, body_of, history_of, read_exchange
from papergraft.flows.traces.readers.shapes import holds_results, is_message, with_system
from papergraft.flows.traces.readers.spans import under
from papergraft.flows.traces.readers.stitching import Node, stitched
from papergraft.flows.traces.readers.tool_runs import ToolRun, tool_run
from papergraft.harness import Json
from papergraft.harness.messages import POLICY_ROLES
from papergraft.helpers.text import column_name

_KINDS = ("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind")
_MODEL_CALLS = ("chat", "text_completion", "generate_content", "completion", "llm")
_MESSAGE_EVENTS = {
    f"gen_ai.{role}.message": role for role in ("system", "developer", "user", "assistant", "tool")
}
_TOOL_LISTS = ("gen_ai.tool.definitions", "llm.request.functions", "ai.prompt.tools")
_COUNT_LIMIT = "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
_VERDICTS = {
    **dict.fromkeys(("pass", "passed", "correct"), 1.0),
    **dict.fromkeys(("fail", "failed", "incorrect"), 0.0),
}
_HIGH_IS_BAD = re.compile("toxic|halluc|bias|harm|violen|risk|error|pii|cost|latency")


def join_spans(pieces: list[Json], source: Source) -> Found:
    spans = {piece["id"]: piece for piece in pieces if "attributes" in piece}
    for logged in (piece for piece in pieces if "attributes" not in piece):
        alone: Json = {"parent": None, "name": "", "start": 0, "attributes": {}, "error": ""}
        span = spans.setdefault(logged["id"], {**alone, "id": logged["id"], "events": []})
        span["events"] += logged["events"]
    calls = [span for span in spans.values() if _is_model_call(span["attributes"])]
    callers = Counter(span["parent"] for span in calls)
    nodes = []
    for span in spans.values():
        # One that cannot be read still links those around it.
        nodes.append(Node(span["id"], span["parent"], span["start"], span["error"]))
        caller = spans.get(span["parent"], {}) if callers[span["parent"]] == 1 else {}
        with skipping():
            nodes[-1] = _node(nodes[-1], span, caller.get("attributes", {}))
    reward, reason = _evaluation(list(spans.values()), source)
    found = stitched(nodes, reward, reason)
    if not found and calls:
        lose(
            "has model calls, but not their messages. Have the tracer keep them, as with "
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT."
        )
    elif not found and reward is not None:
        lose("has an evaluation, but no model call. Export its spans too.")
    return found


def _evaluation(spans: list[Json], source: Source) -> tuple[float | None, str]:
    """The reward and its reason, from the evaluation that is named for one, or the only one."""
    results = {}
    for span in sorted(spans, key=lambda span: span["start"]):
        for fields in (span["attributes"], *span["events"]):
            result = under(fields, "gen_ai.evaluation")
            if isinstance(result, dict) and isinstance(result.get("score"), dict):
                results[column_name(str(result.get("name")))] = result
    only = [name for name in results if len(results) == 1 and not _HIGH_IS_BAD.search(name)]
    if not (result := first(results, *REWARD_NAMES, *only)):
        if results:
            lose("has evaluations, but none that is plainly its reward. Name one of them reward.")
        return None, ""
    reward = _VERDICTS.get(str(result["score"].get("label")).lower())
    try:
        reward = source.reward(result["score"].get("value")) if reward is None else reward
    except InputError:
        lose("has a score that is off the scale, so others may be misread. Give --scale.")
    return reward, str(result.get("explanation") or "")


def offered_tools(attributes: Json) -> list[Json] | None:
    for name in _TOOL_LISTS:
        if listed := under(attributes, name):
            return chat_tools(listed)
    if listed := under(attributes, "llm.tools"):
        return chat_tools([_definition(each["tool"]) for each in listed])
    # These two are the request's other settings, from pydantic-ai and from OpenInference.
    for name in ("model_request_parameters", "llm.invocation_parameters"):
        if isinstance(settings := under(attributes, name), dict):
            lists = (settings.get(key) or () for key in ("tools", "function_tools", "output_tools"))
            return chat_tools([tool for each in lists for tool in each] or None)
    return None


def _definition(tool: Json) -> Any:
    """OpenInference's schema is either a whole definition, or only that of the arguments."""
    schema = unless_hidden(decoded(tool.get("json_schema"))) or {}
    if isinstance(schema, dict) and (
        (tool.get("name") and not schema.keys() & {"name", "function", "toolSpec"})
        or "properties" in schema
        or schema.get("type") == "object"
    ):
        return {"name": schema.get("title"), **tool, "parameters": schema or None}
    return schema


def called_id(attributes: Json) -> str:
    names = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
    return str(first(attributes, *names) or "")


def _kinds(attributes: Json) -> set[str]:
    return {str(attributes.get(name)).lower() for name in (*_KINDS, "llm.request.type")}


def _is_model_call(attributes: Json) -> bool:
    return not _kinds(attributes).isdisjoint(_MODEL_CALLS)


def _node(node: Node, span: Json, caller: Json) -> Node:
    """`caller` has the attributes of the span around this one, if it has no other model call."""
    # Logfire once kept the events in an attribute.
    listed = decoded(span["attributes"].get("events"))
    events = [*span["events"], *(listed if isinstance(listed, list) else ())]
    events = [event for event in events if isinstance(event, dict)]
    attributes = dict(span["attributes"])
    for event in events:
        attributes = {n: v for n, v in event.items() if n.startswith("gen_ai.")} | attributes
    kinds = _kinds(attributes)
    is_named_tool = first(attributes, "gen_ai.tool.name", "ai.toolCall.name")
    is_unmarked_tool = kinds == {"none"} and (
        is_named_tool or span["name"].startswith("execute_tool ")
    )
    if kinds & {"execute_tool", "tool"} or is_unmarked_tool:
        return node._replace(run=_run(span, attributes, events))
    if kinds & {"embeddings", "embedding"}:
        return node
    return _model_call(node, attributes, events, span.get("is_cut", False), caller)


def _run(span: Json, attributes: Json, events: list[Json]) -> ToolRun:
    name = first(attributes, "gen_ai.tool.name", "tool.name", "ai.toolCall.name")
    name = name or attributes.get("traceloop.entity.name")
    arguments = first(
        attributes,
        *("gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args", "tool_arguments"),
        *("ai.toolCall.args", "input.value", "traceloop.entity.input"),
    )
    result = first(
        attributes,
        *("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response", "tool_response"),
        *("ai.toolCall.result", "output.value", "traceloop.entity.output"),
    )
    for event in events:
        if event.get("event.name") == "gen_ai.tool.message" and arguments is None:
            arguments = event.get("content")
        elif event.get("event.name") == "gen_ai.choice" and result is None:
            result = _blocks(event.get("message"))
    name = name or span["name"].removeprefix("execute_tool ")
    return tool_run(name, called_id(attributes), arguments, result, span["error"])


def _model_call(
    node: Node, attributes: Json, events: list[Json], is_cut: bool, caller: Json
) -> Node:
    """With its request and response, each from the first convention that has it."""
    raw = attributes if _is_model_call(attributes) else {}
    response = (is_cut and _whole(raw, "output.value")) or _response(attributes, events, raw)
    # These two take an attribute for each field of each message, and so meet an SDK's limit.
    listed = _openinference(under(attributes, "llm.input_messages"), "user")
    listed = listed or _indexed(under(attributes, "gen_ai.prompt"), "user")
    opening = [each for each in listed[:1] if each["role"] == "system"]
    request = _whole(attributes, "gen_ai.input.messages")
    if not response and _kinds(attributes) & {"chain", "agent"}:
        listed = opening  # LangChain's other spans have the first message of their input here.
    if (listed or is_cut) and not request:
        whole = _whole(raw, "input.value")
        request = whole if len(_messages_in(whole)) > (0 if is_cut else len(listed)) else None
    if is_cut and (listed or raw):
        # A graph's node has the same messages, but perhaps for the instructions.
        if not request and len(state := _messages_in(caller.get("input.value"))) >= len(listed) - 1:
            added = [each for each in _messages_in(caller.get("output.value")) if each not in state]
            request, response = state, added or response
        if not (request and response):
            lose(f"lost messages to the limit on a span's attributes. Raise {_COUNT_LIMIT}.")
        if listed and not request:
            # Some SDKs drop the oldest, and some the newest. The message at the cut is not whole.
            has_start = first(
                attributes, "llm.input_messages.0.message.role", "gen_ai.prompt.0.role"
            )
            listed = listed[:-1] if has_start else listed[1:]
            node = node._replace(cut=Cut("end" if has_start else "start", node.start))
    request = (
        request
        or listed
        or ("gen_ai.prompt" in attributes and _whole(attributes, "gen_ai.prompt"))
        or list(_event_messages(events))
        or _whole(attributes, "ai.prompt.messages")
        or _whole(attributes, "gcp.vertex.agent.llm_request")
        or _whole(raw, "input.value")
    )
    asked, replied, tools = read_exchange(request or None, response or None)
    asked = with_system(asked, decoded(attributes.get("gen_ai.system_instructions")))
    if not any(message["role"] in POLICY_ROLES for message in asked):
        asked = with_system(asked, opening)
    offered = offered_tools(attributes)
    tools = united(offered, tools) if is_cut else offered or tools
    return node._replace(exchange=Exchange(asked, replied, tools))


def _response(attributes: Json, events: list[Json], raw: Json) -> Any:
    # Each output message of these conventions is one choice, and only the first was used.
    return (
        _first_choice(_whole(attributes, "gen_ai.output.messages"))
        or _openinference(under(attributes, "llm.output_messages"), "assistant")
        or _first_choice(_indexed(under(attributes, "gen_ai.completion"), "assistant"))
        or _whole(attributes, "gen_ai.completion")
        or _event_choice(events)
        or ("ai.prompt.messages" in attributes and _vercel_reply(attributes))
        or _whole(attributes, "gcp.vertex.agent.llm_response")
        or _whole(raw, "output.value")
    )


def _messages_in(payload: Any) -> list[Any]:
    """Its messages, if it holds nothing else in their place."""
    match body := body_of(payload):
        case [{"update": update}, *_] | {"update": update}:  # LangGraph's Command.
            body = update
    history = [] if isinstance(body, str) else history_of(body)
    return history if all(map(is_message, history)) else []


def _whole(attributes: Json, name: str) -> Any:
    value = unless_hidden(under(attributes, name))
    if isinstance(value, str) and value.startswith(('[{"', '{"')):
        lose(f"has {name} cut short. Raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT.")
        return None
    return value


def _first_choice(messages: Any) -> Any:
    """Some tracers list the pieces of one reply here, or a whole run with its tools' results."""
    is_choices = isinstance(messages, list) and all(
        isinstance(each, dict) and each.get("finish_reason") in ("stop", "length")
        for each in messages
    )
    return messages[:1] if is_choices else messages


def _vercel_reply(attributes: Json) -> Json:
    text = first(attributes, "ai.response.text", "ai.response.object")
    calls = under(attributes, "ai.response.toolCalls")
    return {"role": "assistant", "content": text, "tool_calls": calls} if text or calls else {}


def _openinference(listed: Any, role: str) -> list[Json]:
    messages = []
    for message in (each["message"] for each in listed or ()):
        contents = [{"type": "text", **c["message_content"]} for c in message.get("contents", ())]
        calls = [each["tool_call"] for each in message.get("tool_calls", ())]
        if name := message.get("function_call_name"):
            calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
        # A call among the contents only marks its place in the text.
        contents = [part for part in contents if not (calls and part["type"] == "tool_use")]
        speaker = "tool" if message.get("tool_call_id") else message.get("role", role)
        content = contents or message.get("content")
        messages.append(_message({**message, "content": content, "tool_calls": calls}, speaker))
    return messages


def _indexed(listed: Any, role: str) -> list[Json]:
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        return []
    return [_message(message, message.get("role") or role) for message in listed]


def _event_messages(events: list[Json]) -> Iterator[Json]:
    for event in events:
        if role := _MESSAGE_EVENTS.get(event.get("event.name", "")):
            yield _message({"tool_call_id": event.get("id"), **event}, role)


def _event_choice(events: list[Json]) -> Json | None:
    for event in events:
        if event.get("event.name") == "gen_ai.choice":
            message = decoded(event.get("message"))
            if not (
                isinstance(message, dict) and message.keys() & {"role", "content", "tool_calls"}
            ):
                message = {"content": event.get("message") or event.get("content")}
            return _message({"tool_calls": event.get("tool_calls"), **message}, "assistant")
    return None


def _message(fields: Json, role: str) -> Json:
    content = first(fields, "content", "parts")
    blocks = _blocks(content)
    is_plain_result = role == "tool" and not holds_results(blocks)
    return {
        "role": role,
        "content": content if is_plain_result else blocks,
        "tool_calls": [decoded(call) for call in decoded(fields.get("tool_calls")) or ()],
        **{n: fields.get(n) for n in ("tool_call_id", "name", "function_call", "finish_reason")},
    }


def _blocks(content: Any) -> Any:
    """An attribute can hold only text, so a list of parts is written as JSON."""
    parts = decoded(content)
    if not isinstance(parts, list) or not all(isinstance(part, dict) for part in parts):
        return content
    return parts if any(classified(part)[0] for part in parts) else content
