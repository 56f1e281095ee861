"""A harness in its own sandbox, seen from outside. Its model calls are limited again here."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from papergraft.config import Limits, ModelConfig
from papergraft.harness import Json, Message, Profile
from papergraft.harness.bundle import Bundle
from papergraft.harness.continuity import FOLLOWED
from papergraft.harness.contracts import CORRECTOR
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


class SandboxedHarness:
    def __init__(self, box: Sandbox, profile: Profile, limits: Limits) -> None:
        self._box, self._profile, self._limits = box, profile, limits
        self.state: Any = FOLLOWED
        self.seconds = 0.0  # Spent in modules.

    def load(self, bundle: Bundle) -> None:
        """Build the modules afresh."""
        entries = [entry.for_sandbox() for entry in bundle.entries]
        body = {"entries": entries, "profile": asdict(self._profile)}
        self._box.call("load", body, self._limits.step_seconds)

    def forget(self) -> None:
        """Start another conversation."""
        self.state = FOLLOWED

    def step(self, request: Json, model: Model) -> Json:
        """The next assistant message. Raises GuestFault if the harness misbehaves."""
        calls = 0

        def guarded(asked: Any) -> Json:
            nonlocal calls
            if (calls := calls + 1) > self._profile.max_calls:
                raise GuestFault(f"it called the model over {self._profile.max_calls} times a step")
            return model(permitted(asked, request, self._profile))

        body = {"request": request, "state": self.state}
        done = self._box.call("step", body, self._limits.step_seconds, {"model": guarded})
        self.seconds += self._box.seconds_used()
        match done:
            case {"message": {"role": "assistant"} as message, "state": state}:
                self.state = state
                return readable(message)
        raise GuestFault("it did not return an assistant message")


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
    for name in asked.keys() - _HARNESS_FIELDS:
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
