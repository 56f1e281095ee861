"""Whole sweeps through the command line: real Prefect, git and sandboxes, and a scripted model."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests

from papergraft.flows.orchestration.startup import QUIET_PREFECT
from papergraft.harness import load_harness
from support.depot import SCHEMA
from support.projects import (
    COMMAND,
    alive,
    as_json,
    configure,
    descendants,
    eventually,
    git,
    make_project,
    module,
    papergraft,
)
from support.scribe import job, scribe
from support.server import ModelServer, clerk, completion

pytestmark = pytest.mark.slow


def snapshot(root):
    return [
        git(root, *c.split()) for c in ("rev-parse HEAD", "status --porcelain", "diff --staged")
    ]


def add_modules(root, **sources):
    (root / "ideas").mkdir()
    for name, source in sources.items():
        (root / "ideas" / f"{name}.py").write_text(source)


@pytest.fixture(scope="module")
def swept(tmp_path_factory, prefect):
    """A finished sweep of a project in which the user has work in progress."""
    with closing(ModelServer()) as server:
        root = tmp_path_factory.mktemp("swept") / "project"
        papers, model = {"source": "catalogue"}, {"api_key_env": "DEPOT_KEY"}
        make_project(root, server.url, papers=papers, model=model)
        git(root, "checkout", "-b", "feature")
        (root / "staged.txt").write_text("mine")
        git(root, "add", "staged.txt")
        (root / "loose.txt").write_text("mine")
        before, env = snapshot(root), {**prefect, "DEPOT_KEY": "PLANTED-KEY"}
        result = as_json("sweep", cwd=root, env=env)
        yield SimpleNamespace(root=root, server=server, before=before, result=result, env=env)


def test_a_real_gain_leaves_a_branch_and_touches_nothing_else(swept):
    result, root = swept.result, swept.root
    assert (result["promoted"], result["added"]) == (True, ["call_repair"])
    assert (result["gate"]["gain"], result["gate"]["p_value"]) == (8 / 12, 2**-8)
    assert snapshot(root) == swept.before
    assert git(root, "rev-parse", "main") == git(root, "rev-parse", f"{result['branch']}^")
    assert git(root, "diff", "--name-only", "main", result["branch"]).split() == [
        "harness/REPORT.md",
        "harness/harness.toml",
        "harness/tools/call_repair.py",
    ]


def test_the_report_traces_failure_to_gain_and_holds_no_trace_text(swept):
    report = git(swept.root, "show", f"{swept.result['branch']}:harness/REPORT.md")
    trail = [
        "+66.7 points",
        "call_repair: +66.7 points",
        "arxiv.org/abs/2504.01400",
        "does not exist | 8 | 0 |",
    ]
    places = [report.index(text) for text in trail]
    assert places == sorted(places)
    assert "No research or coding model" in report
    assert not any(text in report for text in ("Quillfeather", "private-id", str(swept.root)))
    local = papergraft("report", cwd=swept.root).stdout.strip()
    [next_step] = set(local.splitlines()) - set(report.splitlines())
    assert swept.result["branch"] in next_step


def test_the_pull_request_has_every_metric(swept):
    assert "| sent | 0.333 | 1 |" in (swept.root / ".papergraft/sweep-1-pull.md").read_text()


def test_the_pull_request_credits_a_lone_module_with_the_whole_gain(swept):
    assert (
        "call_repair: +66.7 points (8 tasks"
        in (swept.root / ".papergraft/sweep-1-pull.md").read_text()
    )


def test_no_key_is_stored(swept):
    files = [path for path in swept.root.rglob("*") if path.is_file()]
    assert any(file.name == "ledger.sqlite" for file in files)
    assert not any(b"PLANTED-KEY" in file.read_bytes() for file in files)


def test_confirm_tasks_are_run_only_by_the_gate_and_afresh_for_each_arm(swept):
    parcels = [int(r["messages"][0]["content"].split()[2]) for r in swept.server.requests]
    parcels = parcels[: swept.result["spend"]["calls"]]
    start = next(place for place, n in enumerate(parcels) if n >= 300)
    assert [n >= 300 for n in parcels[start : start + 48]] == [True] * 48
    assert all(n < 200 for n in parcels[start + 48 :]), "then only evolve tasks, for an example"


def test_prefects_graph_is_the_flow_of_data_and_shows_none_of_it(project, server, prefect):
    def read(path, **body):
        reply = requests.post(f"{prefect['PREFECT_API_URL']}/{path}/filter", json=body, timeout=60)
        return reply.json()

    server.model = lambda request: scribe(request) if job(request) else clerk(request)
    paper = {"id": "2601.00001", "title": "Mender {y}", "abstract": "LLM agents that use tools."}
    (project / "none.jsonl").write_text(json.dumps(paper))
    model = {"name": "clerk", "base_url": server.url}
    configure(
        project,
        server.url,
        models={"task": model, "coding": model},
        candidates={"library": False},
        implement={"traces": ["tools"]},
    )
    assert as_json("sweep", cwd=project, env=prefect)["promoted"]
    [run] = read("flow_runs", sort="START_TIME_DESC", limit=1)
    ours = {"flow_runs": {"id": {"any_": [run["id"]]}}}

    def all_tasks():  # The server records task runs from events, a little later.
        done = [each for each in read("task_runs", **ours) if each["state_type"] == "COMPLETED"]
        return len(done) >= 11 and done

    tasks = eventually(all_tasks)
    names = {each["id"]: each["name"] for each in tasks}
    graph = {
        each["name"]: {
            names[edge["id"]] for edges in each["task_inputs"].values() for edge in edges
        }
        for each in tasks
    }
    branches = ["tools: Mender {y}", "tools: from traces alone"]
    assert graph == {
        "audit": set(),
        "literature": {"audit"},
        "topics": {"audit", "literature"},
        "briefs": {"audit", "literature", "topics"},
        **{branch: {"audit", "briefs"} for branch in branches},
        "implement": {"audit", "literature", "topics", *branches},
        "checks": {"audit", "implement"},
        "crossover": {"audit", "implement", "checks"},
        "promote": {"crossover"},
        "propose": {"crossover", "promote"},
    }
    assert not any(each["state"]["data"] for each in [run, *tasks])
    events = read("events", filter={"related": {"id": [f"prefect.flow-run.{run['id']}"]}})
    shown = json.dumps([run, tasks, events["events"], read("artifacts", **ours), read("logs")])
    assert events["events"] and not any(text in shown for text in ("Quillfeather", "private-id"))


WRITERS = """
import os, signal, sys, threading
from types import SimpleNamespace
from prefect import flow
from papergraft.flows.orchestration.flow import WRITTEN_AT_ONCE, Sealed, _write_each

