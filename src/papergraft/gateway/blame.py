"""Telling a fault of one request from an outage, which a status code alone cannot do.

An account that has run out may be refused with 400, and one malformed call may bring 500 every
time. So after a failure, a control is sent: a request that the provider has taken before. If that
fails too, it is an outage, and nothing is scored. Otherwise only the one episode fails.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

from papergraft.apis.inner import LIMITS, UNSUPPORTED, Notes, RequestRefused
from papergraft.config import ModelConfig
from papergraft.errors import OutageError
from papergraft.gateway.faults import ModelOutage, TooSlow, is_too_long
from papergraft.harness import Json, Message
from papergraft.ledger import NO_SWEEP, Ledger

T = TypeVar("T")

TOO_SLOW = "too_slow"  # The code of a request that the provider did not finish in time.
PROBE_TOKENS = 16
# After a server error, whether each further call is the control. A server that merely fails often,
# or on every second or third call, is unlikely to pass all the controls and fail all the rest.
_CONTROLS = (True, False, False, True, True, False)


def ask_one_word(send: Callable[[Json], object], model: ModelConfig) -> None:
    """The smallest request that shows whether a model answers."""
    limit = next((name for name in LIMITS if name in model.request), "max_tokens")
    request = {"messages": [Message("user", "Reply with one word.").to_json()], **model.request}
    try:
        send({**request, limit: PROBE_TOKENS})
    except RequestRefused:  # A model that must reason first may need more room.
        send(request)


class Blame(Generic[T]):
    """For one model. The control is kept in the ledger under `name`, for later commands."""

    def __init__(
        self, send: Callable[[Json], T], model: ModelConfig, ledger: Ledger, name: str
    ) -> None:
        self._send, self._model, self._ledger, self._name = send, model, ledger, name
        self._has_new_control = False

    def send(self, request: Json) -> T:
        """Raises RequestRefused for this request's own fault, and OutageError for any other."""
        try:
            reply = self._send(request)
        except RequestRefused as refusal:
            if refusal.code != UNSUPPORTED and not is_too_long(refusal):
                self._send_control()
            raise
        except ModelOutage as outage:
            return self._after(outage, request)
        # A history that the provider stores may be gone by the time that a control is needed.
        if not self._has_new_control and not Notes.of(request).unseen:
            self._has_new_control = True
            self._ledger.set_note(NO_SWEEP, self._name, request)
        return reply

    def _after(self, outage: ModelOutage, request: Json) -> T:
        if isinstance(outage, TooSlow):
            # Until the model has once answered in time, the limit is the likelier cause.
            if not self._ledger.note(NO_SWEEP, self._name):
                raise outage
            self._send_control()
            raise RequestRefused(outage.what, TOO_SLOW) from None
        if not outage.could_be_the_request:
            raise outage
        for is_control in _CONTROLS:
            if is_control:
                self._send_control()
                continue
            try:
                return self._send(request)
            except ModelOutage as again:
                if again.status != outage.status or isinstance(again, TooSlow):
                    raise
        raise RequestRefused(f"it fails on this request, and answers others: {outage.what}")

    def _send_control(self) -> None:
        try:
            if control := self._ledger.note(NO_SWEEP, self._name):
                self._send(control)
            else:
                ask_one_word(self._send, self._model)
        except RequestRefused as refusal:
            raise OutageError(
                f"{self._model.name} refuses every request: {refusal}\nCheck your account, and the "
                "model's settings. Then run the same command again: finished work is kept."
            ) from None
