"""A model at a provider, and the only policy for sending a request again.

A request is sent again after an outage that may pass, and after a refusal that names a quirk.

A status code cannot tell an outage from a fault of one request: an account that has run out may be
refused with 400, and one malformed call may bring 500 every time. So in an episode, a failure is
followed by a control, which is a request that the provider has answered before. If that fails too,
it is an outage, and nothing is scored. Otherwise only the one episode fails.
"""

import logging
import random
import re
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from papergraft.apis import APIS
from papergraft.apis.inner import (
    HEADERS,
    LIMITS,
    LOOKUP,
    MALFORMED,
    TOO_SLOW,
    UNSUPPORTED,
    VERBATIM,
    RequestRefused,
)
from papergraft.apis.quirks import NO_THINKING, Quirk, quirk_named_in
from papergraft.config import ModelConfig
from papergraft.errors import OutageError
from papergraft.gateway.connection import Connection, Delivery
from papergraft.gateway.faults import TOO_LONG, ModelOutage, RateLimited, TooSlow
from papergraft.harness import Json

log = logging.getLogger(__name__)

MOST_SENDS = 10  # For one request, whatever the reasons, and with its controls.
RATE_LIMIT_SECONDS = 90  # Long enough to outlast a provider's window of one minute.
LONGEST_WAIT = 300
PROBE_TOKENS = 16
MOST_SETTINGS = 100  # For which quirks are remembered.
_LOOKUPS = re.compile(r"/messages/count_tokens|/responses/input_tokens|/models/[\w%.~-]+")
# After a server error, whether each further send is the control. A server that merely fails often,
# or on every second or third call, is unlikely to pass all the controls and fail all the rest.
_CONTROLS = (True, False, False, True, True, False)


@dataclass
class Tries:
    """How many more sends one request may cause, and how it was last refused."""

    left: int = MOST_SENDS
    refusal: RequestRefused | None = None


def probes(model: ModelConfig) -> list[Json]:
    """The smallest request that shows whether a model answers, then one with room to reason."""
    request = {"messages": [{"role": "user", "content": "Reply with one word."}], **model.request}
    limit = next((name for name in LIMITS if name in request), "max_tokens")
    return [{**request, limit: PROBE_TOKENS}, request]


