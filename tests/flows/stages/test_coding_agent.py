"""Command-line coders in their sandbox: the real mini-swe-agent, and scripts of our own."""

import json
import re
import subprocess
import sys
import time
import tomllib
from contextlib import closing

import pytest
from uv import find_uv_bin

from papergraft.errors import InputError
from papergraft.gateway.gateway import Gateway
from papergraft.gateway.writer import Writer
from papergraft.project import Project
from papergraft.sandbox.hosts.coder import CodingAgent
from support.projects import REPOSITORY, as_json, configure
from support.scribe import code, job, scribe

MINI = "mini-swe-agent==2.4.6"


def with_agent(project, server, agent):
    model = {"name": "scripted", "base_url": server.url, "retries": 0}
    models = {"task": model, "coding": model}
    configure(project, server.url, models=models, implement={"agent": agent})


@pytest.mark.long
def test_mini_swe_agent_repairs_against_checks_that_it_cannot_change(project, server, tmp_path):
    home, uv = tmp_path / "mini", find_uv_bin()
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, home], check=True)
    subprocess.run([uv, "--no-config", "pip", "install", "-q", "-p", home, MINI], check=True)
    page = (
        (REPOSITORY / "docs/concepts/implementing.md").read_text().replace("/opt/mini", str(home))
    )
    settings = tomllib.loads(re.search(r"```toml\n(\[implement.agent.*?)```", page, re.S)[1])
    with_agent(project, server, settings["implement"]["agent"])

    def model(request):
        if job(request):
            return scribe(request)
        task = request["messages"][1]["content"]
        commands = [
            f"cat > module.py <<'END'\nimport os{code(task)}END\n./check",
            "sed -i 1d module.py; ./check" if "did not pass" in task else "echo 'echo ok' > check",
            "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",
        ]
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        function = {"name": "bash", "arguments": json.dumps({"command": commands[turn]})}
        return {
            "content": "",
            "tool_calls": [{"id": "c", "type": "function", "function": function}],
        }

    server.model = model
    (project / "note.md").write_text("# Name Repair\n\nMend names.")
    made = as_json("implement", "note.md", "--slot", "tools", cwd=project)
    assert [[finding["check"] for finding in each] for each in made["tries"]] == [["imports"], []]
    assert "os may not be imported" in server.requests[2]["messages"][-1]["content"]
    assert {request["model"] for request in server.requests} == {"scripted"}


ASK = """
import json, os, socket, urllib.request
def ask(**more):
    body = json.dumps({"messages": [{"role": "user", "content": "Hi"}], **more}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    return urllib.request.urlopen(url, body).read().decode()
def outcome(action):
    try:
        return action()
    except OSError as error:
        return type(error).__name__
"""


def slow_trial(source):
    time.sleep(4)
    return ["It fixed 2.", f"It ran {source}."]


@pytest.fixture
def run(project, server):
    def run_script(script, budget=lambda: True, **settings):
        with_agent(project, server, {"command": ["python3", "-c", ASK + script], **settings})
        server.model, opened = lambda _: {"content": "Hello"}, Project.open(project)
        with closing(opened.ledger), closing(Gateway(opened, 0)) as gateway:
            writer = Writer(gateway, opened.ledger, "coding", opened.config.models.coding)
            coder = CodingAgent(opened, writer, list, slow_trial, budget)
            return coder.run({"task": script, "source": ""})

    return run_script


def test_an_agent_gets_its_model_and_nothing_else(run, project, server, monkeypatch):
    monkeypatch.setenv("DEPOT_KEY", "PLANTED-KEY")
    port = int(re.search(r":(\d+)", server.url)[1])
    script = f"""
seen = [
    ask(stream=True, model="dearer", web_search_options={{}}),
    outcome(lambda: ask(tools=[{{"type": "web_search"}}])),
    outcome(lambda: socket.create_connection(("127.0.0.1", {port}))),
    outcome(lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW)),
    outcome(lambda: open("{project}/depot.py")),
    os.environ.get("DEPOT_KEY"),
]
open("module.py", "w").write(json.dumps(seen))
"""
    stream, *rest = json.loads(run(script)["source"])
    assert re.fullmatch(r'data: .*"delta": .*"Hello".*\n\n.*"stop".*\n\ndata: \[DONE\]\n\n', stream)
    refusals = ["HTTPError", "ConnectionRefusedError", "PermissionError", "FileNotFoundError"]
    assert rest == [*refusals, None]
    assert server.requests == [
        {"model": "scripted", "messages": [{"role": "user", "content": "Hi"}]}
    ]


def test_an_agent_is_ended_by_its_time_and_its_budget(run, server):
    assert "more than 3 s" in run("ask()\nwhile True: pass", seconds=3)["problem"]
    ended = run("while True: outcome(ask)", lambda: len(server.requests) < 4)
    assert ("used up its budget" in ended["problem"], len(server.requests)) == (True, 4)


def test_an_agent_can_ask_for_a_trial_whose_time_is_not_its_own(run):
    script = "ask(); open('module.py', 'w').write('x'); os.system('./trial >o; mv o module.py')"
    assert run(script, seconds=3)["source"] == "It fixed 2.\n\nIt ran x.\n"


def test_an_agent_that_is_set_up_wrongly_stops_the_run(run, project):
    with pytest.raises(InputError, match=r"(?s)never called its model.*No module named 'aider'"):
        run("import aider")
    with pytest.raises(InputError, match="holds your project"):
        run("ask()", mounts=[str(project.parent)])
