"""Langfuse's traces, from its download button, its API, or an export of observations."""

from collections.abc import Iterator
from typing import Any

from papergraft.flows.traces.formats import Found, Source
from papergraft.flows.traces.losses import lose, skipping
from papergraft.flows.traces.readers.conventions import called_id, offered_tools
from papergraft.flows.traces.readers.definitions import chat_tools
from papergraft.flows.traces.readers.parts import decoded, fields_of, first
from papergraft.flows.traces.readers.payloads import Exchange, read_exchange, system_of
from papergraft.flows.traces.readers.shapes import with_system
from papergraft.flows.traces.readers.spans import seconds
from papergraft.flows.traces.readers.stitching import Node, stitched
from papergraft.flows.traces.readers.tool_runs import tool_run
from papergraft.harness import Json
from papergraft.helpers.text import column_name

# LangSmith's exporter writes this in place of a history of several messages.
_LOST_HISTORY = {"content": "role"}


def is_langfuse(fields: Json) -> bool:
    is_trace = isinstance(fields.get("observations"), list) and bool(
        fields.keys() & {"trace", "id"}
    )
    is_observation = {"id", "trace_id", "type", "start_time"} <= fields.keys()
    return (is_trace or is_observation or _is_score(fields)) and "messages" not in fields


def _is_score(fields: Json) -> bool:
    return {"trace_id", "name", "value", "data_type"} <= fields.keys()


def trace_pieces(fields: Json) -> Iterator[tuple[str, Json]]:
    if "observations" not in fields:
        yield f", trace {fields['trace_id']}", {"score" if _is_score(fields) else "seen": fields}
        return
    trace = fields.get("trace") or fields
    key = f", trace {trace['id']}"
    yield key, {}
    # A list of traces has only the ids of these.
    for kind, listed in (
        ("seen", fields["observations"]),
        ("score", fields.get("scores") or trace.get("scores") or ()),
    ):
        for each in (each for each in listed if isinstance(each, dict)):
            yield key, {kind: fields_of(each)}


def join_observations(pieces: list[Json], source: Source) -> Found:
    observations = {piece["seen"].get("id"): piece["seen"] for piece in pieces if "seen" in piece}
    nodes = []
    for seen in observations.values():
        with skipping():
            nodes.append(_node(seen))
    # Other scores, such as toxicity, do not say whether the task was done.
    scores = {
        column_name(score["name"]): score.get("value")
        for score in (piece["score"] for piece in pieces if "score" in piece)
        if not score.get("observation_id")
    }
    if not (found := stitched(nodes, source.reward_among(scores))):
        lose("has no generation with messages. Export its observations too.")
    return found


def _node(seen: Json) -> Node:
    error = (seen.get("status_message") or "it failed") if seen.get("level") == "ERROR" else ""
    node = Node(seen["id"], seen.get("parent_observation_id"), seconds(seen["start_time"]), error)
    metadata = _object(seen.get("metadata"))
    attributes = _object(metadata.get("attributes"))
    given, output = decoded(seen.get("input")), seen.get("output")
    if seen["type"] == "TOOL":
        name = first(attributes, "gen_ai.tool.name", "tool.name") or seen["name"]
        given = attributes.get("gcp.vertex.agent.tool_call_args", given)
        output = attributes.get("gcp.vertex.agent.tool_response", output)
        return node._replace(run=tool_run(name, called_id(attributes), given, output, error))
    if seen["type"] != "GENERATION":
        # An agent's span may be the only one with its instructions.
        system = system_of(_object(given))
        instructions = with_system([], system if isinstance(system, str) else None)
        return node._replace(exchange=Exchange(instructions, [], None))
    asked, replied, tools = read_exchange(
        None if given == _LOST_HISTORY else given, None if error else output
    )
    listed = metadata.get("tools") or _object(seen.get("model_parameters")).get("tools")
    defined = [
        {"name": name, **_object(tool)}
        for name, tool in _object(seen.get("tool_definitions")).items()
    ]
    tools = tools or offered_tools(attributes) or chat_tools(listed or defined or None)
    return node._replace(exchange=Exchange(asked, replied, tools))


def _object(value: Any) -> Json:
    return fields if isinstance(fields := decoded(value), dict) else {}
