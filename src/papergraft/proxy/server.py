"""The proxy's HTTP side: routes, tokens and limits."""

import asyncio
import hmac
import json
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from papergraft.harness import Json
from papergraft.proxy.service import ProxyService
from papergraft.sandbox.guests import wire

MAX_BYTES = 32 * 2**20
MAX_WAITING = 1000
BODY_SECONDS = 120

Answer = tuple[int, Json]
UNAUTHORISED = wire.error(401, "Send the proxy's token as the API key.", "invalid_api_key")


class Server:
    def __init__(self, service: ProxyService, tokens: Sequence[str], workers: int) -> None:
        self._service, self._tokens = service, tokens
        self._pool = ThreadPoolExecutor(workers)
        self._room = workers + MAX_WAITING
        self._pool.submit(service.try_loading).result()
        routes = [("/health", self._health, "GET"), (wire.MODELS, self._models, "GET")]
        routes.append((wire.COMPLETIONS, self._completions, "POST"))
        self.app = Starlette(
            routes=[
                Route(path + slash, endpoint, methods=[method])
                for path, endpoint, method in routes
                for slash in ("", "/")
            ],
            exception_handlers={HTTPException: self._unknown},
        )

    async def _health(self, request: Request) -> Response:
        health = {"status": "ok", "harness": self._service.bundle.id}
        return _response((200, {**health, **self._service.counts()}))

    async def _models(self, request: Request) -> Response:
        listing = 200, wire.model_list(self._service.traffic.names)
        return _response(listing if self._caller(request) else UNAUTHORISED)

    async def _unknown(self, request: Request, error: Exception) -> Response:
        refusal = wire.unsupported(f"{request.method} {request.url.path.rstrip('/')}")
        return _response(refusal if self._caller(request) else UNAUTHORISED)

    async def _completions(self, request: Request) -> Response:
        if (caller := self._caller(request)) is None:
            return _response(UNAUTHORISED)
        if self._room <= 0:
            busy = wire.error(503, "Too many requests are waiting. Raise --workers.")
            return _response(busy, headers={"Retry-After": "1"})
        self._room -= 1
        try:
            body, answer = await self._complete(caller, request)
            return _response(answer, body)
        except ClientDisconnect:
            self._service.count("disconnects")
            return Response()
        finally:
            self._room += 1

    def _caller(self, request: Request) -> str | None:
        scheme, _, shown = request.headers.get("Authorization", "").partition(" ")
        known = [t for t in self._tokens if hmac.compare_digest(t.encode(), shown.encode())]
        return known[0] if known and scheme.lower() == "bearer" else None

    async def _complete(self, caller: str, request: Request) -> tuple[Any, Answer]:
        too_large = wire.error(413, f"A request may be {MAX_BYTES >> 20} MB. Send less.")
        if int(request.headers.get("Content-Length", 0)) > MAX_BYTES:
            return None, too_large
        data = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    data += chunk
                    if len(data) > MAX_BYTES:
                        return None, too_large
            body = json.loads(data, parse_constant=int)  # int refuses NaN and Infinity.
        except TimeoutError:
            return None, wire.error(408, f"The body took over {BODY_SECONDS} s to arrive.")
        except (ValueError, RecursionError):
            return None, wire.error(400, "The body is not valid JSON, or is nested too deeply.")
        return body, await self._answer(caller, body, request)

    async def _answer(self, caller: str, body: Any, request: Request) -> Answer:
        done: Future[Answer] = Future()
        gone = threading.Event()

        def work() -> None:
            try:
                done.set_result(self._service.answer(caller, body, gone))
            except RecursionError:
                done.set_result(wire.error(400, "The body is nested too deeply."))
            except Exception as error:
                done.set_exception(error)
            self._service.refresh()  # After the reply, so that the caller does not wait for it.

        self._pool.submit(work)
        answer, leaving = asyncio.wrap_future(done), asyncio.ensure_future(request.receive())
        either: list[asyncio.Future[Any]] = [answer, leaving]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        leaving.cancel()
        if not answer.done():
            gone.set()
            raise ClientDisconnect
        return answer.result()


def _response(answer: Answer, asked: Any = None, headers: dict[str, str] | None = None) -> Response:
    kind, data = wire.encoded(asked, *answer)
    return Response(data, answer[0], headers, kind)
