"""Starting an episode from a point in another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from papergraft.harness import Json
from papergraft.sandbox.states import fingerprint
from papergraft.sandbox.world import WorldFault


@dataclass(frozen=True)
class Fork:
    history: list[Json]  # From the opening on, up to a turn of the agent's.
    trial: int  # The original's, whose simulated user this one shares.
    message: Json | None = None  # Sent in that turn, in place of the harness's own.
    snapshot: Any = None


def reach(fork: Fork, transcript: Json, call: Callable[..., Any]) -> None:
    """Bring a fresh world to the fork: from its snapshot, or else by replaying the agent."""
    messages = transcript["messages"]
    if fork.snapshot is not None:
        call("restore", {"snapshot": fork.snapshot, "messages": fork.history})
    else:
        for message in fork.history[len(messages) :]:
            if message["role"] == "assistant":
                messages += [message, *call("respond", message)]
        if list(map(fingerprint, messages)) != list(map(fingerprint, fork.history)):
            raise WorldFault(
                "it answered a replay differently, so the episode cannot fork. Make it repeatable, "
                "or give its session snapshot and restore."
            )
    messages[:] = fork.history
