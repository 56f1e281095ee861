"""Each change in the team's words: what it does, what it is worth, and an example to open."""

import difflib
from collections.abc import Iterator
from typing import NamedTuple

from papergraft.flows.candidates.editable import without_secrets
from papergraft.flows.report.decision import Command
from papergraft.flows.report.wording import measured
from papergraft.flows.stages.s4_implement.records import WrittenEdit
from papergraft.flows.stages.s4_implement.shortlist import Candidate
from papergraft.flows.stages.s7_promote.contributions import REMOVALS, Contribution
from papergraft.flows.sweep.results import SweepResult
from papergraft.flows.traces.detectors import MODES

MOST_KINDS = 6


class Change(NamedTuple):
    title: str
    does: str
    paper_id: str = ""
    paper_title: str = ""
    worth: str = ""
    failures: tuple[tuple[str, int, int], ...] = ()  # Each kind, without it and with it.
    example: Command | None = None
    diff: tuple[str, ...] = ()


def proposed_changes(result: SweepResult) -> Iterator[Change]:
    """With what was measured, if the finalist was promoted."""
    found = result.contributions.changes
    for candidate, _ in result.added:
        yield _with_figures(_module(candidate), found.get(candidate.name))
    for written, _ in result.edits:
        yield _with_figures(_edit(written), found.get(written.name))
    if gone := [name for name in result.removed if name not in found]:
        change = Change(f"Taking out {', '.join(gone)}", "The harness no longer has this.")
        yield _with_figures(change, found.get(REMOVALS))


def unconfirmed_changes(result: SweepResult) -> list[Change]:
    if not result.waiting:
        return []
    shortlist = result.waiting.shortlist
    return [*map(_module, shortlist.candidates), *map(_edit, shortlist.edits)]


def _module(candidate: Candidate) -> Change:
    card = candidate.card
    return Change(
        f"The module {candidate.name}", card.mechanism[:600], card.paper_id, card.paper_title[:200]
    )


def _edit(written: WrittenEdit) -> Change:
    edit = written.edit
    old, new = (without_secrets(text).splitlines() for text in (edit.old, edit.new))
    diff = tuple(line for line in difflib.ndiff(old, new) if line[0] in "+-")
    title = f"{written.name}, in {edit.file} ({edit.tokens:+,} tokens)"
    return Change(title, written.reason, written.paper_id, written.paper_title[:200], diff=diff)


def _with_figures(change: Change, found: Contribution | None) -> Change:
    if found is None:
        return change
    example = None
    if found.example:
        use = ". That uses a held-out task." if found.is_held_out else "."
        command = f"papergraft episodes {' '.join(found.example)}"
        example = Command("To see a task without it and with it, run", command, use)
    by_size = sorted(found.failures.items(), key=lambda pair: -abs(pair[1][0] - pair[1][1]))
    kinds = MODES | {"unexplained": "Failed in a way that no detector knows"}
    signs = [(kinds.get(sign, sign), *counts) for sign, counts in by_size[:MOST_KINDS]]
    gaps = [
        (f"On studied tasks: {text.partition('. ')[0]}", old, new) for text, old, new in found.gaps
    ]
    failures = (*signs, *gaps)
    return change._replace(worth=measured(found), failures=failures, example=example)
