"""A harness in its own sandbox, seen from outside. Its model calls are limited again here."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from papergraft.apis.inner import kept_in
from papergraft.config import Limits, ModelConfig, Record
from papergraft.harness import Json, Message, Profile
from papergraft.harness.bundle import Bundle
from papergraft.harness.continuity import FOLLOWED
from papergraft.harness.contracts import CORRECTOR
from papergraft.harness.loop import PROBABILITY_FIELDS
from papergraft.sandbox.isolation.process import GuestFault, Sandbox
from papergraft.sandbox.isolation.spec import SandboxSpec

Model = Callable[[Json], Json]

_HARNESS_FIELDS = {"messages", "tools", "temperature", "grammar"}


def routed(task: Model, corrector: Model | None, config: ModelConfig | None) -> Model:
    """The task model, apart from what a module asks of the corrector."""

    def model(request: Json) -> Json:
        if corrector and config and request.get("model") == CORRECTOR:
            return corrector({**request, **config.request})
        return task(request)

    return model


def module_spec(limits: Limits, hidden: tuple[Path, ...]) -> SandboxSpec:
    return SandboxSpec("harness", limits.memory_mb, hidden=hidden)


class Change(Record):
    """What one module changed. It comes from the modules' own sandbox, so it proves nothing."""

    module: str
    part: str
    added: str
    removed: str


class SandboxedHarness:
    def __init__(self, box: Sandbox, profile: Profile, limits: Limits) -> None:
        self._box, self._profile, self._limits = box, profile, limits
        self.state: Any = FOLLOWED
        self.seconds = 0.0  # Spent in modules.
        self.notes_changes = False
        self.changes: list[Change] = []  # In the last step.
        self.acted: tuple[str, ...] = ()  # The modules that acted on the last step.
        self._names: dict[str, str] = {}  # Each module's in its role, by that on its card.

    def load(self, bundle: Bundle) -> None:
        """Build the modules afresh."""
        entries = [entry.for_sandbox() for entry in bundle.entries]
        self._names = dict(sorted((entry.card.name, entry.name) for entry in bundle.entries))
        body = {"entries": entries, "profile": asdict(self._profile)}
        self._box.call("load", body, self._limits.step_seconds)

    def forget(self) -> None:
        """Start another conversation."""
        self.state = FOLLOWED

    def step(self, request: Json, model: Model) -> Json:
        """The next assistant message. Raises GuestFault if the harness misbehaves."""
        guard = _Guard(request, model, self._profile)
        match self._call("step", guard):
            case {
                "message": {"role": "assistant"} as message,
                "state": state,
                "changes": notes,
                "acted": [*acted],
            }:
                self.state, self.changes = state, _changes(notes or [])
                self.acted = tuple(name for own, name in self._names.items() if own in acted)
                reply = readable(message)
                guard.known.remove_others({"messages": [reply]})
                return reply
        raise GuestFault("it did not return an assistant message")

    def final_request(self, request: Json, model: Model) -> Json | None:
        """The step's last call, for us to make. None if the step must be taken as a whole."""
        guard = _Guard(request, model, self._profile)
        match self._call("final_request", guard):
            case [None, *_]:
                return None
            case [asked, state, [*acted]] if (final := guard.checked(asked)).get(
                "model"
            ) != CORRECTOR:
                self.state = state
                self.acted = tuple(name for own, name in self._names.items() if own in acted)
                return final
        raise GuestFault("it did not return a request for the task model")

    def _call(self, name: str, guard: "_Guard") -> Any:
        body = {"request": guard.request, "state": self.state, "notes_changes": self.notes_changes}
        done = self._box.call(name, body, self._limits.step_seconds, {"model": guard.ask})
        self.seconds += self._box.seconds_used()
        return done


def _changes(notes: Any) -> list[Change]:
    try:
        return list(map(Change.model_validate, notes))
    except (ValueError, TypeError):
        raise GuestFault("it gave a malformed account of its changes") from None


class Known:
    """What is kept of another API goes back to it unread, so a module may repeat it and no more."""

    def __init__(self, request: Json) -> None:
        self._values: set[str] = set()
        self.add(request)

    def add(self, request: Json) -> None:
        self._values.update(json.dumps(holder[key]) for holder, key in kept_in(request))

    def remove_others(self, request: Json) -> None:
        for holder, key in kept_in(request):
            if json.dumps(holder[key]) not in self._values:
                del holder[key]


class _Guard:
    """The model, for one step."""

    def __init__(self, request: Json, model: Model, profile: Profile) -> None:
        self.request, self._model, self._profile = request, model, profile
        self.known, self._calls = Known(request), 0

    def checked(self, asked: Any) -> Json:
        self._calls += 1
        if self._calls > self._profile.max_calls:
            raise GuestFault(f"it called the model over {self._profile.max_calls} times a step")
        allowed = permitted(asked, self.request, self._profile)
        self.known.remove_others(allowed)
        return allowed

    def ask(self, asked: Any) -> Json:
        response = self._model(self.checked(asked))
        self.known.add({"messages": [response["choices"][0]["message"]]})
        return response


@contextmanager
def running(
    bundle: Bundle,
    profile: Profile,
    limits: Limits,
    hidden: tuple[Path, ...] = (),
    stop: threading.Event | None = None,
) -> Iterator[SandboxedHarness]:
    """The harness, loaded in a fresh sandbox."""
    with Sandbox(module_spec(limits, hidden), stop) as box:
        agent = SandboxedHarness(box, profile, limits)
        agent.load(bundle)
        yield agent


def readable(message: Any) -> Json:
    try:
        Message.from_json(message)
    except (LookupError, TypeError, AttributeError):
        raise GuestFault("it wrote a malformed message") from None
    return dict(message)


def permitted(asked: Any, original: Json, profile: Profile) -> Json:
    """The request, if it changes only what a harness may.

    Links, files and hosted tools would make the provider fetch things on a module's behalf, so
    only those in the caller's own request may pass.
    """
    if not isinstance(asked, dict) or not isinstance(asked.get("messages"), list):
        raise GuestFault("it sent a malformed model request")
    if profile.corrector and asked.get("model") == CORRECTOR:
        turns = map(Message.from_json, map(readable, asked["messages"]))
        return {"model": CORRECTOR, "messages": [Message(m.role, m.text).to_json() for m in turns]}
    if "grammar" in asked and "grammar" not in original and not profile.grammar:
        raise GuestFault("it sent a grammar to a model that takes none")
    fixed = {name: value for name, value in original.items() if name not in _HARNESS_FIELDS}
    allowed = PROBABILITY_FIELDS if profile.probabilities else {}
    for name in asked.keys() - _HARNESS_FIELDS:
        if name in allowed and asked[name] == allowed[name]:
            continue
        if name not in fixed or asked[name] != fixed[name]:
            raise GuestFault(f"it may not change the request's {name[:40]!r}")
    if parts := _other_than_text([*map(readable, asked["messages"])]):
        callers = _other_than_text(original["messages"])
        if not all(part in callers for part in parts):
            raise GuestFault("it may add only text to a request")
    tools = asked.get("tools", [])
    if not isinstance(tools, list) or not all(
        isinstance(tool, dict) and tool.get("type") == "function" for tool in tools
    ):
        raise GuestFault("it may offer only function tools")
    # Leaving out a limit on the reply's length would change it too.
    return {**{k: v for k, v in fixed.items() if "tool" not in k}, **asked}


def _other_than_text(messages: list[Json]) -> list[Json]:
    lists = (m["content"] for m in messages if isinstance(m.get("content"), list))
    return [part for parts in lists for part in parts if part.get("type") != "text"]
