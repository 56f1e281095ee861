"""Serving HTTP: our servers are Starlette applications, which uvicorn runs with these settings.

The bridge inside a sandbox is built otherwise, as a guest has only the standard library.
"""

import uvicorn
from starlette.types import ASGIApp

DRAIN_SECONDS = 30  # For open requests, when a server is stopped.


def server_for(app: ASGIApp) -> uvicorn.Server:
    """Give its `run` a socket from `listen`. It ends on SIGTERM, Ctrl-C or `should_exit`."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    return uvicorn.Server(config)
