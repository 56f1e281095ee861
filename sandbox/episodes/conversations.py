"""Following an agent's conversations across its requests, for modules' state and transcripts."""

import hashlib
import json
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from papergraft.harness import Json, Message
from papergraft.harness.bundle import digest
from papergraft.harness.messages import POLICY_ROLES

STATE_BYTES = 128 * 2**20
ENTRY_BYTES = 300  # A key and its bookkeeping.

_UNKNOWN = "null"


def fingerprint(data: Json) -> str:
    """The same for a message however a client library sends it back."""
    message = Message.from_json(data)
    calls = [[call.name, call.arguments] for call in message.calls]
    role = "system" if message.is_policy else message.role
    # The proxy does this for every message of every request, and most hold only text.
    rest = digest([calls, message.attachments]) if calls or message.attachments else ""
    written = f"{role!r} {rest} {message.text.strip()}"
    return hashlib.sha256(written.encode(errors="surrogatepass")).hexdigest()


def answered(messages: Sequence[Json]) -> int:
    """How many messages there are up to the last reply."""
    return max((n for n, m in enumerate(messages, 1) if m["role"] == "assistant"), default=0)


def history_key(messages: Sequence[Json]) -> str:
    """The same for a conversation whatever its system messages say."""
    return digest([fingerprint(m) for m in messages if m["role"] not in POLICY_ROLES])


class Place:
    """Where a request stands in its conversation."""

    def __init__(self, caller: str, messages: Sequence[Json]) -> None:
        self._caller, self._answered = caller, answered(messages)
        self._turns = [(m["role"] in POLICY_ROLES, fingerprint(m)) for m in messages]
        self.continues = self._answered > 0
        self.keys_before = self._keys(self._turns[: self._answered])

    def keys_after(self, reply: Json) -> tuple[str, str]:
        return self._keys([*self._turns, (False, fingerprint(reply))])

    def _keys(self, turns: list[tuple[bool, str]]) -> tuple[str, str]:
        """An exact key, and a loose one that ignores what the system messages say.

        Their positions still count, since a module's state may refer to messages by number.
        """
        exact = " ".join(mark for _, mark in turns)
        loose = " ".join("policy" if is_policy else mark for is_policy, mark in turns)
        return digest([self._caller, exact]), digest([self._caller, loose, "loose"])


class States:
    """Modules' states, by who asks and the history so far, so that a conversation can fork."""

    def __init__(self) -> None:
        self._states: OrderedDict[str, str] = OrderedDict()
        self._bytes, self._lock = 0, threading.Lock()

    def get(self, place: Place) -> Any:
        """What the step before left. None if that is unknown, or has been forgotten."""
        exact, loose = place.keys_before
        with self._lock:
            return json.loads(self._states.get(exact) or self._states.get(loose, _UNKNOWN))

    def parent(self, place: Place) -> str | None:
        """The id of the step before, if it was taken here with exactly this history."""
        with self._lock:
            return place.keys_before[0] if place.keys_before[0] in self._states else None

    def put(self, place: Place, reply: Json, state: Any) -> str:
        """Returns the id of this step."""
        (exact, loose), written = place.keys_after(reply), json.dumps(state)
        with self._lock:
            # Conversations that differ only in their system prompts must not get each other's.
            agreed = self._states.get(loose, written) == written
            self._store(loose, written if agreed else _UNKNOWN)
            self._store(exact, written)
            while self._bytes > STATE_BYTES:
                self._bytes -= ENTRY_BYTES + len(self._states.popitem(last=False)[1])
        return exact

    def _store(self, key: str, written: str) -> None:
        if key in self._states:
            self._bytes -= ENTRY_BYTES + len(self._states.pop(key))
        self._states[key] = written
        self._bytes += ENTRY_BYTES + len(written)


class Timeline:
    def __init__(self, task: str) -> None:
        self._task = task.strip()
        self._messages: list[Json] = []
        self._tools: dict[str, Json] = {}
        self._replies: set[str] = set()
        self._policies: set[str] = set()

    @property
    def transcript(self) -> Json:
        return {"messages": self._messages, "tools": list(self._tools.values())}

    def asked(self, request: Json) -> None:
        messages = request["messages"]
        start = answered(messages)
        continued = bool(start) and fingerprint(messages[start - 1]) in self._replies
        # Turns before the task are the agent's own worked examples, and not what it did.
        examples = any(self._task in Message.from_json(m).text for m in messages[start:])
        for position, message in enumerate(messages):
            if message["role"] in POLICY_ROLES:
                if not continued and fingerprint(message) not in self._policies:
                    self._policies.add(fingerprint(message))
                    self._messages.append(message)
            elif position >= start or not (continued or examples or self._replies):
                self._messages.append(message)
        self._tools |= {tool["function"]["name"]: tool for tool in request.get("tools") or ()}

    def replied(self, message: Json) -> None:
        if all("function" in call for call in message.get("tool_calls") or ()):
            self._replies.add(fingerprint(message))
            self._messages.append(message)
