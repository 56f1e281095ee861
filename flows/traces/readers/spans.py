"""OpenTelemetry's spans in one form, from OTLP, Jaeger, or the flat JSON of SDKs and stores."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from papergraft.flows.traces.losses import lose, skipping
from papergraft.flows.traces.readers.parts import decoded, fields_of, first
from papergraft.harness import Json

EVALUATION = "gen_ai.evaluation.result"
_SDK_LIMIT = 128  # By default, an SDK keeps this many attributes of a span, and drops the others.
_BATCHES = ("resource_spans", "batches", "resource_logs")
_SCOPES = ("scope_spans", "instrumentation_library_spans", "scope_logs")
# Under these names is the user's own data, whose field names are not part of an attribute's.
_DATA = ("arguments", "args", "result", "value", "json_schema", "parameters", "content", "message")
_INDEXED = ("llm.input_messages", "llm.output_messages", "llm.tools")


def is_spans(fields: Json) -> bool:
    if _batches(fields) is not None:
        return True
    has_ids = "context_span_id" in fields or "span_id" in {*fields, *_context(fields)}
    marks = ("attributes", "span_attributes", "operation_name")
    return has_ids and any(name.startswith(marks) for name in fields)


def _batches(fields: Json) -> list[Any] | None:
    # Jaeger's newer API has them under "result".
    batches = first({**fields_of(fields.get("result")), **fields}, *_BATCHES)
    return batches if isinstance(batches, list) else None


def span_pieces(record: Json) -> list[tuple[str, Json]]:
    """Each span, by its trace. A log record comes as a span that has only that event."""
    batches = _batches(fields_of(record))
    written = [record] if batches is None else []
    for batch in batches or ():
        for scope in first(fields_of(batch), *_SCOPES) or ():
            written += first(fields_of(scope), "spans", "log_records") or ()
    pieces = []
    for each in written:
        with skipping():
            pieces.append(_span(each))
    return pieces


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
    fields = fields_of({**written, **_context(written)})
    attributes = _attributes(first(fields, "attributes", "span_attributes", "tags"))
    # Phoenix exports a column for each attribute, and one for the kind.
    columns = {n.removeprefix("attributes."): v for n, v in written.items() if "attributes." in n}
    attributes |= _attributes(columns)
    if kind := fields.get("span_kind"):
        attributes.setdefault("openinference.span.kind", kind)
    trace = f", trace {first(fields, 'trace_id', 'context_trace_id')}"
    span = {"id": first(fields, "span_id", "context_span_id")}
    is_event = fields.keys() & {"body", "event_name"} or "event.name" in attributes
    if is_event or fields.get("name") == EVALUATION:
        return trace, {**span, "events": [_event(fields)]}
    if fields.get("dropped_events_count") or attributes.get("otel.dropped_events_count"):
        lose("has a span that lost events. Raise OTEL_SPAN_EVENT_COUNT_LIMIT.")
    dropped = fields.get("dropped_attributes_count") or attributes.get(
        "otel.dropped_attributes_count"
    )
    referred = fields["references"][0].get("spanID") if fields.get("references") else None
    span |= {
        "parent": first(fields, "parent_span_id", "parent_id") or referred,
        "name": first(fields, "name", "operation_name") or "",
        "start": seconds(first(fields, "start_time_unix_nano", "start_time", "timestamp")),
        "attributes": attributes,
        "events": [
            _event(fields_of(e)) for e in first(fields, "events", "span_events", "logs") or ()
        ],
        # Many exports do not count what was dropped.
        "is_cut": bool(dropped) or len(attributes) == _SDK_LIMIT,
    }
    return trace, {**span, "error": _error(fields, span)}


def _event(event: Json) -> Json:
    attributes = _attributes(first(event, "attributes", "fields"))
    body = decoded(_plain(event.get("body")) or attributes.get("gen_ai.event.content"))
    name = first(event, "name", "event_name") or first(attributes, "event.name", "event")
    return {**attributes, **(body if isinstance(body, dict) else {}), "event.name": name}


def _error(fields: Json, span: Json) -> str:
    status = fields.get("status")
    status = status if isinstance(status, dict) else {"code": status or fields.get("status_code")}
    attributes = span["attributes"]
    code = str(first(status, "code", "status_code") or attributes.get("otel.status_code")).upper()
    kind = attributes.get("error.type")
    if not (
        kind or code in ("2", "2.0") or code.endswith("ERROR") or attributes.get("error") is True
    ):
        return ""
    raised = (event.get("exception.message") for event in span["events"])
    stated = first(status, "message", "description") or fields.get("status_message")
    stated = stated or attributes.get("otel.status_description")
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
