"""A loopback HTTP server inside a sandbox, for programs that cannot speak to the host."""

import hmac
import json
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import TCPServer, ThreadingMixIn
from typing import Any

from papergraft.sandbox.guests import wire

MAX_BYTES = 12 * 2**20

Route = Callable[[Any], tuple[int, Any]]  # A JSON body, to a status and a JSON body.

turn = threading.Lock()  # Requests take turns, as the host has one channel.


class _Server(ThreadingMixIn, HTTPServer):
    daemon_threads = True
    request_queue_size = 128
    server_bind = TCPServer.server_bind  # HTTPServer's own would look our name up.


def serve(routes: Mapping[str, Route], token: str | None = None) -> str:
    """Start serving, and return the address."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                request = json.loads(self._body() or "null", parse_constant=int)
            except (ValueError, RecursionError):
                self._reply(None, *wire.error(400, f"Send JSON of up to {MAX_BYTES >> 20} MB."))
                return
            path, shown = self.path.partition("?")[0], self.headers.get("Authorization", "")
            if token and not hmac.compare_digest(shown.encode(), f"Bearer {token}".encode()):
                self._reply(request, *wire.error(401, "Send OPENAI_API_KEY as the key."))
            elif path not in routes:
                self._reply(request, *wire.unsupported(path))
            else:
                with turn:
                    answer = routes[path](request)
                self._reply(request, *answer)

        do_GET = do_POST

        def _body(self) -> bytes:
            if "chunked" not in self.headers.get("Transfer-Encoding", ""):
                return self.rfile.read(min(int(self.headers.get("Content-Length", 0)), MAX_BYTES))
            body = bytearray()
            while (size := int(self.rfile.readline(), 16)) and len(body) + size <= MAX_BYTES:
                body += self.rfile.read(size + 2)[:size]
            self.rfile.readline(2)
            return bytes(body)

        def _reply(self, request: Any, status: int, body: Any) -> None:
            kind, data = wire.encoded(request, status, body)
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_: Any) -> None:
            pass

    server = _Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_address[1]}"
