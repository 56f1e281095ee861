"""The tools of an MCP server. A command is started afresh for each episode."""

import base64
import json
import re
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters, types

from papergraft.harness import Call, Json, Message, Tool

SECONDS = 120
MAX_PAGES = 1000
MAX_NAME = 64  # Providers refuse a longer name, or one with a dot. MCP allows both.


class McpTools:
    def __init__(self, server: str | list[str], env: dict[str, str]) -> None:
        self._server, self._env, self._stack = server, env, ExitStack()
        self.tools: list[Tool] = []
        self.instructions = ""
        self.own_names: dict[str, str] = {}  # The server's name for each that the model is shown.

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
        self.instructions = self._client.instructions or ""
        listed = self._listed()
        for name, tool in listed.items():
            shown, number = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:MAX_NAME], 1
            stem = shown[: MAX_NAME - 5]
            while shown in self.own_names or (shown != name and shown in listed):
                number += 1
                shown = f"{stem}_{number}"
            self.own_names[shown] = name
            self.tools.append(Tool(shown, tool.description or "", tool.input_schema))

    def _listed(self) -> dict[str, types.Tool]:
        tools: dict[str, types.Tool] = {}
        cursors: list[str | None] = [None]
        while len(cursors) <= MAX_PAGES:
            page = self._portal.call(lambda: self._client.list_tools(cursor=cursors[-1]))
            tools |= {tool.name: tool for tool in page.tools}
            # An empty cursor is a cursor. If it comes again, the server means "no more" by it.
            if page.next_cursor is None or (page.next_cursor == "" and "" in cursors):
                return tools
            if page.next_cursor in cursors:
                break
            cursors.append(page.next_cursor)
        self.close()
        raise ConnectionError(
            "the MCP server's list of tools has no end. Leave nextCursor out of its last page"
        )

    def run(self, call: Call) -> str:
        if call.malformed is not None:
            return "Error: the arguments are not valid JSON."
        name = self.own_names.get(call.name, call.name)
        try:
            result = self._portal.call(self._client.call_tool, name, call.arguments)
        except MCPError as error:
            if error.code not in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
                raise  # The server has failed, which is not the agent's fault.
            return f"Error: {error.message}"
        texts = list(map(_text_of, result.content))
        if (data := result.structured_content) is not None and not _is_among(data, texts):
            texts.append(json.dumps(data, ensure_ascii=False))
        text = "\n".join(filter(None, texts))
        text = text or ("the tool failed, and gave no reason." if result.is_error else "ok")
        return f"Error: {text}" if result.is_error and not Message("tool", text).failed else text

    def close(self) -> None:
        self._stack.close()


def _text_of(part: types.ContentBlock) -> str:
    match part:
        case types.TextContent():
            return part.text
        case types.ResourceLink():
            about = filter(None, [part.title or part.name, part.description, part.mime_type])
            return f"[A link to {part.uri}] {', '.join(about)}"
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[The resource {resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as file):
            with suppress(ValueError):
                if (text := base64.b64decode(file.blob).decode()) and "\0" not in text:
                    return f"[The resource {file.uri}]\n{text}"
            return f"[The resource {file.uri}, which is not text]"
    return f"[A part of the type {part.type}]"


def _is_among(data: Any, texts: list[str]) -> bool:
    """Whether the texts say the same. The SDK puts under "result" what is not an object."""
    inner = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    values: list[Any] = []
    for text in texts:
        try:
            values.append(json.loads(text))
        except ValueError:
            values.append(text)
    return bool(texts) and (data in values or inner in (*texts, *values, texts, values))
