"""The proxy's trace log: a line a step, with only what is new since the step before."""

import json
import logging
import os
import threading
from datetime import UTC, datetime
from pathlib import Path

from papergraft.harness import Json
from papergraft.sandbox.episodes.conversations import answered

log = logging.getLogger(__name__)

MARK, FORMAT = "papergraft_trace", 1


class TraceLog:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._append(b"")

    def add(self, step: str, parent: str | None, request: Json, reply: Json) -> None:
        messages = request["messages"][answered(request["messages"]) if parent else 0 :]
        line = {
            MARK: FORMAT,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "id": step,
            "parent": parent,
            "messages": [*messages, reply],
            "tools": request.get("tools") or [],
        }
        try:
            self._append(json.dumps(line).encode() + b"\n")
        except OSError as error:
            log.warning("Could not write the trace log: %s", error)

    def _append(self, data: bytes) -> None:
        """Opened each time, so that the file can be rotated."""
        with self._lock, open(self._path, "ab", opener=_private) as file:
            file.write(data)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
