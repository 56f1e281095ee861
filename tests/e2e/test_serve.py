"""`papergraft serve`: the real Prefect server, its schedule, and its UI in real Chromium."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
import requests
from playwright.sync_api import expect

from papergraft.flows.orchestration.startup import QUIET_PREFECT
from papergraft.flows.stages import STAGES
from support.browser import browsing, on_each_screen, photograph
from support.projects import (
    COMMAND,
    alive,
    configure,
    descendants,
    eventually,
    git,
    make_project,
    papergraft,
)
from support.scribe import job, scribe
from support.server import ModelServer, clerk

pytestmark = pytest.mark.slow

TITLE = "Mender: <b>x</b> ![i](http://x.test/i.png) @someone {y}"


@contextmanager
def serving(root, env=None):
    with (root.parent / "serve.log").open("a") as log:
        command = [*COMMAND, "serve", "-C", root, "--port", "0", "--json"]
        process = subprocess.Popen(
            command, cwd=root, env=os.environ | (env or {}), stdout=subprocess.PIPE, stderr=log
        )
    try:
        served = SimpleNamespace(
            process=process, root=root, **json.loads(process.stdout.readline())
        )
        yield served
    finally:
        left = descendants(process.pid)
        process.kill()
        process.communicate()
    eventually(lambda: not any(map(alive, left)), 30)


def api(served, path, **body):
    reply = requests.post(f"{served.api}/{path}", json=body, timeout=60)
    reply.raise_for_status()
    return reply.json()


def deployment(served, name):
    [found] = api(served, "deployments/filter", deployments={"name": {"like_": name}})
    return found


def start(served, name, **parameters):
    return api(
        served,
        f"deployments/{deployment(served, name)['id']}/create_flow_run",
        parameters=parameters,
    )["id"]


def state(served, run, *wanted):
    def look():
        [found] = api(served, "flow_runs/filter", flow_runs={"id": {"any_": [run]}})
        over = found["state_type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
        return (over or found["state_type"] in wanted) and found["state"]

    return eventually(look, 300)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with closing(ModelServer(lambda r: scribe(r) if job(r) else clerk(r))) as server:
        root = make_project(tmp_path_factory.mktemp("served") / "depot", server.url)
        with serving(root) as running:
            running.server = server
            yield running


@pytest.fixture
def page(served):
    with browsing(served.ui) as page:
        yield page


def waiting(served, run):
    """The fields of the form at which a run has paused."""
    keys = state(served, run, "PAUSED")["state_details"]["run_input_keyset"]
    address = f"{served.api}/flow_runs/{run}/input/{keys['schema']}"
    return requests.get(address, timeout=60).json()["required"]


def artifacts_of(served, run):
    return api(served, "artifacts/filter", flow_runs={"id": {"any_": [run]}})


def progress(served, run):
    [bar] = [each for each in artifacts_of(served, run) if each["key"] == "progress"]
    return bar


def runs_logs(served, run):
    found = api(served, "logs/filter", logs={"flow_run_id": {"any_": [run]}})
    return "\n".join(each["message"] for each in found)


def test_a_sweep_is_started_approved_and_read_in_the_browser(served, page):
    root, server = served.root, served.server
    paper = {"id": "2601.00001", "title": TITLE, "abstract": "A way for LLM agents to use tools."}
    (root / "none.jsonl").write_text(json.dumps(paper))
    task = {"name": "clerk", "base_url": server.url}
    configure(
        root,
        server.url,
        models={"task": task, "coding": task},
        candidates={"library": False},
        implement={"traces": ["tools"], "approval": True},
    )
    page.goto(f"{served.ui}/v2/deployments/deployment/{deployment(served, 'on-demand')['id']}/run")
    expect(page.get_by_text("Raise it to resume one that paused.")).to_be_visible()
    photograph(page, "form", 3000)
    page.get_by_role("button", name="Submit").click()
    page.wait_for_url("**tab=*")
    by_hand = {"deployments": {"name": {"like_": "on-demand"}}}
    run = eventually(lambda: api(served, "flow_runs/filter", **by_hand))[0]["id"]

    assert state(served, run, "PAUSED")["type"] == "PAUSED"
    assert "Waiting for approval" in papergraft("status", cwd=root).stdout
    behind = start(served, "evaluate")
    eventually(lambda: state(served, behind, "SCHEDULED")["name"] == "BehindAnApproval", 60)
    page.goto(f"{served.ui}/v2/runs/flow-run/{run}")
    page.get_by_role("tab", name="Artifacts").click()
    expect(page.get_by_text("module-traces-tools").first).to_be_visible()
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Resume").click()
    form = page.get_by_role("dialog", name="Resume Flow Run")
    names = list(waiting(served, run))
    for name in names:
        if name == names[-1]:  # An answer that is left out is refused, and is no rejection.
            form.get_by_role("button", name="Resume").click()
            expect(page.get_by_text(f"'{name}' is a required")).to_be_visible()
        form.get_by_role("button", name=f"Select {name}").click(delay=150)
        page.wait_for_timeout(500)  # A list that shut itself would be gone by now.
        page.get_by_role("option", name="reject" if name == "traces_tools" else "approve").click()
    for screen in on_each_screen(page):
        photograph(page, f"approval-{screen}", 500)
        for part in (form.get_by_text(names[0]).first, form.get_by_role("button", name="Resume")):
            expect(part).to_be_in_viewport(ratio=1)
    form.get_by_role("button", name="Resume").click()
    expect(form).to_be_hidden()

    ended = state(served, run)
    assert (ended["type"], "confirmed gain of 66.7" in ended["message"]) == ("COMPLETED", True)
    report = papergraft("report", cwd=root).stdout
    assert re.search(r"traces_tools.*Rejected by a person", report)
    assert "was approved in sweep 1" in report
    assert "papergraft/sweep-1" in git(root, "branch")

    page.goto(f"{served.ui}/v2/runs/flow-run/{run}")
    photograph(page, "run", 3000)
    page.get_by_role("tab", name="Artifacts").click()
    for key in ("failure-modes", "topic-map", "candidates", "verdict", "progress"):
        expect(page.get_by_text(key, exact=True).first).to_be_visible()
    photograph(page, "artifacts", 3000)
    ours = {"flow_runs": {"id": {"any_": [run]}}}
    artifacts = {each["key"]: each for each in api(served, "artifacts/filter", **ours)}
    for key in ("verdict", "candidates", "topic-map", "module-traces-tools"):
        page.goto(f"{served.ui}/v2/artifacts/artifact/{artifacts[key]['id']}")
        if key == "verdict":
            expect(page.get_by_text("git show papergraft/sweep-1").first).to_be_visible()
            expect(page.get_by_text("papergraft report 1").first).to_be_visible()
        if key in ("topic-map", "candidates"):
            expect(page.get_by_text("<b>x</b> ![i]").first).to_be_visible()
        photograph(page, key, 3000)
    names = {each["name"] for each in api(served, "task_runs/filter", **ours)}
    assert names >= {*STAGES, "tools: from traces alone"} and any("Mender" in n for n in names)
    assert "Quillfeather" not in json.dumps([artifacts, api(served, "logs/filter")])
    assert "rejected by a person" in artifacts["candidates"]["data"]
    assert "Next: review papergraft/sweep-1" in ended["message"]
    assert state(served, behind)["type"] == "COMPLETED"
    api(
        served,
        f"flow_runs/{behind}/set_state",
        state={"type": "SCHEDULED", "name": "AwaitingRetry"},
        force=True,
    )
    assert state(served, behind)["type"] == "COMPLETED"
    again = artifacts_of(served, behind)
    assert sorted(each["key"] for each in again) == ["evaluation", "progress"], "once after a retry"
    assert "['" not in str(next(each["data"] for each in again if each["key"] == "evaluation"))
    logged = runs_logs(served, run)
    assert "1 paper from 1 topic" in logged and not re.search(r"unknown_tool|\['", logged)


def test_runs_wait_their_turn_and_cancelling_ends_every_process(served):
    reached, release, server = threading.Event(), threading.Event(), served.server
    configure(served.root, server.url, seed=7)
    before = set(descendants(served.process.pid))

    def stall(number):
        reached.set()
        release.wait(200)

    server.fault = stall
    try:
        first = start(served, "on-demand")
        assert reached.wait(200)
        assert progress(served, first)["data"] == 0
        second = start(served, "evaluate", trials=2)
        working = set(descendants(served.process.pid)) - before
        assert len(working) >= 5
        assert "is running" in papergraft("sweep", cwd=served.root, code=1).stderr
        assert state(served, second, "SCHEDULED", "RUNNING")["type"] == "SCHEDULED"
        api(served, f"flow_runs/{first}/set_state", state={"type": "CANCELLING"})
        assert state(served, first)["type"] == "CANCELLED"
        eventually(lambda: not any(map(alive, working)), 60)
        assert progress(served, first)["description"].startswith("Stopped")
    finally:
        server.fault = lambda _: None
        release.set()
    assert state(served, second)["message"] == "Mean reward 0.333. See the artifact."


@pytest.mark.long
def test_a_form_is_typed_and_a_fault_is_a_message(served):
    schema = deployment(served, "try-this-paper")["parameter_openapi_schema"]
    assert schema["required"] == ["paper"]
    assert all(field["description"] for field in schema["properties"].values())
    with pytest.raises(requests.HTTPError):
        start(served, "evaluate", split="everything")
    configure(served.root, served.server.url)
    assert (
        "needs [models.coding]"
        in state(served, start(served, "try-this-paper", paper="x"))["message"]
    )
    for name, form, message in [
        ("try-this-paper", {"paper": " "}, "Name a paper"),
        ("on-demand", {"since": "2026-02-01", "until": "2026-01-01"}, "Since is after Until."),
        ("on-demand", {"cost_cap": -5}, "Cost cap must be above 0"),
    ]:
        run = start(served, name, **form)
        assert message in state(served, run)["message"]
    assert "Traceback" not in json.dumps(api(served, "logs/filter"))
    assert "Traceback" not in (served.root.parent / "serve.log").read_text()


def test_forms_sent_at_one_moment_each_make_one_run(served):
    path = f"deployments/{deployment(served, 'evaluate')['id']}/create_flow_run"
    later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2999-01-01T00:00:00Z"}}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: api(served, path, name=f"rush-{n}", state=later), range(20)))
    made = api(served, "flow_runs/filter", flow_runs={"name": {"like_": "rush-"}})
    assert sorted(run["name"] for run in made) == sorted(f"rush-{n}" for n in range(20))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_of_the_machine_cannot_reach_it(served):
    script = (
        "import encodings.idna, http.client, os, sys\n"
        "os.setuid(int(sys.argv[1]))\n"
        "line = http.client.HTTPConnection(sys.argv[2])\n"
        "line.request('GET', '/api/health')\n"
        "print(line.getresponse().status)"
    )
    for user, status in (("0", b"200"), ("54321", b"403")):
        command = [sys.executable, "-c", script, user, served.api.split("/")[2]]
        assert subprocess.check_output(command).strip() == status


def test_other_sites_cannot_reach_it_and_other_addresses_need_a_password(served):
    for headers in ({"Origin": "http://other.test"}, {"Host": "other.test"}):
        assert requests.post(f"{served.api}/flows/filter", headers=headers).status_code == 403
    done = papergraft("serve", "--host", "0.0.0.0", cwd=served.root, code=2)
    assert "PREFECT_API_AUTH_STRING" in done.stderr
    assert "already running" in papergraft("serve", cwd=served.root, code=1).stderr


@pytest.mark.long
def test_the_schedule_fires_on_a_server_that_we_join(served, project, server):
    configure(project, server.url, schedule={"cron": "* * * * *"})
    with serving(project, {"PREFECT_API_URL": served.api}):
        eventually(lambda: "papergraft/sweep-1" in git(project, "branch"), 300)
    wanted = {"deployments": {"name": {"any_": ["project-monthly"]}}}
    assert all(run["auto_scheduled"] for run in api(served, "flow_runs/filter", **wanted))


def test_another_project_with_the_same_folder_name_gets_its_own_deployments(served, tmp_path):
    before = deployment(served, "depot-monthly")
    twin = make_project(tmp_path / "depot", served.server.url)
    with serving(twin, {"PREFECT_API_URL": served.api}) as second:
        assert not set(second.deployments) & set(served.deployments)
    assert deployment(served, "depot-monthly")["tags"] == before["tags"]


WAITER = """
import httpx, itertools
from prefect import flow
from prefect.client.orchestration import SyncPrefectClient
from papergraft.flows.orchestration import approval
from papergraft.flows.stages.s4_implement.records import Attempt, Order

