"""A Dask worker's side of a cluster, and the part of a project that is packed for it."""

import base64
import io
import json
import queue
import tarfile
import tempfile
import threading
import time
import uuid
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from distributed import Queue, Variable, get_client
from pydantic import TypeAdapter

from papergraft.apis.inner import RequestRefused
from papergraft.config import CONFIG
from papergraft.errors import InputError, OutageError, SetupError
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle, digest
from papergraft.harness.loop import BEHAVIOUR
from papergraft.project import Project, validated
from papergraft.sandbox.environments import Task
from papergraft.sandbox.episodes.episode import EpisodeRunner
from papergraft.sandbox.episodes.jobs import Assignment, Job, play_jobs
from papergraft.sandbox.episodes.keys import portable_identity

MAX_BYTES = 100 * 2**20


def _identity(project: Project) -> str:
    return digest([version("papergraft"), BEHAVIOUR, portable_identity(project)])


def name_of(project: Project) -> str:
    return digest([_identity(project), project.config.model_dump(mode="json")])


def pack(runner: EpisodeRunner) -> Json:
    project, data = runner.project, io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", dereference=True) as archive:
        for name, path in runner.files().items():
            archive.add(path, name)
            if data.tell() > MAX_BYTES:
                raise InputError(
                    f"With {name}, the project's files are over {MAX_BYTES >> 20} MB. Put large "
                    "ones on each worker, and name them in mounts."
                )
    config = project.config.model_dump(mode="json", exclude_unset=True)
    return {
        "files": base64.b64encode(data.getvalue()).decode(),
        "config": config,
        "identity": _identity(project),
    }


class Unpacked:
    """A project on a worker. Its temporary folder is removed with this object."""

    def __init__(self, package: Json) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="papergraft-")
        with tarfile.open(fileobj=io.BytesIO(base64.b64decode(package["files"]))) as archive:
            archive.extractall(self._folder.name, filter="data")
        self.project = Project(Path(self._folder.name), validated(package["config"], CONFIG))
        self.runner = EpisodeRunner(self.project)
        if _identity(self.project) != package["identity"]:
            raise SetupError(
                "Its Papergraft, or the packages of [environment] python, differ from the "
                "coordinator's. Install the same versions."
            )


SILENT_SECONDS = 30

_projects: dict[str, Unpacked] = {}  # The latest, whose environments then stay loaded.
_unpacking = threading.Lock()


def play_batch(exchange: str, project: str, written: str) -> None:
    channel, batch = _Channel(exchange), json.loads(written)
    harnesses = TypeAdapter(dict[str, Bundle]).validate_python(batch["harnesses"])
    jobs = {
        key: Job(harnesses[harness], Task(**task), phase, trial, resume_from)
        for key, (harness, task, phase, trial, resume_from) in batch["jobs"].items()
    }
    try:
        with _unpacking:
            if project not in _projects:
                _projects.clear()
                _projects[project] = Unpacked(channel.send("package"))
            here = _projects[project]
        play_jobs("Playing a batch", here.runner, jobs, channel.begin)
    finally:
        channel.close()


class Inbox:
    """A queue on the scheduler. A wait that timed out there would log a traceback, so none does."""

    def __init__(self, name: str, client: Any) -> None:
        self.name, self._remote = name, Queue(name, client)
        self._arrived: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def get(self, seconds: float) -> Any:
        """Raises TimeoutError, or ConnectionError once the scheduler has gone."""
        try:
            text = self._arrived.get(timeout=seconds)
        except queue.Empty:
            raise TimeoutError from None
        if not text:
            raise ConnectionError
        return json.loads(text)

    def close(self) -> None:
        self._remote.put("")
        self._reader.join(SILENT_SECONDS)
        self._remote.close()

    def _read(self) -> None:
        with suppress(Exception):
            while text := self._remote.get():
                self._arrived.put(text)
        self._arrived.put("")


class _Channel:
    """The way to the coordinator, through queues on the scheduler."""

    def __init__(self, channel: str) -> None:
        self._client = get_client()
        self._outbox, self._pulse = Queue(channel, self._client), Variable(channel, self._client)
        self._inboxes: dict[int, Inbox] = {}

    def begin(self, key: str) -> Assignment | None:
        if (terms := self.send("begin", key)) is None:
            return None
        models = {role: partial(self.send, "ask", terms["ticket"], role) for role in terms["roles"]}
        return Assignment(models, terms["record"], partial(self.send, "end", terms["ticket"]))

    def send(self, name: str, *arguments: Any) -> Any:
        if (thread := threading.get_ident()) not in self._inboxes:
            self._inboxes[thread] = Inbox(f"papergraft-{uuid.uuid4()}", self._client)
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

    def _wait(self, inbox: Inbox) -> Any:
        """The answer, or None if the coordinator has ended or has stopped sending its pulse."""
        pulse, heard = None, time.monotonic()
        while time.monotonic() < heard + SILENT_SECONDS:
            try:
                return inbox.get(2)
            except TimeoutError:
                try:
                    latest = self._pulse.get(timeout=1)
                except TimeoutError:
                    return None
                if latest != pulse:
                    pulse, heard = latest, time.monotonic()
        return None
