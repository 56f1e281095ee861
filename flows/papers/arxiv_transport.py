"""A transport for arXiv: one shared rate limit, timeouts, back-off, and no reply taken on trust."""

import fcntl
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from xml.etree import ElementTree

import requests
from requests.adapters import HTTPAdapter

from papergraft.config import Arxiv
from papergraft.errors import OutageError

log = logging.getLogger(__name__)

MAX_BYTES = 50 * 2**20
MAX_WAIT = 900
THROTTLED = (406, 429)
_ATOM, _SEARCH = "{http://www.w3.org/2005/Atom}", "{http://a9.com/-/spec/opensearch/1.1/}"
_LATER = (
    "Run the same command again later: finished work is kept. To do without arXiv, set "
    "[papers] source."
)


class TooLarge(Exception):
    """A download passed MAX_BYTES."""


class ArxivOutage(OutageError):
    """arXiv gave no usable answer. Work that can go on without it reports only the `cause`."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause, self._remedy = cause, remedy or _LATER

    def __str__(self) -> str:
        return f"{self.cause}\n{self._remedy}"


class ArxivRefusal(ArxivOutage):
    """arXiv is turning us away, whatever we ask for."""


class ArxivTransport(HTTPAdapter):
    def __init__(self, config: Arxiv, folder: Path) -> None:
        super().__init__()
        self._config, self._clock = config, folder / "next-request"

    def send(self, request: requests.PreparedRequest, *_: Any, **options: Any) -> requests.Response:
        config, address = self._config, urlsplit(str(request.url))
        official = f".{address.hostname}".endswith(".arxiv.org") and "arxiv.org" in config.url
        if not official and address.netloc != urlsplit(config.url).netloc:
            raise ArxivOutage(self._failed(f"it redirected to another host, {address.netloc[:80]}"))
        options |= {"timeout": config.timeout_seconds, "stream": True}
        for attempt in range(config.retries + 1):
            with self._turn() as pauses:
                wait, throttled = config.interval_seconds * 2**attempt, False
                try:
                    response = super().send(request, **options)
                    self._download(response)
                    if response.status_code == 403:
                        raise self._forbidden()
                    throttled = response.status_code in THROTTLED
                    if not (fault := _fault(response, is_feed=address.path.endswith("/query"))):
                        return response
                    wait = max(wait, _retry_after(response))
                except requests.RequestException as error:
                    fault = f"no whole answer came ({type(error).__name__})"
                pauses.append(min(wait, MAX_WAIT))
            if wait > MAX_WAIT:
                asked = f"{fault}, and it asks us to wait {wait / 60:.0f} minutes"
                raise ArxivRefusal(self._failed(asked))
            if attempt < config.retries:
                log.info("  arXiv: %s. Trying again in %.0f s.", fault, wait)
        cause = self._failed(f"{fault}, {config.retries + 1} times running")
        raise ArxivRefusal(cause) if throttled else ArxivOutage(cause)

    @contextmanager
    def _turn(self) -> Iterator[list[float]]:
        """One request at a time, spaced out, across all of this user's Papergraft processes."""
        with self._clock.open("a+") as clock:
            fcntl.flock(clock, fcntl.LOCK_EX)
            clock.seek(0)
            time.sleep(min(max(0, float(clock.read() or 0) - time.time()), MAX_WAIT))
            pauses = [self._config.interval_seconds]
            try:
                yield pauses
            finally:
                clock.truncate(0)
                clock.write(str(time.time() + max(pauses)))

    def _download(self, response: requests.Response) -> None:
        """The socket's timeout would never end a reply that trickles in."""
        deadline, body = time.monotonic() + 5 * self._config.timeout_seconds, bytearray()
        with response:
            for chunk in response.iter_content(2**14):
                body += chunk
                if len(body) > MAX_BYTES:
                    raise TooLarge
                if time.monotonic() > deadline:
                    raise requests.Timeout
        response._content = bytes(body)

    def _failed(self, what: str) -> str:
        return f"arXiv, at {self._config.url}, failed: {what}."

    def _forbidden(self) -> ArxivRefusal:
        return ArxivRefusal(
            self._failed("it, or a proxy on the way, denies this machine access (HTTP 403)"),
            "Trying again could prolong a block. Ask arXiv or your network's administrator to "
            "lift it. To do without arXiv, set [papers] source.",
        )


def _fault(response: requests.Response, is_feed: bool) -> str | None:
    """What is wrong with a reply, if trying again may help."""
    if response.status_code in THROTTLED:
        return f"it is limiting our requests (HTTP {response.status_code})"
    if response.status_code == 408 or response.status_code >= 500:
        return f"HTTP {response.status_code}"
    if response.status_code != 200:
        return None
    if not is_feed:
        return None if b"%PDF-" in response.content[:1024] else "it sent a page that is not a PDF"
    try:
        feed = ElementTree.fromstring(response.content)
        total, start = (int(feed.findtext(_SEARCH + n, "")) for n in ("totalResults", "startIndex"))
    except (ElementTree.ParseError, ValueError):
        return "it sent a page that is not a whole feed"
    entry = feed.find(f"{_ATOM}entry")
    if entry is not None and "/api/errors" in entry.findtext(f"{_ATOM}id", ""):
        return "it sent an error in place of results"
    expected = total > start or "start=0&" not in f"{response.url}&"
    return "it sent an empty page of results" if entry is None and expected else None


def _retry_after(response: requests.Response) -> float:
    value = response.headers.get("Retry-After", "").strip()
    with suppress(ValueError):
        return (
            int(value)
            if value.isdecimal()
            else parsedate_to_datetime(value).timestamp() - time.time()
        )
    return 0