class HostedModel:
    """Requests and replies are in the inner form."""

    def __init__(self, config: ModelConfig, url: str, key: str | None) -> None:
        self._config, self._url, self._key = config, url, key
        self._idle: deque[Connection] = deque()
        self._quirks: dict[str, list[Quirk]] = {}  # By the model and its reasoning settings.
        self._paused_until = 0.0  # A rate limit holds back every thread.

    def complete(
        self, request: Json, delivery: Delivery | None = None, tries: Tries | None = None
    ) -> Json:
        """Raises RequestRefused for this request's own fault, and OutageError for any other."""
        delivery, tries = delivery or Delivery(), tries or Tries()
        if tries.refusal and not tries.left:
            raise tries.refusal
        try:
            return self._with_controls(request, delivery, tries)
        except RequestRefused as refusal:
            tries.refusal = refusal
            raise
        except ModelOutage as outage:
            if LOOKUP in request and outage.status in (200, 403, 404, 405, 501):
                raise RequestRefused("The provider does not serve this.", status=404) from None
            if tries.refusal and not tries.left and outage.could_be_the_request:
                raise tries.refusal from None
            address = self._url.partition("?")[0]  # A query can hold a key.
            outage.args = (
                f"The model at {address} failed: {outage.what.rstrip('.')}.\nCheck the "
                f"{outage.suspect}. Then run the same command again: finished work is kept.",
            )
            raise

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _with_controls(self, request: Json, delivery: Delivery, tries: Tries) -> Json:
        if not delivery.find_control:
            return self._with_retries(request, delivery, tries)
        try:
            return self._with_retries(request, delivery, tries, spared=len(_CONTROLS) + 1)
        except RequestRefused as refusal:
            if refusal.code not in (UNSUPPORTED, TOO_LONG):
                self._send_control(delivery, tries)
            raise
        except TooSlow as outage:
            # Until the model has once answered in time, the limit is the likelier cause.
            if not delivery.find_control():
                raise
            self._send_control(delivery, tries)
            raise RequestRefused(outage.what, TOO_SLOW) from None
        except ModelOutage as outage:
            if not outage.could_be_the_request:
                raise
            first = outage
        for is_control in _CONTROLS:
            if not tries.left:
                raise first
            if is_control:
                self._send_control(delivery, tries)
                continue
            try:
                return self._with_retries(request, delivery, tries, spared=MOST_SENDS)
            except ModelOutage as again:
                if again.status != first.status or isinstance(again, TooSlow):
                    raise
        raise RequestRefused(f"it fails on this request, and answers others: {first.what}")

    def _send_control(self, delivery: Delivery, tries: Tries) -> None:
        """Returns if the provider answers. Otherwise it raises OutageError."""
        if tries.refusal and not tries.left:
            return  # It answered one when it first refused this request.
        answered = delivery.find_control and delivery.find_control()
        problem = f"failed {MOST_SENDS} times in a row."
        for control in [answered] if answered else probes(self._config):
            if not tries.left:
                break
            try:
                self._with_retries(control, delivery, tries)
                return
            except RequestRefused as refusal:
                problem = f"refuses every request: {refusal}"
        raise OutageError(
            f"{self._config.name} {problem}\nCheck your account, and the model's settings. Then "
            "run the same command again: finished work is kept."
        )

    def _with_retries(
        self, request: Json, delivery: Delivery, tries: Tries, spared: int = 0
    ) -> Json:
        """Sends until it is answered. A server error leaves `spared` sends for the controls."""
        body = self._body(request, delivery)
        headers = {**request.get(HEADERS, {}), **delivery.headers}
        # A model may take a temperature with its reasoning off, and refuse one with it on.
        setting = str([body.get(n) for n in ("model", "reasoning_effort", "reasoning", "thinking")])
        is_verbatim = VERBATIM in request
        for known in self._quirks.get(setting, ()):
            if known.mends_history or not is_verbatim:
                with suppress(*MALFORMED):  # The provider will say what is wrong with it.
                    body = known.change(body)
        found: list[Quirk] = []
        failures, waited = 0, 0.0
        while True:
            tries.left -= 1
            try:
                response = self._send(body, headers, delivery, request.get(LOOKUP))
            except RequestRefused as refusal:
                quirk = quirk_named_in(str(refusal), self._config.api, body, is_verbatim)
                if not quirk or not tries.left or delivery.heard:
                    raise
                found.append(quirk)
                body = quirk.change(body)
            except ModelOutage as outage:
                failures += 1
                pause = self._pause(outage, failures, waited, delivery)
                if pause is None or tries.left <= (spared if outage.could_be_the_request else 0):
                    raise
                waited += pause
                if isinstance(outage, RateLimited):
                    self._paused_until = max(self._paused_until, time.monotonic() + pause)
                delivery.wait(pause)
            else:
                delivery.lost_thinking = NO_THINKING in found
                self._remember(setting, found)
                return response

    def _pause(
        self, outage: ModelOutage, failures: int, waited: float, delivery: Delivery
    ) -> float | None:
        """The seconds to wait before the next send, or None to give up."""
        retries, jitter = self._config.retries, random.uniform(0.75, 1)
        if not outage.may_pass or not retries or delivery.heard:
            return None
        if not isinstance(outage, RateLimited):
            # A slow reply is probably billed each time, and would be slow again.
            allowed = 1 if isinstance(outage, TooSlow) else retries
            return min(8, 2.0**failures / 4) * jitter if failures <= allowed else None
        pause = min(30, 2.0**failures / 2) * jitter
        if outage.seconds is not None and (failures <= retries or outage.seconds > pause):
            pause = outage.seconds
        is_patient = delivery.outlasts_limits and (
            waited < RATE_LIMIT_SECONDS or failures <= retries
        )
        return pause if is_patient and pause <= LONGEST_WAIT else None

    def _remember(self, setting: str, found: list[Quirk]) -> None:
        """Logs the changes that got a request answered, and keeps making them if they all last."""
        if passing := [quirk.name for quirk in found if not quirk.lasts]:
            log.warning("The provider took a request only with %s.", " and ".join(passing))
            return
        for quirk in found:
            if len(self._quirks) < MOST_SETTINGS and quirk not in self._quirks.get(setting, ()):
                log.warning("The provider needs %s, so requests are now sent that way.", quirk.name)
                self._quirks.setdefault(setting, []).append(quirk)

    def _body(self, request: Json, delivery: Delivery) -> Json:
        """The request in the provider's API. Raises RequestRefused if it has no such form."""
        config = self._config
        # Sandboxed code writes some requests, and the key must go to no other path.
        if LOOKUP in request and not _LOOKUPS.fullmatch(str(request[LOOKUP])):
            raise RequestRefused(f"A request may not have the field {LOOKUP}.", UNSUPPORTED)
        request = {**request, "model": config.name}
        try:
            body: Json = request.get(VERBATIM) or APIS[config.api].write_request(request)
        except MALFORMED:
            problem = f"A message or tool is malformed, so it cannot be sent as {config.api!r}."
            raise RequestRefused(problem, UNSUPPORTED) from None
        if not delivery.listen:
            return body
        options = {"stream_options": delivery.stream_options} if delivery.stream_options else {}
        return {**body, "stream": True, **options}

    def _send(
        self, body: Json, headers: dict[str, str], delivery: Delivery, lookup: str | None
    ) -> Json:
        delivery.wait((self._paused_until - time.monotonic()) * random.uniform(1, 1.2))
        with delivery.metered(body) as billed:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = Connection(self._config, self._url, self._key)
            delivery.usage = None
            try:
                return connection.send(body, headers, delivery, lookup)
            except ModelOutage as outage:
                if outage.maybe_billed:
                    delivery.usage = delivery.usage or {}
                raise
            finally:
                if delivery.usage is not None:
                    billed.append(delivery.usage)
                if connection.is_cut or delivery.cancelled.is_set():
                    connection.close()
                else:
                    self._idle.append(connection)
