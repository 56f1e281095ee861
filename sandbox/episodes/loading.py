"""Making a harness ready for a step."""

import threading
from contextlib import ExitStack

from papergraft.config import Config
from papergraft.errors import InputError
from papergraft.harness.bundle import MAIN_ROLE, Bundle
from papergraft.project import Project
from papergraft.sandbox.episodes.answering import InProcess
from papergraft.sandbox.hosts.harness import SandboxedHarness, running


class Loader:
    """Gives each step newly built modules, so that none can carry anything to another request."""

    def __init__(
        self,
        project: Project,
        isolates: bool = True,
        stop: threading.Event | None = None,
        role: str = MAIN_ROLE,
    ) -> None:
        self._project, self._isolates, self._stop = project, isolates, stop
        self._stack, self._bundle, self._is_used = ExitStack(), Bundle(), False
        self.profile = project.config.profile_of(role)
        self.sandboxed: SandboxedHarness | None = None
        self.notes_changes = False

    def load(self, bundle: Bundle) -> SandboxedHarness | InProcess:
        if not (self._isolates and bundle.entries):
            return InProcess(bundle, self.profile)
        if self.sandboxed is None or self._bundle is not bundle:
            self.close()
            limits, hidden = self._project.config.limits, (self._project.root,)
            started = running(bundle, self.profile, limits, hidden, self._stop)
            self.sandboxed, self._bundle = self._stack.enter_context(started), bundle
            self.sandboxed.notes_changes = self.notes_changes
        self.rebuild()
        self._is_used = True
        return self.sandboxed

    def rebuild(self) -> None:
        """Does now what the next step would otherwise wait for. Raises GuestFault."""
        if self.sandboxed and self._is_used:
            self.sandboxed.load(self._bundle)
            self._is_used = False

    def close(self) -> None:
        self.sandboxed, self._is_used = None, False
        self._stack.close()


def require_roles(bundle: Bundle, config: Config) -> None:
    """A module whose role is not set would never run, and nothing would show it."""
    for entry in bundle.entries:
        if entry.role not in config.agent_models:
            raise InputError(
                f"The harness has {entry.card.name} for the role {entry.role}, which is not set. "
                f"Add [roles.{entry.role}] to papergraft.toml, or change the role in harness.toml."
            )
