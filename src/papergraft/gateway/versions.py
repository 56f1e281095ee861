"""Noticing that a provider has changed the model behind a name.

Each reply says which model wrote it. Results are trusted only since that last changed, and only
within the calendar month, as some changes are silent.
"""

import logging
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from papergraft.apis.inner import RequestRefused
from papergraft.config import ModelConfig, Role
from papergraft.errors import OutageError
from papergraft.gateway.blame import ask_one_word
from papergraft.harness import Json
from papergraft.ledger import NO_SWEEP, Ledger

log = logging.getLogger(__name__)


def last_change(ledger: Ledger, identity: str) -> str:
    """When the model last called itself something new, if it ever has."""
    return str(_known(ledger, identity)["changed"])


def _known(ledger: Ledger, identity: str) -> Json:
    return ledger.note(NO_SWEEP, f"model/{identity}") or {"names": [], "changed": ""}


class Versions:
    """For one command."""

    def __init__(self, ledger: Ledger, sweep: int, call: Callable[[Role, Json], object]) -> None:
        self._ledger, self._sweep, self._call = ledger, sweep, call
        self._identities: dict[Role, str] = {}
        self._since: dict[Role, str] = {}
        # One name may stand for several servers, so the first command to use it learns them all.
        self._learning: set[str] = set()
        self._asking, self._noting = threading.Lock(), threading.Lock()

    def since(self, role: Role, model: ModelConfig, identity: str) -> str:
        """A sweep keeps the answer that it first got, so that it can always be resumed."""
        with self._asking:
            if role not in self._since:
                self._identities[role] = identity
                if not _known(self._ledger, identity)["names"]:
                    self._learning.add(identity)
                if self._sweep == NO_SWEEP:
                    self._probe(role, model)
                    self._since[role] = self._start(identity)
                else:
                    self._since[role] = self._ledger.remember(
                        self._sweep, f"since.{role}", lambda: self._start(identity)
                    )
            return self._since[role]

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

    def _start(self, identity: str) -> str:
        return max(f"{datetime.now(UTC):%Y-%m}", last_change(self._ledger, identity))

    def _probe(self, role: Role, model: ModelConfig) -> None:
        """One tiny request, unless the server has only ever repeated the name that we sent."""
        names = _known(self._ledger, self._identities[role])["names"]
        if all(name in (model.name, None) and not mark for name, mark in names):
            return
        try:
            ask_one_word(partial(self._call, role), model)
        except (OutageError, RequestRefused):
            log.warning("The %s model did not answer, so it is taken to be unchanged.", role)
