"""A prompt cache that all of a local model's servers share.

On a CPU, reading prompts takes most of the time. llama.cpp's own cache belongs to one server, and
gives up a prompt to any request that shares a quarter of it. Here a server's state is saved in a
file in memory, from which any server may restore it. The server still compares the tokens itself,
so a poor choice of state costs only time.
"""

import json
import logging
import os
import sys
import threading
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import httpx2

from papergraft.harness import Json

log = logging.getLogger(__name__)

BYTES_PER_SERVER = 640 * 2**20
MOST_PROMPTS = 128  # Each is an open file.
# The characters that a server would be spared. Restoring is quick, but saving takes memory.
WORTH_RESTORING, WORTH_SAVING = 40, 300
COPY_SECONDS = 60


def folder_of_files() -> str:
    """Where servers find the saved states. They have no other name, so none outlives us."""
    return f"/proc/{os.getpid()}/fd/"


class PromptCache:
    def __init__(self, addresses: Iterable[str], key: str) -> None:
        self._idle = dict.fromkeys(addresses, "")  # With the prompt that each server last read.
        self._most_bytes = len(self._idle) * BYTES_PER_SERVER
        self._saved: dict[str, int] = {}  # Each prompt's file, with the longest unused first.
        # Servers know a file by its number. If we closed one, that might come to mean the ledger.
        self._emptied: list[int] = []
        self._can_copy = sys.platform == "linux"
        self._changing = threading.Condition()
        headers = {"Authorization": f"Bearer {key}"}
        self._client = httpx2.Client(headers=headers, timeout=COPY_SECONDS, trust_env=False)

    @contextmanager
    def server_for(self, request: Json) -> Iterator[str]:
        """Lends a server's address, once it holds as much of the prompt as is known."""
        prompt = json.dumps([request.get("tools"), request.get("messages")], ensure_ascii=False)
        with self._changing:
            self._changing.wait_for(lambda: self._idle)
            address = max(self._idle, key=lambda each: _shared_length(prompt, self._idle[each]))
            known = self._restore(address, prompt, _shared_length(prompt, self._idle.pop(address)))
        has_read = False
        try:
            yield address
            has_read = True
        finally:
            with self._changing:
                self._idle[address] = prompt if has_read else ""
                self._changing.notify()
                if has_read and len(prompt) - known >= WORTH_SAVING:
                    self._save(address, prompt)

    def close(self) -> None:
        """The servers must have ended first."""
        with self._changing:
            for file in [*self._saved.values(), *self._emptied]:
                os.close(file)
            self._saved, self._emptied, self._can_copy = {}, [], False
            self._client.close()

    def _restore(self, address: str, prompt: str, held: int) -> int:
        """Returns how much of the prompt's start is in some saved state."""
        if not (self._can_copy and self._saved):
            return 0
        # In sorted order, the prompt that shares the longest start with this one is beside it.
        prompts = sorted(self._saved)
        place = bisect(prompts, prompt)
        neighbours = prompts[max(0, place - 1) : place + 1]
        nearest = max(neighbours, key=lambda each: _shared_length(prompt, each))
        known = _shared_length(prompt, nearest)
        if known >= WORTH_SAVING:  # It has been of use, so it will be the last to go.
            self._saved[nearest] = self._saved.pop(nearest)
        if known - held >= WORTH_RESTORING:
            self._copy(address, "restore", self._saved[nearest])
        return known

    def _save(self, address: str, prompt: str) -> None:
        if not self._can_copy or prompt in self._saved:
            return
        self._saved[prompt] = self._emptied.pop() if self._emptied else os.memfd_create("prompt")
        self._copy(address, "save", self._saved[prompt])
        while len(self._saved) > MOST_PROMPTS or self._bytes() > self._most_bytes:
            file = self._saved.pop(next(iter(self._saved)))
            os.ftruncate(file, 0)
            self._emptied.append(file)

    def _bytes(self) -> int:
        return sum(os.fstat(file).st_size for file in self._saved.values())

    def _copy(self, address: str, action: str, file: int) -> None:
        url = f"{address}/slots/0?action={action}"
        try:
            self._client.post(url, json={"filename": str(file)}).raise_for_status()
        except httpx2.HTTPError:
            # The server may still be writing, so no file can be trusted again.
            self._can_copy = False
            log.warning("The local model could not %s a prompt, so it will be slower.", action)


def _shared_length(one: str, other: str) -> int:
    most = min(len(one), len(other))
    return next((place for place in range(most) if one[place] != other[place]), most)
