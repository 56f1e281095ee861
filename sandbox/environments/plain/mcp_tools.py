"""The tools of an MCP server. A command is started afresh for each episode."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND

from papergraft.harness import Call, Json, Message, Tool

SECONDS = 120


class McpTools:
    def __init__(self, server: str | list[str], env: dict[str, str]) -> None:
        self._server, self._env, self._stack = server, env, ExitStack()
        self.tools: list[Tool] = []

    def set_up(self, task: Json, folder: str) -> None:
        """A command runs in `folder`, so what it writes there is this episode's alone."""
        server: Any = self._server
        if isinstance(server, list):
            for entry in Path("/project").iterdir():
                Path(folder, entry.name).symlink_to(entry)
            env = {**self._env, "PAPERGRAFT_TASK_ID": task["id"]}
            server = StdioServerParameters(command=server[0], args=server[1:], env=env, cwd=folder)
        self._portal = self._stack.enter_context(start_blocking_portal())
        try:
            client = self._portal.wrap_async_context_manager(
                Client(server, read_timeout_seconds=SECONDS)
            )
            self._client = self._stack.enter_context(client)
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise ConnectionError(
                f"the MCP server did not answer ({error}). Check that it runs by itself, and that "
                "[environment] has the files, mounts and network that it needs"
            ) from None
        cursor = None
        while True:
            page = self._portal.call(lambda at: self._client.list_tools(cursor=at), cursor)
            self.tools += [Tool(t.name, t.description or "", t.input_schema) for t in page.tools]
            if not (cursor := page.next_cursor):
                return

    def run(self, call: Call) -> str:
        if call.malformed is not None:
            return "Error: the arguments are not valid JSON."
        try:
            result = self._portal.call(self._client.call_tool, call.name, call.arguments)
        except MCPError as error:
            if error.code not in (INVALID_PARAMS, METHOD_NOT_FOUND):
                raise  # The server has failed, which is not the agent's fault.
            return f"Error: {error.message}"
        parts = (
            getattr(part, "text", f"[A part of the type {part.type}]") for part in result.content
        )
        structured = result.structured_content
        text = "\n".join(parts) or (json.dumps(structured) if structured else "ok")
        return f"Error: {text}" if result.is_error and not Message("tool", text).failed else text

    def close(self) -> None:
        self._stack.close()
