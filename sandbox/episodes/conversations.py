"""Following an agent's conversations across its requests, to keep its modules' state."""

import copy
import hashlib
import json
import sqlite3
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from papergraft.harness import Json, Message
from papergraft.harness.bundle import digest
from papergraft.harness.messages import POLICY_ROLES

STATE_BYTES = 48 * 2**20  # Containers allow 64 MB of shared memory by default.

_BYTES_USED = (
    "SELECT (page_count - freelist_count) * page_size "
    "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)
_FORGET_OLDEST = (
    "DELETE FROM states WHERE rowid IN (SELECT rowid FROM states ORDER BY rowid LIMIT 20)"
)
_UNKNOWN = "null"


def fingerprint(data: Json) -> str:
    """A hash of a message, which stays the same however a client library sends it back."""
    message = Message.from_json(data)
    calls = [[call.name, call.arguments] for call in message.calls]
    role = "system" if message.is_policy else message.role
    # The proxy does this for every message of every request, and most hold only text.
    rest = digest([calls, message.attachments]) if calls or message.attachments else ""
    return _hashed(f"{role!r} {rest} {message.text.strip()}")


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def answered(messages: Sequence[Json]) -> int:
    """How many messages there are up to the last reply."""
    return max((n for n, m in enumerate(messages, 1) if m["role"] == "assistant"), default=0)


def is_readable(reply: Json) -> bool:
    """Whether modules can read a reply, which they cannot if it calls a custom tool."""
    return all("function" in call for call in reply.get("tool_calls") or ())


def history_key(messages: Sequence[Json]) -> str:
    """A hash of a conversation, without its system messages."""
    return digest([fingerprint(m) for m in messages if m["role"] not in POLICY_ROLES])


class Place:
    """Where a request stands in its conversation."""

    def __init__(self, caller: str, messages: Sequence[Json]) -> None:
        self._caller, self._answered = caller, answered(messages)
        self._turns = [(m["role"] in POLICY_ROLES, fingerprint(m)) for m in messages]
        self.continues = self._answered > 0

    def of_caller(self, caller: str) -> "Place":
        """The same place under another name, without reading its messages again."""
        other = copy.copy(self)
        other._caller = caller
        return other

    @property
    def keys_before(self) -> tuple[str, str]:
        return self._keys(self._turns[: self._answered])

    def keys_after(self, reply: Json) -> tuple[str, str]:
        return self._keys([*self._turns, (False, fingerprint(reply))])

    @property
    def opening(self) -> str:
        """A name for a conversation that starts with this request."""
        return self._keys(self._turns)[0]

    @property
    def marks_before(self) -> tuple[str, ...]:
        """The keys, and one of the last exchange alone, for an agent that trims its history."""
        return (*self.keys_before, digest(self._turns[: self._answered][-2:]))

    def marks_after(self, reply: Json) -> tuple[str, ...]:
        return (*self.keys_after(reply), digest([*self._turns[-1:], (False, fingerprint(reply))]))

    def _keys(self, turns: list[tuple[bool, str]]) -> tuple[str, str]:
        """An exact key, and a loose one that ignores what the system messages say.

        Their positions still count, since a module's state may refer to messages by number.
        """
        exact = " ".join([mark for _, mark in turns])
        loose = " ".join(["policy" if is_policy else mark for is_policy, mark in turns])
        return _hashed(f"{self._caller!r} exact {exact}"), _hashed(
            f"{self._caller!r} loose {loose}"
        )


class States:
    """Modules' states, by who asks and the history so far, so that a conversation can fork.

    Several processes can share them through one `file`. Otherwise they are in memory.
    """

    def __init__(self, file: Path | None = None) -> None:
        self._db = sqlite3.connect(file or ":memory:", timeout=30, check_same_thread=False)
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;"
            "CREATE TABLE IF NOT EXISTS states (key TEXT UNIQUE, state TEXT)"
        )
        self._lock = threading.Lock()

    def get(self, place: Place) -> Any:
        """What the step before left. None if that is unknown, or has been forgotten."""
        exact, loose = place.keys_before
        with self._lock:
            return json.loads(self._find(exact) or self._find(loose) or _UNKNOWN)

    def parent(self, place: Place) -> str | None:
        """The id of the step before, if it was taken here with exactly this history."""
        with self._lock:
            return place.keys_before[0] if self._find(place.keys_before[0]) else None

    def put(self, place: Place, reply: Json, state: Any) -> None:
        (exact, loose), written = place.keys_after(reply), json.dumps(state)
        with self._lock, self._db:
            self._db.execute("REPLACE INTO states VALUES (?, ?)", (exact, written))
            # Conversations that differ only in their system prompts must not get each other's.
            agreed = written if self._find(loose) in (None, written) else _UNKNOWN
            self._db.execute("REPLACE INTO states VALUES (?, ?)", (loose, agreed))
            while self._db.execute(_BYTES_USED).fetchone()[0] > STATE_BYTES:
                self._db.execute(_FORGET_OLDEST)

    def close(self) -> None:
        self._db.close()

    def _find(self, key: str) -> str | None:
        row = self._db.execute("SELECT state FROM states WHERE key = ?", (key,)).fetchone()
        return row and str(row[0])
