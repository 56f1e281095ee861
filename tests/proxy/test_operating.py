"""Several processes, reloads, metrics and stopping."""

import os
import signal
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from papergraft.harness import Message
from papergraft.sandbox.episodes import conversations
from support.projects import (
    alive,
    commit_harness,
    descendants,
    eventually,
    health,
    module,
    proxying,
)

COUNTING = "step.state['n'] = step.state.get('n', 0) + 1\nreturn Proposal(str(step.state['n']))"


def say(proxy, history):
    """On a new connection, so that any process may take it."""
    with openai.OpenAI(base_url=proxy.url, api_key=proxy.token, max_retries=0) as client:
        return client.chat.completions.create(model="clerk", messages=history).choices[0].message


def hello(proxy):
    return say(proxy, [{"role": "user", "content": "Hello."}]).content


def metrics(proxy):
    with urllib.request.urlopen(proxy.url.replace("/v1", "/metrics")) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_processes_share_state_and_counts_and_one_that_dies_is_replaced(project):
    commit_harness(project, module(COUNTING))
    with proxying(project, "--processes", "2", "--no-sandbox") as proxy:
        history, children = [], list(map(int, descendants(proxy.pid)))[-2:]
        for turn in range(4):
            os.kill(children[turn % 2], signal.SIGSTOP)  # The other must take this turn.
            history.append({"role": "user", "content": "More."})
            history.append(say(proxy, history).to_dict())
            os.kill(children[turn % 2], signal.SIGCONT)
        assert [turn["content"] for turn in history[1::2]] == ["1", "2", "3", "4"]
        eventually(lambda: metrics(proxy)["papergraft_in_flight",] == 0)
        found = metrics(proxy)
        assert (
            found["papergraft_requests_total",]
            == found["papergraft_replies_total", "chat", "2xx"]
            == 4
        )
        assert found["papergraft_request_seconds_bucket", "+Inf"] == 4
        os.kill(children[0], signal.SIGKILL)
        eventually(lambda: health(proxy)["restarts"] == 1)
        assert (hello(proxy), health(proxy)["requests"]) == ("1", 5)
        children = descendants(proxy.pid)
        os.kill(proxy.pid, signal.SIGKILL)
        assert eventually(lambda: not any(map(alive, children)), 30)


def test_a_new_champion_is_taken_up_in_mid_request_and_a_broken_one_never(project, server):
    released = threading.Event()
    server.model = lambda _: {"content": f"{released.wait(60)}"}
    commit_harness(project, module("step.ask()\nreturn Proposal('Old.')"))
    with proxying(project, "--reload-seconds", "0.2") as proxy, ThreadPoolExecutor() as pool:
        open_request = pool.submit(hello, proxy)
        eventually(lambda: server.requests)
        commit_harness(project, module("return Proposal('New.')"))
        eventually(lambda: health(proxy)["harness"] != proxy.harness)
        assert hello(proxy) == "New."
        released.set()
        assert open_request.result() == "Old."
        commit_harness(project, module(top="1 / 0"))
        eventually(lambda: health(proxy)["failed_reloads"] > 1)
        assert (hello(proxy), health(proxy)["reloads"]) == ("New.", 1)
    assert proxy.log.count("Still serving") == 1


@pytest.mark.slow
def test_sighup_reloads_a_named_harness_and_sigterm_lets_open_requests_finish(project, server):
    released = threading.Event()
    server.model = lambda _: {"content": f"{released.wait(60)}"}
    commit_harness(project, module("return Proposal('Old.')"))
    with proxying(project, project / "harness") as proxy, ThreadPoolExecutor() as pool:
        commit_harness(project, module())
        os.kill(proxy.pid, signal.SIGHUP)
        eventually(lambda: health(proxy)["harness"] != proxy.harness)
        open_request = pool.submit(hello, proxy)
        eventually(lambda: server.requests)
        os.kill(proxy.pid, signal.SIGTERM)
        threading.Timer(1, released.set).start()
        assert open_request.result() == "True"


def test_the_oldest_states_are_forgotten_first(monkeypatch):
    monkeypatch.setattr(conversations, "STATE_BYTES", 2**18)
    states, reply = conversations.States(), Message("assistant", "Hi.").to_json()
    openings = [[Message("user", str(n)).to_json()] for n in range(400)]
    for opening in openings:
        states.put(conversations.Place("", opening), reply, {"notes": "x" * 1000})
    known = [bool(states.get(conversations.Place("", [*each, reply]))) for each in openings]
    assert known == sorted(known) and 50 < sum(known) < 130
