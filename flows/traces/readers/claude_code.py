"""Claude Code's transcripts, and what it prints with `--output-format stream-json`."""

from collections.abc import Iterator

from papergraft.flows.traces.formats import Found, Source
from papergraft.flows.traces.losses import lose
from papergraft.flows.traces.readers.pairing import trace_of
from papergraft.flows.traces.readers.parts import first
from papergraft.flows.traces.readers.shapes import chat_messages, is_message, joined
from papergraft.harness import Json

_OPENINGS = ("summary", "file-history-snapshot")
# The program writes these in the user's name.
_NOT_TYPED = ("<local-command-", "<system-reminder>")


def is_claude_code(fields: Json) -> bool:
    if not isinstance(fields.get("type"), str) or "messages" in fields:
        return False
    if fields["type"] in ("user", "assistant"):
        return _is_turn(fields) and bool(fields.keys() & {"uuid", "session_id"})
    if is_message(fields):
        return {"uuid", "session_id", "subtype"} <= fields.keys()
    return fields["type"] in _OPENINGS or "session_id" in fields


def _is_turn(fields: Json) -> bool:
    return fields.get("type") in ("user", "assistant") and isinstance(fields.get("message"), dict)


def line_pieces(fields: Json) -> Iterator[tuple[str, Json]]:
    """Lines that are no turn are the program's bookkeeping, but may link one turn to the next."""
    turns: list[Json] = []
    error = ""
    if _is_turn(fields) and not fields.get("is_compact_summary"):
        message = fields["message"]
        turns = chat_messages([{"role": fields["type"], "content": message["content"]}])
        if message.get("model") == "<synthetic>":
            error = turns[0]["content"] if fields.get("is_api_error_message") else ""
            turns = []
    for turn in turns:
        is_added = fields.get("is_meta") or turn["content"].startswith(_NOT_TYPED)
        if turn["role"] == "user" and is_added:
            turn["role"] = "system"
    piece = {
        "id": fields.get("uuid"),
        "parent": fields.get("parent_uuid"),
        "is_side": bool(first(fields, "parent_tool_use_id", "is_sidechain")),
        "agent": first(fields, "parent_tool_use_id", "agent_id"),
        # A reply's thinking is on a line of its own, which says nothing.
        "turns": [t for t in turns if t["content"] or t["role"] == "tool" or "tool_calls" in t],
        "error": error,
        "out_of_steps": fields.get("subtype") == "error_max_turns",
    }
    yield "", piece


def join_lines(lines: list[Json], source: Source) -> Found:
    """The main conversation is an episode, and so is each subagent's."""
    threads: dict[str, list[Json]] = {}
    agents: dict[str | None, str | None] = {}
    seen: dict[str, list[Json]] = {}
    for line in lines:
        if line["id"] and seen.get(line["id"]) == line["turns"]:
            continue  # Resuming can write a line again.
        seen[line["id"]] = line["turns"]
        place = ""
        if line["is_side"]:
            # Older versions name no agent, so its first line stands for it.
            agent = agents[line["id"]] = line["agent"] or agents.get(line["parent"], line["id"])
            place = f", subagent {agent}"
        threads.setdefault(place, []).append(line)
    found = {}
    for place, thread in threads.items():
        messages = joined(turn for line in thread for turn in line["turns"])
        errors = [line["error"] for line in thread if line["turns"] or line["error"]]
        if any(message["role"] != "system" for message in messages):
            ran_out = any(line["out_of_steps"] for line in thread)
            found[place] = trace_of(messages, error=errors[-1], out_of_steps=ran_out)
    if not found:
        lose("has no messages as Claude Code writes them.")
    return found
