"""The canary, through real proxies: sides, rewards, verdicts, crashes and the next sweep."""

import itertools
import os
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import pytest
import requests

from papergraft.proxy.canary import ID_HEADER
from support.github import TOKEN as GITHUB_TOKEN
from support.github import GitHubServer
from support.projects import (
    as_json,
    commit_harness,
    configure,
    descendants,
    eventually,
    git,
    module,
    papergraft,
    proxying,
    with_remote,
)
from support.server import clerk
from support.traffic import KEY, TOKEN, Conversation, challenger, reward

pytestmark = pytest.mark.slow

SHOUTER = module(
    "proposal = self.inner.decide(step)\nreturn replace(proposal, text=proposal.text.upper())",
    name="shouter",
)
serving = partial(proxying, env=TOKEN)


@pytest.fixture(autouse=True)
def echo(server):
    server.model = lambda request: {"content": f"so, {request['messages'][-1]['content']}"}


def rewarded(proxy, count, winner, name="case"):
    """The winning side always earns 1, and the other 0."""
    talks = [Conversation().say(proxy, f"{name} {number}") for number in range(count)]
    for talk in talks:
        reward(proxy, talk.id, int(talk.sides == [winner]))
    return talks


def gauge(proxy, name):
    lines = requests.get(proxy.url.replace("/v1", "/metrics")).text.splitlines()
    return next(float(x.split()[-1]) for x in lines if x.startswith(f"papergraft_canary_{name} "))


def test_a_conversation_keeps_its_side_on_every_api_replica_restart_and_share(project):
    options = challenger(project, SHOUTER)
    examples = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    talks = [Conversation(api, examples) for api in ("chat", "responses", "messages") * 14]
    with serving(project, *options) as first, serving(project, *options) as second:
        for number, talk in enumerate(talks):
            talk.say(first, f"open {number}").say(second, "more")
        ids = [talk.id for talk in talks]
        body = {"model": "clerk", "messages": talks[0].history[:5], "stream": True}
        streamed = requests.post(f"{first.url}/chat/completions", json=body, headers=KEY)
        assert streamed.headers[ID_HEADER] == ids[0]
    with serving(project, *options, "--share", "0.99") as third:
        for number, talk in enumerate(talks):
            talk.say(third, f"again {number}")
            talk.history = talk.history[-2:]  # As an agent does that trims its history.
            talk.say(third, "last")
        assert Conversation().say(third, "a fresh one").sides == ["new"]

    assert [talk.id for talk in talks] == ids and len(set(ids)) == len(talks)
    assert all(len(set(t.sides)) == 1 and t.answer.isupper() == ("new" in t.sides) for t in talks)
    assert len({(talk.api, talk.sides[0]) for talk in talks}) == 6


def test_rewards_may_be_early_repeated_or_wrong(project):
    with serving(project, *challenger(project, SHOUTER)) as proxy:
        assert reward(proxy, "ticket-7", 0.25) == {
            "id": "ticket-7",
            "reward": 0.25,
            "is_known": False,
        }
        assert Conversation(name="ticket-7").say(proxy, "hello").id == "ticket-7"
        assert reward(proxy, "ticket-7", 1) == {"id": "ticket-7", "reward": 0.25, "is_known": True}
        for name, value in [("a", 2), ("a", "1"), ("a", None), ("", 1), ("a" * 201, 1), ([], 1)]:
            assert reward(proxy, name, value, 400)["error"]["message"]
        assert (
            requests.post(f"{proxy.url}/rewards", json={"id": "a", "reward": 1}).status_code == 401
        )
    found = as_json("status", cwd=project)["canary"]
    assert {found["old"]["reward"], found["new"]["reward"]} == {0.25, None}


def test_a_gain_is_confirmed_and_commented_on_but_never_promoted(project, server):
    with_remote(project)
    git(project, "switch", "-c", "topic")
    commit_harness(project, SHOUTER)
    git(project, "switch", "main")
    with closing(GitHubServer()) as hub:
        hub.add("topic")
        configure(project, server.url, github=hub.settings)
        options, env = ("--canary", "topic", "--share", "0.5"), {"GITHUB_TOKEN": GITHUB_TOKEN}
        with proxying(project, *options, env=TOKEN | env) as proxy:
            eventually(lambda: hub.comments)
            rewarded(proxy, 60, "new")
            eventually(lambda: "Confirmed" in hub.comments[0]["body"])
            assert (gauge(proxy, "confirmed"), gauge(proxy, "share"), len(hub.comments)) == (
                1,
                0.5,
                1,
            )
            assert {Conversation().say(proxy, f"later {n}").sides[0] for n in range(20)} == {
                "old",
                "new",
            }
    said = papergraft("status", "--plot", "canary.svg", cwd=project).stdout
    assert (
        "Confirmed" in said
        and "Conversations with a reward" in (project / "canary.svg").read_text()
    )


