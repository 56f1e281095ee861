"""Harbor's ATIF trajectories, and the trial folders that hold their rewards."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from papergraft.flows.traces.formats import Found, Source
from papergraft.flows.traces.readers.parts import ATTACHMENT_MARK
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Call, Json, Message
from papergraft.helpers.json_rows import parsed
from papergraft.helpers.text import read_text

MAX_BYTES = 200 * 2**20
MAX_CONTINUATIONS = 100


def is_trajectory(fields: Json) -> bool:
    return "steps" in fields and str(fields.get("schema_version")).startswith("ATIF")


def is_own_episode(file: Path) -> bool:
    """In a job folder only each trial's main trajectory is. The rest are its parts or results."""
    for trial in file.parents[:3]:
        if (main := trial / "agent/trajectory.json").is_file():
            return file == main
    return not (file.name in ("result.json", "config.json") and any(file.parent.glob("*/agent")))


def read_atif(fields: Json, source: Source) -> Found:
    trace = _trial(fields, source.file)
    return {"": trace.model_copy(update={"reward": source.reward(trace.reward)})}


def _trial(trajectory: Json, file: Path) -> Trace:
    tools = trajectory.get("agent", {}).get("tool_definitions")
    messages = list(_messages(trajectory["steps"]))
    for _ in range(MAX_CONTINUATIONS):
        name = trajectory.get("continued_trajectory_ref")
        if not name or not (part := file.with_name(Path(name).name)).is_file():
            break
        trajectory = parsed(read_text(part, MAX_BYTES), part)
        messages += _messages([s for s in trajectory["steps"] if not s.get("is_copied_context")])

    trial = file.absolute().parents[1] if file.absolute().parent.name == "agent" else None
    result = _stored(trial, "result.json") or {}
    rewards = (result.get("verifier_result") or {}).get("rewards") or {}
    reward = rewards.get("reward", min(rewards.values(), default=None))
    exception = (result.get("exception_info") or {}).get("exception_type", "")
    return Trace(
        messages=[message.to_json() for message in messages],
        tools=tools,
        reward=_stored(trial, "verifier/reward.txt") if reward is None else reward,
        error=exception,
        out_of_steps=bool(re.match("Agent.*Timeout", exception)),
    )


def _stored(trial: Path | None, name: str) -> Any:
    present = trial and (trial / name).is_file()
    return parsed(read_text(trial / name, MAX_BYTES) or "null", name) if trial and present else None


def _messages(steps: list[Json]) -> Iterator[Message]:
    for step in steps:
        calls = tuple(
            Call(call["function_name"], dict(call["arguments"]), call["tool_call_id"])
            for call in step.get("tool_calls") or ()
        )
        role = "assistant" if step["source"] == "agent" else step["source"]
        yield Message(role, _text(step.get("message")), calls)
        for result in (step.get("observation") or {}).get("results", ()):
            # Agents that send a batch of commands get one observation for them all.
            call_id = result.get("source_call_id") or (calls[-1].id if calls else "")
            yield Message("tool", _text(result.get("content")), call_id=call_id)


def _text(content: Any) -> str:
    message = Message.from_json({"role": "", "content": content})
    return "\n".join(filter(None, [message.text, *(ATTACHMENT_MARK for _ in message.attachments)]))
