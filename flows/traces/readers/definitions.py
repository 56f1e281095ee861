"""Tool definitions as other APIs and frameworks write them, in the form of chat completions."""

import re
from collections.abc import Iterator
from typing import Any

from papergraft.flows.traces.losses import UnknownShape, skipping
from papergraft.flows.traces.readers.parts import decoded, first, named, unless_hidden
from papergraft.harness import Json

_SCHEMAS = (
    *("parameters", "input_schema", "inputSchema", "parameters_json_schema"),
    "parametersJsonSchema",
)
_GROUPS = ("function_declarations", "functionDeclarations", "tools")
# These stand for tools that the provider finds, and that the log does not list.
OPEN_ENDED = ("mcp", "mcp_toolset", "tool_search")


def chat_tools(written: Any) -> list[Json] | None:
    """None if they are not all known, since a call to one that is missing would look wrong."""
    if (tools := unless_hidden(decoded(written))) is not None:
        with skipping():
            listed = tools if isinstance(tools, list) else [tools]
            return [each for tool in listed for each in _definitions(decoded(tool))]
    return None


def unchecked_tool(name: str, description: str = "") -> Json:
    """A tool whose schema is not in the log, so that any arguments suit it."""
    schema = {"type": "object", "properties": {}, "additionalProperties": True}
    return _tool(name, description, schema)


def united(tools: list[Json] | None, more: list[Json] | None) -> list[Json] | None:
    if tools is None or more is None:
        return more if tools is None else tools
    names = {tool["function"]["name"] for tool in tools}
    return [*tools, *(tool for tool in more if tool["function"]["name"] not in names)]


def _definitions(tool: Any) -> Iterator[Json]:
    if isinstance(tool, str):
        if tool.startswith(("[", "{")):
            raise UnknownShape("tool definitions that are cut short")
        yield unchecked_tool(tool)
        return
    if isinstance(group := first(tool, *_GROUPS), list):
        yield from (each for inner in group for each in _definitions(decoded(inner)))
        return
    fields = first(tool, "function", "toolSpec", "custom") or tool
    name, schema = fields.get("name"), decoded(first(fields, *_SCHEMAS))
    if not name and tool.get("type") not in (None, "function", "object"):
        # A provider's own tool, by the name that its calls have.
        name = re.sub(r"(_use)?(_preview)?(_[\d_]+)?$", "", tool["type"])
    elif not name and len(tool) == 1 and "function" not in tool:
        [name] = tool  # As Gemini lists its own.
    if not isinstance(name, str):
        raise UnknownShape(f"a tool with no name, {named(tool)}")
    description = fields.get("description") or ""
    if not isinstance(schema, dict):
        yield unchecked_tool(name, description)
    else:
        # Bedrock wraps the schema.
        yield _tool(name, description, _lower_types(decoded(schema.get("json", schema))))


def _tool(name: str, description: str, schema: Json) -> Json:
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


def _lower_types(schema: Any) -> Any:
    """Gemini writes "STRING" for "string"."""
    if not isinstance(schema, dict) or not str(schema.get("type")).isupper():
        return schema
    lowered = {**schema, "type": schema["type"].lower()}
    if properties := schema.get("properties"):
        lowered["properties"] = {name: _lower_types(each) for name, each in properties.items()}
    if items := schema.get("items"):
        lowered["items"] = _lower_types(items)
    return lowered
