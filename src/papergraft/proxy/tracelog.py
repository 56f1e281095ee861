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
MAX_LOST = 10_000


class TraceLog:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        # For each step that could not be written: its parent, and where its messages began.
        self._lost: dict[str, tuple[str | None, int]] = {}
        self._append(b"")

    def add(self, step: str, parent: str | None, request: Json, reply: Json) -> None:
        start = answered(request["messages"]) if parent else 0
        if parent:
            # The step after a lost one takes its place, so that the conversation stays whole.
            parent, start = self._lost.get(parent, (parent, start))
        line = {
            MARK: FORMAT,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "id": step,
            "parent": parent,
            "messages": [*request["messages"][start:], reply],
            "tools": request.get("tools") or [],
        }
        try:
            self._append(json.dumps(line).encode() + b"\n")
        except OSError as error:
            log.warning("Could not write the trace log: %s", error)
            with self._lock:
                self._lost[step] = parent, start
                if len(self._lost) > MAX_LOST:
                    del self._lost[next(iter(self._lost))]

    def _append(self, data: bytes) -> None:
        """Opened each time, so that the file can be rotated."""
        with self._lock, open(self._path, "ab", opener=_private) as file:
            file.write(b"\n" + data if self._ends_in_a_cut_line() else data)

    def _ends_in_a_cut_line(self) -> bool:
        """As a full disk or a crash leaves it. The next line must not be joined to that one."""
        if not self._path.is_file():
            return False  # Reading from a pipe would take what is meant for another.
        try:
            with self._path.open("rb") as file:
                file.seek(-1, os.SEEK_END)
                return file.read(1) != b"\n"
        except OSError:
            return False  # It is empty, or we may only write to it.


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
