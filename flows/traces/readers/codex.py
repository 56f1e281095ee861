"""Codex's rollout files, whose conversation is in items of the Responses API."""

import re
from collections.abc import Iterator

from papergraft.flows.traces.formats import Found, Source
from papergraft.flows.traces.losses import lose
from papergraft.flows.traces.readers.definitions import chat_tools, united
from papergraft.flows.traces.readers.pairing import trace_of
from papergraft.flows.traces.readers.parts import decoded, first, tool_result
from papergraft.flows.traces.readers.shapes import chat_messages, is_message, joined, with_system
from papergraft.harness import Json

_LINES = ("session_meta", "response_item", "turn_context", "event_msg")
# The program writes these in the user's name.
_NOT_TYPED = (
    *("<environment_context>", "<user_instructions>", "# AGENTS.md instructions"),
    "<turn_aborted>",
)
_EXITED = re.compile(r"^Process exited with code -?[1-9]", re.M)


def is_codex(fields: Json) -> bool:
    return (fields.get("type") in _LINES and "payload" in fields) or _is_old_header(fields)


def _is_old_header(fields: Json) -> bool:
    """Early versions wrote this, and then items with no envelope."""
    return fields.keys() - {"git"} == {"id", "timestamp", "instructions"}


def line_pieces(fields: Json) -> Iterator[tuple[str, Json]]:
    """Events and compactions only repeat what the items say."""
    payload = fields.get("payload") or fields
    if fields.get("type") == "session_meta" or _is_old_header(fields):
        system = first(payload, "base_instructions", "instructions")
        tools = chat_tools(payload.get("dynamic_tools") or None)
        yield "", {"system": system, "tools": tools}
    elif fields.get("type") == "response_item" or is_message(fields):
        if payload.get("type") == "agent_message":  # From another agent.
            payload = {"role": "user", "content": payload["content"]}
        yield "", {"turns": [_mended(turn) for turn in chat_messages([payload])]}


def _mended(turn: Json) -> Json:
    if turn["role"] == "user" and turn["content"].lstrip().startswith(_NOT_TYPED):
        return {**turn, "role": "system"}
    if turn["role"] == "tool" and _has_failed(turn["content"]):
        return tool_result(turn["content"], turn["tool_call_id"], failed=True)
    return turn


def _has_failed(output: str) -> bool:
    if isinstance(result := decoded(output), dict) and isinstance(result.get("metadata"), dict):
        return bool(result["metadata"].get("exit_code"))
    return _EXITED.search(output.partition("\nOutput:")[0][:300]) is not None


def join_lines(lines: list[Json], source: Source) -> Found:
    messages = joined(turn for line in lines for turn in line.get("turns", ()))
    if not messages:
        lose("has no messages.")
        return {}
    tools = None
    for line in lines:
        tools = united(tools, line.get("tools"))
    system = next((line["system"] for line in lines if line.get("system")), None)
    # A rollout lists the tools that a client added, and not the program's own.
    return {"": trace_of(with_system(messages, system), tools, lists_every_tool=False)}
