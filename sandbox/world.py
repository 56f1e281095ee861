"""A project's environment in its own sandbox, seen from outside."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from papergraft.project import Project
from papergraft.sandbox.habitat import Habitat
from papergraft.sandbox.process import GuestFault, Sandbox, Services

SECONDS = 300

# By project. A benchmark takes seconds to import, so worlds are kept between rounds.
_idle: dict[int, list["World"]] = {}
_lending = threading.Lock()


class WorldFault(Exception):
    """The environment failed. That says nothing about the harness, so it is never a score."""


class World:
    """Serves one episode at a time. After a fault it starts afresh."""

    def __init__(self, habitat: Habitat) -> None:
        self.habitat, self.stop = habitat, threading.Event()
        self._stack = ExitStack()
        self._box: Sandbox | None = None

    def close(self) -> None:
        self._box = None
        self._stack.close()

    def call(self, name: str, body: Any = None, services: Services | None = None) -> Any:
        try:
            if self._box is None:
                self._box = self._stack.enter_context(Sandbox(self.habitat.jail, self.stop))
                self._box.call("load", self.habitat.settings, SECONDS)
            self._box.stop = self.stop
            return self._box.call(name, body, SECONDS, services)
        except BaseException as error:
            self.close()  # It may be waiting for an answer that will never come.
            if isinstance(error, GuestFault):
                raise WorldFault(str(error)) from None
            raise


@contextmanager
def borrowed_world(project: Project, stop: threading.Event | None = None) -> Iterator[World]:
    with _lending:
        if (idle := _idle.get(id(project))) is None:
            idle = _idle[id(project)] = []
            weakref.finalize(project, _close_idle, id(project))
        world = idle.pop() if idle else World(Habitat.of(project))
    world.stop = stop or threading.Event()
    try:
        yield world
    finally:
        idle.append(world)


def _close_idle(project: int) -> None:
    for world in _idle.pop(project):
        world.close()
