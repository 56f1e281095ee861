"""A project's environment in its own sandbox, seen from outside."""

import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from papergraft.apis.inner import limit_of
from papergraft.config import ModelConfig, RunnerConfig
from papergraft.errors import InputError
from papergraft.harness import Json
from papergraft.project import Project
from papergraft.sandbox.isolation import access
from papergraft.sandbox.isolation.access import Runtime
from papergraft.sandbox.isolation.process import GuestFault, Sandbox, Services
from papergraft.sandbox.isolation.spec import SandboxSpec

MEMORY_MB = 8192
REPLY_TOKENS = 8000  # Kept for a judge's reply, if its request sets no limit.
INSIDE = "/project"


@dataclass(frozen=True)
class EnvironmentSpec:
    sandbox: SandboxSpec
    settings: Json  # For the guest.
    runtime: Runtime | None  # Its own Python, if it has one.

    @classmethod
    def of(cls, project: Project) -> "EnvironmentSpec":
        config, root = project.config.environment, project.root
        runtime, settings = own_python(project), config.model_dump(mode="json")
        programs = runtimes(project)
        for name, command in _commands(project).items():
            settings[name][0] = str(access.find_runtime(root, "environment", command[0]).program)
        mounts = {f"{INSIDE}/{name}": path for name, path in environment_files(project).items()}
        for path in access.declared_mounts(root, "environment", config.mounts).values():
            within = path.is_relative_to(root)
            mounts[f"{INSIDE}/{path.relative_to(root)}" if within else str(path)] = path
        lent = {inside: path for each in programs for inside, path in each.mounts.items()}
        own = config.about is None or config.about.is_benchmark
        spec = SandboxSpec(
            "environment",
            MEMORY_MB,
            reviewed=True,
            programs=own,
            own=own,
            network=config.network,
            message_bytes=256 * 2**20,
            mounts={inside: project.source(path) for inside, path in (lent | mounts).items()},
            links={at: target for each in programs for at, target in each.links.items()},
            python=runtime.interpreter if runtime else None,
            hidden=(root,),
            emptied=(Path(INSIDE),),
            long_lived=True,
        )
        settings |= project.config.study_sections("episodes")
        settings["env"] = access.passed_variables(config, "environment") | config.env
        if judge := project.config.models.judge:
            settings["judge_tokens"] = judge_tokens(judge)
        return cls(spec, settings, runtime)


def judge_tokens(judge: ModelConfig) -> int:
    """The most that a request to the judge may hold."""
    reply = limit_of(judge.request) or min(REPLY_TOKENS, judge.window // 4)
    return int(judge.window - min(reply, judge.window // 2))


def _commands(project: Project) -> dict[str, list[str]]:
    """The programs that the environment starts, by their settings."""
    config = project.config.environment
    named = {"grader": config.grader, "mcp": config.mcp}
    return {name: command for name, command in named.items() if isinstance(command, list)}


def environment_files(project: Project) -> dict[str, Path]:
    """The project's files that the environment reads, its grader among them."""
    config = project.config.environment
    names = [*_file_of(config.use), *grader_files(project), *config.files]
    recorded = config.recorded if config.replays else None
    names += filter(None, [config.tools, config.system_file, recorded])
    if project.config.runner:  # Its file also holds the agent and the scorer.
        names += access.named_files(project, [str(config.tasks).partition("@")[0]])
    names += access.named_files(project, _commands(project).get("mcp", ()))
    return access.project_files(project, "environment", names)


def grader_files(project: Project) -> list[str]:
    grader = project.config.environment.test or project.config.environment.grader
    if isinstance(grader, list):
        return access.command_files(project, "environment", grader)
    return _file_of(grader)


def _file_of(code: str | None) -> list[str]:
    """The file in a name such as "shop.py:Shop"."""
    return [code.rsplit(":", 1)[0]] if code and ":" in code else []


def runtimes(project: Project) -> list[Runtime]:
    python, commands = own_python(project), _commands(project).values()
    programs = [access.find_runtime(project.root, "environment", each[0]) for each in commands]
    if runner := project.config.runner:
        programs.append(runner_runtime(project.root, runner))
    return [python, *programs] if python else programs


def runner_runtime(root: Path, config: RunnerConfig) -> Runtime:
    return access.find_runtime(root, "runner", config.command[0] if config.command else config.name)


def own_python(project: Project) -> Runtime | None:
    if not (name := project.config.environment.python):
        return None
    runtime = access.find_runtime(project.root, "environment", name)
    if runtime.version < (3, 11):
        raise InputError(f"[environment] python names {name}. Name a Python of 3.11 or later.")
    return runtime


SECONDS = 300

# By project. A benchmark takes seconds to import, so its processes are kept between rounds.
_idle: dict[int, list["EnvironmentProcess"]] = {}
_lending = threading.Lock()


class EnvironmentFault(Exception):
    """The environment failed. That says nothing about the harness, so it is never a score."""


class EnvironmentProcess:
    """Serves one episode at a time. After a fault it starts afresh."""

    def __init__(self, spec: EnvironmentSpec) -> None:
        self.spec, self.stop = spec, threading.Event()
        self._stack = ExitStack()
        self._box: Sandbox | None = None
        self._edited: EnvironmentProcess | None = None

    def close(self) -> None:
        self._box = None
        self._stack.close()
        if self._edited:
            self._edited.close()

    def seeing(self, edited: Mapping[str, Path]) -> "EnvironmentProcess":
        """A second process, with these files mounted over its own. The latest one is kept."""
        sandbox = replace(self.spec.sandbox, mounts={**self.spec.sandbox.mounts, **edited})
        if self._edited is None or self._edited.spec.sandbox != sandbox:
            if self._edited:
                self._edited.close()
            self._edited = EnvironmentProcess(replace(self.spec, sandbox=sandbox))
        self._edited.stop = self.stop
        return self._edited

    def call(self, name: str, body: Any = None, services: Services | None = None) -> Any:
        try:
            if self._box is None:
                self._box = self._stack.enter_context(Sandbox(self.spec.sandbox, self.stop))
                self._box.call("load", self.spec.settings, SECONDS)
            self._box.stop = self.stop
            return self._box.call(name, body, SECONDS, services)
        except BaseException as error:
            self.close()  # It may be waiting for an answer that will never come.
            if isinstance(error, GuestFault):
                raise EnvironmentFault(str(error)) from None
            raise


@contextmanager
def borrowed_environment(
    project: Project, stop: threading.Event | None = None
) -> Iterator[EnvironmentProcess]:
    with _lending:
        if (idle := _idle.get(id(project))) is None:
            idle = _idle[id(project)] = []
            weakref.finalize(project, _close_idle, id(project))
        environment = idle.pop() if idle else EnvironmentProcess(EnvironmentSpec.of(project))
    environment.stop = stop or threading.Event()
    try:
        yield environment
    finally:
        idle.append(environment)


def _close_idle(project: int) -> None:
    for environment in _idle.pop(project):
        environment.close()
