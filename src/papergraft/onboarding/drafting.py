"""Drafting tasks, groups, a system prompt and tools from logged conversations. No model is used."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from typing import Any

from papergraft.flows.traces.readers.parts import ATTACHMENT_MARK, MISSING_MARK
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Json, Message, Tool
from papergraft.harness.bundle import digest
from papergraft.harness.messages import EXAMPLES_KEY
from papergraft.sandbox.environments import Split, Task, is_question
from papergraft.sandbox.episodes.conversations import fingerprint
from papergraft.sandbox.tasks.conversations import PLAY_THEM, task_row
from papergraft.sandbox.tasks.loading import assign_splits
from papergraft.sandbox.tasks.requests import request_in, without_numbers

FEWEST_SHARING = (
    5  # Conversations that must open alike before that counts as the agent's own doing.
)
# An e-mail address, or a word of at least six letters and digits that is no date or amount.
_IDENTIFIER = re.compile(r"[\w.+-]+@[\w-]+\.\w+|\b(?=\w*\d)\w{6,}\b")
_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


@dataclass(frozen=True)
class Conversation:
    system: str
    examples: tuple[Message, ...]  # The turns that the agent puts before every request.
    turns: tuple[Message, ...]
    row: Json
    trace: Trace

    @property
    def has_later_instructions(self) -> bool:
        messages = self.trace.episode().messages
        return any(m.is_policy and m.text not in self.system for m in messages)

    @property
    def recorded(self) -> Json:
        opening = [Message("system", self.system)] if self.system else []
        return {"id": self.row["id"], "messages": [m.to_json() for m in (*opening, *self.turns)]}


def conversations(traces: Sequence[Trace], left_out: Counter[str]) -> list[Conversation]:
    """Those that a task can stand for. The others are counted in `left_out`, by the reason."""
    parts = [_split_policy(trace) for trace in traces]
    shared = _shared_openings([turns for _, turns in parts])
    found = []
    for trace, (system, turns), count in zip(traces, parts, shared, strict=True):
        own, messages = turns[count:], trace.episode().messages
        if any(m.attachments or ATTACHMENT_MARK in m.text for m in messages):
            left_out["with a picture or another attachment, which a task cannot hold"] += 1
        elif any(MISSING_MARK in m.text for m in messages):
            left_out["with text that the tracer did not keep"] += 1
        elif (row := task_row(own)) and any(turn.role == "assistant" for turn in own):
            found.append(Conversation(system, turns[:count], own, row, trace))
        else:
            left_out["in which no user asked, or the agent never answered"] += 1
    return found


def told_apart(found: Sequence[Conversation], prompts: Mapping[str, str]) -> list[Conversation]:
    """The same words under another system prompt are another task, with an id of its own.

    `prompts` has the system prompt of each id that is already taken.
    """
    taken, named = dict(prompts), []
    for each in found:
        name = each.row["id"]
        if taken.setdefault(name, each.system) != each.system:
            name = f"t{digest([name, each.system])[:11]}"
        named.append(replace(each, row={**each.row, "id": name}))
    return named


def _split_policy(trace: Trace) -> tuple[str, tuple[Message, ...]]:
    messages = trace.episode().messages
    policy = [message.text for message in takewhile(lambda m: m.is_policy, messages)]
    plain = (Message(m.role, m.text, m.calls, m.call_id) for m in messages if not m.is_policy)
    return "\n\n".join(policy), tuple(plain)


def _shared_openings(histories: Sequence[Sequence[Message]]) -> list[int]:
    """How many opening turns of each are the same in most of them, up to a turn of the user's."""

    def openings(turns: Sequence[Message]) -> Iterator[tuple[int, int]]:
        so_far = 0
        for number, turn in enumerate(turns):
            # A turn that answers the agent's question is part of a real conversation.
            if turn.role == "user" and not (number and is_question(turns[number - 1])):
                yield number, so_far
            so_far = hash((so_far, fingerprint(turn.to_json())))

    places = [list(openings(turns)) for turns in histories]
    counts = Counter(mark for each in places for _, mark in each)
    needed = max(FEWEST_SHARING, len(histories) / 2)
    return [max((n for n, mark in each if counts[mark] >= needed), default=0) for each in places]


