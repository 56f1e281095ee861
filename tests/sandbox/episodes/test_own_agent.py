"""A user's own agent, as a command in its sandbox."""

import json
import os
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from platformdirs import user_cache_path

from papergraft.errors import InputError, OutageError
from support.agents import make_agent_project
from support.projects import REPOSITORY, as_json, git, module, papergraft, play, proxying
from support.server import completion

PYTHON = [sys.executable, "agent.py", "{input}"]
REPORTING = (
    "import json\ndef grade(task, run):\n    return {'reward': 1, **json.loads(run['answer'])}"
)


@pytest.fixture
def agent(tmp_path, server):
    def make(script, command=PYTHON, reporting=False, **settings):
        root = make_agent_project(tmp_path / "project", server.url, command, script, **settings)
        if reporting:  # What the agent prints becomes the episode's metrics.
            (root / "grade.py").write_text(REPORTING)
        return root

    return make


def test_the_baseline_changes_neither_request_nor_response(agent, server):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}
    request = {
        "model": "clerk",
        "messages": [
            {"role": "developer", "content": "Be brief.", "name": "boss"},
            {"role": "tool", "tool_call_id": "orphan", "content": "left over"},
            {"role": "user", "content": [{"type": "text", "text": "parcel 3"}, picture]},
        ],
        "tools": [{"type": "function", "function": {"name": "f", "strict": True}}],
        "response_format": {"type": "json_object"},
        "vendor_field": {"a": [1]},
    }
    response = {**completion({"content": "{}", "reasoning_content": "Hm."}), "vendor": 1}
    server.fault = lambda _: (200, {}, response)
    script = f"print(json.dumps({{'same': post({request!r}) == {response!r}}}))"
    [(result, transcript)] = play(agent(script, reporting=True))
    assert (server.requests, result.metrics) == ([request], {"same": 1})
    assert transcript["messages"] == [*request["messages"], response["choices"][0]["message"]]


def test_the_agent_sees_only_what_is_declared(agent, server, monkeypatch, tmp_path):
    monkeypatch.setenv("WANTED", "yes")
    monkeypatch.setenv("UNWANTED", "PLANTED")
    script = f"""
        import socket
        chat()
        print(json.dumps({{
            "files": sorted(os.listdir()) == ["agent.py", "notes.txt"],
            "read_only": not os.access("agent.py", os.W_OK),
            "variables": (os.environ["WANTED"], os.environ["MODE"]) == ("yes", "test"),
            "no_others": "PLANTED" not in str(os.environ),
            "offline": socket.socket().connect_ex(("127.0.0.1", {urlsplit(server.url).port})) > 0,
            "token": post({{}}, key="another")["status"] == 401,
            "route": "chat/completions" in post({{}}, "/embeddings")["error"]["message"],
            "stdin": sys.stdin.read() == sys.argv[1] == "Send parcel 100.",
            "not_root": os.getuid() != 0,
        }}))
    """
    declared = {"files": ["notes.txt"], "pass_env": ["WANTED"], "env": {"MODE": "test"}}
    root = agent(script, reporting=True, agent=declared)
    (root / "notes.txt").touch()
    [(result, _)] = play(root)
    assert len(result.metrics) == 9 and all(result.metrics.values()), result


def test_a_folder_that_holds_the_answers_is_refused(agent):
    root = agent("", agent={"files": ["data"]}, environment={"tasks": "data/tasks.csv"})
    (root / "data").mkdir()
    (root / "tasks.csv").rename(root / "data/tasks.csv")
    with pytest.raises(InputError, match=r"would see tasks\.csv"):
        play(root)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "status", "said"),
    [
        ("chat(); import time; time.sleep(60)", "crashed", "more than 3 s"),
        ("chat(); sys.exit('it broke')", "crashed", "status 1: it broke"),
        ("chat(); bytearray(2**30)", "crashed", "MemoryError"),
        ("import absent", "unscored", "No module named 'absent'"),
        ("while True: chat()", "failed", ""),
    ],
)
def test_an_agent_that_misbehaves_is_ended(agent, script, status, said):
    root = agent(script, agent={"seconds": 3, "memory_mb": 300}, limits={"steps": 4})
    [(result, _)] = play(root)
    assert (result.status, said in result.error) == (status, True), result
    assert result.out_of_steps == (status == "failed")


