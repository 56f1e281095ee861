"""One of the user's commands, with all that its sandbox is lent."""

import os
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PurePosixPath

from pydantic import Base64Bytes, ValidationError

from papergraft.config import Access, Record
from papergraft.harness import Json
from papergraft.harness.people import as_text
from papergraft.helpers.text import column_name
from papergraft.project import Project
from papergraft.sandbox.environments import Task
from papergraft.sandbox.guests import placeholders
from papergraft.sandbox.isolation import access
from papergraft.sandbox.isolation.process import GuestFault, Sandbox, Services
from papergraft.sandbox.isolation.spec import SandboxSpec

WORKSPACE = Path("/workspace")
COPYING_SECONDS = 60


class _Changes(Record):
    files: dict[str, Base64Bytes] = {}
    modes: dict[str, int] = {}
    links: dict[str, str] = {}
    folders: list[str] = []
    removed: list[str] = []


class _Ran(_Changes):
    status: int | None
    output: str = ""
    answer: str = ""
    errors: str = ""


def changes_of(ran: Json) -> Json:
    return {name: ran[name] for name in _Changes.model_fields if name in ran}


def values_of(task: Task, names: Sequence[str], episode: str = "") -> dict[str, str]:
    """The text for each placeholder. An empty cell gives an empty text."""
    row = {**task.data, "id": task.id, "group": task.group or task.id, "episode": episode}
    return {name.lower(): as_text(row.get(column_name(name), "")) for name in names}


class Program:
    def __init__(self, project: Project, section: str, lent: Access, command: list[str]) -> None:
        root, agent = project.root, project.config.agent
        assert agent
        self.runtime = runtime = access.find_runtime(root, section, command[0])
        self.named = named = access.command_files(project, section, command)
        self.files = access.project_files(project, section, [*named, *lent.files])
        self.paths = {
            **runtime.mounts,
            **access.declared_mounts(root, section, lent.mounts),
            **{str(root / name): root / name for name in self.files},
        }
        self.mounts = {inside: project.source(path) for inside, path in self.paths.items()}
        folder = WORKSPACE if agent.workspace else root
        self._spec = SandboxSpec(
            "program",
            agent.memory_mb,
            programs=True,
            own=True,
            network=lent.network,
            message_bytes=64 * 2**20,
            links=runtime.links,
            hidden=(root,),
            emptied=(root, folder),
        )
        if agent.workspace:  # It starts there, so the project's own files need their whole paths.
            command = [str(root / w) if os.path.normpath(w) in named else w for w in command]
        self._command, self._seconds = command, agent.seconds
        self.names = placeholders.names_in([*placeholders.arguments(command), *lent.env.values()])
        path = f"{runtime.program.parent}:{os.environ.get('PATH', os.defpath)}"
        self._job = {
            "program": str(runtime.program),
            "command": command,
            "env": lent.env,
            "passed": {"PATH": path, **access.passed_variables(lent, section)},
            "folder": str(folder),
            "seconds": agent.seconds,
        }

    def taken_for_option(self, task: Task) -> str:
        """The first placeholder, if any, whose value the program would read as an option."""
        values = values_of(task, self.names)
        for word in takewhile(lambda word: word != "--", placeholders.arguments(self._command)):
            is_filled = word.startswith("{") and placeholders.names_in([word])
            if is_filled and re.match(r"-(?![\d.]+$)", placeholders.filled(word, values)):
                return word
        return ""

    def run(
        self,
        job: Json,
        mounts: Mapping[str, Path],
        stop: threading.Event,
        services: Services | None = None,
    ) -> Json:
        """With `services` it is the agent. Raises GuestFault."""
        guest, extra = ("agent", 0) if services else ("program", COPYING_SECONDS)
        spec = replace(self._spec, guest=guest, mounts={**self.mounts, **mounts})
        with Sandbox(spec, stop) as box:
            ran = box.call("run", {**self._job, **job}, self._seconds + extra, services)
        try:
            paths = list(map(PurePosixPath, _Ran.model_validate(ran).files))
        except ValidationError:
            raise GuestFault("it returned a malformed result") from None
        if any(path.is_absolute() or ".." in path.parts or not path.parts for path in paths):
            raise GuestFault("it named a file outside its folder")
        return dict(ran)
