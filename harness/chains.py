"""Turning entries into running modules, each checked against its slot's contract."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from types import CodeType, ModuleType
from typing import Any

from papergraft.harness.baseline import Baseline
from papergraft.harness.bundle import Entry
from papergraft.harness.calls import converted
from papergraft.harness.contracts import (
    Evidence,
    HarnessError,
    Offer,
    Proposal,
    Setup,
    Skill,
    Slot,
    Step,
)
from papergraft.harness.messages import Call, Message

METHODS: dict[Slot, tuple[str, ...]] = {
    "tools": ("offer", "act"),
    "memory": ("recall",),
    "skills": ("match",),
    "context": ("compose",),
    "workflow": ("decide",),
}
_RETURNS_ONE = {"offer": Offer, "act": Proposal, "decide": Proposal}
_RETURNS_MANY = {"recall": Evidence, "match": Skill, "compose": Message}


def import_entry(entry: Entry) -> ModuleType:
    """Run a module's source. Only do this inside the sandbox, or for a merged harness."""
    module = ModuleType(f"papergraft_module_{hash(entry.source):x}")
    sys.modules[module.__name__] = module  # Dataclasses look their module up by name.
    exec(_compiled(entry.source, entry.card.name), module.__dict__)
    return module


@lru_cache(maxsize=64)
def _compiled(source: str, name: str) -> CodeType:
    """The proxy builds its modules afresh for each request. Code alone can carry nothing over."""
    return compile(source, f"{name}.py", "exec")


def build_chain(entries: tuple[Entry, ...]) -> Any:
    """The outermost module of a slot, over the baseline."""
    inner: Any = _Bottom() if entries else Baseline()
    for position, entry in enumerate(entries):
        inner = _Link(entry, inner, position)
    return inner


def _watched(
    module: str, name: str, method: Callable[[Step], Any], position: int = 0
) -> Callable[[Step], Any]:
    def watched(step: Step) -> Any:
        run = partial(
            step._loop.acting.watch, module, not position, name, step, lambda: method(step)
        )
        changes = step._loop.changes
        return run() if changes is None else changes.watch(module, name, step, run)

    return watched


class _Bottom:
    """The baseline beneath a module, so that what it does is not put down to that module."""

    def __getattr__(self, name: str) -> Callable[[Step], Any]:
        return _watched("", name, getattr(Baseline(), name))


class _Link:
    """Hands a module its own state, and checks what it returns."""

    def __init__(self, entry: Entry, inner: Any, position: int) -> None:
        self._name = entry.card.name
        self._key = f"{entry.card.slot}.{position}.{self._name}"
        self._users_own = entry.card.origin == "files"
        imported = import_entry(entry)
        factory = getattr(imported, "Module", None)
        if not callable(factory):
            raise HarnessError(f"{self._name} must define a class named Module.")
        artifact = entry.artifact["data"] if entry.artifact else None
        try:
            module = factory(Setup(inner, entry.full_settings, artifact))
        except (TypeError, AttributeError) as error:
            if entry.artifact is None and hasattr(imported, "fit"):
                raise HarnessError(
                    f"{self._name} needs an artifact, and its entry in harness.toml names none. "
                    "Restore that file, or remove the entry and let a sweep fit the module."
                ) from error
            raise
        for name in METHODS[entry.card.slot]:
            if not callable(getattr(module, name, None)):
                raise HarnessError(f"{self._name} needs the method Module.{name}(step).")
            guarded = self._guard(name, getattr(module, name))
            setattr(self, name, _watched(self._name, name, guarded, position))

    def _guard(self, name: str, method: Callable[[Step], Any]) -> Callable[[Step], Any]:
        def guarded(step: Step) -> Any:
            result = method(replace(step, state=step._loop.states.setdefault(self._key, {})))
            if one := _RETURNS_ONE.get(name):
                if isinstance(result, one):
                    if isinstance(result, Proposal):
                        self._check_actions(step, result)
                    return result
                wanted = f"one {one.__name__}"
            else:
                many = _RETURNS_MANY[name]
                if isinstance(result, list | tuple) and all(isinstance(x, many) for x in result):
                    return tuple(result)
                wanted = f"a list or tuple of {many.__name__}"
            raise HarnessError(
                f"{self._name}.{name} must return {wanted}, not this {type(result).__name__}."
            )

        return guarded

    def _check_actions(self, step: Step, result: Proposal) -> None:
        """A module may respell a call, but what is done must be what the model wrote.

        What the user's own code makes of a call is the user's decision, and `check` reports it.
        """
        written = step._loop.written
        # A call to a module's own tool is that module's to resolve.
        private = {tool.name for tool in step.offer.tools} - {tool.name for tool in step.tools}
        exempt = self._users_own or any(call.name in private for call in step.proposal.calls)
        # One that it was handed is checked with the module that handed it on.
        for call in (call for call in result.calls if call not in step.proposal.calls):
            if not exempt and call not in written and not _is_written(call, step):
                raise HarnessError(
                    f"{self._name} sent a call to {call.name[:80]} that the model did not write. "
                    "Convert a value without loss, or ask the model again."
                )
            written.append(call)


def _is_written(call: Call, step: Step) -> bool:
    wanted = converted(call, step.tools)
    return any(
        converted(each, step.tools) == wanted or (each.malformed and each.name == call.name)
        for each in step._loop.written
    )
