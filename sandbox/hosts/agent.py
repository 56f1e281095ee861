"""The user's own agent in its sandbox, with the commands that come before it and after it."""

import os
import re
import secrets
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from papergraft.apis import APIS, Api
from papergraft.config import AgentCommand
from papergraft.errors import InputError
from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.project import Project
from papergraft.sandbox.environments import Task
from papergraft.sandbox.guests import placeholders
from papergraft.sandbox.guests.program import SOURCE, TEST_FILES
from papergraft.sandbox.hosts.environment import EnvironmentFault, environment_files
from papergraft.sandbox.hosts.program import Program, changes_of, values_of
from papergraft.sandbox.isolation import access
from papergraft.sandbox.isolation.process import GuestFault, Services

MAX_ARGUMENT = 128 * 1024 - 1  # Bytes, on Linux.
SAMPLE = "__sample"  # In a task from Inspect: its `files`, in base64, and its `setup` script.
NO_NETWORK = (
    "The agent seems to call a service, and its sandbox has no network. Set network = true under "
    "[agent], and point it at a test system."
)
_UNREACHED = re.compile(
    r"connection refused|connect(ion)? ?error|ECONNREFUSED|\bENOTFOUND|EAI_AGAIN|fetch failed"
    r"|network is unreachable|name resolution|name or service not known|could(n't| not) resolve"
    r"|failed to (connect|establish a new connection)|all connection attempts failed",
    re.I,
)


class Served(Protocol):
    """The models, as one episode's agent may call them. A reply is a status and a body."""

    def step(self, api: Api, body: Any, headers: Json) -> tuple[int, Json] | None:
        """None ends the agent."""

    def look_up(self, path: str, body: Any, headers: Json) -> tuple[int, Json]: ...


@dataclass
class Work:
    """One episode's task, and what its commands have changed in the working folder so far."""

    task: Task
    episode: str
    stop: threading.Event
    changes: list[Json] = field(default_factory=list)


def task_folder(root: Path, template: str, task: Task) -> Path:
    values = values_of(task, placeholders.names_in([template]))
    return Path(os.path.normpath(root / placeholders.filled(template, values)))


def lacks_network(config: AgentCommand | None, text: str) -> bool:
    return bool(config and not config.network and _UNREACHED.search(text))


class AgentProcess:
    def __init__(self, project: Project, config: AgentCommand) -> None:
        self._root, self._config = project.root, config
        self._environment = environment = project.config.environment
        self._agent = Program(project, "agent", config, config.command)
        self._setup = config.setup and Program(project, "agent", config, config.setup)
        self._test = environment.test and Program(
            project, "environment", environment, environment.test
        )
        self.mounts = self._agent.mounts
        self.files = self._agent.files | (self._setup.files if self._setup else {})
        programs = [each for each in (self._agent, self._setup, self._test) if each]
        self.named = {name for each in programs for name in each.named}  # The project's files.
        _refuse_answers(project, self._agent.paths)

    def identity(self) -> str:
        settings = self._config.model_dump(mode="json", exclude_defaults=True)
        return digest([settings, access.content_hashes(self.files)])

    def packages(self) -> list[str]:
        return access.installed(self._agent.runtime.packages)

    def surroundings(self) -> str:
        runtimes = [each.runtime for each in (self._agent, self._setup, self._test) if each]
        return access.surroundings(self._root, "agent", self._config, runtimes)

    def advice(self, task: Task, error: str) -> str:
        """For an agent that failed before it called its model."""
        for name, value in values_of(task, self._agent.names).items():
            if len(value.encode(errors="replace")) > MAX_ARGUMENT or "\0" in value:
                remedy = "read standard input" if name == "input" else "put it in a workspace"
                return f"This {name} cannot be an argument. Remove {{{name}}}, and {remedy}."
        if word := self._agent.taken_for_option(task):
            return f'Put "--" before {word}, or read standard input.'
        if lacks_network(self._config, error):
            return NO_NETWORK
        return "It sees only the files in its command, and those in [agent] files and mounts."

    def set_up(self, work: Work) -> None:
        """Raises EnvironmentFault, since no harness has had a say yet."""
        sample = work.task.data.get(SAMPLE, {})
        work.changes.append({"files": sample.get("files", {})})
        steps = [(self._agent, sample["setup"])] if sample.get("setup") else []
        steps += [(self._setup, "")] if self._setup else []
        for program, script in steps:
            ran = self._run_apart(program, work, {"script": script, "keep": True}, {})
            if ran["status"] != 0:
                hint = f"\n{NO_NETWORK}" if lacks_network(self._config, ran["output"]) else ""
                raise EnvironmentFault(f"the set-up failed: {ran['output'][-500:]}{hint}")
            work.changes.append(changes_of(ran))

    def run(
        self,
        work: Work,
        given: Json,
        served: Served,
        services: Services,
        edited: Mapping[str, Path],
    ) -> Json:
        """Given the `models` and the environment's `tools`. Raises GuestFault.

        The `edited` files are mounted over its own.
        Returns its exit `status`, `answer`, `errors` and `files`.
        """
        if word := self._agent.taken_for_option(work.task):
            raise GuestFault(f"the agent would have taken this task's {word} for an option")

        def step(sent: Any) -> tuple[int, Json] | None:
            match sent:
                case [str(name), body, dict(headers)] if name in APIS:
                    return served.step(APIS[name], body, _printable(headers))
            raise GuestFault("it sent a malformed request")

        def look_up(sent: Any) -> tuple[int, Json]:
            match sent:
                case [str(path), body, dict(headers)]:
                    return served.look_up(path, body, _printable(headers))
            raise GuestFault("it sent a malformed request")

        job = {**given, **_job(self._agent, work), "input": work.task.data["input"]}
        job |= {"token": secrets.token_urlsafe(), "conversation": self._config.conversation}
        services = {**services, "step": step, "look_up": look_up}
        ran = self._agent.run(job, {**self._workspace(work), **edited}, work.stop, services)
        work.changes.append(changes_of(ran))
        return ran

    def tested(self, work: Work) -> Json:
        """The outcome by [environment] test. Raises EnvironmentFault if that could not be run."""
        assert self._test
        named = self._environment.test_files
        hidden = {TEST_FILES: task_folder(self._root, named, work.task)} if named else {}
        ran = self._run_apart(self._test, work, {"keep": False}, hidden)
        return {"reward": float(ran["status"] == 0), "reason": ran["output"]}

    def _run_apart(self, program: Program, work: Work, job: Json, mounts: dict[str, Path]) -> Json:
        try:
            if word := program.taken_for_option(work.task):
                raise GuestFault(f'it would have taken {word} for an option. Put "--" before that')
            return program.run(job | _job(program, work), self._workspace(work) | mounts, work.stop)
        except GuestFault as fault:
            name = "test" if program is self._test else "set-up"
            raise EnvironmentFault(f"the {name} could not be run: {fault}") from None

    def _workspace(self, work: Work) -> dict[str, Path]:
        named = self._config.workspace
        return {SOURCE: task_folder(self._root, named, work.task)} if named else {}


def _job(program: Program, work: Work) -> Json:
    return {"values": values_of(work.task, program.names, work.episode), "changes": work.changes}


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
