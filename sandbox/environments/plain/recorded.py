"""Tools that give the results which a log recorded, and never any other."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from papergraft.harness import Call, Episode, Json, Tool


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


class Recordings:
    """Each episode has the `id` of its task, and its `messages`."""

    def __init__(self, episodes: Iterable[Json]) -> None:
        self._by_task: dict[tuple[str, str], list[str]] = {}
        self._anywhere: dict[str, set[str]] = defaultdict(set)
        for each in episodes:
            episode = Episode.from_json({**each, "task": "", "tools": [], "reward": 0})
            results = defaultdict(list)
            for call, result in episode.exchanges:
                results[_key(call)].append(result.text)
                self._anywhere[_key(call)].add(result.text)
            for key, in_order in results.items():
                self._by_task.setdefault((str(each["id"]), key), in_order)

    def result(self, task: str, call: Call, earlier: int) -> str | None:
        """For a call that has been made `earlier` times in this episode.

        Another task's recording serves only if every recording of that call agrees.
        """
        if in_order := self._by_task.get((task, _key(call))):
            return in_order[min(earlier, len(in_order) - 1)]
        known = self._anywhere.get(_key(call), set())
        return next(iter(known)) if len(known) == 1 else None


class RecordedTools:
    """One episode's."""

    def __init__(self, tools: list[Json], recordings: Recordings) -> None:
        self.tools, self._recordings = list(map(Tool.from_json, tools)), recordings
        self._made: Counter[str] = Counter()

    def set_up(self, task: Json, folder: str) -> None:
        self._task = task["id"]

    def run(self, call: Call) -> str:
        result = self._recordings.result(self._task, call, self._made[_key(call)])
        self._made[_key(call)] += 1
        if result is not None:
            return result
        # These two would never reach a tool, so no tool's result is being made up.
        if call.name not in [tool.name for tool in self.tools]:
            return f"Error: there is no tool named {call.name}."
        if call.malformed is not None:
            return "Error: the arguments are not valid JSON."
        raise UnrecordedCall(f"no result was recorded for {call!s:.300}")

    def close(self) -> None:
        """There is nothing to end."""
