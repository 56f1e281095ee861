"""A running sandbox, and the JSON lines that are the only way in or out of it."""

import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NoReturn, Self

from papergraft.errors import Interrupted, SetupError
from papergraft.helpers.row_limits import is_nested_over
from papergraft.helpers.workers import CORES, check_deadline
from papergraft.sandbox.isolation.seccomp import seccomp_filter
from papergraft.sandbox.isolation.spec import REMEDY, SandboxSpec

MAX_OUTPUT_BYTES = 2**20
MAX_DEPTH = 100
START_SECONDS = 120
TIMED_OUT = "it ran for more than"

# Sandboxes that all start at once are all late, and then keep in step. Taking turns spreads them.
_STARTING = threading.Semaphore(CORES)

# Only we hold its input, so that ends when we do.
_WATCH = ("/bin/sh", "-c", "read -r line; kill -s KILL 0")

Services = Mapping[str, Callable[[Any], Any]]


class GuestFault(Exception):
    """The code in a sandbox raised, died, or broke a limit or the protocol."""


def require_linux() -> None:
    if sys.platform != "linux":
        raise SetupError(
            "This needs Papergraft's sandbox, which runs only on Linux. Use a Linux virtual "
            "machine. `audit`, `compare`, `init`, `status`, `report`, `propose` and "
            "`proxy --no-sandbox` work here."
        )


@cache
def _launcher(pid: int) -> ThreadPoolExecutor:
    """bubblewrap dies with the thread that started it, and this one lasts as long as we do."""
    return ThreadPoolExecutor(1)