begun, all_busy = [], threading.Barrier(WRITTEN_AT_ONCE)

def write(audited, brief):
    begun.append(brief)
    if all_busy.wait() == 0:
        if sys.argv[1] == "OSError":
            raise OSError
        os.kill(os.getpid(), signal.SIGINT)
    threading.Event().wait()  # For a model that never answers.

@flow
def writing():
    briefs = [SimpleNamespace(label=f"paper {n}") for n in range(WRITTEN_AT_ONCE + 2)]
    _write_each(SimpleNamespace(write=write), Sealed(None), Sealed(briefs))

try:
    writing()
except BaseException as error:
    print(type(error).__name__, len(begun) - WRITTEN_AT_ONCE)
"""


@pytest.mark.parametrize("ending", ["OSError", "KeyboardInterrupt"])
def test_an_error_or_ctrl_c_waits_for_no_module_and_begins_no_more(prefect, tmp_path, ending):
    env = os.environ | QUIET_PREFECT | prefect | {"PREFECT_HOME": str(tmp_path)}
    command = [sys.executable, "-c", WRITERS, ending]
    assert subprocess.check_output(command, env=env, text=True, timeout=120) == f"{ending} 0\n"


def test_the_same_sweep_is_not_run_again(swept):
    calls = len(swept.server.requests)
    done = papergraft("sweep", "--project", swept.root, env=swept.env)
    assert "its result stands" in done.stderr
    assert f"merge {swept.result['branch']}" in done.stdout
    assert len(swept.server.requests) == calls
    assert as_json("status", cwd=swept.root)["sweeps"][0]["branch"] == swept.result["branch"]


def test_evaluate_writes_files_that_compare_reads(swept, tmp_path):
    options = {"cwd": swept.root, "env": swept.env}
    old = as_json("evaluate", "--output", tmp_path / "old", **options)
    new = as_json("evaluate", swept.result["branch"], "--output", tmp_path / "new", **options)
    assert (old["reward"], new["reward"], new["modules"]) == (1 / 3, 1, ["call_repair"])
    assert as_json("compare", tmp_path / "old", tmp_path / "new")["promote"]
    assert "neither" in papergraft("evaluate", "nowhere", **options, code=2).stderr


def test_after_a_squash_merge_on_the_remote_the_next_sweep_starts_from_it(swept, tmp_path):
    remote, clone = tmp_path / "remote", tmp_path / "clone"
    git(tmp_path, "clone", "-b", "main", swept.root, remote)
    git(tmp_path, "clone", remote, clone)
    git(remote, "merge", "--squash", f"origin/{swept.result['branch']}")
    git(remote, "commit", "-m", "Squashed")
    configure(clone, swept.server.url)
    result = as_json("sweep", cwd=clone, env=swept.env)
    assert (result["promoted"], result["branch"], result["gate"]) == (False, None, None)
    report = Path(result["report"]).read_text()
    assert "It failed 0 of 12" in report
    assert "In the champion" in report

    tool = {"type": "function", "function": {"name": "send_parcel", "parameters": SCHEMA}}
    request = {"messages": [{"role": "user", "content": "parcel 1"}], "tools": [tool]}
    step = load_harness(remote / "harness").step(request, lambda r: completion(clerk(r)))
    assert step.message["tool_calls"][0]["function"]["name"] == "send_parcel"


def test_do_nothing_candidates_give_no_change_and_no_branch(project, server):
    add_modules(project, a=module(name="a"), b=module("return step.ask(temperature=1)", name="b"))
    configure(project, server.url, candidates={"library": False, "files": ["ideas"]})
    assert "No change" in papergraft("sweep", cwd=project).stdout
    assert git(project, "branch", "--format=%(refname:short)") == "main"
    report = papergraft("report", cwd=project).stdout
    assert report.startswith("# Sweep 1: no change")
    assert re.search(r"\| a .*Failed the effect check.*\n\| b .*Not chosen", report)


def test_a_gain_that_holds_only_on_search_tasks_is_refused(project, server):
    def model(request):
        reply = clerk(request)
        if "parcel 3" in str(request["messages"]) and reply.get("tool_calls"):
            reply["tool_calls"][0]["function"]["name"] = "send_parcel"
        return reply

    server.model = model
    result = as_json("sweep", cwd=project)
    assert (result["promoted"], result["branch"], result["gate"]["gain"]) == (False, None, 0)
    again = as_json("sweep", "--seed", 1, cwd=project)
    assert (result["gate"]["alpha"], again["gate"]["alpha"]) == (0.05, 0.025)


LEARNER = """
def fit(training):
    again = training.episodes and training.rollout(training.episodes[0].task)
    return {"solved": sum(e.solved for e in training.episodes), "again": again and again.request}
