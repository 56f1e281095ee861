"""The proxy's HTTP side: routes, tokens, limits and keep-alives."""

import asyncio
import hmac
import json
import logging
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from papergraft import apis
from papergraft.apis import Api
from papergraft.apis.inner import RequestRefused
from papergraft.apis.writing_streams import EVENT_STREAM, KEEP_ALIVE
from papergraft.harness import Json
from papergraft.proxy.metrics import COUNTS, Metrics, canary_families
from papergraft.proxy.open_request import OpenRequest
from papergraft.proxy.service import ProxyService

log = logging.getLogger(__name__)

MAX_BYTES = 32 * 2**20
MAX_WAITING = 1000
BODY_SECONDS = 120
KEEP_ALIVE_SECONDS = 2  # A failure that comes sooner than this still gets a status of its own.
_STREAM_HEADERS = {
    "content-type": EVENT_STREAM,
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}

Answer = tuple[int, Json]


class Server:
    def __init__(
        self, service: ProxyService, metrics: Metrics, tokens: Sequence[str], workers: int
    ) -> None:
        self._service, self._metrics, self._tokens = service, metrics, tokens
        self._pool = ThreadPoolExecutor(workers)
        self._room = workers + MAX_WAITING
        routes: list[tuple[str, Callable[..., Any], str]] = [
            *((path, partial(self._reply, api), "POST") for path, api in apis.ROUTES.items()),
            *(
                (path, partial(self._look_up, api), "POST")
                for path, api in apis.TOKEN_COUNTS.items()
            ),
            (apis.MODELS, self._models, "GET"),
            (apis.MODEL + "{first}{rest:path}", partial(self._look_up, apis.APIS["chat"]), "GET"),
            ("/v1/rewards", self._reward, "POST"),
            ("/health", self._health, "GET"),
            ("/metrics", self._prometheus, "GET"),
        ]
        self.app = Starlette(
            routes=[
                Route(path + slash, endpoint, methods=[method])
                for slash in ("", "/")
                for path, endpoint, method in routes
            ],
            exception_handlers={HTTPException: self._unknown},
        )

    def collect(self) -> Iterator[Metric]:
        yield from self._metrics.families(self._service.bundle.id)
        if canary := self._service.canary:
            yield from canary_families(canary.store.latest(canary.challenger.canary))

    async def _health(self, request: Request) -> Response:
        counts = {name: int(self._metrics.total(name)) for name in COUNTS}
        bundle, canary = self._service.bundle, self._service.canary
        unsafe = bundle.unsafe | (canary.challenger.bundle.unsafe if canary else {})
        about = {"harness": bundle.id, "unsafe": unsafe, "modules": self._metrics.by_module()}
        return _json(200, {"status": "ok", **about, **counts})

    async def _prometheus(self, request: Request) -> Response:
        return Response(generate_latest(self), headers={"content-type": CONTENT_TYPE_LATEST})

    async def _models(self, request: Request) -> Response:
        if self._caller(request) is None:
            return _unauthorised(apis.APIS["chat"])
        return _json(200, apis.model_list(self._service.traffic.names))

    async def _look_up(self, api: Api, request: Request) -> Response:
        if (caller := self._caller(request)) is None:
            return _unauthorised(api)
        try:
            body = await _body(request) if request.method == "POST" else None
        except RequestRefused as refusal:
            return _json(refusal.status, api.error(refusal.status, str(refusal)))
        except ClientDisconnect:
            return Response()
        opened = OpenRequest(caller, api, body, request.headers, lambda _: None)
        work = self._pool.submit(self._service.look_up, opened, request.scope["path"].rstrip("/"))
        return _json(*await asyncio.wrap_future(work), opened.reply_headers())

    async def _reward(self, request: Request) -> Response:
        api, canary = apis.APIS["chat"], self._service.canary
        if self._caller(request) is None:
            return _unauthorised(api)
        try:
            body = await _body(request)
            return _json(200, await asyncio.to_thread(self._service.reward, body))
        except RequestRefused as refusal:
            if not canary:
                # A caller that goes on sending them after a canary must not start to fail.
                return _json(200, {"reward": None, "is_known": False})
            return _json(refusal.status, api.error(refusal.status, str(refusal)))
        except ClientDisconnect:
            return Response()
        except sqlite3.Error as error:
            log.warning("A reward could not be stored: %s", error)
            return _json(
                503, api.error(503, "It was not stored. Send it again."), {"retry-after": "1"}
            )

    async def _unknown(self, request: Request, error: Exception) -> Response:
        if self._caller(request) is None:
            return _unauthorised(apis.APIS["chat"])
        return _json(404, apis.unknown_route(f"{request.method} {request.url.path.rstrip('/')}"))

    def _caller(self, request: Request) -> str | None:
        shown = [key.encode() for key in apis.keys_in(request.headers.get)]
        known = (t for t in self._tokens for key in shown if hmac.compare_digest(t.encode(), key))
        return next(known, None)

    async def _reply(self, api: Api, request: Request) -> Callable[..., Any]:
        if (caller := self._caller(request)) is None:
            self._metrics.add(f"{api.NAME} 4xx")
            return _unauthorised(api)
        if self._room <= 0:
            self._metrics.add(f"{api.NAME} 5xx")
            busy = api.error(503, "Too many requests are waiting. Raise --workers.")
            return _json(503, busy, {"retry-after": "1"})
        return partial(self._serve, caller, api, request)

    async def _serve(
        self, caller: str, api: Api, request: Request, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self._room -= 1
        self._metrics.add("in_flight")
        started, status = time.monotonic(), 499
        try:
            status = await self._answer(caller, api, await _body(request), request, send)
        except RequestRefused as refusal:
            status = refusal.status
            await _json(status, api.error(status, str(refusal)))(scope, receive, send)
        except ClientDisconnect:
            self._metrics.add("disconnects")
            await Response()(scope, receive, send)
        finally:
            self._room += 1
            self._metrics.add("in_flight", -1)
            self._metrics.add(f"{api.NAME} {status // 100}xx")
            self._metrics.time("request_seconds", time.monotonic() - started)

    async def _answer(self, caller: str, api: Api, body: Any, request: Request, send: Send) -> int:
        """Sends the reply, and returns its status. A stream may end in an error after a 200."""
        started, has_begun, has_event = time.monotonic(), False, False
        # Pieces of a stream, and then the answer, or None once the client has left.
        inbox: asyncio.Queue[bytes | Answer | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def put(item: bytes | Answer) -> None:
            loop.call_soon_threadsafe(inbox.put_nowait, item)

        opened = OpenRequest(caller, api, body, request.headers, put)

        async def stream(data: bytes, is_last: bool = False) -> None:
            nonlocal has_begun, has_event
            if not has_begun:
                has_begun, head = True, Response(headers=opened.reply_headers() | _STREAM_HEADERS)
                headers = [pair for pair in head.raw_headers if pair[0] != b"content-length"]
                await send({"type": "http.response.start", "status": 200, "headers": headers})
            if not has_event and data != KEEP_ALIVE:
                has_event = True
                self._metrics.time("first_event_seconds", time.monotonic() - started)
            await send({"type": "http.response.body", "body": data, "more_body": not is_last})

        self._pool.submit(self._work, opened, put)
        leaving = asyncio.ensure_future(request.receive())
        leaving.add_done_callback(lambda _: inbox.put_nowait(None))
        is_answered = False
        try:
            async for item in _with_keep_alives(inbox, opened.streams):
                if isinstance(item, bytes):
                    await stream(item)
                    continue
                is_answered, status = True, item[0]
                if has_begun or (opened.streams and status == 200):
                    await stream(opened.end_of_stream(*item), is_last=True)
                else:
                    await _json(*item, opened.reply_headers())(request.scope, request.receive, send)
                return status
            raise ClientDisconnect
        finally:
            leaving.cancel()
            if not is_answered:
                opened.delivery.cancel()

    def _work(self, opened: OpenRequest, put: Callable[[Answer], None]) -> None:
        try:
            put(self._service.answer(opened))
        except RecursionError:
            put((400, opened.api.error(400, "The body is nested too deeply.")))
        except Exception as error:
            log.warning("A request failed inside the proxy: %.300r", error)
            put((500, opened.api.error(500, "The proxy failed. Its log says why.")))
        # After the reply, so that the caller does not wait for these.
        self._service.rebuild_modules(opened)
        self._service.note_unknown_agent(opened)


async def _with_keep_alives(
    inbox: "asyncio.Queue[bytes | Answer | None]", streams: bool
) -> AsyncIterator[bytes | Answer]:
    while True:
        try:
            async with asyncio.timeout(KEEP_ALIVE_SECONDS if streams else None):
                item = await inbox.get()
        except TimeoutError:
            item = KEEP_ALIVE
        if item is None:
            return
        yield item


async def _body(request: Request) -> Any:
    too_large = RequestRefused(f"A request may be {MAX_BYTES >> 20} MB. Send less.", status=413)
    if int(request.headers.get("Content-Length", 0)) > MAX_BYTES:
        raise too_large
    data = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                data += chunk
                if len(data) > MAX_BYTES:
                    raise too_large
        return json.loads(data, parse_constant=int)  # int refuses NaN and Infinity.
    except TimeoutError:
        raise RequestRefused(
            f"The body took over {BODY_SECONDS} s to arrive.", status=408
        ) from None
    except (ValueError, RecursionError):
        raise RequestRefused("The body is not valid JSON, or is nested too deeply.") from None


def _unauthorised(api: Api) -> Response:
    return _json(401, api.error(401, "Send the proxy's token as the API key.", "invalid_api_key"))


def _json(status: int, body: Json, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(body).encode(), status, headers, "application/json")
