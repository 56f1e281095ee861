"""One request to the proxy, and the bytes of its reply."""

from collections.abc import Callable, Mapping
from typing import Any

from papergraft.apis import Api
from papergraft.apis.inner import new_id
from papergraft.apis.writing_streams import WRITERS, relayed
from papergraft.gateway.connection import Delivery
from papergraft.harness import Json
from papergraft.harness.bundle import MAIN_ROLE, Entry
from papergraft.proxy.canary import Assignment

_TO_PROVIDER = ("traceparent", "tracestate", "x-request-id", "x-client-request-id")
_TO_CALLER = (
    *("x-request-id", "request-id", "retry-after", "x-should-retry"),
    *("x-ratelimit-", "anthropic-ratelimit-"),
)


class OpenRequest:
    """A worker thread answers it. `send` takes each piece of a stream to the event loop."""

    def __init__(
        self,
        caller: str,
        api: Api,
        body: Any,
        headers: Mapping[str, str],
        send: Callable[[bytes], None],
    ) -> None:
        self.caller, self.api, self.body, self._send = caller, api, body, send
        self.headers = {name: value for name, value in headers.items() if value.isascii()}
        # Some clients send a line for each beta.
        betas = (value for name, value in headers.items() if name == "anthropic-beta")
        self.headers["anthropic-beta"] = ",".join(betas)
        self.streams = isinstance(body, dict) and bool(body.get("stream"))
        passed = {name: self.headers[name] for name in _TO_PROVIDER if name in self.headers}
        # The caller's own client knows how long it can afford to wait for a rate limit.
        self.delivery = Delivery(headers=passed, outlasts_limits=False)
        self._writer = WRITERS[api.NAME](body) if self.streams else None
        self._last_events: list[Json] = []
        self.role = MAIN_ROLE
        self.idle: list[Entry] = []  # The modules that left its step alone.
        # What a canary needs to know of it.
        self.assigned: Assignment | None = None
        self.step: tuple[Json, Json] | None = None  # The request, and the reply.
        self.fell_back, self.tokens, self.cost = False, 0, 0.0

    def go_live(self, provider_api: str) -> None:
        """Pass on the next reply as it arrives."""
        if provider_api == self.api.NAME:
            self.delivery.listen = self._relay
            self.delivery.stream_options = self.body.get("stream_options")
        else:
            self.delivery.listen = self._translate
            self.delivery.stream_options = provider_api == "chat" and {"include_usage": True}

    def end_of_stream(self, status: int, body: Json) -> bytes:
        assert self._writer
        if status != 200:
            return self._writer.fail(body)
        if self._last_events:
            return relayed(self.api, self._last_events, are_last=True)
        return self._writer.finish(body)

    def reply_headers(self) -> dict[str, str]:
        """The headers for the caller. The request id has two names, as each SDK reads its own."""
        given = self.delivery.reply_headers.items()
        headers = {
            name: value for name, value in given if name.startswith(_TO_CALLER) and value.isascii()
        }
        known = headers.get("x-request-id") or headers.get("request-id")
        request_id = known or self.headers.get("x-request-id") or new_id("req")
        headers |= self.assigned.headers if self.assigned else {}
        return {"x-request-id": request_id, "request-id": request_id, **headers}

    def _relay(self, event: Json, text: str, is_finished: bool) -> None:
        # The end waits until the step is stored, or the next request could arrive before that.
        if is_finished:
            self._last_events.append(event)
        else:
            self._send(relayed(self.api, [event]))

    def _translate(self, event: Json, text: str, is_finished: bool) -> None:
        assert self._writer
        if text:
            self._send(self._writer.text(text))
