"""Child processes that cannot be left behind: helper servers, and commands with a time limit."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from papergraft.errors import OutageError, SetupError

START_SECONDS = 300


class Child:
    """Runs `module` with `settings`. It must call `child_settings`, then print its address."""

    def __init__(self, module: str, settings: Any, log: Path, env: Mapping[str, str]) -> None:
        self._log = log
        self._address = ""
        with log.open("wb") as errors:
            # Its own session keeps Ctrl-C away until we have finished with it.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env={**os.environ, **env},
                start_new_session=True,
                bufsize=0,
            )
        assert self._process.stdin
        self._process.stdin.write(json.dumps(settings).encode() + b"\n")

    def address(self) -> str:
        """Wait until the server is up."""
        assert self._process.stdout
        if not self._address and wait([self._process.stdout.fileno()], START_SECONDS):
            self._address = self._process.stdout.readline().decode().strip()
        if not self._address:
            raise SetupError(f"A helper server did not start. The reason is in {self._log}.")
        return self._address

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def run_within(
    seconds: float, command: Sequence[str], env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Past the limit, it is ended with all that it started, such as git's ssh."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=env,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            raise OutageError(f"it gave no answer in {seconds:g} s.") from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def child_settings() -> Any:
    """In the child: read the settings, and exit as soon as the parent's pipe closes."""
    settings = json.loads(sys.stdin.buffer.readline())
    _exit_when_readable(sys.stdin.fileno())
    return settings


def exit_with(pid: int) -> None:
    """For a process that Prefect starts on our behalf, and so has no pipe to us."""
    _exit_when_readable(os.pidfd_open(pid), status=1)


def _exit_when_readable(handle: int, status: int = 0) -> None:
    def watch() -> None:
        wait([handle])
        os._exit(status)

    threading.Thread(target=watch, daemon=True).start()
