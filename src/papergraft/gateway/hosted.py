"""Sending one request to a provider, in whichever API it speaks."""

import json
import random
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from importlib.metadata import version
from threading import Event
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai
from tenacity import RetryCallState, Retrying, retry_if_exception

from papergraft.apis import APIS, messages, provider_body
from papergraft.apis.inner import HEADERS, MALFORMED, RequestRefused, count
from papergraft.apis.reading_streams import READERS, events
from papergraft.apis.writing_streams import EVENT_STREAM
from papergraft.config import KEY_MARK, ModelConfig
from papergraft.errors import Interrupted
from papergraft.gateway.connection import Connection
from papergraft.gateway.faults import TOO_LONG, ModelOutage, RateLimited, TooSlow, fault_for
from papergraft.gateway.quirks import Quirks
from papergraft.harness import Json, Message

MAX_REPLY_BYTES = 128 * 2**20
RATE_LIMIT_SECONDS = 90  # Long enough to outlast a provider's window of one minute.
LONGEST_WAIT = 300
_PIECE = re.compile(r"[^\W_]+")
_MALFORMED = (*MALFORMED, RecursionError)

Bill = Callable[[Json], None]  # Given a reply's usage, which is {} if that is unknown.


def _unmetered(body: Json) -> AbstractContextManager[Bill]:
    return nullcontext(lambda usage: None)


@dataclass
class Exchange:
    """What a caller adds to its calls, and learns from them."""

    metered: Callable[[Json], AbstractContextManager[Bill]] = _unmetered  # Wraps each try.
    headers: Mapping[str, str] = field(default_factory=dict)
    outlasts_limits: bool = True  # Otherwise a rate limit is raised at once.
    # With `listen`, the reply is streamed. It gets each event as written, the text that the
    # event adds, and whether the reply is now finished.
    listen: Callable[[bytes, str, bool], None] | None = None
    stream_options: Any = None
    heard: bool = False  # Whether `listen` has had any event.
    reply_headers: Mapping[str, str] = field(default_factory=dict)
    cancelled: Event = field(default_factory=Event)
    connection: Connection | None = None

    def cancel(self) -> None:
        self.cancelled.set()
        if connection := self.connection:
            connection.cut()

    def wait(self, seconds: float) -> None:
        if self.cancelled.wait(max(0, seconds)):
            raise Interrupted


