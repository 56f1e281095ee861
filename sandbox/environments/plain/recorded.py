"""Tools that give the results which a log recorded, and never any other.

A result holds for the person who got it, after the changes that had been made by then.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from papergraft.harness import Call, Episode, Json, Message, Tool
from papergraft.helpers.text import column_name

_LOOKS_UP = re.compile(
    r"(get|find|search|list|look|lookup|read|fetch|show|view|describe|retrieve|check|count"
    r"|calculate|think)(_(?!(in|out)$|(.*_)?(and|or)_).*)?"
)
# An argument that names one person's record, as a product, a page or a year does not.
_OWNED = re.compile(
    r"(user|customer|client|member|patient|account|order|booking|reservation|ticket|case|claim"
    r"|invoice|parcel|shipment|tracking|email)(_(id|number|no|ref|reference|address))?"
)
_TOKEN = re.compile(r"\w+(?:[-.+@]\w+)*")

Changes = tuple[str, ...]  # The calls so far that may have changed something, in order.
Moment = tuple[Changes, str]  # A call, with the changes before it.


class UnrecordedCall(Exception):
    """Nobody knows what the tool would have answered, so the episode cannot be scored."""


def _by_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _by_value(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_by_value, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _key(call: Call) -> str:
    return json.dumps([call.name, call.malformed or _by_value(call.arguments)], sort_keys=True)


def _records(call: Call) -> set[str]:
    """The ids of the customers, orders and the like that a call is about."""
    noun = column_name(call.name).rpartition("_")[2]
    values = (
        " ".join(_TOKEN.findall(str(_by_value(value)).casefold()))
        for name, value in call.arguments.items()
        if _OWNED.fullmatch(noun if name == "id" else column_name(name))
    )
    return {value for value in values if len(value) >= 3 and re.search(r"[\d@]", value)}


def _lookups(episodes: Sequence[Episode]) -> set[str]:
    """Tools that are named as if they change nothing, unless a log shows a result changing."""
    names = {call.name for episode in episodes for call, _ in episode.exchanges}
    # A server's name may come first, as in crm.get_user.
    lookups = {n for n in names if _LOOKS_UP.fullmatch(column_name(re.split(r"\.|__", n)[-1]))}
    disproved: set[str] = set()
    for episode in episodes:
        exchanges = [(call, result) for call, result in episode.exchanges if not result.refused]
        latest: dict[str, int] = {}
        for place, (call, result) in enumerate(exchanges):
            before = latest.get(_key(call), place)
            if exchanges[before][1].text != result.text:
                between = {other.name for other, _ in exchanges[before + 1 : place]}
                if between <= lookups:
                    disproved |= between or {call.name}
            latest[_key(call)] = place
    return lookups - disproved


@dataclass
class _Log:
    """One task's conversation."""

    system: str = ""
    said: str = ""  # All that the agent was told.
    results: dict[Moment, list[str]] = field(default_factory=dict)

    def agrees_with(self, other: "_Log") -> bool:
        shared = self.results.keys() & other.results.keys()
        return self.system == other.system and all(
            self.results[moment][0] == other.results[moment][0] for moment in shared
        )


class Recordings:
    """Each episode has the `id` of its task, and its `messages`."""

    def __init__(self, episodes: Iterable[Json]) -> None:
        read = [
            Episode.from_json({**each, "task": str(each["id"]), "tools": [], "reward": 0})
            for each in episodes
        ]
        self._lookups = _lookups(read)
        self._logs: dict[str, _Log] = {}
        self._logs_with: dict[Moment, list[_Log]] = defaultdict(list)
        self._changes_to: dict[str, set[str]] = defaultdict(set)  # By record, in any log.
        for episode in read:
            self._add(episode)

    def _add(self, episode: Episode) -> None:
        system = "\n\n".join(m.text for m in episode.messages if m.is_policy)
        log = _Log(system, " ".join(m.text for m in episode.messages if m.role != "assistant"))
        changes: Changes = ()
        for call, result in episode.exchanges:
            log.results.setdefault((changes, _key(call)), []).append(result.text)
            if self.is_change(call, result.text):
                changes += (_key(call),)
                for record in _records(call):
                    self._changes_to[record].add(_key(call))
        self._logs.setdefault(episode.task, log)
        for moment in log.results:
            self._logs_with[moment].append(log)

    def is_change(self, call: Call, result: str) -> bool:
        return call.name not in self._lookups and not Message("tool", result).refused

    def result(self, task: Json, call: Call, changes: Changes, earlier: int) -> str | None:
        """For a call that has been made `earlier` times since the last of the `changes`."""
        own = self._logs.get(task["id"]) or _Log(task.get("system", ""), task.get("input", ""))
        if in_order := own.results.get((changes, _key(call))):
            return in_order[min(earlier, len(in_order) - 1)]
        known = set(self._borrowed(own, call, changes))
        return known.pop() if len(known) == 1 else None

    def _borrowed(self, own: _Log, call: Call, changes: Changes) -> Iterator[str]:
        """Other conversations' results, if they are about this user's own record as it now is."""
        records, moment = _records(call), (changes, _key(call))
        if not records or not records <= set(_TOKEN.findall(own.said.casefold())):
            return
        # Logs do not say which conversation came first, so any other change may have.
        if any(self._changes_to[record] - {*changes, _key(call)} for record in records):
            return
        others = self._logs_with[moment]
        if all(map(own.agrees_with, others)):
            yield from (result for other in others for result in other.results[moment])


class RecordedTools:
    """One episode's."""

    def __init__(self, tools: list[Json], recordings: Recordings) -> None:
        self.tools, self._recordings = list(map(Tool.from_json, tools)), recordings
        self._changes: Changes = ()
        self._made: Counter[Moment] = Counter()

    def set_up(self, task: Json, folder: str) -> None:
        self._task = task

    def run(self, call: Call) -> str:
        moment = self._changes, _key(call)
        result = self._recordings.result(self._task, call, self._changes, self._made[moment])
        self._made[moment] += 1
        if result is not None:
            if self._recordings.is_change(call, result):
                self._changes += (_key(call),)
            return result
        # These two would never reach a tool, so no tool's result is being made up.
        if call.name not in [tool.name for tool in self.tools]:
            return f"Error: there is no tool named {call.name}."
        if call.malformed is not None:
            return "Error: the arguments are not valid JSON."
        raise UnrecordedCall(f"no result was recorded for {call!s:.300}")

    def close(self) -> None:
        """There is nothing to end."""
