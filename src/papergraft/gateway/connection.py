"""Sending a request once, with OpenAI's client, over a connection that another thread can cut."""

import json
import math
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2
import openai

from papergraft.apis import APIS, chat, messages, responses
from papergraft.apis.inner import BROKEN, MALFORMED
from papergraft.apis.reading_streams import READERS
from papergraft.apis.writing_streams import EVENT_STREAM
from papergraft.config import KEY_MARK, ModelConfig
from papergraft.errors import Interrupted
from papergraft.gateway.faults import ModelOutage, TooSlow, fault_for
from papergraft.harness import Json

CONNECT_SECONDS = 20
MAX_REPLY_BYTES = 128 * 2**20


@dataclass
class Delivery:
    """What a caller adds to its model calls, and learns from them."""

    headers: Mapping[str, str] = field(default_factory=dict)
    # Wraps each send. It gives a list, to which the usage is added if the send is billed.
    metered: Callable[[Json], AbstractContextManager[list[Json]]] = lambda body: nullcontext([])
    # Finds a request that the model has answered before. Without this, no control is sent.
    find_control: Callable[[], Json | None] | None = None
    outlasts_limits: bool = True  # Otherwise a rate limit is raised at once.
    # With `listen`, the reply is streamed. It gets each event, the text that the event adds, and
    # whether the reply is now finished.
    listen: Callable[[Json, str, bool], None] | None = None
    stream_options: Any = None
    heard: bool = False  # Whether `listen` has had any event.
    reply_headers: Mapping[str, str] = field(default_factory=dict)
    lost_thinking: bool = False  # Whether the last request was sent without its thinking blocks.
    seconds: float = 0  # What the last reply took.
    usage: Json | None = None  # Of the last send, if it was billed. It is empty if not reported.
    cancelled: threading.Event = field(default_factory=threading.Event)
    connection: "Connection | None" = None

    def cancel(self) -> None:
        self.cancelled.set()
        if connection := self.connection:
            connection.cut()

    def wait(self, seconds: float) -> None:
        """Raises Interrupted as soon as the caller cancels."""
        if self.cancelled.wait(seconds) if seconds > 0 else self.cancelled.is_set():
            raise Interrupted