class HostedModel:
    """Requests and replies are in the inner form. This is the only layer that retries."""

    def __init__(self, config: ModelConfig, url: str, key: str | None) -> None:
        self._config, self._key, self._api = config, key, APIS[config.api]
        self._url, self._shown = _address(url, self._api.PATH)
        self._headers = _headers(config, key)
        self._quirks = Quirks()
        self._idle: deque[Connection] = deque()
        self._paused_until = 0.0  # A rate limit holds back every thread.

    def complete(self, request: Json, exchange: Exchange | None = None) -> Json:
        """Raises RequestRefused or ModelOutage."""
        if request.get("model") not in self._config.other_names:
            request = {**request, "model": self._config.name}
        exchange = exchange or Exchange()
        try:
            response = self._quirks.send(request, lambda changed: self._send(changed, exchange))
            if self._config.check_usage:
                self._require_whole_prompt(request, response)
        except ModelOutage as outage:
            outage.args = (
                f"The model at {self._shown} failed: {outage.what.rstrip('.')}.\nCheck the "
                f"{outage.suspect}. Then run the same command again: finished work is kept.",
            )
            raise
        return response

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _send(self, request: Json, exchange: Exchange) -> Json:
        body = provider_body(self._api, request)
        if exchange.listen:
            options = {"stream_options": exchange.stream_options} if exchange.stream_options else {}
            body = {**body, "stream": True, **options}
        headers = {**self._headers, **request.get(HEADERS, {}), **exchange.headers}
        tries = _Tries(self._config.retries, exchange)

        def pause(state: RetryCallState) -> float:
            if tries.is_limited:
                self._paused_until = max(self._paused_until, time.monotonic() + tries.pause)
            return tries.pause

        retrying = Retrying(
            exchange.wait, retry=retry_if_exception(tries.allows_another), wait=pause
        )
        return retrying(self._attempt, body, headers, exchange)

    def _attempt(self, body: Json, headers: Mapping[str, str], exchange: Exchange) -> Json:
        paused = self._paused_until - time.monotonic()
        exchange.wait(paused * random.uniform(1, 1.2))
        with exchange.metered(body) as bill:
            try:
                response = self._over_a_connection(json.dumps(body).encode(), headers, exchange)
            except ModelOutage as outage:
                if outage.maybe_billed:
                    bill({})
                raise
            bill(response.get("usage") or {})
        return response

    def _over_a_connection(
        self, body: bytes, headers: Mapping[str, str], exchange: Exchange
    ) -> Json:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = Connection()
        exchange.connection, seconds = connection, self._config.timeout_seconds
        try:
            exchange.wait(0)
            with connection.post(self._url, headers, body, seconds) as reply:
                exchange.reply_headers = reply.headers
                return self._read(reply, connection, exchange)
        except (openai.APIError, httpx2.HTTPError, ModelOutage) as error:
            exchange.wait(0)
            if connection.timed_out and connection.was_sent:
                what = f"its reply took longer than timeout_seconds = {seconds:g}"
                raise TooSlow(what, maybe_billed=True) from None
            if isinstance(error, ModelOutage):
                raise
            what = f"the connection failed ({self._quoted(str(error.__cause__ or error))})"
            raise ModelOutage(what, maybe_billed=connection.was_sent) from None
        finally:
            exchange.connection = None
            if connection.is_cut or exchange.cancelled.is_set():
                connection.close()
            else:
                self._idle.append(connection)

    def _read(self, reply: httpx2.Response, connection: Connection, exchange: Exchange) -> Json:
        status, data = reply.status_code, b""
        try:
            if status == 200 and reply.headers.get("content-type", "").startswith(EVENT_STREAM):
                return self._api.read_response(self._read_stream(reply, connection, exchange))
            data = b"".join(_limited(reply))
            if status != 200:
                raise self._fault(reply, data)
            body = dict(json.loads(data))
            if body.get("error") or (body.get("choices") or [{}])[0].get("error"):
                raise self._fault(reply, data)
            return self._api.read_response(body)
        except _MALFORMED:
            kind = "chat completion" if self._api.NAME == "chat" else f"{self._api.NAME} API reply"
            what = f"the reply is not a {kind}: {self._quoted(data.decode(errors='replace'))}"
            raise ModelOutage(what, 200, maybe_billed=True) from None

    def _read_stream(
        self, reply: httpx2.Response, connection: Connection, exchange: Exchange
    ) -> Json:
        reader = READERS[self._api.NAME]()
        for written, data in events(_limited(reply)):
            if not data:
                continue
            event = {} if data == b"[DONE]" else dict(json.loads(data))
            if event.get("type") == "response.failed":
                raise self._fault(reply, json.dumps({"error": event["response"]["error"]}).encode())
            if event.get("error") or event.get("type") == "error":
                raise self._fault(reply, data)
            if not event and not reader.is_finished:
                break  # Passing on the mark of its end would make a broken reply look whole.
            if event.get("type") != "ping":
                connection.allow_more_time()
            text = reader.add(event)
            if exchange.listen:
                exchange.heard = True
                exchange.listen(written, text, reader.is_finished)
        if not reader.is_finished:
            raise ModelOutage("its stream stopped before the reply was finished", maybe_billed=True)
        return reader.body()

    def _fault(self, reply: httpx2.Response, data: bytes) -> Exception:
        text = self._without_key(data.decode(errors="replace"))
        try:
            body = json.loads(text)
        except _MALFORMED:
            body = text
        match body:
            case {"choices": [{"error": error}, *_]} if error:
                body = {"error": error}
        said = json.dumps(body, ensure_ascii=False) if isinstance(body, dict) else text
        return fault_for(reply.status_code, body, said[:500], reply.headers)

    def _require_whole_prompt(self, request: Json, response: Json) -> None:
        """Some servers drop what does not fit, and answer anyway. No word is under a token."""
        counts = ("prompt_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        read = sum(count(response.get("usage"), name) for name in counts)
        words = sum(len(_PIECE.findall(_said(message))) for message in request["messages"])
        if words > 500 and 0 < read < 0.8 * words:
            what = f"it read only {read:,} tokens of a prompt of {words:,} words"
            if words > self._config.window:
                raise RequestRefused(f"the prompt exceeds the context window: {what}", TOO_LONG)
            raise _CutShort(f"{what}, so it seems to cut prompts short")

    def _without_key(self, text: str) -> str:
        """Servers sometimes echo the key in an error."""
        return text.replace(self._key, "[key]") if self._key else text

    def _quoted(self, text: str) -> str:
        return self._without_key(text)[:300]


class _CutShort(ModelOutage):
    suspect = (
        "server's context size, and context_tokens. If it merely miscounts, set check_usage = false"
    )


class _Tries:
    """Decides, for one request, whether to try again and how long to wait first."""

    def __init__(self, retries: int, exchange: Exchange) -> None:
        self._retries, self._exchange = retries, exchange
        self._failures: Counter[type] = Counter()
        self._waited = 0.0
        self.pause, self.is_limited = 0.0, False

    def allows_another(self, fault: BaseException) -> bool:
        if not isinstance(fault, ModelOutage) or not fault.may_pass or self._exchange.heard:
            return False
        self._failures[type(fault)] += 1
        failures = self._failures[type(fault)]
        self.pause = min(8, 2**failures / 4) * random.uniform(0.75, 1)
        self.is_limited = isinstance(fault, RateLimited)
        if not isinstance(fault, RateLimited):
            # A slow reply is probably billed each time, and would be slow again.
            return failures <= (
                min(1, self._retries) if isinstance(fault, TooSlow) else self._retries
            )
        if fault.seconds is not None and (failures <= self._retries or fault.seconds > self.pause):
            self.pause = fault.seconds
        is_patient = self._waited < RATE_LIMIT_SECONDS or failures <= self._retries
        self._waited += self.pause
        may_wait = self._retries > 0 and self._exchange.outlasts_limits
        return may_wait and is_patient and self.pause <= LONGEST_WAIT


def _address(base: str, path: str) -> tuple[str, str]:
    """Where to post, and the same for messages, without a query, which can hold a key."""
    parts = urlsplit(base)
    folder = parts.path.rstrip("/").removesuffix(path)
    if path == messages.PATH and not re.search(r"/v\d+\w*$", folder):
        folder += "/v1"  # Anthropic's base URL is written without it.
    shown = f"{parts.scheme}://{parts.netloc}{parts.path}"
    return parts._replace(path=folder + path, fragment="").geturl(), shown


def _headers(config: ModelConfig, key: str | None) -> dict[str, str]:
    headers = {
        "content-type": "application/json",
        "user-agent": f"papergraft/{version('papergraft')}",
    }
    if config.api == "messages":
        headers["anthropic-version"] = messages.VERSION
    if not any(KEY_MARK in value for value in config.headers.values()):
        is_bearer = config.api != "messages"
        name, prefix = ("authorization", "Bearer ") if is_bearer else ("x-api-key", "")
        headers[name] = prefix + (key or "none")
    own = config.headers.items()
    return headers | {name.lower(): value.replace(KEY_MARK, key or "") for name, value in own}


def _limited(reply: httpx2.Response) -> Iterator[bytes]:
    size = 0
    for chunk in reply.iter_bytes():
        if (size := size + len(chunk)) > MAX_REPLY_BYTES:
            raise ModelOutage(f"its reply is over {MAX_REPLY_BYTES >> 20} MB", 200, True)
        yield chunk


def _said(message: Json) -> str:
    return Message.from_json({**message, "tool_calls": None}).text
