"""What runs on a Dask worker: a batch of sandboxed episodes, with no keys and no ledger."""

import json
import threading
import time
import uuid
from typing import Any

from distributed import Queue, Variable, get_client

from papergraft.config import Role
from papergraft.errors import OutageError
from papergraft.flows.cluster.package import Unpacked
from papergraft.gateway.remote import RequestRefused
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle, Entry
from papergraft.sandbox.environments import Task
from papergraft.sandbox.forks import Fork
from papergraft.sandbox.jobs import Job, play_jobs

SILENT_SECONDS = 30

_projects: dict[str, Unpacked] = {}  # The latest only. Keeping it keeps its worlds warm.
_unpacking = threading.Lock()


def play_batch(channel: str, project: str, written: str) -> None:
    line, batch = _Remote(channel), json.loads(written)
    harnesses = {
        name: Bundle(tuple(Entry(**entry) for entry in entries))
        for name, entries in batch["harnesses"].items()
    }
    jobs = {
        key: Job(harnesses[harness], Task(**task), phase, trial, fork and Fork(**fork))
        for key, (harness, task, phase, trial, fork) in batch["jobs"].items()
    }
    try:
        with _unpacking:
            if project not in _projects:
                _projects.clear()
                _projects[project] = Unpacked(line.send("package"))
            here = _projects[project]
        play_jobs("Playing a batch", here.project, here.player, jobs, line)
    finally:
        line.close()


class _Remote:
    """The line to the runner, as queues on the scheduler."""

    def __init__(self, channel: str) -> None:
        self._client = get_client()
        self._outbox, self._pulse = Queue(channel, self._client), Variable(channel, self._client)
        self._inboxes: dict[int, Any] = {}

    def begin(self, key: str) -> Any:
        return self.send("begin", key)

    def ask(self, ticket: int, role: Role, request: Json) -> Any:
        return self.send("ask", ticket, role, request)

    def end(self, ticket: int, report: Json) -> Any:
        return self.send("end", ticket, report)

    def send(self, name: str, *arguments: Any) -> Any:
        if (thread := threading.get_ident()) not in self._inboxes:
            self._inboxes[thread] = Queue(f"papergraft-{uuid.uuid4()}", self._client)
        inbox = self._inboxes[thread]
        self._outbox.put(json.dumps([inbox.name, name, arguments]))
        match self._wait(inbox):
            case {"result": result}:
                return result
            case {"refused": [message, code]}:
                raise RequestRefused(message, code)
        raise OutageError("The coordinator has stopped.")

    def close(self) -> None:
        for inbox in list(self._inboxes.values()):
            inbox.close()
        self._outbox.close()

    def _wait(self, inbox: Any) -> Any:
        """None once the coordinator has ended, or its pulse has."""
        pulse, heard = None, time.monotonic()
        while time.monotonic() < heard + SILENT_SECONDS:
            try:
                return json.loads(inbox.get(timeout=2))
            except TimeoutError:
                try:
                    latest = self._pulse.get(timeout=1)
                except TimeoutError:
                    return None
                if latest != pulse:
                    pulse, heard = latest, time.monotonic()
        return None
