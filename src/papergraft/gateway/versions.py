"""Noticing that a provider has changed the model behind a name.

Each reply says which model wrote it. Results are trusted only since that last changed, and only
within the calendar month, as some changes are silent.
"""

import logging
import threading
from datetime import UTC, datetime

from papergraft.config import Role
from papergraft.harness import Json
from papergraft.ledger import NO_SWEEP, Ledger

log = logging.getLogger(__name__)


def last_change(ledger: Ledger, identity: str) -> str:
    """When the model last called itself something new, if it ever has."""
    return str(_known(ledger, identity)["changed"])


def _known(ledger: Ledger, identity: str) -> Json:
    return ledger.note(NO_SWEEP, f"model/{identity}") or {"names": [], "changed": ""}


class Versions:
    """Follows, during one command, the names by which its models sign their replies."""

    def __init__(self, ledger: Ledger, sweep: int) -> None:
        self._ledger, self._sweep = ledger, sweep
        self._identities: dict[Role, str] = {}
        # One name may stand for several servers, so the first command to use it learns them all.
        self._learning: set[str] = set()
        self._noting = threading.Lock()

    def follow(self, role: Role, identity: str, name: str) -> bool:
        """Starts to follow a model. Returns whether to ask it now, to see if it has changed."""
        self._identities[role] = identity
        if not (names := _known(self._ledger, identity)["names"]):
            self._learning.add(identity)
        only_echoes = all(said in (name, None) and not mark for said, mark in names)
        return self._sweep == NO_SWEEP and not only_echoes

    def since(self, role: Role) -> str:
        """The time from which results are trusted. A sweep keeps its first, so it can resume."""
        start = max(f"{datetime.now(UTC):%Y-%m}", last_change(self._ledger, self._identities[role]))
        if self._sweep == NO_SWEEP:
            return start
        return str(self._ledger.remember(self._sweep, f"since.{role}", lambda: start))

    def hear(self, role: Role, response: Json) -> None:
        if (identity := self._identities.get(role)) is None:
            return
        name = [response.get("model"), response.get("system_fingerprint")]
        with self._noting:
            known = _known(self._ledger, identity)
            if name in known["names"]:
                return
            if identity in self._learning:
                known["names"].append(name)
            else:
                log.warning("The provider has changed the %s model, so old results expire.", role)
                known = {"names": [], "changed": datetime.now(UTC).isoformat(timespec="seconds")}
                self._learning.add(identity)
            self._ledger.set_note(NO_SWEEP, f"model/{identity}", known)