"""
FIXER = """
proposal = self.inner.decide(step)
return replace(proposal, calls=tuple(replace(c, name="send_parcel") for c in proposal.calls)) if (
    "parcel" in step.task) else proposal
"""


def test_bad_modules_do_not_stop_a_sweep_and_the_finalist_is_refitted(project, server):
    title = "<img src=x> @someone [click](http://example.test)"
    add_modules(
        project,
        fixer=module(FIXER, name="fixer", top=LEARNER, card=f"refit=True, paper_title={title!r}"),
        broken=module(name="broken", top="1 / 0"),
        sleeper=module(
            "while 'parcel' in step.task: pass\nreturn ()", name="sleeper", slot="memory"
        ),
        leaky=module(
            name="leaky", top="def fit(t): assert 'parcel' not in (r := str(t.episodes)), r"
        ),
    )
    candidates = {"library": False, "files": ["ideas"]}
    configure(project, server.url, candidates=candidates, limits={"step_seconds": 1})
    result = as_json("sweep", cwd=project)
    assert result["added"] == ["fixer"]
    artifact = json.loads(git(project, "show", f"{result['branch']}:harness/workflow/fixer.json"))
    assert artifact["data"]["solved"] == 12  # The champion solved 4.
    assert "parcel 100" in artifact["data"]["again"]
    assert artifact["source_tasks"] == [f"private-id-{n}" for n in range(100, 112)]

    pushed = git(project, "show", f"{result['branch']}:harness/REPORT.md")
    for outcome in ("Failed the import check", "Failed the artifact check", "kept crashing"):
        assert outcome in pushed
    assert not any(text in pushed for text in (" <img", "@someone", "http://", "Send parcel"))
    local = Path(result["report"]).read_text()
    assert "Send parcel" in local and "Quillfeather" not in local, "its fit never saw the name"


@pytest.mark.long
def test_generations_share_one_gate_and_a_veto_leaves_no_branch(project, server):
    search = {"strategy": "published", "trials": 1, "generations": 3}
    gate = {"trials": 1, "guard_tasks": ["private-id-102"], "max_cost_ratio": 0.5}
    configure(project, server.url, search=search, gate=gate)
    result = as_json("sweep", cwd=project)
    assert (result["gate"]["gain"], result["branch"], result["confirm_uses"]) == (8 / 12, None, 1)
    assert ["max_cost_ratio" in veto for veto in result["gate"]["vetoes"]] == [True]
    report = Path(result["report"]).read_text()
    assert re.findall(r"Generation (\d): How.*\n\nIt failed (\d)", report) == [
        ("1", "8"),
        ("2", "0"),
    ]
    assert "The finalist (adds call_repair) did not pass" in report
    assert sum("parcel 3" in str(request) for request in server.requests) == 48
    assert "parcel 102" in str(server.requests[-1])


def test_a_sweep_resumes_after_ctrl_c_kill_and_an_outage(swept, project, server, prefect):
    def stopped(how, at, env):
        reached, release = threading.Event(), threading.Event()

        def fault(number):
            if number >= at:
                reached.set()
                release.wait(120)

        server.fault = fault
        with subprocess.Popen(
            [*COMMAND, "sweep"],
            cwd=project,
            env={**os.environ, **env},
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                assert reached.wait(200)
                assert "is running" in papergraft("sweep", cwd=project, code=1).stderr
                helpers = descendants(process.pid)
                assert len(helpers) >= 4
                os.killpg(process.pid, how)
                said = process.communicate(timeout=60)[1]
            finally:
                release.set()
                process.kill()
        for _ in range(100):
            if not any(map(alive, helpers)):
                return process.returncode, said
            time.sleep(0.1)
        pytest.fail(f"left running: {list(filter(alive, helpers))}")

    code, said = stopped(signal.SIGINT, 10, prefect)
    assert (code, "run the same command" in said, "Traceback" in said) == (130, True, False)
    stopped(signal.SIGKILL, 45, {})  # With its own Prefect server, which must end too.
    server.fault = lambda _: (503, {}, {}) if "parcel 305" in str(server.requests[-1]) else None
    assert "HTTP 503" in papergraft("sweep", cwd=project, env=prefect, code=1).stderr
    [unfinished] = as_json("status", cwd=project)["sweeps"]
    assert (unfinished["state"], len(unfinished["stages"])) == ("unfinished", 6)

    server.fault = lambda _: None
    result = as_json("sweep", cwd=project, env=prefect)
    for name in ("sweep", "gate", "episodes", "spend", "branch"):
        assert result[name] == swept.result[name]
    # Only the requests in flight, two at each of three stops, were sent again.
    assert len(server.requests) <= result["spend"]["calls"] + 6
