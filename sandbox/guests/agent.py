"""Runs the user's agent on one task, beside a bridge to the harness."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any

from papergraft import apis
from papergraft.harness import Json
from papergraft.sandbox.guests import Ask, bridge, mcp_route
from papergraft.sandbox.guests.program import WorkingFolder, command_and_variables, end_of

ANSWER_BYTES = 2**20


class Guest:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def run(self, job: Json) -> Json:
        routes = bridge.model_routes(self._answer, job["models"])
        routes |= {path: partial(self._look_up, path) for path in apis.TOKEN_COUNTS}
        routes[apis.MODEL] = lambda name, headers: self._look_up(apis.MODEL + name, None, headers)
        use_tool = partial(self._ask, "use_tool")
        # A secret path, since an MCP client is often given only an address.
        mcp_path = f"/{job['token']}/mcp"
        routes[mcp_path] = lambda body, _: mcp_route.answer(job, use_tool, body)
        address = bridge.serve(routes, job["token"])
        folder = WorkingFolder(job)
        values = {**job["values"], "base_url": f"{address}/v1", "token": job["token"]}
        command, env = command_and_variables(job, values)
        # Its traces would go to OpenAI, with a key that is good only here.
        env.setdefault("OPENAI_AGENTS_DISABLE_TRACING", "1")
        env |= apis.client_variables(address, job["token"])
        if job["tools"]:
            env["PAPERGRAFT_MCP_URL"] = address + mcp_path
        with TemporaryFile() as errors:
            start = partial(self._start, command, cwd=folder.path, env=env, stderr=errors)
            answer = (self._converse if job["conversation"] else self._ask_once)(
                start, job["input"]
            )
            status = self._process.wait()
            bridge.turn.acquire()  # No child that is still alive may use the channel after this.
            return {
                "status": status,
                "answer": answer,
                "errors": end_of(errors, 500).strip(),
                **folder.changes(),
            }

    def _start(self, command: list[str], **options: Any) -> None:
        with bridge.turn:
            self._process = subprocess.Popen(command, **options)

    def _ask_once(self, start: Callable[..., None], task: str) -> str:
        with TemporaryFile() as given, TemporaryFile() as printed:
            given.write(task.encode(errors="replace"))
            given.seek(0)
            start(stdin=given, stdout=printed)
            self._process.wait()
            return end_of(printed, ANSWER_BYTES)

    def _converse(self, start: Callable[..., None], said: str | None) -> str:
        """A line of JSON goes each way for a turn. Returns the agent's last reply."""
        start(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        inbox, outbox, answer = self._process.stdin, self._process.stdout, ""
        assert inbox and outbox
        replies = _replies(outbox)
        with suppress(BrokenPipeError), inbox:
            while said is not None:
                inbox.write(json.dumps({"role": "user", "content": said}).encode() + b"\n")
                inbox.flush()
                if (reply := next(replies, None)) is None:
                    break
                with bridge.turn:
                    answer, said = reply, self._ask("hear", reply)
        for _ in replies:  # It could not end while its pipe was full.
            pass
        return answer

    def _answer(self, api: apis.Api, body: Any, headers: Json) -> tuple[int, Any]:
        if (reply := self._ask("step", [api.NAME, body, headers])) is None:
            self._process.kill()
            return 400, api.error(400, "The episode has used all its steps.")
        return reply[0], reply[1]

    def _look_up(self, path: str, body: Any, headers: Json) -> tuple[int, Any]:
        status, reply = self._ask("look_up", [path, body, headers])
        return status, reply


def _replies(printed: IO[bytes]) -> Iterator[str]:
    """Any other line is taken for the agent's own logging."""
    while line := printed.readline(ANSWER_BYTES):
        with suppress(ValueError, RecursionError):
            match json.loads(line):
                case {"content": str() | None as content}:
                    yield content or ""
