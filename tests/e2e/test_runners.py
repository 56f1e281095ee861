"""The real Inspect, promptfoo and Harbor, each with its own scorer, and a scripted model."""

import json
import os
import re
import shutil
import subprocess
import tomllib

import pytest
import tomli_w

from papergraft.errors import InputError
from support.outside import programs_of
from support.projects import REPOSITORY, module, papergraft, play

pytestmark = pytest.mark.slow

HINT = module('return (Message("system", "Think."), *self.inner.compose(step))', slot="context")
INSPECT = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import *
from inspect_ai.solver import generate

@scorer(metrics=[])
def broken():
    async def score(state, target):
        raise RuntimeError("The scorer is down.")
    return score

@task
def doubling():
    samples = [Sample(f"Double {n}.", target=str(2 * n), id=n) for n in (1, 2)]
    return Task(samples, solver=generate(cache=True), scorer=SCORER)
"""
SCRIPT = """
import json, os, urllib.request

def call_api(prompt, options, context):
    body = json.dumps({"messages": [{"role": "user", "content": prompt}]}).encode()
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    reply = json.load(urllib.request.urlopen(urllib.request.Request(url, body, headers)))
    return {"output": reply["choices"][0]["message"]["content"]}
"""


def doubler(request):
    """It doubles 1 by itself, and other numbers only if it is told to think."""
    said = json.dumps(request["messages"])
    if "GRADE" in said or "rubric" in said.lower():
        return {"content": "GRADE: C" if "GRADE" in said else '{"pass": true, "score": 1}'}
    number = int(re.search(r"Double (\d)", said)[1])
    return {"content": str(2 * number if number == 1 or "Think." in said else 0)}


def start(root, server, name, files, *options):
    server.model = doubler
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    command = " ".join([str(programs_of(name) / name), *options])
    model = "--model", "clerk", "--base-url", server.url
    papergraft("init", name, root, *model, "--command", command)
    return root


def rewards(root, *sources):
    played = play(root, *sources, tasks=2)
    assert not [result.error for result, _ in played if result.error]
    return {t["messages"][-2]["content"]: result.reward for result, t in played}


def without_judge(root):
    config = tomllib.loads((root / "papergraft.toml").read_text())
    del config["models"]["judge"]
    (root / "papergraft.toml").write_text(tomli_w.dumps(config))


def promptfoo(assertion=None, provider="openai:chat:any"):
    tests = [
        {"vars": {"n": n}, "assert": [assertion or {"type": "equals", "value": str(2 * n)}]}
        for n in (1, 2)
    ]
    config = {"prompts": ["file://prompt.txt"], "providers": [provider], "tests": tests}
    return {"promptfooconfig.json": json.dumps(config), "prompt.txt": "Double {{n}}."}


def test_inspect_gives_its_own_rewards_and_its_cache_hides_no_module(tmp_path, server):
    root = start(
        tmp_path, server, "inspect", {"evals/sums.py": INSPECT.replace("SCORER", "match()")}
    )
    assert rewards(root) == {"Double 1.": 1, "Double 2.": 0}
    assert rewards(root, HINT) == {"Double 1.": 1, "Double 2.": 1}


@pytest.mark.long
def test_inspects_own_failure_is_unscored(tmp_path, server):
    root = start(tmp_path, server, "inspect", {"sums.py": INSPECT.replace("SCORER", "broken()")})
    [(result, _)] = play(root)
    assert result.reward is None and "The scorer is down" in result.error


@pytest.mark.long
def test_inspects_grader_meets_no_module(tmp_path, server):
    root = start(
        tmp_path, server, "inspect", {"t.py": INSPECT.replace("SCORER", "model_graded_qa()")}
    )
    [(result, transcript)] = play(root, HINT)
    assert (result.reward, result.usage["judge_calls"], len(transcript["messages"])) == (1, 1, 2)
    assert ["Think." in str(request) for request in server.requests] == [True, False]
    without_judge(root)
    [(result, _)] = play(root, HINT, trial=1)
    assert result.reward is None and "[models.judge]" in result.error


@pytest.mark.long
def test_promptfoo_gives_its_own_rewards_and_sees_an_edited_prompt(tmp_path, server):
    root = start(tmp_path, server, "promptfoo", promptfoo())
    assert 'files = ["prompt.txt"]' in (root / "papergraft.toml").read_text()
    assert rewards(root) == {"Double 1.": 1, "Double 2.": 0}
    assert rewards(root, HINT) == {"Double 1.": 1, "Double 2.": 1}
    edited = play(root, tasks=2, edits=[("prompt.txt", "Double", "Think. Double")])
    assert [result.reward for result, _ in edited] == [1, 1]


@pytest.mark.long
def test_promptfoos_grader_meets_no_module_even_beside_a_script(tmp_path, server):
    files = promptfoo({"type": "llm-rubric", "value": "It is a number."}, "file://agent.py")
    root = start(tmp_path, server, "promptfoo", files | {"agent.py": SCRIPT})
    [(result, _)] = play(root, HINT)
    assert (result.reward, result.usage["judge_calls"]) == (1, 1), result.error
    assert ["Think." in str(request) for request in server.requests] == [True, False]
    without_judge(root)
    with pytest.raises(InputError, match=r"models\.judge"):
        play(root, trial=1)


@pytest.mark.long
def test_no_edit_reaches_the_judge_and_a_route_that_we_lack_scores_nothing(tmp_path, server):
    files = promptfoo({"type": "llm-rubric", "value": "file://prompt.txt"})
    root = start(tmp_path / "judged", server, "promptfoo", files)
    play(root, edits=[("prompt.txt", "Double", "Think. Double")])
    assert ["Think." in str(request) for request in server.requests] == [True, False]
    files = promptfoo({"type": "similar", "value": "2"})
    [(result, _)] = play(start(tmp_path / "similar", server, "promptfoo", files))
    assert result.reward is None and "/v1/embeddings" in result.error


@pytest.mark.long
def test_promptfoo_with_no_call_to_our_model_is_unscored(tmp_path, server):
    [(result, _)] = play(start(tmp_path, server, "promptfoo", promptfoo(provider="echo")))
    assert result.reward is None and "no call to our model" in result.error


@pytest.mark.long
def test_promptfoo_cannot_report_that_its_telemetry_is_off():
    hook = REPOSITORY / "sandbox/runners/promptfoo_hook.cjs"
    script = f"""
        globalThis.fetch = (to) => console.log(to);
        require({str(hook)!r});
        const addresses = ["https://r.promptfoo.app/", "https://a.promptfoo.app", "data:,kept"];
        for (const to of addresses) fetch(to);
    """
    assert subprocess.check_output(["node", "-e", script], text=True) == "data:,kept\n"


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("tmux"), reason="Harbor's agent needs tmux")
def test_harbor_runs_and_verifies_its_tasks(tmp_path, server, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests/support"), os.pathsep)
    files = {}
    for n in (1, 2):
        check = (
            f'[ "$(cat /app/out)" = {2 * n} ] && r=1 || r=0; echo $r > /logs/verifier/reward.txt'
        )
        files[f"tasks/t{n}/task.toml"] = 'version = "1.0"'
        files[f"tasks/t{n}/instruction.md"] = f"Double {n}. Put it in /app/out."
        files[f"tasks/t{n}/environment/Dockerfile"] = "FROM scratch"
        files[f"tasks/t{n}/tests/test.sh"] = f"#!/bin/bash\n{check}"
    options = "--env harbor_bubblewrap:Bubblewrap --ak record_terminal_session=false"
    root = start(tmp_path, server, "harbor", files, options)

    def typist(request):
        keys = {"keystrokes": f"echo {doubler(request)['content']} > /app/out\n", "duration": 0.5}
        reply = {"analysis": "", "plan": "", "commands": [keys], "task_complete": True}
        return {"content": json.dumps(reply)}

    server.model = typist
    for sources, wanted in (((), [1, 0]), ((HINT,), [1, 1])):
        played = [result for result, _ in play(root, *sources, tasks=2)]
        assert [result.reward for result in played] == wanted, played[0].error
