"""A trace from converted messages, in which each result names its call."""

import re
from typing import Any

from papergraft.flows.traces.readers.definitions import OPEN_ENDED, unchecked_tool, united
from papergraft.flows.traces.readers.parts import MISSING_MARK, tool_result
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Json


def trace_of(
    messages: list[Json],
    tools: list[Json] | None = None,
    reward: float | None = None,
    lists_every_tool: bool = True,
    **facts: Any,
) -> Trace:
    if tools and (not lists_every_tool or any(t["function"]["name"] in OPEN_ENDED for t in tools)):
        # Otherwise a call to a tool that is not listed would count as a call to no tool.
        called = (call["function"]["name"] for m in messages for call in m.get("tool_calls") or ())
        tools = united(tools, [unchecked_tool(name) for name in dict.fromkeys(called)])
    return Trace(messages=paired(messages), tools=tools, reward=reward, **facts)


def paired(messages: list[Json]) -> list[Json]:
    """Calls with no id get one. A result with none answers the first call that is still waiting."""
    answered = {message.get("tool_call_id") for message in messages}
    made = {call["id"] for message in messages for call in message.get("tool_calls") or ()} - {""}
    waiting: list[Json] = []
    mended = []
    for place, message in enumerate(messages):
        if written := message.get("tool_calls"):
            calls = [{**c, "id": c["id"] or f"call_{place}_{n}"} for n, c in enumerate(written)]
            message = {**message, "tool_calls": calls}
            waiting = [call for call in calls if call["id"] not in answered]
        elif message["role"] == "tool" and message["tool_call_id"] not in made:
            call = next((call for call in waiting if _may_answer(message, call)), None)
            if call:
                waiting.remove(call)
                message = {**message, "tool_call_id": call["id"]}
        mended.append(message)
    return mended


def unrecorded_after(messages: list[Json]) -> list[Json]:
    """What stands for the answers to the last reply, where the log has only the next reply."""
    if not messages or messages[-1]["role"] != "assistant":
        return []
    results = [tool_result(MISSING_MARK, c["id"]) for c in messages[-1].get("tool_calls") or ()]
    return results or [{"role": "user", "content": MISSING_MARK}]


def _may_answer(result: Json, call: Json) -> bool:
    if result.get("name") not in (None, call["function"]["name"]):
        return False
    # Some tracers log a Responses call under its item's id, and the result under the call's.
    is_made_up = re.fullmatch(r"fc_\w+|call_\d+_\d+", call["id"]) is not None
    return not result["tool_call_id"] or is_made_up
