"""The spans of tools, which hold the results that no later request to the model shows."""

import json
from typing import Any, NamedTuple

from papergraft.flows.traces.readers.parts import (
    call_of,
    decoded,
    first,
    text_of,
    tool_result,
    unless_hidden,
)
from papergraft.harness import Call, Json

_ENVELOPE = {"content", "isError", "is_error", "structuredContent", "_meta", "meta"}


class ToolRun(NamedTuple):
    call: Call
    output: str
    failed: bool

    def result(self, call_id: str) -> Json:
        return tool_result(self.output, call_id, self.failed, self.call.name)


def tool_run(name: str, call_id: str, arguments: Any, output: Any, error: str) -> ToolRun:
    arguments, failed = unless_hidden(decoded(arguments)), bool(error)
    if arguments is not None and not isinstance(arguments, dict):
        arguments = {"input": arguments}
    held = decoded(output)
    if isinstance(held, dict) and held.get("type") == "tool" and isinstance(held.get("data"), dict):
        held = held["data"]
    # LangChain wraps a result in a message, and MCP in an envelope.
    if isinstance(held, dict) and "content" in held:
        is_envelope = held.keys() <= _ENVELOPE and isinstance(held["content"], list)
        if is_envelope or "tool_call_id" in held:
            output, call_id = held["content"], call_id or held.get("tool_call_id") or ""
            failed = failed or bool(first(held, "isError", "is_error"))
            failed = failed or held.get("status") == "error"
    call = Call.from_json(call_of({"id": call_id, "name": name, "arguments": arguments}))
    return ToolRun(call, text_of(output) or error, failed)


def match_runs(calls: list[Call], runs: list[ToolRun]) -> dict[int, int]:
    """For each call that ran, by position, its run. Both lists are in the order of time."""
    called_ids = {call.id for call in calls}
    matched: dict[int, int] = {}
    for key in (_by_id, _by_arguments, _by_name):
        taken = set(matched.values())
        free: dict[str, list[int]] = {}
        for number, run in enumerate(runs):
            is_for_another = key is not _by_id and run.call.id and run.call.id in called_ids
            if number not in taken and not is_for_another:
                free.setdefault(key(run.call), []).append(number)
        for place, call in enumerate(calls):
            if place not in matched and key(call) and free.get(key(call)):
                matched[place] = free[key(call)].pop(0)
    return matched


def _by_id(call: Call) -> str:
    return call.id


def _by_arguments(call: Call) -> str:
    # Some tracers put the arguments under "input".
    inner = call.arguments.get("input")
    arguments = inner if isinstance(inner, dict) and len(call.arguments) == 1 else call.arguments
    return f"{call.name} {json.dumps(arguments, sort_keys=True)}"


def _by_name(call: Call) -> str:
    return call.name
