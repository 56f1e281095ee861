"""What the HTML report reads from the ledger, beyond a sweep's story."""

from itertools import count, takewhile
from typing import NamedTuple

from papergraft.flows.audit.stage import Audit
from papergraft.flows.audit.traces import shortened
from papergraft.flows.history import Story
from papergraft.flows.records import Records
from papergraft.harness import Json, Message
from papergraft.ledger import Ledger

EACH_KIND, TURNS, TURN_CHARS = 3, 40, 1200


class Round(NamedTuple):
    harnesses: int
    rewards: list[float]


class Month(NamedTuple):
    sweep: int
    day: str
    solved: float  # The champion's share of evolve tasks.
    modules: list[str]
    gain: float | None
    fate: str


def rounds(ledger: Ledger, story: Story, generation: int) -> list[Round]:
    records = Records(ledger, story.sweep.id, generation)
    played = takewhile(bool, (records.get(f"round.{number}") for number in count(1)))
    found = (
        Round(len(runs), [r["reward"] for run in runs for r in run if r["reward"] is not None])
        for runs in played
    )
    return [each for each in found if each.rewards]


def months(ledger: Ledger, story: Story) -> list[Month]:
    found = []
    for row in ledger.sweeps()[: story.sweep.id]:
        if row.state == "finished":
            origin, audit, decision = (
                ledger.record(row.id, n) for n in ("origin", "audit", "promote")
            )
            solved = Audit(**audit).solved_share
            gate, fate = decision["gate"], (ledger.note(row.id, "publication") or {}).get("fate")
            outcome = fate or ("no change" if not gate or not gate["promote"] else "open")
            modules = list(origin["champion_modules"].values())
            found.append(
                Month(row.id, row.started[:10], solved, modules, gate and gate["gain"], outcome)
            )
    return found


def examples(ledger: Ledger, story: Story) -> Json:
    """Search tasks that the finalist fixed or broke. Nothing from confirm is ever shown."""
    pairs = ledger.record(story.sweep.id, "examples") or []
    kinds = {
        "Fixed": [pair for pair in pairs if pair[1]["reward"] > pair[0]["reward"]],
        "Broken": [pair for pair in pairs if pair[1]["reward"] < pair[0]["reward"]],
    }
    shown = [
        {"kind": kind, "sides": [{**side, "turns": _turns(ledger, side["key"])} for side in pair]}
        for kind, found in kinds.items()
        for pair in found[:EACH_KIND]
    ]
    return {"tasks": len(pairs), "counts": {k: len(v) for k, v in kinds.items()}, "shown": shown}


def _turns(ledger: Ledger, key: str) -> list[tuple[str, str]]:
    messages = map(Message.from_json, ledger.transcript(key)["messages"])
    turns = [
        (m.role, shortened("\n".join([m.text, *map(str, m.calls)]).strip(), TURN_CHARS))
        for m in messages
        if not m.is_policy
    ]
    if len(turns) > TURNS:
        turns[TURNS // 2 : -TURNS // 2] = [("cut", f"{len(turns) - TURNS} messages are left out.")]
    return turns
