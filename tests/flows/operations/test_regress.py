"""The regression check, and scoring a revision with its own agent."""

import json
import os
import random
import re
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from papergraft.config import Gate
from papergraft.flows.report.regression import verdict
from papergraft.flows.stats.regression import TRIALS, check_regression
from papergraft.project import Project
from papergraft.sandbox.episodes.results import Result
from support.agents import CLIENT
from support.projects import REPOSITORY, as_json, configure, git, make_project, papergraft

AGENT = """
text = open(os.path.dirname(__file__) + "/prompts/system.txt").read() + sys.stdin.read()
print(chat(text)["choices"][0]["message"]["content"])
"""
HOSTILE = "t0 | <b>&\x01"


def answering(request):
    """The small model, or a careless prompt, gets only the even numbers right."""
    text = request["messages"][-1]["content"]
    number = int(re.findall(r"\d+", text)[-1])
    is_careless = "Hurry" in text or request["model"] == "small"
    return {"content": "no" if is_careless and number % 2 else "yes"}


def settle(root, server, **sections):
    agent = {"command": [sys.executable, "agent.py"], "files": ["prompts"]}
    settings = {"agent": agent, "environment": {"tasks": "tasks.jsonl"}} | sections
    configure(root, server.url, **settings)


def commit(root, branch, files):
    git(root, "switch", "-C", branch)
    for name, text in files.items():
        (root / name).write_text(text)
    git(root, "add", ".")
    git(root, "commit", "-m", "Change")


@pytest.fixture
def root(tmp_path, server):
    server.model = answering
    root = make_project(tmp_path / "agent", server.url)
    (root / "prompts").mkdir()
    splits = ["search"] * 12 + ["evolve", "confirm"]
    rows = [
        {"id": f"t{n}", "input": f"Is {n} fine?", "expected": "yes", "split": split}
        for n, split in enumerate(splits)
    ]
    rows[1]["id"] = HOSTILE
    settle(root, server)
    tasks = "\n".join(map(json.dumps, rows))
    commit(root, "main", {"agent.py": CLIENT + AGENT, "tasks.jsonl": tasks})
    commit(root, "main", {"prompts/system.txt": "Take care. "})
    return root


@pytest.mark.slow
def test_a_loss_fails_the_build_and_names_the_tasks_that_broke(root):
    commit(root, "topic", {"prompts/system.txt": "Hurry. "})
    git(root, "switch", "main")
    files = "--markdown", "out/a.md", "--junit", "out/a.xml"
    said = papergraft("regress", "main", "topic", "--trials", 1, *files, cwd=root, code=1).stdout

    assert said.startswith("Worse: the loss is confirmed.") and "-50.0 points" in said
    ids = re.search(r"t11: 1.00 -> 0.00  papergraft episodes (.*)", said)[1].split()
    assert "Hurry" in papergraft("episodes", *ids, cwd=root).stdout
    assert r"| t0 \| \<b\>\& | 1.00 | 0.00 |" in (root / "out/a.md").read_text()
    suite = ElementTree.parse(root / "out/a.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("13", "7")
    assert not Project.open(root).ledger.confirm_uses(before="")
    assert "wear out" in papergraft("regress", "--split", "confirm", cwd=root, code=2).stderr


@pytest.mark.slow
def test_the_work_tree_meets_the_base_and_each_has_its_own_model(root, server):
    settle(root, server, model={"name": "small", "other_names": ["clerk"]})
    commit(root, "main", {"agent.py": (CLIENT + AGENT).replace('"clerk"', '"small"')})
    git(root, "checkout", "HEAD^", "--", ".")
    found = as_json("regress", "--trials", 1, cwd=root)
    assert (found["direction"], found["test"]["gain"], found["ok"]) == ("better", 0.5, True)


def test_a_revision_cannot_bring_its_own_answers_and_a_failed_guard_fails(root, server):
    easy = (root / "tasks.jsonl").read_text().replace('"yes"', '"no"')
    commit(root, "topic", {"tasks.jsonl": easy, "prompts/system.txt": "Hurry. "})
    git(root, "switch", "main")
    settle(root, server, gate={"guard_tasks": ["t3"]})
    options = "--split", "evolve", "--trials", 2
    found = as_json("regress", "main", "topic", *options, cwd=root, code=1)
    assert (found["direction"], found["failed_guards"]) == ("cannot tell", ["t3"])


@pytest.mark.slow
def test_an_agent_that_no_longer_starts_fails_the_build(root):
    (root / "agent.py").write_text("raise SystemExit(3)")
    done = papergraft("regress", "--trials", 1, cwd=root, code=1)
    assert "With the work tree, 12 of 12 episodes could not be scored" in done.stderr


@pytest.mark.slow
def test_a_crash_before_any_model_call_fails_the_build(root):
    buggy = AGENT.replace("print(", "assert not re.search('Is [23] ', text)\nprint(")
    (root / "agent.py").write_text(f"import re{CLIENT}{buggy}")
    said = papergraft("regress", "--trials", 1, cwd=root, code=1).stdout
    assert said.startswith("Vetoed: 2 episodes crashed") and "AssertionError" in said
    assert "t2: 1.00 -> 0.00" in said and "luck" not in said


def played(rewards, groups=(), harmed=0):
    """A reward of None is unscored."""
    groups = dict(enumerate(groups))
    return [
        Result(
            key="",
            task=f"t{n}",
            group=groups.get(n, f"t{n}"),
            status="unscored" if reward is None else "failed",
            reward=reward,
            metrics={"harm": n < harmed},
        )
        for n, reward in enumerate(rewards)
    ]


def check(before, after, **rules):
    return check_regression((before, after), Gate(**rules))


ONES, LARGE = [1] * 40, ["large"] * 30


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        (played(ONES), played([None] * 8 + ONES[8:]), "Worse: the loss is confirmed. 8 episodes"),
        (played([0, *ONES]), played([None, *ONES]), "Vetoed: 1 episode crashed"),
        (played(ONES) * 3, played(ONES) * 2 + played([None] * 6 + ONES[6:]), "Vetoed: 6 episodes"),
        (played([None] * 8 + ONES), played([1] * 8 + [0] * 8 + ONES[8:]), "Worse"),
        (played(ONES), played(ONES, harmed=40), "Vetoed: The metric harm went from 0 to 1"),
        (played([0] * 40, harmed=1), played(ONES, harmed=5), "Vetoed: The metric harm"),
        (played(ONES, LARGE), played([0] * 30 + ONES[30:], LARGE), "Worse"),
        (played(ONES[:12], "aaaabbbbcccc"), played([0] * 12, "aaaabbbbcccc"), "Worse"),
        (played([1] * 4 + [0] * 36), played([0] * 40), "Not checked"),
    ],
)
def test_crashes_harm_and_thin_evidence_never_pass(before, after, said):
    found = check(before, after)
    assert not found.ok and verdict(found).startswith(said)


