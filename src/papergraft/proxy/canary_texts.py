"""Keeping a canary's conversations, without their secrets.

Masking one takes longer than serving it, so a process of its own does that, and stores the result.
"""

import json
import logging
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

from papergraft.harness import Json
from papergraft.proxy.canary_store import CanaryStore
from papergraft.proxy.canary_tables import stored_text, without_files

log = logging.getLogger(__name__)

TEXT_BYTES = 2**20
MOST_WAITING = 2000  # While masking is so far behind, further conversations are not kept.
WRITE_SECONDS, DRAIN_SECONDS = 0.5, 20


class TextKeeper:
    """No caller waits for it. A crash may lose a text."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._is_closing = folder, threading.Event()
        self._waiting: dict[tuple[int, str], Json] = {}
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)
        self._sender.start()

    def keep(self, trial: int, name: str, text: Json) -> None:
        if len(self._waiting) < MOST_WAITING or (trial, name) in self._waiting:
            self._waiting[trial, name] = text

    def close(self) -> None:
        self._is_closing.set()
        self._sender.join(DRAIN_SECONDS)

    def _keep_sending(self) -> None:
        command = [sys.executable, "-P", "-m", __name__, str(self._folder)]
        while not self._is_closing.wait(WRITE_SECONDS) or self._waiting:
            if not self._waiting:
                continue
            # In a session of its own it outlasts Ctrl-C. It ends when its input does.
            with (
                suppress(OSError),
                subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as masker,
            ):
                while not self._is_closing.wait(WRITE_SECONDS) or self._waiting:
                    self._send(masker)

    def _send(self, masker: "subprocess.Popen[bytes]") -> None:
        assert masker.stdin
        for key in list(self._waiting):
            with suppress(RecursionError):
                line = without_files(json.dumps([*key, self._waiting.pop(key)]))
                if len(line) <= TEXT_BYTES:
                    masker.stdin.write(f"{line}\n".encode())
        masker.stdin.flush()


def _store_lines(folder: Path) -> None:
    os.nice(10)
    with closing(CanaryStore(folder, is_durable=False)) as store:
        for line in sys.stdin:
            try:
                trial, name, text = json.loads(line)
                store.set_text(trial, name, stored_text(text))
            except (sqlite3.Error, ValueError, RecursionError) as error:
                log.warning("A conversation's text was not kept: %s", type(error).__name__)


if __name__ == "__main__":
    _store_lines(Path(sys.argv[1]))
