"""Projects whose agent is a command, on the parcel tasks."""

import textwrap

from support.projects import configure, make_project

GRADER = """
from pathlib import Path

def grade(task, run):
    sent = Path(run["folder"], "sent.txt")
    return sent.exists() and sent.read_text().split() == [task["parcel"]]
"""
# Standard library only, so that it starts quickly.
CLIENT = """
import json, os, sys, urllib.request, urllib.error

def post(body, path="/chat/completions", key=os.environ["OPENAI_API_KEY"]):
    url, headers = os.environ["OPENAI_BASE_URL"] + path, {"Authorization": f"Bearer {key}"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        reply = urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        return {"status": error.code, **json.load(error)}
    return json.load(reply)

def chat(text="parcel 3", **fields):
    return post({"model": "clerk", "messages": [{"role": "user", "content": text}], **fields})
"""


def make_agent_project(root, url, command, script="", agent=None, environment=None, **sections):
    make_project(root, url)
    splits = ((100, "evolve"), (200, "search"), (300, "confirm"))
    rows = [
        f"t{n},Send parcel {n}.,{n},{s}" for start, s in splits for n in range(start, start + 12)
    ]
    (root / "tasks.csv").write_text("\n".join(["id,input,parcel,split", *rows]))
    (root / "grade.py").write_text(GRADER)
    (root / "agent.py").write_text(CLIENT + textwrap.dedent(script))
    environment = {"tasks": "tasks.csv", "grader": "grade.py:grade", **(environment or {})}
    agent = {"command": command, **(agent or {})}
    configure(root, url, agent=agent, environment=environment, **sections)
    return root


MCP_SERVER = """
from mcp.server.mcpserver import MCPServer

server, sent = MCPServer("depot"), []

@server.tool()
def send_parcel(parcel: int) -> str:
    '''Send one parcel.'''
    sent.append(parcel)
    open("sent.txt", "a").write(f"{parcel} ")
    return f"That makes {len(sent)}."

server.run()
"""
