"""The environment's tools as a stateless MCP server, for the user's own agent.

The agent's sandbox has only the standard library, so this answers the four methods itself.
"""

from collections.abc import Callable
from typing import Any

from papergraft.harness import Json, Message, Tool

VERSION = "2025-06-18"
NO_SUCH_METHOD = -32601


def answer(job: Json, run: Callable[[Json], str], request: Any) -> tuple[int, Any]:
    """A status and a body, for one message of JSON-RPC. The job has the `tools`."""
    result: Json
    match request:
        case {"method": "initialize", "id": _}:
            about = {"name": "papergraft", "version": "1"}
            result = {
                "protocolVersion": VERSION,
                "capabilities": {"tools": {}},
                "serverInfo": about,
            }
            if instructions := job.get("tool_instructions"):
                result["instructions"] = instructions
        case {"method": "ping", "id": _}:
            result = {}
        case {"method": "tools/list", "id": _}:
            listed = [
                {"name": tool.name, "description": tool.description, "inputSchema": tool.parameters}
                for tool in map(Tool.from_json, job["tools"])
            ]
            result = {"tools": listed}
        case {"method": "tools/call", "id": _, "params": {"name": str(name), **rest}}:
            text = run({"function": {"name": name, "arguments": rest.get("arguments") or {}}})
            failed = Message("tool", text).failed
            result = {"content": [{"type": "text", "text": text}], "isError": failed}
        case {"id": number}:
            error = {"code": NO_SUCH_METHOD, "message": "Only tools are served here."}
            return 200, {"jsonrpc": "2.0", "id": number, "error": error}
        case {"method": _}:  # A notification needs no answer.
            return 202, {}
        case _:  # A client asks with GET for a stream of the server's own messages.
            return 405, {}
    return 200, {"jsonrpc": "2.0", "id": request["id"], "result": result}
