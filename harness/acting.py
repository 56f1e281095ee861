"""Noting which modules act on a step: change its request or its reply, or call a model.

The loop sees all that passes between modules, so none has to say so itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from papergraft.harness.baseline import Baseline
from papergraft.harness.contracts import Offer, Proposal, Step
from papergraft.harness.messages import Json, Message


@dataclass
class _Running:
    module: str  # Empty for the baseline.
    method: str
    is_first: bool
    step: Step
    given: Any
    # What it must return to have done nothing. None until it hands the step on.
    unchanged: Any = None


class Acting:
    """For one step."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self._running: list[_Running] = []

    def watch(
        self, module: str, is_first: bool, method: str, step: Step, run: Callable[[], Any]
    ) -> Any:
        """Run a module's method. One that `is_first` has only the baseline beneath it."""
        caller = self._running[-1] if self._running else None
        running = _Running(module, method, is_first, step, _given(step))
        is_handed_on = caller is not None and caller.method == method
        if caller and is_handed_on:
            decides_twice = method == "decide" and caller.unchanged is not None
            self._note(caller, decides_twice or running.given != caller.given)
        if module and is_first and method != "decide":
            # It may do the baseline's work itself, instead of handing the step on.
            running.unchanged = _comparable(getattr(Baseline(), method)(step))
        self._running.append(running)
        try:
            result = run()
        finally:
            self._running.pop()
        returned = _comparable(result)
        self._note(running, returned != running.unchanged)
        if caller and is_handed_on:
            caller.unchanged = returned
        return result

    def asked(self, messages: Sequence[Message], offer: Offer | None, sampling: Json) -> None:
        """Note a model call. A workflow's first is the baseline's, if it asks the same."""
        if self._running:
            caller = self._running[-1]
            is_due = caller.is_first and caller.method == "decide" and caller.unchanged is None
            is_same = (tuple(messages), offer) == (caller.step.prompt, caller.step.offer)
            self._note(caller, not is_due or not is_same or bool(sampling))

    def answered(self, reply: Proposal) -> None:
        if self._running:
            self._running[-1].unchanged = _comparable(reply)

    def _note(self, running: _Running, has_acted: bool) -> None:
        if has_acted and running.module:
            self.modules.add(running.module)


def _given(step: Step) -> list[Any]:
    parts = step.messages, step.tools, step.offer, step.evidence, step.skills, step.prompt
    return [*map(_comparable, parts), _comparable(step.proposal)]


def _comparable(value: Any) -> Any:
    """Calls become text, as their arguments can be changed in place, and 1 equals 1.0."""
    if isinstance(value, Proposal):
        return value.text, *map(str, value.calls)
    return tuple(value) if isinstance(value, list) else value