def test_old_crashes_old_harm_and_a_gain_from_nothing_pass():
    same = played([None] * 7 + ONES[7:], harmed=12)
    assert check(same, same, metrics={"harm": {"better": "lower", "margin": 0.01}}).ok
    assert check(played([0] * 40), played(ONES)).ok
    margin = {"harm": {"better": "lower", "margin": 0.2}}
    assert check(played(ONES), played(ONES, harmed=1), metrics=margin).ok


def test_too_few_tasks_are_refused_before_any_is_run(root, server):
    done = papergraft("regress", "--split", "evolve", cwd=root, code=2)
    assert "fewer than 5" in done.stderr and not server.requests


@pytest.mark.parametrize("how", ["ignored", "untracked", "overlooked", "linked", "mounted"])
def test_a_prompt_that_both_sides_would_share_is_refused(root, server, tmp_path, how):
    prompt, outside = root / "prompts/system.txt", tmp_path / "outside/system.txt"
    outside.parent.mkdir()
    outside.write_text("Take care. ")
    if how == "overlooked":
        git(root, "update-index", "--assume-unchanged", "prompts/system.txt")
    elif how == "linked":
        prompt.unlink()
        prompt.symlink_to(outside)
        commit(root, "main", {})
    elif how == "mounted":
        agent = {"command": [sys.executable, "agent.py"], "mounts": [str(outside.parent)]}
        settle(root, server, agent=agent)
        commit(root, "main", {})
        prompt = outside
    else:
        git(root, "rm", "--cached", "prompts/system.txt")
        git(root, "commit", "-m", "Keep the prompt out")
        (root / ".gitignore").write_text("prompts" if how == "ignored" else "")
    prompt.write_text("Hurry. ")
    said = " ".join(papergraft("regress", cwd=root, code=2).stderr.split())
    assert re.search(r"Git does not track \S*system.txt", said) and not server.requests


@pytest.mark.slow
def test_packages_and_old_data_may_be_shared(root, server):
    for name in ("node_modules/a.js", "data/a.txt", "prompts/__pycache__/a.pyc"):
        (root / name).parent.mkdir()
        (root / name).touch()
    agent = {"command": [sys.executable, "agent.py"], "files": ["prompts"]}
    settle(root, server, agent=agent | {"mounts": ["node_modules", "data"]})
    commit(root, "main", {".gitignore": "node_modules\ndata\n__pycache__"})
    (root / "prompts/system.txt").write_text("Be kind. ")
    assert as_json("regress", "--trials", 1, cwd=root)["shared"] == ["data"]
    os.utime(root / "data/a.txt", (time.time() + 60,) * 2)
    assert "newer than the base" in papergraft("regress", cwd=root, code=2).stderr