read, polls = SyncPrefectClient.read_flow_run, itertools.count()

def unreliable(client, run):
    if next(polls) < 2:
        raise httpx.ConnectError("The server is down.")
    return read(client, run)

@flow(flow_run_name="waiter")
def wait():
    SyncPrefectClient.read_flow_run, approval.POLL_SECONDS = unreliable, 0.2
    order = Order(name="a_tools", slot="tools", origin="traces")
    try:
        approval.ask_approval([Attempt(order=order, status="passed")], 1)
    except Exception as error:
        print(error)

wait(return_state=True)
"""


def test_the_wait_for_approval_outlasts_an_outage_and_ends_on_cancelling(served, tmp_path):
    env = (
        os.environ | QUIET_PREFECT | {"PREFECT_API_URL": served.api, "PREFECT_HOME": str(tmp_path)}
    )
    command, named = [sys.executable, "-c", WAITER], {"name": {"any_": ["waiter"]}}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            run = eventually(lambda: api(served, "flow_runs/filter", flow_runs=named))[0]["id"]
            assert state(served, run, "PAUSED")["type"] == "PAUSED"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(3)
            api(served, f"flow_runs/{run}/set_state", state={"type": "CANCELLED"}, force=True)
            assert "Nobody answered" in process.communicate(timeout=120)[0]
        finally:
            process.kill()


@pytest.mark.long
def test_a_password_guards_it_a_terminals_sweep_joins_it_and_ctrl_c_ends_it(project, server):
    theirs = project.parent / "theirs.db"
    (project / ".env").write_text(
        f"PREFECT_API_DATABASE_CONNECTION_URL=sqlite+aiosqlite:///{theirs}"
    )
    secret = {"PREFECT_API_AUTH_STRING": "me:PLANTED-PASSWORD"}
    with serving(project, secret) as served:
        runs = f"{served.api}/flow_runs/filter"
        assert requests.post(runs).status_code == 401
        refused = papergraft("sweep", cwd=project, code=1, real=True)
        assert "PREFECT_API_AUTH_STRING" in refused.stderr
        papergraft("sweep", cwd=project, env=secret, real=True)
        seen = requests.post(runs, auth=("me", "PLANTED-PASSWORD")).json()
        assert "sweep-1" in [run["name"] for run in seen]
        served.process.send_signal(signal.SIGINT)
        assert served.process.wait(60) == 0
    files = [path for path in project.parent.rglob("*") if path.is_file()]
    assert theirs not in files
    assert not any(b"PLANTED-PASSWORD" in file.read_bytes() for file in files)
    assert "Traceback" not in (project.parent / "serve.log").read_text()


def test_a_bad_schedule_is_named(served, project, server):
    configure(project, server.url, schedule={"cron": "monthly"})
    done = papergraft("serve", cwd=project, env={"PREFECT_API_URL": served.api}, code=2)
    assert "Fix [schedule]" in done.stderr