def test_an_outage_is_not_the_agents_failure_but_a_refusal_reaches_it(agent, server):
    script = "print(json.dumps({'told': chat()['error']['code'] == 'too_long', **chat()['usage']}))"
    root = agent(script, reporting=True)
    server.fault = lambda _: (500, {}, {})
    with pytest.raises(OutageError):
        play(root)
    server.requests.clear()
    server.model = lambda _: {"content": "Hi."}
    server.fault = lambda n: (400, {}, {"error": {"code": "too_long"}}) if n == 1 else None
    [(result, _)] = play(root, module())
    assert (result.metrics["told"], result.metrics["total_tokens"]) == (1, 110)


def test_a_modules_state_follows_each_of_the_agents_conversations(agent, server):
    counting = module(
        "step.state['n'] = step.state.get('n', 0) + 1\nreturn Proposal(str(step.state['n']))"
    )
    script = """
        def turn(history):
            history.append({"role": "user", "content": "More."})
            history.append(post({"model": "clerk", "messages": history})["choices"][0]["message"])
            return int(history[-1]["content"])
        main, side = [], [{"role": "system", "content": "A helper."}]
        print(json.dumps(dict(enumerate(map(turn, [main, side, main, main, side])))))
    """
    [(result, _)] = play(agent(script, reporting=True), counting)
    assert list(result.metrics.values()) == [1, 1, 2, 3, 2]


def test_a_second_model_passes_the_harness_by(agent, server):
    script = "chat(model='cheap'); chat(model='unlisted')"
    hinting = module("return step.ask(temperature=0.5)")
    play(agent(script, model={"other_names": ["cheap"]}), hinting)
    sent = [(request["model"], request.get("temperature")) for request in server.requests]
    assert sent == [("cheap", None), ("clerk", 0.5)]


@pytest.mark.slow
def test_a_tasks_text_is_never_run_and_editing_the_agent_runs_it_again(agent, server):
    root = agent("chat(sys.argv[1])")
    text = "parcel 3; $(touch x) {token} `id`"
    (root / "tasks.csv").write_text(f"id,input\nonly,{text}\n")
    first, second = play(root)[0][0], play(root)[0][0]
    assert [request["messages"][0]["content"] for request in server.requests] == [text]
    with (root / "agent.py").open("a") as file:
        file.write("\n# Edited.")
    assert first.key == second.key != play(root)[0][0].key


@pytest.mark.long
def test_a_node_agent_is_swept_and_keeps_its_gain_through_the_proxy(agent, tmp_path):
    cache = user_cache_path("papergraft/tests/node", ensure_exists=True)
    if not (cache / "node_modules/openai").exists():
        subprocess.run(["npm", "install", "--prefix", cache, "openai@6"], check=True)
    root = agent("", ["node", "agent.mjs"], agent={"mounts": ["node_modules"]})
    shutil.copy(REPOSITORY / "tests/support/agent.mjs", root)
    (root / "node_modules").symlink_to(cache / "node_modules")

    def sent_in_production():
        with proxying(root) as proxy:
            env = os.environ | {"OPENAI_BASE_URL": proxy.url, "OPENAI_API_KEY": proxy.token}
            command = ["node", root / "agent.mjs"]
            subprocess.run(command, input=b"Send parcel 401.", cwd=tmp_path, env=env, check=True)
        return (tmp_path / "sent.txt").exists()

    assert as_json("evaluate", "-C", root)["reward"] == pytest.approx(1 / 3)
    assert not sent_in_production()
    sweep = json.loads(papergraft("sweep", "-C", root, "--json").stdout)
    assert (sweep["added"], sweep["gate"]["new"]) == (["call_repair"], 1)
    git(root, "merge", sweep["branch"])
    assert sent_in_production()