class Connection:
    """It carries one request at a time. The client's own retries are off."""

    def __init__(self, config: ModelConfig, url: str, key: str | None) -> None:
        self._api, self._key, self._seconds = APIS[config.api], key, config.timeout_seconds
        self._socket: socket.socket | None = None
        self._deadline, self._closed = math.inf, threading.Event()
        self.is_cut = self._timed_out = self._was_sent = False
        # A redirect could take the key to another host.
        transport = openai.DefaultHttpxClient(
            verify=_certificates(), follow_redirects=False, event_hooks={"request": [self._follow]}
        )
        self._client = openai.OpenAI(
            api_key=key or "none",  # The client demands one, even for a server that takes none.
            base_url=_base_url(url, self._api.PATH),
            default_query=dict(parse_qsl(urlsplit(url).query, keep_blank_values=True)),
            timeout=httpx2.Timeout(None, connect=min(self._seconds, CONNECT_SECONDS)),
            max_retries=0,
            http_client=transport,
        )
        self._headers = _headers(self._client, config)
        # A socket's own timeout would never end a reply that trickles in.
        threading.Thread(target=self._cut_when_late, daemon=True).start()

    def send(
        self, body: Json, headers: Mapping[str, str], delivery: Delivery, lookup: str | None
    ) -> Json:
        """Returns the reply in the inner form. Raises RequestRefused or ModelOutage.

        A `lookup` is another path to ask. Its reply is returned as it is.
        """
        started = time.monotonic()
        self._deadline, self._was_sent, delivery.connection = started + self._seconds, False, self
        try:
            delivery.wait(0)
            with ExitStack() as stack:
                reply = self._open(body, self._all_headers(body, headers), lookup, stack)
                delivery.reply_headers = reply.headers
                return self._read(reply, delivery, is_lookup=bool(lookup))
        except openai.APIStatusError as error:
            delivery.reply_headers = error.response.headers
            raise self._fault(error.response, error.response.text) from None
        except (openai.APIConnectionError, httpx2.HTTPError, ModelOutage) as error:
            delivery.wait(0)
            if self._timed_out and self._was_sent:
                what = f"its reply took longer than timeout_seconds = {self._seconds:g}"
                raise TooSlow(what, maybe_billed=True) from None
            if isinstance(error, ModelOutage):
                raise
            what = f"the connection failed ({self._without_key(str(error.__cause__ or error))})"
            raise ModelOutage(what, maybe_billed=self._was_sent) from None
        finally:
            self._deadline, delivery.connection = math.inf, None
            delivery.seconds = time.monotonic() - started

    def cut(self) -> None:
        """Ends any wait. Any thread may call this, and the connection cannot be used again."""
        self.is_cut = True
        if self._socket:
            with suppress(OSError):  # It may be closed already.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def _all_headers(self, body: Json, callers: Mapping[str, str]) -> dict[str, Any]:
        """The caller's headers replace the settings', but Anthropic's betas add up."""
        headers = {**self._headers, **callers}
        betas = [each.get("anthropic-beta") for each in (callers, self._headers)]
        if isinstance(body.get("thinking"), dict) and "block_binding" in body["thinking"]:
            betas.append(messages.BINDING_BETA)
        if names := [n.strip() for each in betas if isinstance(each, str) for n in each.split(",")]:
            headers["anthropic-beta"] = ",".join(dict.fromkeys(names))
        return headers

    def _open(
        self, body: Json, headers: dict[str, Any], lookup: str | None, stack: ExitStack
    ) -> httpx2.Response:
        """Returns the reply before its body is read. The `stack` closes it."""
        if lookup and lookup.startswith("/models/"):
            return self._client.get(lookup, cast_to=httpx2.Response, options={"headers": headers})
        # As `extra_body`, the request keeps its unknown fields, and is not walked to check types.
        given: Json = {"model": body["model"], "extra_body": body, "extra_headers": headers}
        path = lookup or self._api.PATH
        with suppress(ValueError):  # The client cannot write infinity, or half a surrogate pair.
            if path == chat.PATH:
                completions = self._client.chat.completions.with_streaming_response
                return stack.enter_context(completions.create(messages=[], **given)).http_response
            if path == responses.PATH:
                resource = self._client.responses.with_streaming_response
                return stack.enter_context(resource.create(**given)).http_response
        reply = self._client.post(
            path,
            content=json.dumps(body).encode(),
            cast_to=httpx2.Response,
            stream=True,
            options={"headers": headers},
        )
        return stack.enter_context(closing(reply))

    def _read(self, reply: httpx2.Response, delivery: Delivery, is_lookup: bool) -> Json:
        data = b""
        try:
            if reply.headers.get("content-type", "").startswith(EVENT_STREAM):
                body = self._read_stream(reply, delivery)
            else:
                body = dict(json.loads(data := b"".join(_limited(reply))))
            if error := body.get("error") or (body.get("choices") or [{}])[0].get("error"):
                with suppress(*MALFORMED):  # A reply that failed part of the way is billed.
                    delivery.usage = self._api.read_response(body)["usage"] or delivery.usage
                raise self._fault(reply, json.dumps({"error": error}))
            if is_lookup:
                return body
            response = self._api.read_response(body)
        except (*MALFORMED, RecursionError):
            kind = "chat completion" if self._api.NAME == "chat" else f"{self._api.NAME} API reply"
            quoted = self._without_key(data.decode(errors="replace"))[:300]
            raise ModelOutage(f"the reply is not a {kind}: {quoted}", 200, True) from None
        delivery.usage = response.get("usage") or {}
        if response["choices"][0].get("finish_reason") == BROKEN:
            why = body.get("stop_reason") or body.get("status") or BROKEN
            raise ModelOutage(f"its reply ended in {why}, and cannot be used", 500, True)
        return response

    def _read_stream(self, reply: httpx2.Response, delivery: Delivery) -> Json:
        reader, chunks = READERS[self._api.NAME](), _limited(reply)
        # The client closes its source at the last event. Only one read to its end can be reused.
        copy = httpx2.Response(200, content=(chunk for chunk in chunks), request=reply.request)
        try:
            events: Any = openai.Stream(cast_to=object, response=copy, client=self._client)
            for event in events:
                if event.get("type") in ("error", "response.failed"):
                    error = event.get("response", {}).get("error") or event
                    raise self._fault(reply, json.dumps({"error": error}))
                if event.get("type") != "ping":
                    self._deadline, delivery.usage = time.monotonic() + self._seconds, {}
                text = reader.add(event)
                if delivery.listen:
                    delivery.heard = True
                    delivery.listen(event, text, reader.is_finished)
        except openai.APIConnectionError:
            raise
        except openai.APIError as error:
            raise self._fault(reply, json.dumps({"error": error.body})) from None
        if not reader.is_finished:
            raise ModelOutage("its stream stopped before the reply was finished", maybe_billed=True)
        with suppress(httpx2.HTTPError):  # The reply is whole, however the connection ends.
            list(chunks)
        return reader.body()

    def _fault(self, reply: httpx2.Response, text: str) -> Exception:
        return fault_for(reply.status_code, self._without_key(text), reply.headers)

    def _without_key(self, text: str) -> str:
        """Servers sometimes echo the key in an error."""
        return text.replace(self._key, "[key]") if self._key else text

    def _cut_when_late(self) -> None:
        while not self._closed.wait(min(self._seconds, self._deadline - time.monotonic())):
            if time.monotonic() >= self._deadline:
                self._timed_out = True
                self.cut()
                return

    def _follow(self, request: httpx2.Request) -> None:
        request.extensions["trace"] = self._note_progress

    def _note_progress(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = details["return_value"].get_extra_info("socket")
        if self.is_cut:  # It was cut before there was a socket.
            self.cut()
        self._was_sent |= event.endswith("send_request_body.complete")


@cache
def _certificates() -> ssl.SSLContext:
    """Loading them takes longer than most requests do."""
    return httpx2.create_ssl_context()


def _base_url(url: str, path: str) -> str:
    parts = urlsplit(url)
    folder = parts.path.rstrip("/").removesuffix(path)
    if path == messages.PATH and not re.search(r"/v\d+\w*$", folder):
        folder += "/v1"  # Anthropic's base URL is written without it.
    return f"{parts.scheme}://{parts.netloc}{folder}"


def _headers(client: openai.OpenAI, config: ModelConfig) -> dict[str, Any]:
    """Leaves out what the client would add about this machine, or from its variables."""
    added = [*client.default_headers, "x-stainless-retry-count", "x-stainless-read-timeout"]
    headers: dict[str, Any] = dict.fromkeys(map(str.lower, added), openai.omit)
    headers |= {"content-type": "application/json", "user-agent": "papergraft"}
    headers["authorization"] = openai.omit
    if config.api == "messages":
        headers["anthropic-version"] = messages.VERSION
    own: Mapping[str, str] = {}
    if not any(KEY_MARK in value for value in config.headers.values()):
        own = {"x-api-key": KEY_MARK} if config.api == "messages" else client.auth_headers
    for name, value in {**own, **config.headers}.items():
        headers[name.lower()] = value.replace(KEY_MARK, client.api_key)
    return headers


def _limited(reply: httpx2.Response) -> Iterator[bytes]:
    size = 0
    for chunk in reply.iter_bytes():
        if (size := size + len(chunk)) > MAX_REPLY_BYTES:
            raise ModelOutage(f"its reply is over {MAX_REPLY_BYTES >> 20} MB", 200, True)
        yield chunk
