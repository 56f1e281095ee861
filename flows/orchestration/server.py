"""A Prefect server as our child process: with the UI for `serve`, or private for one sweep.

Prefect's own temporary server has no password, and outlives a parent that is killed.
"""

import asyncio
import gc
import os
import random
import socket
import time
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from papergraft.helpers.addresses import is_loopback, url_of, user_at
from papergraft.helpers.children import child_settings

BUSY_SECONDS = 10


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        gc.freeze()
        gc.enable()
        if self.started:
            host, port = self.servers[0].sockets[0].getsockname()[:2]
            print(f"{url_of(host, port)}/api", flush=True)


class _OwnerOnly:
    """Prefect's API can run code. With no password, any web page or local user could call it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            host = headers.get("host", "")
            own = urlsplit(headers.get("origin", f"//{host}")).netloc == host
            local = is_loopback(urlsplit(f"//{host}").hostname or "")
            if not (
                own and local and user_at(scope["client"], scope["server"]) in (0, os.geteuid())
            ):
                refusal = "To use another address, page or user, set PREFECT_API_AUTH_STRING."
                return await PlainTextResponse(refusal, 403)(scope, receive, send)
        return await self._app(scope, receive, send)


class _Busy(Exception):
    pass


class _RetryWhileBusy:
    """When two writes to SQLite collide, Prefect answers 503 and leaves the retry to the caller.

    Its Python client does retry. A form or a script may not, and its run would never start.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        deadline = time.monotonic() + BUSY_SECONDS
        heard: list[Message] = []
        unread: list[Message] = []

        async def replay() -> Message:
            if unread:
                return unread.pop(0)
            heard.append(await receive())
            return heard[-1]

        async def unless_busy(message: Message) -> None:
            if message.get("status") == 503 and time.monotonic() < deadline:
                raise _Busy
            await send(message)

        while True:
            try:
                # Routing edits the scope.
                return await self._app(dict(scope), replay, unless_busy)
            except* _Busy:
                unread[:] = heard
                await asyncio.sleep(random.uniform(0.05, 0.3))


def main() -> None:
    ui = child_settings()
    # Starting builds a large heap that all stays in use. Searching it for garbage is wasted time.
    gc.disable()
    os.environ["PREFECT_UI_API_URL"] = "/api"
    # Prefect would otherwise unpack the UI among its own files, which may be read-only.
    os.environ["PREFECT_UI_STATIC_DIRECTORY"] = f"{os.environ['PREFECT_HOME']}/ui"
    from prefect.server.api.server import create_app

    app: ASGIApp = _RetryWhileBusy(create_app(ephemeral=not ui))
    if not os.environ.get("PREFECT_SERVER_API_AUTH_STRING"):
        app = _OwnerOnly(app)
    host, port = ui or ("127.0.0.1", 0)
    _Server(
        uvicorn.Config(app, host=host, port=port, log_level="warning", proxy_headers=False)
    ).run()


if __name__ == "__main__":
    main()
