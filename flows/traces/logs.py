"""Reading logs: tau-bench, tau2-bench, Harbor ATIF, JSONL of messages, and our own proxy's."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from papergraft.errors import InputError
from papergraft.flows.stats.trials import UNIT, Scale, read_reward
from papergraft.flows.traces import harbor
from papergraft.flows.traces.proxy_steps import ProxySteps
from papergraft.flows.traces.shapes import UnknownShape, chat_messages, chat_tools
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Call, Json, Message
from papergraft.helpers.text import column_name, read_text

MAX_BYTES = 1024 * 2**20


@dataclass
class Logs:
    traces: dict[str, Trace] = field(default_factory=dict)  # By file and episode.
    skipped: list[str] = field(default_factory=list)  # Files in a folder, each with its reason.


class LogRecord(NamedTuple):
    fields: Json  # With names in lower_snake_case.
    file: Path
    where: str
    scale: Scale


class Format(NamedTuple):
    name: str
    matches: Callable[[Json], bool]
    read: Callable[[LogRecord], dict[str, Trace]]  # By where each episode is within the record.


def read_logs(paths: Sequence[Path], scale: Scale = UNIT) -> Logs:
    """A bad file is an error if it was named, and is skipped if it was only found in a folder."""
    logs, seen, steps = Logs(), set(), ProxySteps()
    for path in paths:
        inside = (p for p in path.rglob("*") if p.suffix.lower() in (".json", ".jsonl"))
        for file in sorted(filter(harbor.is_own_episode, inside)) if path.is_dir() else [path]:
            if file.resolve() in seen:
                continue
            seen.add(file.resolve())
            try:
                logs.traces |= _read(file, steps, scale)
            except InputError as error:
                if file is path:
                    raise
                logs.skipped.append(str(error))
    logs.traces |= steps.conversations()
    if not logs.traces:
        raise InputError(
            " ".join([*logs.skipped[:1], f"Found no episodes. Name {_format_names()}."])
        )
    return logs


def _read(file: Path, steps: ProxySteps, scale: Scale) -> dict[str, Trace]:
    traces = {}
    for where, record in _records(file):
        try:
            if steps.take(record, where):
                continue
            for place, trace in _episodes(record, file, where, scale).items():
                trace.episode()
                traces[f"{where}{place}"] = trace
        except UnknownShape as shape:
            raise InputError(
                f"{where} has {shape}, which we cannot read. Write its messages as OpenAI's chat "
                "completions, Anthropic's Messages or OpenTelemetry do."
            ) from None
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            detail = f"{type(error).__name__}: {str(error).splitlines()[0][:80]}"
            raise InputError(
                f"{where} has a malformed episode ({detail}). Fix or remove it."
            ) from None
    return traces


def _records(file: Path) -> Iterator[tuple[str, Any]]:
    text, position, line = read_text(file, MAX_BYTES), 0, 1
    decoder = json.JSONDecoder()
    while (start := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
        line += text.count("\n", position, start)
        try:
            record, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file} is not valid JSON, and may be cut short: {error}.") from None
        if isinstance(record, list):
            yield from ((f"{file}, item {n}", item) for n, item in enumerate(record, 1))
        else:
            single = "\n" in text[start:position]
            yield str(file) if single else f"{file}, line {line}", record
        line += text.count("\n", start, position)


def _episodes(record: Any, file: Path, where: str, scale: Scale) -> dict[str, Trace]:
    fields = {column_name(k): v for k, v in record.items()} if isinstance(record, dict) else {}
    for each in FORMATS:
        if each.matches(fields):
            return each.read(LogRecord(fields, file, where, scale))
    raise InputError(f"{file} is in no format that we read. We read {_format_names()}.")


def _format_names() -> str:
    return ", ".join([*(each.name for each in FORMATS), "or the proxy's log"])


def _tau2_results(record: LogRecord) -> dict[str, Trace]:
    return {
        f", task {s['task_id']}, trial {s.get('trial')}, id {s.get('id')}": _tau2(s, record.fields)
        for s in record.fields["simulations"]
    }


def _atif(record: LogRecord) -> dict[str, Trace]:
    trace = harbor.read_trial(record.fields, record.file)
    reward = read_reward(trace.reward, record.where, record.scale)
    return {"": trace.model_copy(update={"reward": reward})}


def _messages(record: LogRecord) -> dict[str, Trace]:
    fields, names = record.fields, ("reward", "score", "success", "passed")
    written = next((fields[name] for name in names if name in fields), None)
    messages = chat_messages(fields["messages"], fields.get("system"))
    reward = read_reward(written, record.where, record.scale)
    return {"": Trace(messages=messages, tools=chat_tools(fields.get("tools")), reward=reward)}


def _tau(record: Json) -> Trace:
    info = record.get("info") or {}
    actions = (info.get("task") or {}).get("actions", ())
    return Trace(
        messages=record["traj"],
        # The benchmark writes a zero when the run itself raised.
        reward=None if "error" in info else record["reward"],
        error=str(info.get("error", "")),
        out_of_steps="reward_info" in info and info["reward_info"] is None,
        expected=[{"name": action["name"], "arguments": action["kwargs"]} for action in actions],
    )


def _tau2(simulation: Json, results: Json) -> Trace:
    environment = (results.get("info") or {}).get("environment_info") or {}
    messages = [Message("system", environment.get("policy") or "")]
    for data in simulation["messages"]:
        for turn in data.get("tool_messages") or [data]:
            text = turn.get("content") or ""
            made = turn.get("tool_calls") or () if turn["role"] == "assistant" else ()
            if turn.get("error") and not Message("tool", text).failed:
                text = f"Error: {text}"
            # The simulated user has tools of its own, which the agent does not see.
            if turn.get("requestor") != "user" and (text or turn["role"] != "user"):
                calls = tuple(Call(c["name"], c["arguments"], c.get("id") or "") for c in made)
                messages.append(Message(turn["role"], text, calls, turn.get("id") or ""))
    graded, ending = simulation.get("reward_info") or {}, simulation.get("termination_reason")
    actions = [check["action"] for check in graded.get("action_checks") or ()]
    return Trace(
        messages=[message.to_json() for message in messages],
        reward=None if ending == "infrastructure_error" else graded.get("reward"),
        out_of_steps=ending in ("max_steps", "timeout"),
        expected=[_compared(a) for a in actions if a.get("requestor") != "user"],
    )


def _compared(action: Json) -> Json:
    names = action["arguments"] if action.get("compare_args") is None else action["compare_args"]
    return {"name": action["name"], "arguments": {n: action["arguments"].get(n) for n in names}}


FORMATS = (
    Format("tau2-bench results", lambda fields: "simulations" in fields, _tau2_results),
    Format("tau-bench results", lambda fields: "traj" in fields, lambda r: {"": _tau(r.fields)}),
    Format("a Harbor ATIF trajectory or job folder", harbor.is_trajectory, _atif),
    Format('JSONL with "messages" on each line', lambda fields: "messages" in fields, _messages),
)
