"""The proxy's trace log, put together again as conversations, also across rotated files."""

from collections import Counter
from typing import Any

from papergraft.errors import InputError
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Json
from papergraft.proxy.tracelog import FORMAT, MARK
from papergraft.sandbox.episodes.conversations import answered, history_key


class ProxySteps:
    def __init__(self) -> None:
        self._steps: dict[str, tuple[str, str | None, Trace]] = {}

    def take(self, record: Any, where: str) -> bool:
        """Whether it is one of the proxy's lines."""
        if not isinstance(record, dict) or MARK not in record:
            return False
        if record[MARK] != FORMAT:
            raise InputError(f"{where} has format {record[MARK]}. Upgrade Papergraft to read it.")
        step = Trace(messages=record["messages"], tools=record["tools"], reward=None)
        step.episode()
        parent = record["parent"] and str(record["parent"])
        self._steps.setdefault(str(record["id"]), (where, parent, step))
        return True

    def conversations(self) -> dict[str, Trace]:
        """Each step that nothing followed ends one.

        After a restart, on another replica or with a new system prompt, a step names no parent and
        holds its whole history. It follows the step that ended with that history.
        """
        continued = {parent for _, parent, _ in self._steps.values()}
        resumed = Counter(
            history_key(asked[: answered(asked)])
            for _, parent, step in self._steps.values()
            if parent is None and answered(asked := step.messages[:-1])
        )
        found = {}
        for name, (where, _, last) in self._steps.items():
            if name not in continued:
                messages = self._history(name)
                if resumed[key := history_key(messages)]:
                    resumed[key] -= 1
                else:
                    found[where] = last.model_copy(update={"messages": messages})
        return found

    def _history(self, name: str | None) -> list[Json]:
        steps: dict[str, Trace] = {}
        while name in self._steps and name not in steps:
            _, parent, steps[name] = self._steps[name]
            name = parent
        return [message for step in reversed(steps.values()) for message in step.messages]
