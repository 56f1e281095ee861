"""The real tau2-bench orchestrator and grader, with scripted models."""

import json
import subprocess
from collections import Counter
from contextlib import closing

import pytest

from papergraft.errors import OutageError
from papergraft.flows.candidates.library import library
from papergraft.gateway.gateway import Gateway
from papergraft.harness.bundle import Bundle
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.tasks.loading import load_tasks
from support.library import spoilers
from support.projects import as_json, papergraft
from support.server import ModelServer
from support.telecom import (
    PatientPlayers,
    Players,
    benchmark,
    gold_actions,
    make_telecom,
    replay,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def telecom(tmp_path_factory):
    """Shared, as the benchmark takes seconds to import."""
    server = ModelServer()
    yield make_telecom(tmp_path_factory.mktemp("telecom"), server.url), server
    server.close()


def statuses(results):
    return Counter(result.status for result in results)


@pytest.mark.long
def test_gold_actions_solve_tasks_and_doing_nothing_solves_none(telecom):
    """On a third of them. benchmarks/tau2_conformance.py runs all 114."""
    assert statuses(replay(*telecom, "gold", gold_actions(), every=3)) == {"solved": 38}
    assert statuses(replay(*telecom, "idle", {}, every=3)) == {"failed": 38}
    seen = json.dumps([r["messages"] for r in telecom[1].requests if r["model"] == "agent"])
    assert "airplane_mode_on" not in seen  # Task ids spell out their faults.


@pytest.mark.long
def test_solo_mode_needs_no_simulator(tmp_path, server):
    project = make_telecom(tmp_path, server.url, solo=True)
    assert statuses(replay(project, server, "gold", gold_actions(), every=10)) == {"solved": 12}
    assert statuses(replay(project, server, "idle", {}, every=10)) == {"failed": 12}
    assert {request["model"] for request in server.requests} == {"agent"}


@pytest.mark.long
@pytest.mark.parametrize("domain", ["airline", "retail"])
def test_the_other_domains_grade_gold_actions_as_solved(tmp_path, server, domain):
    project = make_telecom(tmp_path, server.url, domain=domain)
    actions = gold_actions(domain)
    assert set(statuses(replay(project, server, "gold", actions, every=25))) == {"solved"}


@pytest.mark.long
def test_the_splits_are_the_papers(telecom):
    tasks = load_tasks(telecom[0])
    assert Counter(task.split for task in tasks) == {"evolve": 250, "search": 74, "confirm": 40}


@pytest.mark.long
def test_every_library_module_runs(telecom):
    project, server = telecom
    server.model = players = PatientPlayers()
    actions = gold_actions()
    tasks = [task for task in load_tasks(project) if task.split == "search"][::30]

    def prepare(task):
        players.actions, players.offered = list(actions[task.id]), None

    # The gold actions use ids without looking them up, which is what this module forbids.
    assert spoilers(project, tasks, prepare) == [*library().keys() & {"call_permit"}]


@pytest.mark.long
def test_a_new_simulator_runs_episodes_again_and_its_outage_is_no_zero(tmp_path, server):
    project = make_telecom(tmp_path, server.url)
    [first] = replay(project, server, "idle", {}, every=200)
    assert first.usage["simulator_calls"] == 2
    config = tmp_path / "papergraft.toml"
    config.write_text(config.read_text().replace('"user"', '"another"'))
    server.fault = lambda _: (500, {}, {})
    with pytest.raises(OutageError):
        list(replay(Project.open(tmp_path), server, "idle", {}, every=200))
    assert server.requests[-1]["model"] == "another"


@pytest.mark.long
def test_an_export_loads_in_the_benchmark_and_holds_no_key(tmp_path, server):
    make_telecom(tmp_path, server.url)
    config = tmp_path / "papergraft.toml"
    config.write_text(config.read_text().replace("retries", 'api_key_env = "KEY"\nretries'))
    server.model = Players()
    options = ["--split", "confirm", "--export", tmp_path / "out", "-C", tmp_path]
    ours = as_json("evaluate", *options, env={"KEY": "PLANTED-KEY"})
    text = (tmp_path / "out/results.json").read_text()
    assert "PLANTED" not in text and "127.0.0.1" not in text
    script = (
        "from tau2.data_model.simulation import Results\n"
        "from tau2.metrics.agent_metrics import compute_metrics\n"
        "results = Results.load('out/results.json')\n"
        "print(len(results.simulations), compute_metrics(results).avg_reward)"
    )
    quiet = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    said = subprocess.check_output(
        [benchmark() / "bin/python", "-c", script], cwd=tmp_path, env=quiet
    )
    assert said.split()[-2:] == [b"40", str(ours["reward"]).encode()]
    assert as_json("audit", tmp_path / "out/results.json")["failed"] == 40


@pytest.mark.long
def test_the_papers_config_gives_an_estimate_with_no_key():
    done = papergraft("sweep", "--estimate", "--json", "-C", benchmark().parents[2])
    assert json.loads(done.stdout)["episodes"] > 250 + 74 * 4 * 15


@pytest.mark.long
def test_the_simulator_keeps_its_signatures_and_runs_at_temperature_zero(tmp_path, server):
    class Signing(Players):
        def __call__(self, request):
            return {**super().__call__(request), "reasoning_content": request["model"]}

    project, server.model = make_telecom(tmp_path, server.url), Signing()
    with closing(Gateway(project, 0)) as gateway:
        BatchRunner(project, gateway, 0).run(
            "Signing", [Job(Bundle(), load_tasks(project)[0], "a")]
        )
    last = [request for request in server.requests if request["model"] == "user"][-1]
    said = [
        turn.get("reasoning_content") for turn in last["messages"] if turn["role"] == "assistant"
    ]
    assert (said, last["temperature"]) == (["user"], 0)
