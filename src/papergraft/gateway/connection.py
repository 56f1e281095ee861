"""One connection to a provider, which another thread can cut so that every wait has an end."""

import socket
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import Any

import httpx2
import openai

CONNECT_SECONDS = 20
_TRANSPORT_HEADERS = ("host", "content-length", "accept-encoding", "connection")


@cache
def _certificates() -> ssl.SSLContext:
    """Loading them takes longer than most requests do."""
    return httpx2.create_ssl_context()


class Connection:
    """It sends one request at a time. The client's own retries are off."""

    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self._headers: Mapping[str, str] = {}
        self._seconds = self._deadline = 0.0
        self.is_cut = self.timed_out = self.was_sent = False
        # A redirect could take the key to another host.
        transport = openai.DefaultHttpxClient(
            verify=_certificates(), follow_redirects=False, event_hooks={"request": [self._prepare]}
        )
        self._client = openai.OpenAI(api_key="none", max_retries=0, http_client=transport)

    @contextmanager
    def post(
        self, url: str, headers: Mapping[str, str], body: bytes, seconds: float
    ) -> Iterator[httpx2.Response]:
        """The reply, whatever its status. It must have been read within `seconds`."""
        self._headers, self._seconds, self.was_sent = headers, seconds, False
        self.allow_more_time()
        done = threading.Event()
        # A socket's own timeout would never end a reply that trickles in.
        threading.Thread(target=self._watch, args=(done,), daemon=True).start()
        timeout = httpx2.Timeout(None, connect=min(seconds, CONNECT_SECONDS))
        try:
            try:
                response = self._client.post(
                    url,
                    content=body,
                    cast_to=httpx2.Response,
                    stream=True,
                    options={"timeout": timeout},
                )
            except openai.APIStatusError as error:
                response = error.response
            with closing(response):
                yield response
        finally:
            done.set()

    def allow_more_time(self) -> None:
        self._deadline = time.monotonic() + self._seconds

    def cut(self) -> None:
        """Any thread may call this. The connection cannot be used again."""
        self.is_cut = True
        if self._socket:
            with suppress(OSError):  # It may be closed already.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._client.close()

    def _watch(self, done: threading.Event) -> None:
        while not done.wait(self._deadline - time.monotonic()):
            if time.monotonic() >= self._deadline:
                self.timed_out = True
                self.cut()
                return

    def _prepare(self, request: httpx2.Request) -> None:
        """Only our headers go out. The client adds others from variables such as OPENAI_ORG_ID."""
        kept = {
            name: request.headers[name] for name in _TRANSPORT_HEADERS if name in request.headers
        }
        request.headers = httpx2.Headers({**kept, **self._headers})
        request.extensions["trace"] = self._trace

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = details["return_value"].get_extra_info("socket")
        if self.is_cut:  # It was cut before there was a socket.
            self.cut()
        self.was_sent |= event.endswith("send_request_body.complete")