@pytest.mark.slow
def test_an_agent_that_never_calls_us_is_an_error_and_one_that_seldom_does_is_not(root):
    (root / "agent.py").write_text("print('yes')")
    rows = [{"input": f"Is {n} new?", "expected": "yes", "split": "confirm"} for n in range(20, 26)]
    with (root / "tasks.jsonl").open("a") as file:
        file.writelines(f"\n{json.dumps({'id': row['input'], **row})}" for row in rows)
    commit(root, "main", {})
    for command in (["evaluate"], ["regress", "--trials", 1], ["sweep"], ["doctor", "--tasks", 3]):
        done = papergraft(*command, cwd=root, code=1)
        assert "never called the model" in done.stdout + done.stderr
        assert "Mean reward" not in done.stdout
    (root / "agent.py").write_text(f"{CLIENT}\nif '3' in input(): chat()\nprint('yes')")
    assert as_json("evaluate", cwd=root)["reward"] == 1


@pytest.mark.slow
def test_evaluate_runs_a_revisions_own_agent_and_says_what_it_reused(root, server):
    moved = (CLIENT + AGENT).replace("system.txt", "new.txt")
    commit(root, "topic", {"prompts/new.txt": "Hurry. ", "agent.py": moved})
    git(root, "switch", "main")
    assert as_json("evaluate", "topic", cwd=root)["reward"] == 0.5

    one = "evaluate", "--split", "evolve"
    assert "Reused" not in papergraft(*one, cwd=root).stdout
    asked = len(server.requests)
    assert "Reused 1 of 1 episodes" in papergraft(*one, cwd=root).stdout
    assert len(server.requests) == asked
    assert as_json(*one, "--afresh", cwd=root)["reused"] == 0 and len(server.requests) > asked


def test_a_branch_that_nobody_accepted_cannot_send_keys_elsewhere(root, server):
    settle(root, server, model={"api_key_env": "HOME"})
    commit(root, "topic", {})
    git(root, "switch", "main")
    assert "api_key_env differently" in papergraft("evaluate", "topic", cwd=root, code=2).stderr
    assert not server.requests


def test_compare_calls_a_loss_worse_and_can_fail_a_build(tmp_path):
    for name, lost in (("a", 0), ("b", 12), ("c", 1)):
        rows = [f"t{n},{int(n >= lost)}" for n in range(40)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["task_id,reward", *rows]))
    (tmp_path / "d.csv").write_text((tmp_path / "b.csv").read_text().replace(",0", ","))
    (tmp_path / "few.csv").write_text("task_id,reward\nt0,1\nt1,1")
    papergraft("compare", "few.csv", "few.csv", "--fail-if-worse", cwd=tmp_path, code=1)
    for files, code, said in [
        (["b.csv"], 1, "Worse: the loss is confirmed"),
        (["c.csv", "--guard", "t0"], 1, "Worse: a guard failed"),
        (["c.csv"], 0, "No change"),
        (["d.csv"], 1, "Worse: the loss is confirmed"),
    ]:
        assert papergraft("compare", "a.csv", *files, cwd=tmp_path).stdout.startswith(said)
        papergraft("compare", "a.csv", *files, "--fail-if-worse", cwd=tmp_path, code=code)


@pytest.mark.parametrize(("loss", "least", "most"), [(0, 0, 0.05), (0.2, 0.8, 1)])
def test_it_seldom_fails_a_noisy_agent_and_mostly_catches_a_loss(loss, least, most):
    rng = random.Random(0)

    def trials(chance):
        return [r for _ in range(TRIALS) for r in played(rng.random() < chance for _ in range(60))]

    failed = sum(not check(trials(0.6), trials(0.6 - loss)).ok for _ in range(60))
    assert least <= failed / 60 <= most


@pytest.mark.slow
def test_the_workflows_command_works_in_its_shallow_clone(root, tmp_path):
    commit(root, "main", {"prompts/system.txt": "Be kind. "})
    git(tmp_path, "clone", "--depth", "2", root.as_uri(), "work/agent")
    steps = yaml.safe_load((REPOSITORY / "deploy/regress.yml").read_text())["jobs"]["regress"][
        "steps"
    ]
    [line] = (step["run"] for step in steps if " regress " in step.get("run", ""))
    words = line.replace('"$GITHUB_STEP_SUMMARY"', "summary.md").split()[1:]
    papergraft(*words, "--trials", 1, cwd=tmp_path / "work")
    assert "Cannot tell" in Path(tmp_path, "work/summary.md").read_text()