def tools_of(found: Sequence[Conversation]) -> tuple[list[Json], list[str]]:
    """Each tool's schema, and the names of those that had to be guessed from their calls."""
    declared = {
        Tool.from_json(tool).name: tool for each in found for tool in each.trace.tools or ()
    }
    used: dict[str, list[Json]] = defaultdict(list)
    for each in (each for each in found if not each.trace.tools):
        # A call that failed may be to a tool that does not exist.
        for call, result in each.trace.episode().exchanges:
            if call.name not in declared and call.malformed is None and not result.failed:
                used[call.name].append(call.arguments)
    guessed = [Tool(name, "", _schema(used[name])).to_json() for name in sorted(used)]
    tools = [*declared.values(), *guessed]
    if tools and (examples := _examples(found)):
        tools[0] = {**tools[0], EXAMPLES_KEY: examples}
    return tools, sorted(used)


def _examples(found: Sequence[Conversation]) -> list[list[Json]]:
    turns = max((each.examples for each in found), key=len)
    examples: list[list[Json]] = []
    for turn in turns:
        if turn.role == "user":
            examples.append([])
        if examples:
            examples[-1].append(turn.to_json())
    return examples


def _schema(values: list[Any]) -> Json:
    """The narrowest plain schema that all these values fit."""
    kinds = {_TYPES[type(value)] for value in values if value is not None}
    kinds -= {"integer"} if "number" in kinds else set()
    if len(kinds) != 1:
        return {}
    [kind] = kinds
    present = [value for value in values if value is not None]
    if kind == "array":
        return {"type": kind, "items": _schema([item for each in present for item in each])}
    if kind != "object":
        return {"type": kind}
    names = list(dict.fromkeys(name for each in present for name in each))
    properties = {n: _schema([each[n] for each in present if n in each]) for n in names}
    required = [name for name in names if all(name in each for each in present)]
    return {"type": kind, "properties": properties, "required": required}


def new_tasks(
    found: Sequence[Conversation], known: Sequence[Task], shares: Mapping[Split, float]
) -> list[Task]:
    """The tasks that are not yet `known`, each with a group and a split. No known task moves."""
    placed = {task.id: task for task in assign_splits(known, shares)}
    rows = {each.row["id"]: each.row for each in found if each.row["id"] not in placed}
    fresh = [Task(name, {k: v for k, v in row.items() if k != "id"}) for name, row in rows.items()]
    looked_up = {name for each in found for name in _in_calls(each.turns)}
    tasks = [*placed.values(), *fresh]
    # With no splits named, this only joins groups. A group's split is then settled below.
    unplaced = [replace(task, data=_as_drafted(task.data), split=None) for task in tasks]
    linked = chain(_about_the_same(unplaced, looked_up), _asking_the_same(unplaced, found))
    groups = defaultdict(list)
    for task in assign_splits(unplaced, shares, linked=linked):
        groups[task.group].append(task)
    added = []
    for members in groups.values():
        homes = {(placed[t.id].group, placed[t.id].split) for t in members if t.id in placed}
        # A task that would tie two splits together could only be added by moving one.
        if len({split for _, split in homes}) <= 1:
            group, split = min(homes, default=(members[0].group, members[0].split))
            added += [replace(t, group=group, split=split) for t in members if t.id in rows]
    return sorted(added, key=lambda task: task.id)


def _as_drafted(row: Json) -> Json:
    """A fresh task has no prompt of its own yet, and must still match a known one that has."""
    return {name: value for name, value in row.items() if name not in ("system", "earlier_turns")}


def _asking_the_same(
    tasks: Sequence[Task], found: Sequence[Conversation]
) -> Iterator[tuple[Task, Task]]:
    """Tasks that differ only in greetings, signatures, and numbers that the agent never used."""
    calls = " ".join(str(call) for each in found for turn in each.turns for call in turn.calls)
    used = set(re.findall(r"\w[\w-]*", calls.casefold()))
    first: dict[tuple[str, ...], Task] = {}
    for task in tasks:
        later = str(task.data.get("user_brief", "")).removesuffix(PLAY_THEM).split("\n- ")
        asked = [without_numbers(request_in(text), used) for text in (task.data["input"], *later)]
        yield first.setdefault(tuple(asked), task), task


def _in_calls(turns: Iterable[Message]) -> list[str]:
    written = json.dumps([call.arguments for turn in turns for call in turn.calls])
    return _IDENTIFIER.findall(written.casefold())


def _about_the_same(tasks: Sequence[Task], looked_up: set[str]) -> Iterator[tuple[Task, Task]]:
    """Tasks that name one customer or order give away each other's answers."""
    naming: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        said = f"{task.data['input']} {task.data.get('user_brief', '')}".casefold()
        for name in looked_up.intersection(_IDENTIFIER.findall(said)):
            naming[name].append(task)
    # What very many name, such as a product, says nothing about any one of them.
    most = max(12, len(tasks) // 10)
    for members in naming.values():
        if len(members) <= most:
            yield from ((members[0], other) for other in members[1:])
