"""Finding stored episodes, and putting one in the form in which it is read."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from typing import NamedTuple

from papergraft.apis.inner import MALFORMED
from papergraft.errors import InputError
from papergraft.flows.traces.detectors import MODES, detect
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Json, Message
from papergraft.harness.bundle import in_role
from papergraft.harness.changes import Passage, marked, passages_of
from papergraft.helpers.text import counted
from papergraft.ledger import DamagedFile, EpisodeFilter, EpisodeRow, Ledger
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.episodes.steps import LoggedStep, ModelCall, read_steps
from papergraft.sandbox.episodes.transcripts import role_of

OUTCOMES = ("solved", "failed", "crashed")
REPEATED_LINES = 20  # Fewer are shown again.
CONFIRM_NOTE = "This is a confirm task. Opening it counts as a use, so later gates are stricter."
AFRESH_NOTE = (
    "This is a confirm task. Running it counts as one more use, so later gates are stricter."
)
COUNTED = "counted"  # In the ledger's cache: the episodes whose running was recorded as that use.
SEARCHED = 3000  # The most episodes whose messages one search reads.
NO_STEPS = "An earlier version stored only its turns. To see its steps, run it afresh."


class Line(NamedTuple):
    mark: str  # "+" if it was added, "-" if it was removed, and otherwise a space.
    text: str


class Block(NamedTuple):
    """Some text with a title. `is_detail` is left folded, or out, until the reader asks."""

    title: str
    lines: list[Line]
    is_detail: bool = False


class Section(NamedTuple):
    title: str
    blocks: list[Block]


@dataclass(frozen=True)
class Episode:
    row: EpisodeRow
    result: Result
    transcript: Json
    steps: list[LoggedStep] | None
    expected: object

    @property
    def facts(self) -> dict[str, str]:
        row, result, usage = self.row, self.result, self.result.usage
        spent = (
            f"{counted(int(usage.get('calls', 0)), 'call')}, {usage.get('input_tokens', 0):,.0f} "
            f"tokens in, {usage.get('output_tokens', 0):,.0f} out, {result.seconds:.2f} s"
        )
        expected = self.expected
        facts = {
            "Task": f"{row.task} ({row.split})" if row.split else row.task,
            "Harness": row.harness_name,
            "Outcome": f"{row.status}, with a reward of {row.reward:g}",
            "Grader": result.reason,
            "Expected": expected if isinstance(expected, str) else _json(expected),
            "Error": result.error,
            "Signs": "; ".join(MODES[sign] for sign in signs_of(self) if sign in MODES),
            "Metrics": ", ".join(f"{name} {value:g}" for name, value in result.metrics.items()),
            "Spent": spent + (f", costing {result.cost:.4f}" if result.cost else ""),
            "Note": CONFIRM_NOTE if row.split == "confirm" else "",
        }
        return {name: text for name, text in facts.items() if text}

    def sections(self) -> Iterator[Section]:
        turns = list(map(Message.from_json, self.transcript["messages"]))
        blocks = [
            Block(
                in_role(turn.role, role_of(raw)), _plain(passages_of(turn)[0][1:]), turn.is_policy
            )
            for turn, raw in zip(turns, self.transcript["messages"], strict=True)
        ]
        yield Section("Turns", blocks)
        if self.steps is None:
            yield Section(NO_STEPS, [])
        earlier: dict[str, list[Line]] = {}
        for number, step in enumerate(self.steps or (), 1):
            blocks = [_without_repeats(block, earlier) for block in _blocks(step)]
            yield Section(f"Step {number}", blocks)

    def data(self) -> Json:
        steps = None if self.steps is None else [step.model_dump() for step in self.steps]
        known = {"result": self.result.model_dump(), "expected": self.expected, "steps": steps}
        return {**self.row.data(), **known, **self.transcript}


def _without_repeats(block: Block, earlier: dict[str, list[Line]]) -> Block:
    """Each request repeats the one before it, and a long episode must stay quick to open."""
    if not block.is_detail:
        return block
    pairs = zip(earlier.get(block.title, ()), block.lines, strict=False)
    same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    earlier[block.title] = block.lines
    if same < REPEATED_LINES:
        return block
    said = Line(" ", f"(The first {same:,} lines are as in the request before.)")
    return block._replace(lines=[said, *block.lines[same:]])


def _blocks(step: LoggedStep) -> Iterator[Block]:
    sent = _passages(step.request)
    yield Block("The agent sent", _plain([*chain(*sent)]), is_detail=True)
    for change in step.changes:
        lines = [Line("-", text) for text in change.removed.splitlines()]
        lines += [Line("+", text) for text in change.added.splitlines()]
        yield Block(f"{change.module} changed {change.part}", lines)
    for call in step.calls:
        yield from _call_blocks(call, sent)
    if step.reply and step.reply != (step.calls[-1].reply if step.calls else None):
        yield Block("The agent got", _plain(_message_lines(step.reply)[1:]))


def _call_blocks(call: ModelCall, sent: list[Passage]) -> Iterator[Block]:
    model = "The model" if call.role == "task" else f"The {call.role}"
    if (asked := _passages(call.request)) == sent:
        yield Block(f"{model} was sent the agent's request, unchanged", [])
    else:
        lines = [Line("+" if is_new else " ", text) for text, is_new in marked(sent, asked)]
        yield Block(f"{model} was really sent", lines, is_detail=True)
    if call.reply is None:
        yield Block(f"{model} gave no reply", [])
        return
    usage = f"{call.input_tokens:,} tokens in, {call.output_tokens:,} out, {call.seconds:.2f} s"
    yield Block(f"{model} replied ({usage})", _plain(_message_lines(call.reply)[1:]))


def _passages(request: Json) -> list[Passage]:
    """With the messages last, so that a later request starts as an earlier one does."""
    fields = {name: value for name, value in request.items() if name not in ("messages", "tools")}
    lines = [f"{name}: {_json(value)}" for name, value in sorted(fields.items())]
    lines += [f"tool: {_json(tool.get('function', tool))}" for tool in request["tools"]]
    return [tuple(lines), *map(_message_lines, request["messages"])]


def _message_lines(message: Json) -> Passage:
    try:
        return passages_of(Message.from_json(message))[0]
    except MALFORMED:  # A request that bypassed the harness can hold what no module could read.
        return f"[{message.get('role')}]", _json(message)


def _plain(lines: Sequence[str]) -> list[Line]:
    return [Line(" ", text) for text in lines]


def _json(value: object) -> str:
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def find_episode(ledger: Ledger, name: str) -> EpisodeRow:
    rows = ledger.episodes_starting(name.strip().lower()) if name.strip() else []
    if len(rows) != 1:
        problem = "Several episodes start with" if rows else "There is no episode"
        raise InputError(f"{problem} {name}. `papergraft episodes` lists their ids.")
    return rows[0]


def open_episode(ledger: Ledger, row: EpisodeRow) -> Episode:
    """A person who has read a confirm task can steer by it, so that is recorded as a use."""
    if row.split == "confirm" and not ledger.cached(f"{COUNTED}/{row.key}"):
        ledger.add_confirm_use(f"opened/{row.sweep}", [row.task])
    return read_episode(ledger, row)


def read_episode(ledger: Ledger, row: EpisodeRow) -> Episode:
    result, transcript, details = ledger.whole_episode(row.key)
    steps = read_steps(details["log"]) if details else None
    return Episode(row, Result(**result), transcript, steps, details.get("expected"))


def list_episodes(
    ledger: Ledger, wanted: EpisodeFilter, words: str = ""
) -> tuple[list[EpisodeRow], int]:
    """A page of those that match and have the `words` in a message, and how many there are."""
    if wanted.sign:
        if wanted.sign not in MODES:
            raise InputError(f"{wanted.sign} is not a sign. Use one of: {', '.join(MODES)}.")
        note_signs(ledger)
    if wanted.outcome not in ("", *OUTCOMES):
        raise InputError(f"{wanted.outcome} is not an outcome. Use: {', '.join(OUTCOMES)}.")
    if wanted.sweep and wanted.sweep > len(ledger.sweeps()):
        raise InputError(f"There is no sweep {wanted.sweep}. `papergraft status` lists them.")
    if not words:
        return ledger.find_episodes(wanted)
    if wanted.split == "confirm":
        raise InputError("Confirm tasks cannot be searched, as that would be a look at them all.")
    rows, total = ledger.find_episodes(replace(wanted, limit=SEARCHED, offset=0))
    if total > SEARCHED:
        raise InputError(
            f"A search reads up to {SEARCHED:,} episodes. Choose a sweep or an outcome."
        )
    found = [
        row for row in rows if any(words.casefold() in t.casefold() for t in texts_of(ledger, row))
    ]
    return found[wanted.offset :][: wanted.limit], len(found)


def texts_of(ledger: Ledger, row: EpisodeRow) -> list[str]:
    """Each turn's, with its calls, apart from the system prompt. A confirm task shows none."""
    with suppress(DamagedFile):
        if row.split != "confirm":
            turns = map(Message.from_json, ledger.transcript(row.key)["messages"])
            return [" ".join([t.text, *map(str, t.calls)]) for t in turns if not t.is_policy]
    return []


def note_signs(ledger: Ledger) -> None:
    """Find the signs of the episodes that are new, so that a filter need not read them."""
    for row in ledger.episodes_without_signs():
        try:
            ledger.set_signs(row.key, signs_of(read_episode(ledger, row)))
        except DamagedFile:
            ledger.set_signs(row.key, [])


def signs_of(episode: Episode) -> list[str]:
    if episode.result.status == "solved":
        return []
    return list(detect(Trace.of(episode.result, episode.transcript).answered_by(episode.expected)))


def latest_sweep(ledger: Ledger, number: int | None) -> int | None:
    """The one that was named, or else the last that finished."""
    finished = [row.id for row in ledger.sweeps() if row.state == "finished"]
    if number is not None and number not in finished:
        raise InputError(f"There is no finished sweep {number}. `papergraft status` lists them.")
    return number or max(finished, default=None)
