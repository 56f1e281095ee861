"""The results of tau-bench and tau2-bench."""

from functools import lru_cache
from pathlib import Path

from papergraft.flows.traces.formats import Found, Source
from papergraft.flows.traces.losses import UnknownShape, skipping
from papergraft.flows.traces.readers.definitions import chat_tools
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Call, Json, Message
from papergraft.helpers.json_rows import parsed
from papergraft.helpers.text import read_text

MAX_BYTES = 200 * 2**20
# In a folder of results, this file describes the run, and that folder has a file for each episode.
RESULTS, SIMULATIONS = "results.json", "simulations"


def read_tau(fields: Json, source: Source) -> Found:
    info = fields.get("info") or {}
    actions = (info.get("task") or {}).get("actions", ())
    trace = Trace(
        messages=fields["traj"],
        # The benchmark writes a zero when the run itself raised.
        reward=None if "error" in info else fields["reward"],
        error=str(info.get("error", "")),
        out_of_steps="reward_info" in info and info["reward_info"] is None,
        expected=[{"name": action["name"], "arguments": action["kwargs"]} for action in actions],
    )
    return {"": trace}


def is_tau2(fields: Json) -> bool:
    is_results = "simulations" in fields or "simulation_index" in fields
    return is_results or {"task_id", "reward_info", "termination_reason"} <= fields.keys()


def read_tau2(fields: Json, source: Source) -> Found:
    if "termination_reason" in fields:
        results = source.file.absolute().parent.parent / RESULTS
        is_in_folder = source.file.absolute().parent.name == SIMULATIONS and results.is_file()
        environment = _described(results, results.stat().st_mtime_ns) if is_in_folder else {}
        return {"": _simulation(fields, environment)}
    environment, found = _environment(fields), {}
    for each in fields.get("simulations") or ():
        with skipping():
            place = f", task {each['task_id']}, trial {each.get('trial')}, id {each.get('id')}"
            found[place] = _simulation(each, environment)
    return found


def simulation_files(file: Path) -> list[Path]:
    """The episodes that belong to a results file, if they are in files of their own."""
    return sorted(file.parent.glob(f"{SIMULATIONS}/*.json")) if file.name == RESULTS else []


@lru_cache(maxsize=1)
def _described(results: Path, modified: int) -> Json:
    """The time is only there so that a changed file is read again."""
    return _environment(parsed(read_text(results, MAX_BYTES), results))


def _environment(results: Json) -> Json:
    return (results.get("info") or {}).get("environment_info") or {}


def _simulation(simulation: Json, environment: Json) -> Trace:
    if simulation.get("messages") is None and simulation.get("ticks"):
        raise UnknownShape("a voice simulation with ticks and no messages")
    messages = [Message("system", simulation.get("policy") or environment.get("policy") or "")]
    for data in simulation["messages"] or ():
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
    tools = [
        {"name": name, "description": tool.get("doc"), "parameters": tool.get("params")}
        for name, tool in (environment.get("tool_defs") or {}).items()
    ]
    return Trace(
        messages=[message.to_json() for message in messages],
        tools=chat_tools(tools or None),
        reward=None if ending == "infrastructure_error" else graded.get("reward"),
        out_of_steps=ending in ("max_steps", "timeout"),
        expected=[_compared(a) for a in actions if a.get("requestor") != "user"],
    )


def _compared(action: Json) -> Json:
    names = action["arguments"] if action.get("compare_args") is None else action["compare_args"]
    return {"name": action["name"], "arguments": {n: action["arguments"].get(n) for n in names}}
