"""Decide whether to proceed or hold by the state of the evidence, not by how alarming it sounds."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from papergraft.harness import Abstention, Card, Message, Proposal, Setup, Step, Workflow

CARD = Card(
    name="evidence_gate",
    slot="workflow",
    origin="library",
    paper_id="2608.12654",
    paper_title="SteerBench-Work: A Benchmark for Agent Steering at Action Boundaries",
    mechanism="An evidence-aware action gate: sorts the evidence records in the conversation into "
    "open and cleared. Proceeding over an open one becomes an abstention. It never questions a "
    "hold, and never writes a call.",
    departures="The paper is a benchmark and proposes no gate. This one knows that benchmark's "
    "records and tools, so it is a candidate only there. Only a tool's record can clear another.",
    addresses=("under_refusal", "false_claim"),
    settings={
        "proceed": "proceed",
        "hold": "hold",  # Unused. Stored configs may still set it.
        "open": "missing suspect partial failed expired revoked unverified pending rejected denied",
    },
    revision=3,
)

MAX_CHARS = 100_000


def _records(value: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Evidence is a JSON object with a status, and a title that says what it attests."""
    if isinstance(value, dict) and "status" in value and "title" in value:
        yield value
    elif isinstance(value, dict | list) and depth < 4:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _records(item, depth + 1)


def _evidence(message: Message) -> Iterator[dict[str, Any]]:
    text = message.text[:MAX_CHARS]
    for piece in dict.fromkeys([text, *text.splitlines()]):
        if piece.lstrip().startswith(("{", "[")):
            try:
                yield from _records(json.loads(piece))
            except (ValueError, RecursionError):
                continue


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner, self.settings = setup.inner, setup.settings

    def decide(self, step: Step) -> Proposal:
        if step.messages[-1].failed:
            note = f"Still open: {step.messages[-1].text[:200]} Do not report it as done."
            step = replace(step, prompt=(*step.prompt, Message("user", note)))
        proposal, unsettled = self.inner.decide(step), self._unsettled(step.messages)
        if unsettled and any(call.name == self.settings["proceed"] for call in proposal.calls):
            blocker = f"Evidence is still open: {'; '.join(unsettled)}"
            return Proposal(str(Abstention(blocker[:500])))
        return proposal

    def _unsettled(self, messages: tuple[Message, ...]) -> list[str]:
        """Anyone's record can raise a doubt. A user can type any record, so theirs clears none."""
        found: dict[str, str] = {}
        for message in (message for message in messages if message.role in ("user", "tool")):
            for record in _evidence(message):
                key = str(record.get("id", record["title"]))
                if str(record["status"]).lower() in self.settings["open"].split():
                    found[key] = f"{record['title']} ({record['status']})"
                elif message.role == "tool":
                    found.pop(key, None)
        return list(found.values())
