"""The user's own agent in its sandbox, seen from outside."""

import os
import secrets
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import Base64Bytes, ValidationError

from papergraft.apis import APIS, Api
from papergraft.config import AgentCommand, Record
from papergraft.errors import InputError
from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.project import Project
from papergraft.sandbox.hosts.environment import environment_files
from papergraft.sandbox.isolation import access
from papergraft.sandbox.isolation.process import GuestFault, Sandbox, Services
from papergraft.sandbox.isolation.spec import SandboxSpec

MAX_ARGUMENT = 128 * 1024 - 1  # Bytes, on Linux.

# A request's API, body and headers, to a status and a body. None ends the agent.
Serve = Callable[[Api, Any, Json], tuple[int, Json] | None]


class _Run(Record):
    status: int
    answer: str
    errors: str
    files: dict[str, Base64Bytes]


class AgentProcess:
    def __init__(self, project: Project, config: AgentCommand) -> None:
        root, self._config = project.root, config
        self._root = root
        self._runtime = runtime = access.find_runtime(root, "agent", config.command[0])
        named = access.named_files(project, config.command[bool(runtime.packages) :])
        self.files = access.project_files(project, "agent", [*named, *config.files])
        mounts = {
            **runtime.mounts,
            **access.declared_mounts(root, "agent", config.mounts),
            **{str(root / name): root / name for name in self.files},
        }
        _refuse_answers(project, mounts)
        self.mounts = {inside: project.source(path) for inside, path in mounts.items()}
        self._spec = SandboxSpec(
            "agent",
            config.memory_mb,
            programs=True,
            own=True,
            network=config.network,
            message_bytes=64 * 2**20,
            mounts=self.mounts,
            links=runtime.links,
            hidden=(root,),
            emptied=(root,),
        )
        path = f"{runtime.program.parent}:{os.environ.get('PATH', os.defpath)}"
        self._job = {
            "command": [str(runtime.program), *config.command[1:]],
            "env": {"PATH": path, **access.variables(config, "agent")},
            "folder": str(root),
            "conversation": config.conversation,
        }

    def identity(self) -> str:
        settings = self._config.model_dump(mode="json", exclude_defaults=True)
        return digest([settings, access.content_hashes(self.files)])

    def surroundings(self) -> str:
        return access.surroundings(self._root, "agent", self._config, [self._runtime])

    def advice(self, task: str) -> str:
        """For an agent that failed before it called its model."""
        is_unfit = len(task.encode(errors="replace")) > MAX_ARGUMENT or "\0" in task
        if "{input}" in self._config.command and is_unfit:
            return "This input cannot be an argument. Remove {input}, and read standard input."
        if self._is_option(task):
            return 'Put "--" before {input}, or read standard input.'
        return "It sees only the files in its command, and those in [agent] files and mounts."

    def _is_option(self, task: str) -> bool:
        unguarded = takewhile(lambda word: word != "--", self._config.command)
        return task.startswith("-") and "{input}" in unguarded

    def run(
        self,
        given: Json,
        serve: Serve,
        look_up: Callable[[str, Any, Json], tuple[int, Json]],
        services: Services,
        stop: threading.Event,
        edited: Mapping[str, Path],
    ) -> Json:
        """Given the `input`, the `models` and the environment's `tools`. Raises GuestFault.

        The `edited` files are mounted over its own.
        Returns its exit `status`, `answer`, `errors` and `files`.
        """
        if self._is_option(given["input"]):
            raise GuestFault("the agent would have taken this input for an option")
        job = {**self._job, **given, "token": secrets.token_urlsafe()}

        def step(sent: Any) -> tuple[int, Json] | None:
            match sent:
                case [str(name), body, dict(headers)] if name in APIS:
                    return serve(APIS[name], body, _printable(headers))
            raise GuestFault("it sent a malformed request")

        def lookup(sent: Any) -> tuple[int, Json]:
            match sent:
                case [str(path), body, dict(headers)]:
                    return look_up(path, body, _printable(headers))
            raise GuestFault("it sent a malformed request")

        with Sandbox(replace(self._spec, mounts={**self.mounts, **edited}), stop) as box:
            run = box.call(
                "run", job, self._config.seconds, {**services, "step": step, "look_up": lookup}
            )
        try:
            paths = list(map(PurePosixPath, _Run.model_validate(run).files))
        except ValidationError:
            raise GuestFault("it returned a malformed result") from None
        if any(path.is_absolute() or ".." in path.parts or not path.parts for path in paths):
            raise GuestFault("it named a file outside its folder")
        return dict(run)


def _printable(headers: Json) -> Json:
    return {
        name: value
        for name, value in headers.items()
        if isinstance(value, str) and value.isascii() and value.isprintable()
    }


def _refuse_answers(project: Project, mounts: dict[str, Path]) -> None:
    """A module chooses the agent's calls, so whatever the agent can read, a module can."""
    config = project.config.environment
    grader = [
        project.root / name
        for name in environment_files(project)
        if name not in map(os.path.normpath, config.files)
    ]
    answers = filter(None, [config.tasks, config.recorded, config.labels])
    for secret in [*(project.root / name for name in answers), *grader]:
        for path in mounts.values():
            if secret.resolve().is_relative_to(path.resolve()):
                raise InputError(
                    f"The agent would see {secret.name}, through {path}. Keep the tasks and the "
                    "grader outside the folders that it is given."
                )
