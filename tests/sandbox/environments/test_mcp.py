"""The tools of servers that are made with the official SDK, and our route under its client."""

import base64
import json
import sys
from contextlib import closing, contextmanager

import pytest
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.mcpserver import MCPServer

from papergraft.harness import Call, Message
from papergraft.sandbox.environments.plain import PlainSession
from papergraft.sandbox.environments.plain.mcp_tools import McpTools
from support.agents import make_agent_project
from support.projects import play


@contextmanager
def connected(server):
    with closing(McpTools(server, {})) as tools:
        tools.set_up({"id": "1"}, "")
        yield tools


def serving(pages, result=None):
    """`pages` gives, for each cursor, the tools' names and the next cursor."""

    async def list_tools(context, asked):
        names, cursor = pages[asked and asked.cursor]
        tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in names]
        return types.ListToolsResult(tools=tools, next_cursor=cursor)

    async def call_tool(context, asked):
        return types.CallToolResult.model_validate(result or {"content": [text(asked.name)]})

    return Server(
        "depot", instructions="Count first.", on_list_tools=list_tools, on_call_tool=call_tool
    )


def text(words):
    return {"type": "text", "text": words}


def resource(**fields):
    return {"type": "resource", "resource": {"uri": "file:///a", **fields}}


LINK = {"type": "resource_link", "uri": "file:///a", "name": "Stock", "description": "7 left"}


@pytest.mark.parametrize(
    ("result", "seen"),
    [
        ({"content": [resource(text="7 left")]}, "[The resource file:///a]\n7 left"),
        (
            {"content": [resource(blob=base64.b64encode(b"7").decode())]},
            "[The resource file:///a]\n7",
        ),
        ({"content": [resource(blob="/w==")]}, "[The resource file:///a, which is not text]"),
        ({"content": [LINK]}, "[A link to file:///a] Stock, 7 left"),
        ({"content": [text("Done.")], "structuredContent": {"left": 7}}, 'Done.\n{"left": 7}'),
        ({"content": [text('{"left":7}')], "structuredContent": {"left": 7}}, '{"left":7}'),
        ({"content": [], "isError": True}, "Error: the tool failed, and gave no reason."),
        ({"content": []}, "ok"),
    ],
)
def test_each_fact_in_a_result_reaches_the_model_once(result, seen):
    with connected(serving({None: (["count"], None)}, result)) as tools:
        assert tools.run(Call("count", {})) == seen


def test_what_the_sdk_says_twice_is_shown_once():
    server = MCPServer("depot")

    @server.tool()
    def shelves() -> list[int]:
        return [4, 5]

    with connected(server) as tools:
        assert tools.run(Call("shelves", {})) == "4\n5"


def test_names_that_providers_refuse_are_changed_for_the_model_alone():
    names = ["stock.count", "stock_count", "stock/count", "x" * 70, "x" * 71]
    graded = []
    tools = McpTools(serving({None: (names, None)}), {})
    session = PlainSession(
        {"id": "1", "input": "Hi"},
        "Be kind.",
        tools,
        lambda _, run: graded.extend(run["calls"]) or 1,
    )
    with closing(session):
        opening = session.opening()
        shown = [tool.name for tool in opening.tools]
        results = session.respond(Message("assistant", calls=tuple(Call(n, {}) for n in shown)))
        session.grade()
    assert shown == ["stock_count_2", "stock_count", "stock_count_3", "x" * 64, "x" * 59 + "_2"]
    assert [result.text for result in results] == [call["name"] for call in graded] == names
    assert opening.messages[0] == Message("system", "Be kind.\n\nCount first.")


@pytest.mark.parametrize("last", [None, ""])
def test_an_empty_cursor_is_followed_once(last):
    with connected(serving({None: (["a"], ""), "": (["b"], last)})) as tools:
        assert [tool.name for tool in tools.tools] == ["a", "b"]


def test_a_cursor_that_comes_again_is_refused():
    pages = {None: (["a"], "1"), "1": (["b"], "2"), "2": (["c"], "1")}
    with pytest.raises(ConnectionError, match="has no end"), connected(serving(pages)):
        pass


SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("depot", instructions="Count first.")
server.tool("stock.count")(lambda: "7 left")
server.run()
"""
AGENT = """
import anyio, mcp
async def main():
    async with mcp.Client(os.environ["PAPERGRAFT_MCP_URL"]) as client:
        [tool] = (await client.list_tools()).tools
        [part] = (await client.call_tool(tool.name, {})).content
        chat()
        print(client.instructions, tool.name, part.text)
anyio.run(main)
"""


@pytest.mark.slow
def test_your_own_agent_gets_the_servers_instructions_and_tools(tmp_path, server):
    server.model = lambda _: {"content": "Fine."}
    environment = {"tasks": "tasks.jsonl", "mcp": [sys.executable, "server.py"]}
    command = [sys.executable, "agent.py"]
    root = make_agent_project(tmp_path / "project", server.url, command, AGENT, {}, environment)
    (root / "server.py").write_text(SERVER)
    (root / "grade.py").write_text(
        "def grade(task, run):\n    return run['answer'] == 'Count first. stock_count 7 left'"
    )
    rows = ({"input": split, "split": split} for split in ("evolve", "search", "confirm"))
    (root / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    [(result, _)] = play(root)
    assert result.status == "solved", result.error
