"""The proxy's processes: several serve one port, and their parent hands them each new harness."""

import logging
import multiprocessing
import shutil
import signal
import socket
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from papergraft.errors import InputError
from papergraft.harness.bundle import Bundle
from papergraft.helpers.serving import DRAIN_SECONDS, server_for
from papergraft.proxy.canary_store import CanaryStore
from papergraft.proxy.metrics import Metrics
from papergraft.proxy.server import Server
from papergraft.proxy.service import ProxyService, ProxySetup
from papergraft.sandbox.episodes.conversations import States

log = logging.getLogger(__name__)

TICK_SECONDS = 0.2
_FORKING = multiprocessing.get_context("fork")


@dataclass(frozen=True)
class Listening:
    listener: socket.socket
    tokens: Sequence[str]
    processes: int
    workers: int  # Requests in flight in each process.


class Supervisor:
    """Starts and replaces the serving processes. It has no threads, so that it can fork."""

    def __init__(
        self,
        setup: ProxySetup,
        listening: Listening,
        bundle: Bundle,
        watch: Callable[[], None] | None = None,
    ) -> None:
        """`watch` runs for ever, in a process of its own."""
        self._watch = watch
        self._setup, self._listening, self._bundle = setup, listening, bundle
        self._metrics = Metrics(listening.processes + 1)
        self._metrics.register(bundle)
        if setup.challenger:
            self._metrics.register(setup.challenger.bundle)
        self._children: dict[int, tuple[multiprocessing.process.BaseProcess, Connection]] = {}
        self._folder, self._last_problem = "", ""
        self._is_reload_due = self._is_stopping = False

    def run(self, find: Callable[[], Bundle], every: float, ready: Callable[[], None]) -> None:
        """Serves until SIGTERM or Ctrl-C. It reloads on SIGHUP, and `every` so many seconds."""
        for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._note_signal)
        if self._listening.processes > 1:
            # Modules' state can quote conversations, so it stays off the disk where it can.
            in_memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
            self._folder = tempfile.mkdtemp(prefix="papergraft-", dir=in_memory)
            self._states().close()
        try:
            self._prune_texts()
            self._start_missing()
            ready()
            looked = time.monotonic()
            while not self._is_stopping:
                self._start_missing()
                if self._is_reload_due or 0 < every < time.monotonic() - looked:
                    self._is_reload_due = False
                    self._reload(find)
                    looked = time.monotonic()
                time.sleep(TICK_SECONDS)
        finally:
            self._listening.listener.close()
            for _, pipe in self._children.values():
                pipe.close()
            for process, _ in self._children.values():
                process.join(DRAIN_SECONDS + 5)
                process.kill()
            self._remove_states()
            self._prune_texts()

    def _prune_texts(self) -> None:
        """Erases the stored texts that a canary which has ended may no longer keep."""
        challenger = self._setup.challenger
        merged = (
            challenger.canary if challenger and challenger.is_merged_into(self._bundle) else None
        )
        try:
            with CanaryStore.of(self._setup.project, merged):
                pass  # Opening it prunes it.
        except (sqlite3.Error, OSError, InputError) as error:
            log.warning("The canary's texts could not be pruned: %s", error)

    def _note_signal(self, number: int, frame: object) -> None:
        self._is_reload_due = number == signal.SIGHUP
        self._is_stopping |= number != signal.SIGHUP

    def _reload(self, find: Callable[[], Bundle]) -> None:
        try:
            if (bundle := find()).as_written.id == self._bundle.as_written.id:
                return
            self._setup.try_loading(bundle)
        except Exception as error:  # Whatever is wrong with it, the old one goes on serving.
            self._metrics.add("failed_reloads")
            if str(error) != self._last_problem:
                log.warning("Still serving harness %s: %s", self._bundle.id[:12], error)
            self._last_problem = str(error)
            return
        self._bundle, self._last_problem = bundle, ""
        self._metrics.register(bundle)
        for _, pipe in self._children.values():
            with suppress(OSError):  # It has died, and its successor starts with this harness.
                pipe.send(bundle)
        self._metrics.add("reloads")
        log.info("Now serving harness %s.", bundle.id[:12])
        self._prune_texts()

    def _start_missing(self) -> None:
        for row in range(0 if self._watch else 1, self._listening.processes + 1):
            if row in self._children:
                process, pipe = self._children[row]
                if process.is_alive() or self._is_stopping:
                    continue
                pipe.close()
                self._metrics.add("restarts")
                log.warning("A process ended with status %s, and is replaced.", process.exitcode)
            theirs, ours = _FORKING.Pipe(duplex=False)
            process = _FORKING.Process(target=self._child, args=(row, theirs))
            self._children[row] = process, ours
            process.start()
            theirs.close()

    def _child(self, row: int, parent: Connection) -> None:
        for _, pipe in self._children.values():
            pipe.close()
        if row:
            return self._serve(row, parent)
        self._listening.listener.close()
        threading.Thread(target=self._watch, daemon=True).start()
        with suppress(EOFError):
            while True:
                parent.recv()

    def _serve(self, row: int, parent: Connection) -> None:
        """Serves until the parent has gone, and then finishes its open requests."""
        self._metrics.take_row(row)
        service = ProxyService(self._setup, self._bundle, self._states(), self._metrics)
        app = Server(service, self._metrics, self._listening.tokens, self._listening.workers).app
        server = server_for(app)

        def follow_parent() -> None:
            with suppress(EOFError):
                while True:
                    service.bundle = parent.recv()
            server.should_exit = True
            self._remove_states()

        threading.Thread(target=follow_parent, daemon=True).start()
        server.run([self._listening.listener])
        if service.canary:
            service.canary.close()

    def _states(self) -> States:
        return States(Path(self._folder, "states.db") if self._folder else None)

    def _remove_states(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
