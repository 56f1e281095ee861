"""OpenTelemetry's spans in one form, from OTLP's JSON or from the flat JSON of SDKs and stores."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from papergraft.flows.traces.readers.parts import decoded, first
from papergraft.harness import Json

_BATCHES = ("resource_spans", "batches", "resource_logs")
_SCOPES = (
    *("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans"),
    *("scopeLogs", "scope_logs"),
)
# Under these names is the user's own data, whose field names are not part of an attribute's.
_DATA = ("arguments", "args", "result", "value", "json_schema", "parameters", "content", "message")
_INDEXED = ("llm.input_messages", "llm.output_messages", "llm.tools")


def is_spans(fields: Json) -> bool:
    if any(isinstance(fields.get(name), list) for name in _BATCHES):
        return True
    has_ids = "context_span_id" in fields or "span_id" in {*fields, *_context(fields)}
    return has_ids and any(name.startswith(("attributes", "span_attributes")) for name in fields)


def span_pieces(record: Json) -> Iterator[tuple[str, Json]]:
    """Each span, by its trace. A log record comes as a span that has only that event."""
    batches = first(record, "resourceSpans", "resourceLogs", *_BATCHES)
    if batches is None:
        yield _span(record)
    for batch in batches or ():
        for scope in first(batch, *_SCOPES) or ():
            yield from map(_span, scope.get("spans") or ())
            yield from map(_span, first(scope, "logRecords", "log_records") or ())


def seconds(time: Any) -> float:
    """Only the order matters, so a number may be in any unit."""
    if time is None or str(time).replace(".", "", 1).isdecimal():
        return float(time or 0)
    moment = datetime.fromisoformat(time)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def under(attributes: Json, prefix: str) -> Any:
    """The attribute, or else the lists and objects that the names below it spell out."""
    if prefix in attributes:
        return decoded(attributes[prefix])
    tree: Json = {}
    for name, value in attributes.items():
        if name.startswith(f"{prefix}."):
            *path, last = name.removeprefix(f"{prefix}.").split(".")
            branch = tree
            for step in path:
                branch = branch.setdefault(step, {})
            branch[last] = value
    return _with_lists(tree) or None


def _with_lists(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    if numbers := sorted(filter(str.isdecimal, tree), key=int):
        return [_with_lists(tree[number]) for number in numbers]
    return {
        name: v if name in ("arguments", "content") else _with_lists(v) for name, v in tree.items()
    }


def _context(record: Json) -> Json:
    return context if isinstance(context := record.get("context"), dict) else {}


def _span(written: Json) -> tuple[str, Json]:
    fields = {**written, **_context(written)}
    attributes = _attributes(first(fields, "attributes", "span_attributes", "SpanAttributes"))
    # Phoenix exports a column for each attribute, and one for the kind.
    columns = {n.removeprefix("attributes."): v for n, v in fields.items() if "attributes." in n}
    attributes |= _attributes(columns)
    if kind := fields.get("span_kind"):
        attributes.setdefault("openinference.span.kind", kind)
    start = first(fields, "startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")
    span = {
        "id": first(fields, "spanId", "span_id", "context.span_id", "SpanId"),
        "parent": first(fields, "parentSpanId", "parent_span_id", "parent_id", "ParentSpanId"),
        "name": fields.get("name") or "",
        "start": seconds(start or fields.get("Timestamp")),
        "attributes": attributes,
        "events": [_event(event) for event in first(fields, "events", "span_events") or ()],
    }
    if "body" in fields or "eventName" in fields or "event.name" in attributes:
        span = {"id": span["id"], "events": [_event(fields)]}
    else:
        span["error"] = _error(fields, span)
    trace = first(fields, "traceId", "trace_id", "context.trace_id", "TraceId")
    return f", trace {trace}", span


def _event(event: Json) -> Json:
    attributes = _attributes(event.get("attributes"))
    body = decoded(_plain(event.get("body")) or attributes.get("gen_ai.event.content"))
    name = first(event, "name", "event_name", "eventName") or attributes.get("event.name")
    return {**attributes, **(body if isinstance(body, dict) else {}), "event.name": name}


def _error(fields: Json, span: Json) -> str:
    status = fields.get("status")
    status = status if isinstance(status, dict) else {"code": status or fields.get("status_code")}
    code = str(first(status, "code", "status_code")).upper()
    kind = span["attributes"].get("error.type")
    if not (kind or code == "2" or code.endswith("ERROR")):
        return ""
    raised = (event.get("exception.message") for event in span["events"])
    stated = first(status, "message", "description") or fields.get("status_message")
    return str(stated or next(filter(None, raised), None) or kind or "the span failed")


def _attributes(written: Any) -> Json:
    written = decoded(written) or {}
    if isinstance(written, list):
        written = {pair["key"]: _plain(pair.get("value")) for pair in written}
    return {path: leaf for name, value in written.items() for path, leaf in _flat(name, value)}


def _flat(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Some stores nest attributes at each dot of their names."""
    is_indexed = name.startswith(_INDEXED)
    is_data = name.rpartition(".")[2] in _DATA and not (is_indexed and name.endswith(".message"))
    if isinstance(value, dict) and not is_data:
        for inner, each in value.items():
            yield from _flat(f"{name}.{inner}", each)
    elif isinstance(value, list) and is_indexed and not is_data:
        for number, each in enumerate(value):
            yield from _flat(f"{name}.{number}", each)
    elif value is not None:
        yield name, value


def _plain(value: Any) -> Any:
    """OTLP wraps each value in the name of its type."""
    if not isinstance(value, dict) or len(value) > 1:
        return value
    for name, inner in value.items():
        if name in ("arrayValue", "array_value"):
            return [_plain(each) for each in inner.get("values", ())]
        if name in ("kvlistValue", "kvlist_value"):
            return {pair["key"]: _plain(pair.get("value")) for pair in inner.get("values", ())}
        if name in ("intValue", "int_value"):
            return int(inner)
        return inner if name.endswith(("Value", "_value")) else value
    return None
