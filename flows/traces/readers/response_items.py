"""The items of OpenAI's Responses API that are not messages, as calls and results."""

from papergraft.flows.traces.losses import UnknownShape
from papergraft.flows.traces.readers.parts import call_of, first, named, tool_result
from papergraft.harness import Json

_PASSED_OVER = (
    *("reasoning", "compaction", "compaction_summary", "ghost_snapshot", "mcp_list_tools"),
    *("mcp_approval_request", "mcp_approval_response"),
)
# For each tool that OpenAI defines, the field with its arguments and the one with its result.
_BUILT_IN = {
    "web_search_call": ("action", "results"),
    "file_search_call": ("queries", "results"),
    "code_interpreter_call": ("code", "outputs"),
    "image_generation_call": ("revised_prompt", "status"),
    "computer_call": ("action", None),
    "local_shell_call": ("action", None),
    "shell_call": ("action", None),
    "apply_patch_call": ("operation", None),
    "tool_search_call": ("arguments", None),
}
_CALLS = ("function_call", "custom_tool_call", "mcp_call", *_BUILT_IN)
_OUTPUTS = (*(f"{call}_output" for call in _CALLS), "tool_search_output")


def is_item(item: Json) -> bool:
    return item.get("type") in (*_CALLS, *_OUTPUTS, *_PASSED_OVER) and not item.get("role")


def item_turns(item: Json) -> list[Json]:
    kind, call_id = item["type"], first(item, "call_id", "id")
    failed = item.get("status") == "failed" or bool(item.get("error"))
    if kind in _PASSED_OVER:
        return []
    if kind in _OUTPUTS:
        return [tool_result(first(item, "output", "tools"), call_id, failed)]
    results = []
    if kind in _BUILT_IN:
        asked, answered = _BUILT_IN[kind]
        name, given = kind.removesuffix("_call"), item.get(asked)
        arguments = given if given is None or isinstance(given, dict) else {asked: given}
        if answered:
            results = [tool_result(first(item, answered, "status"), call_id, failed)]
    elif "name" not in item:
        raise UnknownShape(f"a call with no name, {named(item)}")
    elif kind == "custom_tool_call":
        name, arguments = item["name"], {"input": item.get("input")}
    else:
        name, arguments = item["name"], item.get("arguments")
        if kind == "mcp_call":
            results = [tool_result(first(item, "error", "output"), call_id, failed)]
    call = call_of({"id": call_id, "name": name, "arguments": arguments})
    return [{"role": "assistant", "content": "", "tool_calls": [call]}, *results]
