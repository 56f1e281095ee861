"""Hard caps."""

import threading
import time
from contextlib import closing

import pytest

from papergraft.errors import BudgetReached
from papergraft.gateway.gateway import Gateway
from papergraft.gateway.meter import Amount
from papergraft.helpers.workers import in_parallel
from papergraft.project import Project
from support.projects import as_json, configure, module, papergraft, play
from support.server import completion

MODEL = {"input_price": 100, "output_price": 1000, "request": {"max_tokens": 10}}
ASK = {"messages": [{"role": "user", "content": "parcel 3"}], "max_tokens": 10}


def opened(root, server, **budget):
    configure(root, server.url, model=MODEL, budget=budget)
    project = Project.open(root)
    return project.ledger, Gateway(project, project.ledger.begin_sweep("same", "base").id)


def exhaust(gateway, threads):
    with closing(gateway), pytest.raises(BudgetReached, match="Raise it") as reached:
        in_parallel("Spending", range(9999), lambda _: gateway.uncached("task", ASK), threads)
    return str(reached.value)


@pytest.mark.parametrize(("name", "cap", "each"), [("tokens", 60_000, 610), ("cost", 7, 0.07)])
def test_with_64_calls_in_flight_spend_never_passes_the_cap(project, server, name, cap, each):
    together = threading.Barrier(64, timeout=60)

    def dear(number):
        if number <= 64:
            together.wait()
        return 200, {}, completion({"content": "Hi."}, read=600)

    server.fault = dear
    ledger, gateway = opened(project, server, **{name: cap})
    exhaust(gateway, 64)
    assert 0.97 * cap < len(server.requests) * each <= cap
    assert ledger.spend(1).calls == len(server.requests)
    assert ledger.metered(1)[:2] == pytest.approx((0, 0))
    exhaust(opened(project, server, **{name: 2 * cap})[1], 64)
    assert 1.97 * cap < len(server.requests) * each <= 2 * cap


def test_the_gates_share_is_kept_for_the_gate(project, server):
    _, gateway = opened(project, server, tokens=5000)
    gateway.meter.set_aside(Amount(tokens=3000))
    assert "3,000 set aside for the gate" in exhaust(gateway, 2)
    assert len(server.requests) * 110 <= 2000
    exhaust(opened(project, server, tokens=5000)[1], 2)
    assert 4000 < len(server.requests) * 110 <= 5000


def test_calls_that_never_report_count_in_full(project, server):
    ledger, gateway = opened(project, server, tokens=2500)
    unfinished = gateway.meter.call(gateway.config("task"), "", "task", ASK)
    unfinished.__enter__()  # As kill -9 leaves it.
    server.fault = lambda _: (200, {}, {**completion({"content": "Hi."}), "usage": None})
    assert "never reported" in exhaust(opened(project, server, tokens=2500)[1], 1)
    assert (len(server.requests), ledger.spend(1).input_tokens) == (2, 0)


def test_a_call_with_no_limit_reserves_the_whole_window(project, server):
    configure(project, server.url, budget={"tokens": 100_000})
    with pytest.raises(BudgetReached, match=r"(?s)could take 128,.*max_tokens"):
        play(project)
    assert not server.requests


def test_the_time_cap_ends_even_a_busy_module_and_scores_nothing(project, server):
    configure(project, server.url, budget={"seconds": 2}, limits={"step_seconds": 300})
    with pytest.raises(BudgetReached, match="seconds = 2"):
        play(project, module("while True: pass"))
    assert not Project.open(project).ledger.recent_episodes(1)


def test_time_adds_up_over_a_sweeps_runs_but_not_while_a_person_decides(project, server):
    ledger, gateway = opened(project, server, seconds=1000)
    with closing(gateway), gateway.meter.stopped_clock():
        waited = time.monotonic()
        time.sleep(1)
        waited = time.monotonic() - waited
    assert ledger.metered(1)[2] < waited
    ledger.add_metered(1, 0, 0, 1000)
    assert "seconds = 1,000" in exhaust(opened(project, server, seconds=1000)[1], 1)


@pytest.mark.slow
def test_a_sweep_pauses_at_its_cap_and_resumes_when_it_is_raised(project, server):
    def costly_after_the_plan(number):
        return number > 48 and (200, {}, completion(server.model(server.requests[number - 1]), 800))

    server.fault = costly_after_the_plan
    configure(project, server.url, model=MODEL, budget={"tokens": 48_000})
    papergraft("evaluate", cwd=project)  # 24 calls, which the first plan rests on.
    assert "Paused at the cap" in papergraft("sweep", cwd=project, code=1).stderr
    [paused] = as_json("status", cwd=project)["sweeps"]
    assert "set aside for the gate" in paused["paused"] and paused["spend"]["input_tokens"] < 48_000
    configure(project, server.url, model=MODEL, budget={"tokens": 500_000})
    done = as_json("sweep", cwd=project)
    assert (done["sweep"], done["promoted"], done["paused"]) == (1, True, None)
    assert done["spend"]["calls"] == len(server.requests) - 24
