"""An agent that calls two models: each role's address, prices, turns and modules."""

import json
import re
import sys
from contextlib import closing

import openai
import pytest

from papergraft.errors import InputError
from papergraft.flows.candidates.folders import write_folder
from papergraft.harness.bundle import Bundle, Entry, read_folder
from papergraft.project import Project
from support.agents import make_agent_project
from support.projects import as_json, git, module, papergraft, play, proxying
from support.provider import Provider
from support.scribe import job, scribe
from support.server import ModelServer

AGENT = """
    task = sys.stdin.read()
    desk = post({"model": "sorter", "messages": [{"role": "user", "content": task}]})
    print(chat(desk["choices"][0]["message"]["content"])["choices"][0]["message"]["content"])
"""
HINT = 'return (Message("system", "Think."), *self.inner.compose(step))'
GRADER = "def grade(task, run):\n    return run['answer'] == 'left' and 'roles' in run"


def sorter(request):
    return {"content": "left" if "Think." in str(request) else "right"}


@pytest.fixture
def router():
    with closing(ModelServer(sorter)) as running:
        yield running


def make(root, server, router_url, role=None, **sections):
    server.model = lambda r: scribe(r) if job(r) else {"content": r["messages"][-1]["content"]}
    roles = {
        "router": {"name": "sorter", "base_url": router_url, "input_price": 1e4, **(role or {})}
    }
    command = [sys.executable, "agent.py"]
    make_agent_project(root, server.url, command, AGENT, roles=roles, **sections)
    (root / "grade.py").write_text(GRADER)
    return root


def test_each_role_has_its_own_api_prices_and_turns(tmp_path, server):
    with closing(Provider(lambda *_: ("left", []), strict=False)) as other:
        prices = {"model": {"input_price": 1e5}}
        root = make(tmp_path, server, other.url, {"api": "messages"}, **prices)
        [(result, transcript)] = play(root)
    assert (result.status, len(server.requests)) == ("solved", 1)
    assert [m.get("x-role") for m in transcript["messages"]] == ["router", "router", None, None]
    usage = result.usage
    assert usage["router/cost"] == pytest.approx(usage["router/input_tokens"] / 100) != 0
    assert (usage["calls"], result.cost) == (2, pytest.approx(10 + usage["router/cost"]))


def test_other_names_are_roles_whose_turns_are_seen(tmp_path, server):
    model, command = (
        {"other_names": ["sorter"], "request": {"seed": 1}},
        [sys.executable, "agent.py"],
    )
    server.model = sorter
    [(_, transcript)] = play(make_agent_project(tmp_path, server.url, command, AGENT, model=model))
    assert transcript["messages"][1]["x-role"] == "sorter"
    assert [(r["model"], r.get("seed")) for r in server.requests] == [
        ("sorter", None),
        ("clerk", 1),
    ]


def test_the_proxy_applies_a_module_to_its_own_role_alone(tmp_path, server, router):
    root = make(tmp_path, server, router.url)
    harness = Bundle((Entry(module(HINT, slot="context"), role="router"),))
    write_folder(harness, root / "harness")
    assert (
        read_folder(root / "harness").id
        == harness.id
        != Bundle((Entry(harness.entries[0].source),)).id
    )
    git(root, "add", ".")
    git(root, "commit", "-m", "Add a module for the router")
    with proxying(root) as proxy:
        ask = openai.OpenAI(base_url=proxy.url, api_key=proxy.token).chat.completions.create
        for name in ("sorter", "router", "clerk"):
            ask(model=name, messages=[{"role": "user", "content": "Hi"}])
    assert [len(request["messages"]) for request in router.requests] == [2, 2]
    assert [len(request["messages"]) for request in server.requests] == [1]
    config = (root / "papergraft.toml").read_text()
    (root / "papergraft.toml").write_text(config.replace("roles.router", "roles.renamed"))
    assert "Add [roles.router]" in papergraft("evaluate", cwd=root, code=2).stderr


def test_a_role_cannot_take_a_name_from_models(tmp_path, server):
    root = make(tmp_path, server, server.url)
    config = (root / "papergraft.toml").read_text()
    (root / "papergraft.toml").write_text(config.replace("roles.router", "roles.judge"))
    with pytest.raises(InputError, match="rename it"):
        Project.open(root)


@pytest.mark.slow
def test_a_sweep_blames_the_router_and_puts_the_module_there(tmp_path, server, router):
    (tmp_path / "hint.py").write_text(module(HINT, slot="context", name="hint"))
    model = {"name": "clerk", "base_url": server.url}
    candidates, models = (
        {"library": False, "files": ["hint.py"]},
        {"task": model, "research": model},
    )
    root = make(tmp_path, server, router.url, candidates=candidates, models=models)
    sweep = as_json("sweep", cwd=root)
    assert sweep["added"] == ["hint@router"]
    manifest = git(root, "show", f"{sweep['branch']}:harness/harness.toml")
    assert 'role = "router"' in manifest and "format = 2" in manifest
    asked = next(json.dumps(r) for r in server.requests if job(r) == "diagnose")
    assert re.search(r"\[1\] \(router\) assistant: right.*\[3\] \(task\) assistant", asked)
    audit = Project.open(root).ledger.remember(1, "audit", dict)
    assert {each["role"] for each in (*audit["diagnoses"], *audit["gaps"])} == {"router"}
