"""Episodes on a real Dask cluster."""

import socket
import sys
import time

import pytest

from support.agents import make_agent_project
from support.cluster import dask_cluster
from support.projects import (
    alive,
    as_json,
    configure,
    descendants,
    eventually,
    make_project,
    papergraft,
)

pytestmark = pytest.mark.slow

KEYED = {"api_key_env": "DEPOT_KEY"}
KEY = {"DEPOT_KEY": "PLANTED-KEY"}


@pytest.fixture(scope="module")
def cluster_log(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster") / "log"


@pytest.fixture(scope="module")
def cluster(cluster_log):
    with cluster_log.open("w") as log, dask_cluster(2, log) as (address, _):
        yield {"address": address}


def test_a_slow_reply_leaves_no_traceback_in_the_clusters_log(
    project, server, cluster, cluster_log
):
    server.fault = lambda number: time.sleep(3 * (number == 1))
    configure(project, server.url, cluster=cluster)
    before = cluster_log.read_text()
    assert as_json("evaluate", cwd=project)["episodes"] == 12
    assert "Traceback" not in cluster_log.read_text().removeprefix(before)


@pytest.mark.long
def test_two_workers_give_one_machines_result_even_if_one_is_lost(tmp_path, server, prefect):
    env = prefect | KEY
    alone = as_json("sweep", cwd=make_project(tmp_path / "one", server.url, model=KEYED), env=env)
    server.requests.clear()
    with dask_cluster(2) as (address, workers):
        sandboxes = []

        def lose_a_worker(number):
            time.sleep(0.05)
            if number == 40:
                sandboxes.extend(descendants(workers[0].pid))
                workers[0].kill()

        server.fault = lose_a_worker
        root = make_project(tmp_path / "two", server.url, model=KEYED, cluster={"address": address})
        spread = as_json("sweep", cwd=root, env=env)
    for name in ("gate", "episodes", "spend", "branch"):
        assert spread[name] == alone[name]
    assert len(server.requests) == spread["spend"]["calls"]
    assert sandboxes and eventually(lambda: not any(map(alive, sandboxes)), 20)


def test_an_agents_files_travel_and_it_is_still_sandboxed(tmp_path, server, cluster):
    script = f"""
        chat()
        confined = os.listdir() == ["agent.py"] and not os.path.exists({str(tmp_path)!r})
        open("sent.txt", "w").write(sys.stdin.read().split()[2][:-1] * confined)
    """
    root = make_agent_project(
        tmp_path, server.url, [sys.executable, "agent.py"], script, cluster=cluster
    )
    assert as_json("evaluate", cwd=root)["solved"] == 12


def test_caps_refusals_and_outages_work_as_on_one_machine(project, server, cluster):
    model = {"request": {"max_tokens": 10}}
    configure(project, server.url, cluster=cluster, model=model, budget={"tokens": 2500})
    assert "Paused at the cap" in papergraft("evaluate", cwd=project, code=1).stderr
    assert 0 < len(server.requests) * 110 <= 2500
    configure(project, server.url, cluster=cluster)
    server.fault = lambda _: (503, {}, {})
    assert "HTTP 503" in papergraft("evaluate", cwd=project, code=1).stderr
    server.fault = lambda _: (400, {}, {"error": "context length exceeded"})
    assert as_json("evaluate", cwd=project, code=1)["crashed"] == 12


def test_a_missing_cluster_is_named(project, server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        configure(project, server.url, cluster={"address": address, "wait_seconds": 1})
        assert "no Dask scheduler" in papergraft("evaluate", cwd=project, code=1).stderr
