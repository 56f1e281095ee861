"""A loopback HTTP server for one episode's program, which cannot speak to us in another way."""

import hmac
import json
import threading
from collections.abc import Callable, Mapping
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import TCPServer, ThreadingMixIn
from typing import Any
from urllib.parse import unquote

from papergraft import apis
from papergraft.apis.inner import VERSION_HEADERS
from papergraft.apis.writing_streams import encoded
from papergraft.harness import Json

MAX_BYTES = 12 * 2**20

# A JSON body and the headers that give its API's version, to a status and a JSON body.
# The route of one model is given its name in place of a body.
Route = Callable[[Any, Json], tuple[int, Any]]

turn = threading.Lock()  # Requests take turns, as the host has one channel.


class Server(ThreadingMixIn, HTTPServer):
    daemon_threads = True
    request_queue_size = 128
    server_bind = TCPServer.server_bind  # HTTPServer's own would look our name up.
    unserved = ""  # The last path that was posted to, and has no route.

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}"

    def close(self) -> None:
        self.shutdown()
        self.server_close()


def model_routes(
    answer: Callable[[apis.Api, Any, Json], tuple[int, Any]], names: list[str]
) -> dict[str, Route]:
    """The three APIs, and the list of models."""
    routes: dict[str, Route] = {path: partial(answer, api) for path, api in apis.ROUTES.items()}
    routes[apis.MODELS] = lambda *_: (200, apis.model_list(names))
    routes[apis.MODEL] = lambda *_: (200, apis.model_list(names)["data"][0])
    return routes


def serve(routes: Mapping[str, Route], token: str | None = None) -> str:
    """Serve for as long as the sandbox lasts, and return the address."""
    return started(routes, token, turn).address


def started(routes: Mapping[str, Route], token: str | None, turns: threading.Lock) -> Server:
    """The token may be a key, or open a path."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            path = self.path.partition("?")[0].rstrip("/")
            api, request = apis.ROUTES.get(path), None
            error = (api or apis.APIS["chat"]).error
            try:
                request = json.loads(self._body() or "null", parse_constant=int)
            except (ValueError, RecursionError):
                status, body = 400, error(400, f"Send JSON of up to {MAX_BYTES >> 20} MB.")
            else:
                if path.startswith(apis.MODEL):
                    path, request = apis.MODEL, unquote(path.removeprefix(apis.MODEL))
                shown = [*apis.keys_in(self.headers.get), path[1:].partition("/")[0]]
                keys = [key.encode() for key in shown]
                if token and not any(hmac.compare_digest(key, token.encode()) for key in keys):
                    status, body = 401, error(401, "Send OPENAI_API_KEY or ANTHROPIC_API_KEY.")
                elif path not in routes:
                    status, body = 404, apis.unknown_route(path)
                    if self.command == "POST":
                        server.unserved = path
                else:
                    versions = {n: ",".join(self.headers.get_all(n, ())) for n in VERSION_HEADERS}
                    with turns:
                        status, body = routes[path](request, versions)
            self._reply(status, *encoded(api, request, status, body))

        do_GET = do_POST

        def _body(self) -> bytes:
            if "chunked" not in self.headers.get("Transfer-Encoding", ""):
                return self.rfile.read(min(int(self.headers.get("Content-Length", 0)), MAX_BYTES))
            body = bytearray()
            while (size := int(self.rfile.readline(), 16)) and len(body) + size <= MAX_BYTES:
                body += self.rfile.read(size + 2)[:size]
            self.rfile.readline(2)
            return bytes(body)

        def _reply(self, status: int, kind: str, data: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_: Any) -> None:
            pass

    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    return server
