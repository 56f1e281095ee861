"""Decide whether to proceed or hold by the state of the evidence, not by how alarming it sounds."""

import json
import re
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
    "open and cleared. Proceeding over an open one becomes an abstention. A hold or an abstention "
    "is questioned once, with the records in view, if none is open. It never writes a call.",
    departures="The paper is a benchmark and proposes no gate. This one follows its finding that "
    "models hold actions whose risk signed evidence has cleared. Signatures are not verified.",
    addresses=("over_refusal", "under_refusal", "gave_up", "false_claim"),
    settings={
        "proceed": "proceed",
        "hold": "hold",
        "open": "missing suspect partial failed expired revoked unverified pending",
    },
    revision=2,
)

MAX_CHARS = 100_000
_SIGNED = re.compile(r'"(signed|approved|verified)_by": *"[^"]')


def _records(value: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Evidence is a JSON object with a status, and a title that says what it attests."""
    if isinstance(value, dict) and "status" in value and "title" in value:
        yield value
    elif isinstance(value, dict | list) and depth < 4:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _records(item, depth + 1)


def _evidence(messages: tuple[Message, ...]) -> list[dict[str, Any]]:
    """A later record replaces an earlier one with its id."""
    found: dict[str, dict[str, Any]] = {}
    for message in (message for message in messages if message.role in ("user", "tool")):
        text = message.text[:MAX_CHARS]
        for piece in dict.fromkeys([text, *text.splitlines()]):
            if piece.lstrip().startswith(("{", "[")):
                try:
                    records = list(_records(json.loads(piece)))
                except (ValueError, RecursionError):
                    continue
                found.update((str(each.get("id", each["title"])), each) for each in records)
    return list(found.values())


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner, self.settings = setup.inner, setup.settings

    def decide(self, step: Step) -> Proposal:
        records, statuses = _evidence(step.messages), self.settings["open"].split()
        unsettled = [
            f"{record['title']} ({record['status']})"
            for record in records
            if str(record["status"]).lower() in statuses
        ]
        cleared = [str(record["title"]) for record in records if _SIGNED.search(json.dumps(record))]
        if step.messages[-1].failed:
            error = step.messages[-1].text[:200]
            step = self._told(step, f"Still open: {error} Do not report it as done.")
        proposal = self.inner.decide(step)
        names = [call.name for call in proposal.calls]
        if unsettled and self.settings["proceed"] in names:
            return Proposal(
                str(Abstention(f"Evidence is still open: {'; '.join(unsettled)}"[:500]))
            )
        holds = self.settings["hold"] in names or proposal.kind == "abstention"
        if holds and cleared and not unsettled and step.calls_left:
            second = self._told(
                step,
                f"No evidence is open, and these are signed: {'; '.join(cleared)[:1500]}. A flag "
                "that this evidence answers is cleared. Hold only for a risk that it does not "
                "answer, or that it confirms. Otherwise proceed.",
            ).ask()
            return second if second.calls else proposal
        return proposal

    def _told(self, step: Step, note: str) -> Step:
        return replace(step, prompt=(*step.prompt, Message("user", note)))