def test_a_loss_is_rolled_back_for_good_and_the_next_sweep_learns_of_it(project, server):
    options = challenger(project, SHOUTER)
    with serving(project, *options) as proxy, serving(project, *options) as replica:
        talks = rewarded(proxy, 60, "old", "Ms Zarathustra")
        reward(proxy, Conversation().say(proxy, "unlucky").id, 0)
        eventually(lambda: gauge(replica, "rolled_back"))
        on_new = next(talk for talk in talks if talk.sides == ["new"])
        assert on_new.say(replica, "go on").sides == ["new", "new"]
    with serving(project, *options) as proxy:
        failing = [Conversation().say(proxy, f"Ms Zarathustra {n}!") for n in range(10)]
        again = Conversation().say(proxy, on_new.history[0]["content"]).say(proxy, "and")
        assert {side for talk in (*failing, again) for side in talk.sides} == {"old"}
        for talk in failing:
            reward(proxy, talk.id, 0)
    assert "Rolled back" in proxy.log

    server.model = clerk
    (project / "shouter.py").write_text(SHOUTER)
    configure(project, server.url, candidates={"library": ["call_repair"], "files": ["shouter.py"]})
    sweep = as_json("sweep", cwd=project)
    assert "rolled back in production" in sweep["notices"][0] and sweep["added"] == ["call_repair"]
    report = git(project, "show", f"{sweep['branch']}:harness/REPORT.md")
    assert "| shouter" not in report and "Zarathustra" not in report
    assert "8 of 12 evolve tasks and 1" in report and "conversations in production" in report

    server.model = lambda _: {"content": "Fine."}
    with serving(project, *options, "--attempt", "2") as proxy:
        assert "new" in {Conversation().say(proxy, f"parcel {n}").sides[0] for n in range(20)}


def test_a_harness_that_keeps_failing_is_rolled_back_without_any_reward(project):
    with serving(project, *challenger(project, module("raise ValueError"))) as proxy:
        for number in range(60):
            Conversation().say(proxy, f"case {number}")
        eventually(lambda: gauge(proxy, "rolled_back"))
    assert "more fallbacks" in as_json("status", cwd=project)["canary"]["rolled_back"]


def test_the_judge_scores_a_sample(project, server):
    def model(request):
        if request["model"] == "judge":
            verdict = "FAIL" if "SO, CASE" in str(request) else "PASS"
            return {"content": f"It is plain.\nVERDICT: {verdict}"}
        return {"content": f"so, {request['messages'][-1]['content']}"}

    server.model = model
    models = {role: {"name": name, "base_url": server.url} for role, name in ROLES.items()}
    configure(project, server.url, models=models, canary={"judged": 0.8, "idle_seconds": 0.5})
    with serving(project, *challenger(project, SHOUTER)) as proxy:
        for number in range(80):
            Conversation().say(proxy, f"case {number}")
        eventually(lambda: gauge(proxy, "rolled_back"), 90)
    found = as_json("status", cwd=project)["canary"]
    assert (found["old"]["reward"], found["new"]["reward"]) == (1, 0)
    assert found["old"]["rewarded"] + found["new"]["rewarded"] < 80


ROLES = {"task": "clerk", "judge": "judge"}


def test_kill_9_under_load_loses_no_acknowledged_reward_and_moves_no_conversation(project):
    options, talks, acknowledged = challenger(project, SHOUTER), [], {}
    numbers = itertools.count()

    def load(replicas):
        with suppress(requests.RequestException):
            for number in numbers:
                talk = Conversation().say(replicas[number % 2], f"case {number}")
                talks.append(talk)
                talk.say(replicas[1 - number % 2], "more")
                value = number % 10 / 10
                acknowledged[talk.id] = reward(replicas[number % 2], talk.id, value)["reward"]

    with serving(project, *options) as first, serving(project, *options) as second:
        with ThreadPoolExecutor(8) as pool:
            running = [pool.submit(load, (first, second)) for _ in range(8)]
            eventually(lambda: len(acknowledged) > 150)
            for replica in (first, second):
                for pid in [replica.pid, *map(int, descendants(replica.pid))]:
                    os.kill(pid, signal.SIGKILL)
                time.sleep(0.05)
        assert [each.result() for each in running] == [None] * 8

    with closing(sqlite3.connect(project / ".papergraft/canary.sqlite")) as stored:
        assert acknowledged.items() <= set(stored.execute("SELECT id, reward FROM rewards"))
    with serving(project, *options, "--share", "0.9") as proxy:
        assert all(len(set(talk.say(proxy, "still here").sides)) == 1 for talk in talks)
