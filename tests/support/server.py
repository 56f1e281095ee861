"""A loopback server that speaks the chat-completions protocol, with a scripted model behind it."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(message, read=100):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
    if logprobs := choice["message"].pop("logprobs", None):
        choice["logprobs"] = logprobs
    usage = {"prompt_tokens": read, "completion_tokens": 10, "total_tokens": read + 10}
    return {"id": "chat-1", "object": "chat.completion", "choices": [choice], "usage": usage}


def clerk(request):
    """Misspells the tool's name for two parcels in three, and gives up after any result."""
    parcels = re.findall(r"parcel (\d+)", str(request["messages"]))
    if request["messages"][-1]["role"] == "tool" or not parcels:
        return {"content": "Finished."}
    parcel = int(parcels[-1])
    name = "sendparcel" if parcel % 3 else "send_parcel"
    function = {"name": name, "arguments": json.dumps({"parcel": parcel})}
    return {"content": None, "tool_calls": [{"id": "c1", "type": "function", "function": function}]}


class Loopback:
    def __init__(self, handler, port=0):
        handler.log_message = lambda *_: None
        self._server = ThreadingHTTPServer(("127.0.0.1", port), handler)
        self._server.socket.listen(256)
        self._server.handle_error = lambda *_: None  # Tests kill clients in mid-request.
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    @staticmethod
    def send(handler, status, headers, data):
        handler.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(data))}.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(data)

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class ModelServer(Loopback):
    """`fault(number)` may return a status, headers and body to send for that request instead."""

    def __init__(self, model=clerk, port=0):
        self.model, self.fault = model, lambda number: None
        self.requests, self.headers = [], []
        outer, lock = self, threading.Lock()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                with lock:
                    outer.requests.append(request)
                    outer.headers.append(self.headers)
                    number = len(outer.requests)
                read = max(100, len(str(request["messages"])) // 3000 * 1500)
                answer = outer.fault(number) or (200, {}, completion(outer.model(request), read))
                status, headers, body = answer
                data = body if isinstance(body, bytes) else json.dumps(body).encode()
                status = status if self.path.partition("?")[0] == "/v1/chat/completions" else 404
                outer.send(self, status, {"Content-Type": "application/json", **headers}, data)

        super().__init__(Handler, port)
        self.url += "/v1"
