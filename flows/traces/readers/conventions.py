"""What a span says, in OpenTelemetry's GenAI conventions, old and new, and in OpenInference."""

from collections.abc import Iterator
from typing import Any

from papergraft.flows.traces.formats import Found, Source
from papergraft.flows.traces.readers.definitions import chat_tools
from papergraft.flows.traces.readers.parts import UnknownShape, classified, decoded, first
from papergraft.flows.traces.readers.payloads import Exchange, read_exchange
from papergraft.flows.traces.readers.shapes import holds_results, with_system
from papergraft.flows.traces.readers.spans import under
from papergraft.flows.traces.readers.stitching import Node, stitched
from papergraft.flows.traces.readers.tool_runs import ToolRun, tool_run
from papergraft.harness import Json

_KINDS = ("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind")
_MODEL_CALLS = ("chat", "text_completion", "generate_content", "completion", "llm")
_MESSAGE_EVENTS = {
    f"gen_ai.{role}.message": role for role in ("system", "developer", "user", "assistant", "tool")
}
_TOOL_LISTS = ("gen_ai.tool.definitions", "llm.request.functions", "ai.prompt.tools")


def join_spans(pieces: list[Json], source: Source) -> Found:
    spans = {piece["id"]: piece for piece in pieces if "attributes" in piece}
    for logged in (piece for piece in pieces if "attributes" not in piece):
        alone: Json = {"parent": None, "name": "", "start": 0, "attributes": {}, "error": ""}
        span = spans.setdefault(logged["id"], {**alone, "id": logged["id"], "events": []})
        span["events"] += logged["events"]
    nodes = [_node(span) for span in spans.values()]
    found = stitched(nodes)
    if not found and any(_is_model_call(span["attributes"]) for span in spans.values()):
        source.notes.append(
            f"{source.where} has model calls, but not their messages. Have the tracer keep them, "
            "as with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT."
        )
    return found


def offered_tools(attributes: Json) -> list[Json] | None:
    for name in _TOOL_LISTS:
        if listed := under(attributes, name):
            return chat_tools(listed)
    if listed := under(attributes, "llm.tools"):
        return chat_tools([each["tool"]["json_schema"] for each in listed])
    # These two are the request's other settings, from pydantic-ai and from OpenInference.
    for name in ("model_request_parameters", "llm.invocation_parameters"):
        if isinstance(settings := under(attributes, name), dict):
            lists = (settings.get(key) or () for key in ("tools", "function_tools", "output_tools"))
            return chat_tools([tool for each in lists for tool in each] or None)
    return None


def called_id(attributes: Json) -> str:
    names = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
    return str(first(attributes, *names) or "")


def _kinds(attributes: Json) -> set[str]:
    return {str(attributes.get(name)).lower() for name in (*_KINDS, "llm.request.type")}


def _is_model_call(attributes: Json) -> bool:
    return not _kinds(attributes).isdisjoint(_MODEL_CALLS)


def _node(span: Json) -> Node:
    # Logfire once kept the events in an attribute.
    listed = decoded(span["attributes"].get("events"))
    events = [*span["events"], *(listed if isinstance(listed, list) else ())]
    events = [event for event in events if isinstance(event, dict)]
    attributes = dict(span["attributes"])
    for event in events:
        attributes = {n: v for n, v in event.items() if n.startswith("gen_ai.")} | attributes
    node = Node(span["id"], span["parent"], span["start"], span["error"])
    kinds = _kinds(attributes)
    is_unmarked_tool = kinds == {"none"} and first(
        attributes, "gen_ai.tool.name", "ai.toolCall.name"
    )
    if kinds & {"execute_tool", "tool"} or is_unmarked_tool:
        return node._replace(run=_run(span, attributes, events))
    if kinds & {"embeddings", "embedding"}:
        return node
    request, response = _payloads(attributes, events)
    asked, replied, tools = read_exchange(request, response)
    system = decoded(attributes.get("gen_ai.system_instructions"))
    exchange = Exchange(with_system(asked, system), replied, offered_tools(attributes) or tools)
    return node._replace(exchange=exchange)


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


def _payloads(attributes: Json, events: list[Json]) -> tuple[Any, Any]:
    """The request and the response, each from the first convention that has it."""
    is_model_call = _is_model_call(attributes)
    request = (
        _whole(attributes, "gen_ai.input.messages")
        or _openinference(under(attributes, "llm.input_messages"), "user")
        or _indexed(under(attributes, "gen_ai.prompt"), "user")
        or list(_event_messages(events))
        or _whole(attributes, "ai.prompt.messages")
        or _whole(attributes, "gcp.vertex.agent.llm_request")
        or (is_model_call and attributes.get("input.value"))
    )
    # Each output message of these conventions is one choice, and only the first was used.
    response = (
        _first_choice(_whole(attributes, "gen_ai.output.messages"))
        or _openinference(under(attributes, "llm.output_messages"), "assistant")
        or _first_choice(_indexed(under(attributes, "gen_ai.completion"), "assistant"))
        or _event_choice(events)
        or ("ai.prompt.messages" in attributes and _vercel_reply(attributes))
        or _whole(attributes, "gcp.vertex.agent.llm_response")
        or (is_model_call and attributes.get("output.value"))
    )
    return request or None, response or None


def _whole(attributes: Json, name: str) -> Any:
    value = under(attributes, name)
    if isinstance(value, str) and value.startswith(("[{", '{"')):
        raise UnknownShape(f"{name} cut short, as OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT does")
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


def _indexed(listed: Any, role: str) -> Any:
    if isinstance(listed, dict) and listed.keys() <= {"name", "version"}:
        return None  # It names a template.
    if not isinstance(listed, list):
        return listed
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