class Sandbox:
    """Use it in a `with` block. By default it dies with the thread that started it."""

    def __init__(self, spec: SandboxSpec, stop: threading.Event | None = None) -> None:
        self._spec, self.stop = spec, stop or threading.Event()
        self._inbox, self._output, self._printed = bytearray(), b"", 0
        self._deadline = self._allowed = 0.0

    def __enter__(self) -> Self:
        require_linux()
        with _STARTING:
            self._start()
        return self

    def _start(self) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs, open(os.memfd_create("seccomp"), "w+b", buffering=0) as rules:
            rules.write(seccomp_filter(self._spec.reviewed, self._spec.programs))
            rules.seek(0)
            self._launch(theirs.fileno(), rules.fileno())
        assert self._process.stdout
        self._pipe = self._process.stdout
        os.set_blocking(self._pipe.fileno(), False)
        self._selector = selectors.PollSelector()
        self._selector.register(self._channel, selectors.EVENT_READ)
        self._selector.register(self._pipe, selectors.EVENT_READ)
        try:
            self.call("ready", None, START_SECONDS)
        except BaseException as error:
            self.__exit__()
            if isinstance(error, GuestFault):
                is_old = "Unknown option" in str(error)
                remedy = (
                    "Install bubblewrap 0.7 or later. Ubuntu 22.04's is older."
                    if is_old
                    else REMEDY
                )
                raise SetupError(f"The sandbox did not start: {error}\n{remedy}") from None
            raise

    def _launch(self, channel: int, rules: int) -> None:
        """Start bubblewrap, in the process group of a watcher that kills the group if we die.

        Its --die-with-parent is not enough. If it is killed as it starts, the child that it has
        just made waits for it for ever. The group also keeps Ctrl-C from looking like a crash.
        """
        command = self._spec.command(channel, rules)
        self._watcher = subprocess.Popen(_WATCH, env={}, stdin=subprocess.PIPE, process_group=0)
        # An empty environment, as bubblewrap's own would be visible from inside.
        launch = partial(
            subprocess.Popen,
            command,
            env={},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=(channel, rules),
            process_group=self._watcher.pid,
        )
        launcher = _launcher(os.getpid())
        try:
            self._process = launcher.submit(launch).result() if self._spec.long_lived else launch()
        except BaseException:
            self._kill_group()
            raise

    def _kill_group(self) -> None:
        if self._watcher.returncode is None:  # Once it is waited for, its id may be another's.
            os.killpg(self._watcher.pid, signal.SIGKILL)
            self._watcher.communicate()

    def __exit__(self, *_: object) -> None:
        self._kill_group()
        self._process.wait()
        self._pipe.close()
        self._channel.close()

    def call(self, name: str, body: Any, seconds: float, services: Services | None = None) -> Any:
        """Run one of the guest's functions. Time spent in `services` is not counted against it."""
        self._allowed, self._deadline = seconds, time.monotonic() + seconds
        self._printed = 0
        self._send({"call": name, "body": body})
        while True:
            match self._receive():
                case {"result": result}:
                    return result
                case {"error": str(error)}:
                    raise GuestFault(error[:1000])
                case {"ask": str(service), "body": request} if service in (services or {}):
                    left = self._deadline - time.monotonic()
                    answer = (services or {})[service](request)  # It may call this guest again.
                    self._allowed, self._deadline = seconds, time.monotonic() + left
                    self._send({"result": answer})
                case {"ask": str(service)}:
                    raise GuestFault(f"it may not ask the host for {service[:40]!r}")
                case _:
                    raise GuestFault("it sent a message that the host does not know")

    def seconds_used(self) -> float:
        """By the guest, since its latest call began."""
        return self._allowed - (self._deadline - time.monotonic())

    def _time_left(self) -> float:
        check_deadline()
        if self.stop.is_set():
            raise Interrupted
        if (left := self._deadline - time.monotonic()) <= 0:
            raise GuestFault(f"{TIMED_OUT} {self._allowed:g} s")
        return left

    def _send(self, message: Any) -> None:
        self._channel.settimeout(self._time_left())
        try:
            self._channel.sendall(json.dumps(message).encode() + b"\n")
        except TimeoutError:
            raise GuestFault(f"{TIMED_OUT} {self._allowed:g} s") from None
        except ConnectionError:
            self._died()

    def _receive(self) -> Any:
        searched = 0
        while (end := self._inbox.find(b"\n", searched)) < 0:
            searched = len(self._inbox)
            if searched > self._spec.message_bytes:
                raise GuestFault(f"it sent more than {self._spec.message_bytes >> 20} MB at once")
            for ready, _ in self._selector.select(min(self._time_left(), 0.2)):
                if ready.fileobj is self._pipe:
                    self._read_output()
                    continue
                try:
                    self._inbox += self._channel.recv(2**18) or self._died()
                except ConnectionError:
                    self._died()
        line = self._inbox[:end]
        del self._inbox[: end + 1]
        try:
            message = json.loads(line, parse_constant=int)  # int refuses NaN and Infinity.
            # Deep nesting that parses here could still overflow the stack where it is used.
            brackets = line.count(b"{") + line.count(b"[")
            if brackets > MAX_DEPTH and is_nested_over(MAX_DEPTH, message):
                raise RecursionError
        except (ValueError, RecursionError):
            raise GuestFault(f"it sent invalid JSON, or nested it over {MAX_DEPTH} deep") from None
        return message

    def _read_output(self) -> None:
        try:
            chunk = os.read(self._pipe.fileno(), 2**16)
        except BlockingIOError:
            return
        if not chunk and self._pipe in self._selector.get_map():
            self._selector.unregister(self._pipe)
        self._output = (self._output + chunk)[-600:]
        self._printed += len(chunk)
        if self._printed > MAX_OUTPUT_BYTES:
            raise GuestFault(f"it printed more than {MAX_OUTPUT_BYTES >> 20} MB")

    def _died(self) -> NoReturn:
        try:
            status = f"exited with status {self._process.wait(2)}"
        except subprocess.TimeoutExpired:
            status = "closed its channel"
        self._read_output()
        said = self._output.decode(errors="replace").strip()
        raise GuestFault(f"it {status}" + (f": {said}" if said else ""))
