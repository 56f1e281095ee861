"""Starting a runner's program, and serving its model calls until it ends."""

import os
import queue
import secrets
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from papergraft.apis import Api
from papergraft.config import RunnerConfig
from papergraft.errors import InputError, Interrupted
from papergraft.harness import Json
from papergraft.helpers.workers import check_deadline
from papergraft.project import Project
from papergraft.sandbox.environments import Task
from papergraft.sandbox.guests import bridge
from papergraft.sandbox.guests.program import end_of
from papergraft.sandbox.hosts.agent import Served
from papergraft.sandbox.hosts.environment import EnvironmentFault, runner_runtime
from papergraft.sandbox.runners import (
    JUDGE,
    NEEDS_JUDGE,
    OUT_OF_STEPS,
    RUNNERS_OWN,
    Launch,
    Runner,
    Setting,
    Unscored,
    harbor,
    inspect,
    promptfoo,
)

RUNNERS: dict[str, Runner] = {"inspect": inspect, "promptfoo": promptfoo, "harbor": harbor}
CLEANING_SECONDS = 30  # For a runner that is interrupted to remove its containers.
REASON_CHARS = 4000

Reply = tuple[int, Json]


class RunnerProcess:
    def __init__(self, project: Project, config: RunnerConfig) -> None:
        self._project, self._config, self._runner = project, config, RUNNERS[config.name]
        self._program = runner_runtime(project.root, config).program

    def tasks(self) -> list[Task]:
        def run(launch: Launch) -> None:
            with self._started(launch, {}) as (process, said):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(self._config.seconds)
                if process.poll() != 0 or not (setting.folder / "tasks").exists():
                    raise InputError(
                        f"{self._config.name} could not list the tasks in {setting.tasks}: "
                        f"{said()}\nCheck that it runs them by itself."
                    )

        with self._setting() as setting:
            if not (tasks := self._runner.tasks(setting, run)):
                raise InputError(f"{self._config.name} finds no task in {setting.tasks}. Fix that.")
        # A test that is written twice has the same id twice.
        return list({(task.id, task.data[RUNNERS_OWN]["hash"]): task for task in tasks}.values())

    def play(
        self,
        task: Task,
        served: Served,
        judge: Callable[[Json], Json] | None,
        stop: threading.Event,
        edited: Mapping[str, Path],
    ) -> Json:
        """Its `reward` and `reason`. Raises EnvironmentFault if the runner gives none."""
        # Requests are answered on this thread, as the modules' sandbox belongs to it.
        waiting: queue.Queue[tuple[Callable[[], Reply], Future[Reply]]] = queue.Queue()

        def answer(api: Api, body: Any, headers: Json) -> Reply:
            if launch.is_scoring() or (isinstance(body, dict) and body.get("model") == JUDGE):
                return _judged(api, body, judge)
            ended = 400, api.error(400, OUT_OF_STEPS)
            status, reply = served.step(api, body, headers) or ended
            return status, {"model": model, **reply}  # Some servers omit it, and Inspect needs it.

        def route(api: Api, body: Any, headers: Json) -> Reply:
            reply = Future[Reply]()
            waiting.put((partial(answer, api, body, headers), reply))
            return reply.result(self._config.seconds)

        model, token = self._project.config.models.task.name, secrets.token_urlsafe()
        server = bridge.started(bridge.model_routes(route, [model]), token, threading.Lock())
        with closing(server), self._setting() as empty:
            setting = replace(
                empty, address=server.address, token=token, model=model, has_judge=bool(judge)
            )
            launch = self._runner.launch(setting, task)
            with self._started(launch, edited) as (process, said):
                self._serve(process, waiting, stop)
                outcome = self._outcome(setting, said)
        if server.unserved and outcome["reward"] < 1:
            raise EnvironmentFault(
                f"{self._config.name} asked us for {server.unserved[:100]}, which we do not serve. "
                "Give that provider an address and a key of its own"
            )
        return outcome

    def _serve(
        self, process: subprocess.Popen[bytes], waiting: queue.Queue[Any], stop: threading.Event
    ) -> None:
        deadline = time.monotonic() + self._config.seconds
        while process.poll() is None:
            check_deadline()
            if stop.is_set():
                raise Interrupted
            if time.monotonic() > deadline:
                raise EnvironmentFault(f"{self._config.name} ran for over [runner] seconds")
            try:
                work, reply = waiting.get(timeout=0.05)
            except queue.Empty:
                continue
            started, answered = time.monotonic(), (400, {"error": {"message": "It has ended."}})
            try:
                answered = work()
            finally:
                reply.set_result(answered)
            deadline += time.monotonic() - started

    def _outcome(self, setting: Setting, said: Callable[[], str]) -> Json:
        name = self._config.name
        try:
            outcome = self._runner.outcome(setting)
            reward = round(float(outcome["reward"]), 9)
        except Unscored as fault:
            raise EnvironmentFault(f"{name} gave no score: {fault!s:.600} {said()}") from None
        except (OSError, ValueError, LookupError, TypeError):
            raise EnvironmentFault(f"{name} left no log that can be read: {said()}") from None
        if not 0 <= reward <= 1:
            raise EnvironmentFault(f"{name} gave the score {reward:g}. Scale it from 0 to 1")
        return {"reward": reward, "reason": outcome["reason"][:REASON_CHARS]}

    @contextmanager
    def _setting(self) -> Iterator[Setting]:
        tasks, options = self._project.config.environment.tasks, (self._config.command or [])[1:]
        with tempfile.TemporaryDirectory(prefix="papergraft-", ignore_cleanup_errors=True) as empty:
            yield Setting(self._project.root, self._program, options, str(tasks), Path(empty))

    @contextmanager
    def _started(
        self, launch: Launch, edited: Mapping[str, Path]
    ) -> Iterator[tuple[subprocess.Popen[bytes], Callable[[], str]]]:
        """The process, and the end of what it has printed."""
        command = launch.command
        if edited:  # It sees the whole machine as it is, but for these files.
            binds = [word for at, copy in edited.items() for word in ("--ro-bind", str(copy), at)]
            command = ["bwrap", "--dev-bind", "/", "/", *binds, *command]
        env = {**os.environ, **self._project.config.environment.env, **launch.env}
        env["DO_NOT_TRACK"] = "1"
        env["no_proxy"] = f"127.0.0.1,{env.get('no_proxy') or env.get('NO_PROXY', '')}"
        with tempfile.TemporaryFile() as output:
            streams: Json = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            root = self._project.root
            process: subprocess.Popen[Any] = subprocess.Popen(
                command, cwd=root, env=env, process_group=0, **streams
            )
            try:
                yield process, lambda: end_of(output, 500).strip()
            finally:
                _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    for number in (signal.SIGINT, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, number)
            with suppress(subprocess.TimeoutExpired):
                process.wait(CLEANING_SECONDS)


def _judged(api: Api, body: Any, judge: Callable[[Json], Json] | None) -> Reply:
    if judge is None:
        raise InputError(NEEDS_JUDGE)
    request = {
        name: value for name, value in api.read_request(body).items() if "stream" not in name
    }
    return 200, api.write_response({"model": JUDGE, **judge(request)}, body)
