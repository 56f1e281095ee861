"""A loser is rolled back, whatever happens to the repository, the other proxies or the callers."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

import pytest
import requests

from papergraft.flows.canary.memory import production_traces
from papergraft.flows.canary.standing import lines, read_standing
from papergraft.harness.bundle import Bundle, Entry
from papergraft.project import Project
from papergraft.proxy import canary_store
from papergraft.proxy.canary import ID_HEADER, Canary, Challenger, pass_on_reward
from papergraft.proxy.canary_store import CanaryStore, Usage
from papergraft.sandbox.environments import Task
from support.projects import (
    as_json,
    commit_harness,
    configure,
    eventually,
    git,
    health,
    module,
    papergraft,
    proxying,
)
from support.traffic import KEY, TOKEN, Conversation, challenger, reward, stored_bytes

FINE = Usage(False, False, 0, 0, 0)
SECRETS = "My card is 4111 1111 1111 1111, and my password is hunter2-xyz. Mail ann@corp.example"


def harness(*names):
    return Bundle(tuple(Entry(module(name=name)) for name in names))


class Replica:
    """The canary of one proxy, without its HTTP and its model."""

    def __init__(self, root, new, old=Bundle(), share=0.5, attempt=1):  # noqa: B008
        self.project, self.old = Project.open(root), old
        with closing(CanaryStore(self.project.state)) as store:
            tried = Challenger.of(store.trials(), old, new, "topic", share, attempt)
            tried = replace(tried, canary=tried.begin_trial(store, old).canary)
        self.canary = Canary(self.project, tried)

    def open(self, *texts, name=None):
        """The texts are the user's and the agent's, by turns."""
        turns = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
        self.request = {"messages": turns}
        return self.canary.assign(self.old, self.request, name, threading.Event())

    def say(self, *texts, name=None, usage=FINE):
        """The reply is "Old" or "New"."""
        assigned = self.open(*texts, name=name)
        reply = {"role": "assistant", "content": "New" if assigned.is_new else "Old"}
        self.canary.note_step(assigned, (self.request, reply), usage)
        return assigned

    def play(self, names, winner="Old"):
        for name in names:
            is_new = self.say("Hello", name=f"c{name}").is_new
            self.canary.reward(self.old, {"id": f"c{name}", "reward": is_new == (winner == "New")})

    def read(self):
        canary = self.canary
        return read_standing(canary.store, canary.challenger.canary, self.project.config.gate)


@pytest.fixture
def root(project, server):
    configure(project, server.url, canary={"keep": 0})
    return project


def test_evidence_and_sides_outlast_any_number_of_champions(root):
    replica = Replica(root, harness("loser"))
    sides = [replica.say(f"open {n}").is_new for n in range(30)]
    for number in range(30):
        replica.old = harness(f"other{number}")
        again = replica.say(f"open {number}", "New" if sides[number] else "Old", "more")
        assert again.is_new == sides[number]
        replica.play(range(3 * number, 3 * number + 3))
    assert replica.read().lost
    for replica.old in (Bundle(), harness("other3"), harness("unseen")):
        assert not any(replica.say(f"later {replica.old.id} {n}").is_new for n in range(20))


def test_a_win_over_one_champion_neither_confirms_nor_hides_a_loss_to_the_next(root):
    replica = Replica(root, harness("middling"))
    replica.play(range(200), "New")
    assert replica.read().standing.verdict == "better"
    replica.old = harness("better")
    replica.play([200])
    assert replica.read().standing.verdict == "undecided"
    replica.play(range(201, 260))
    assert replica.read().lost


def test_two_canaries_with_the_same_ids_are_judged_apart(root):
    first, second = Replica(root, harness("loser")), Replica(root, harness("winner"))
    second.play(range(60), "New")
    first.play(range(60))
    assert (first.read().standing.verdict, second.read().standing.verdict) == ("worse", "better")
    shown = as_json("status", cwd=root)
    assert len(shown["canaries"]) == 2 and shown["canary"]["rolled_back"]


def test_a_reward_counts_through_a_proxy_with_another_canary_or_none(root):
    first, second = Replica(root, harness("loser")), Replica(root, harness("other"))
    first.say("Hello", name="ann@corp.example"), first.say("Hello", name="b")
    assert pass_on_reward(first.project, {"id": "ann@corp.example", "reward": 1})["is_known"]
    assert second.canary.reward(Bundle(), {"id": "b", "reward": 1})["is_known"]
    standing = first.read().standing
    assert standing.old.rewarded + standing.new.rewarded == 2


def test_a_loser_stays_lost_after_a_rebase_until_another_attempt(root):
    replica = Replica(root, harness("loser"))
    replica.play(range(60))
    assert replica.read().lost
    rebased = harness("other", "loser"), harness("other")
    assert Replica(root, *rebased).read().lost
    assert not Replica(root, *rebased, attempt=2).read().lost
    assert not Replica(root, harness("other", "fresh"), harness("other")).read().lost


def test_a_canary_that_was_merged_with_other_changes_has_ended(root):
    replica = Replica(root, harness("topic"))
    replica.old = harness("topic", "other")
    assert replica.open("Hello") is None
    assert Replica(root, harness("topic"), replica.old).open("Hello") is None


def test_conversations_that_open_alike_are_split_and_followed(root):
    replica = Replica(root, harness("new"), share=0.1)
    firsts = [replica.say("Hi") for _ in range(400)]
    assert 10 <= sum(each.is_new for each in firsts) <= 80
    seconds = [replica.say("Hi", "New" if each.is_new else "Old", "Help") for each in firsts]
    assert [each.is_new for each in seconds] == [each.is_new for each in firsts]
    assert len({each.conversation for each in (*firsts, *seconds)}) == 400
    assert len({each.conversation for each in seconds}) == 400


def test_a_greeting_that_the_agent_cached_does_not_make_all_traffic_one_conversation(root):
    replica = Replica(root, harness("new"))
    greeting = "New" if replica.say("Hi").is_new else "Old"
    assert len({replica.say("Hi", greeting, f"case {n}").conversation for n in range(100)}) > 80


def test_after_a_loss_no_reused_id_or_failed_conversation_stays_on_the_loser(root):
    replica = Replica(root, harness("loser"))
    on_new = [name for n in range(40) if replica.say("Hi", name=(name := f"u{n}")).is_new]
    replica.say("Hi", "New", "more", name=on_new[1], usage=FINE._replace(erred=True))
    replica.play(range(80))
    assert replica.read().lost
    assert not replica.say("An example", "Its answer", "A new case", name=on_new[0]).is_new
    assert not replica.say("Hi", "New", "more", name=on_new[1]).is_new
    assert replica.say("Hi", "New", "more", name=on_new[2]).is_new


def test_requests_that_died_with_their_process_are_errors(root, monkeypatch):
    replica = Replica(root, harness("killer"))
    for number in range(80):
        if not (assigned := replica.open(f"case {number}")).is_new:
            replica.canary.note_step(assigned, None, FINE)
    assert not replica.read().lost, "they may only be slow"
    monkeypatch.setattr(canary_store, "ABANDONED_SECONDS", -1)
    assert "more errors" in replica.read().lost


@pytest.mark.parametrize("rewarded_side", [False, True])
def test_rewards_on_one_side_give_no_figure(root, rewarded_side):
    replica = Replica(root, harness("new"))
    for number in range(100):
        if replica.say("Hi", name=f"c{number}").is_new == rewarded_side:
            replica.canary.reward(Bundle(), {"id": f"c{number}", "reward": 1})
    trial = replica.read()
    assert (trial.standing.gain, trial.standing.low, trial.standing.high) == (None,) * 3
    said = "\n".join(lines(trial, True))
    assert "points" not in said and "No reward has come back for the" in said


@pytest.mark.slow
def test_texts_are_masked_before_they_are_stored_and_pruned_at_the_end(project, server):
    server.model = lambda request: {"content": f"You said: {request['messages'][-1]['content']}"}
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,UElDVFVSRQ=="}}
    with proxying(project, *challenger(project, module()), env=TOKEN) as proxy:
        talk = Conversation(name="bob@corp.example").say(proxy, f"Rewarded. {SECRETS}")
        assert reward(proxy, talk.id, 1) == {
            "id": "bob@corp.example",
            "reward": 1,
            "is_known": True,
        }
        Conversation().say(proxy, [{"type": "text", "text": f"Waiting. {SECRETS}"}, picture])
        eventually(lambda: b"Waiting" in stored_bytes(project), 60)
        for secret in (b"4111 1111", b"hunter2", b"corp.example", b"UElDVFVSRQ"):
            assert secret not in stored_bytes(project)
    assert b"Rewarded" in stored_bytes(project) and b"Waiting" not in stored_bytes(project)

    opened = Project.open(project)
    with CanaryStore.of(opened) as store:
        [trial] = store.trials()
    served = harness("probe") if talk.sides == ["new"] else Bundle()
    assert served.id in (trial.old, trial.new) and production_traces(opened, served, [])
    held_out = Task("a", {"input": f"Rewarded. {SECRETS}"}, split="confirm")
    assert not production_traces(opened, served, [held_out])

    configure(project, server.url, canary={"keep": 0})
    papergraft("status", cwd=project)
    assert b"Rewarded" not in stored_bytes(project)


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
def test_a_side_so_slow_that_callers_hang_up_is_rolled_back(root, server, stream):
    server.model = lambda _: {"content": "Fine."}
    wait = f"while not os.path.exists('{root}/released'): time.sleep(0.2)"
    slow = module(f"{wait}\nreturn self.inner.decide(step)", top="import os, time")

    def ask(number):
        body = {"model": "clerk", "messages": [{"role": "user", "content": "Hi"}], "stream": stream}
        with suppress(requests.RequestException):
            headers = KEY | {ID_HEADER: f"c{number}"}
            requests.post(f"{proxy.url}/chat/completions", json=body, headers=headers, timeout=1.8)

    with proxying(root, *challenger(root, slow), env=TOKEN) as proxy:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(ask, range(80)))
        lost = eventually(lambda: as_json("status", cwd=root)["canary"]["rolled_back"], 20)
        assert "more errors" in lost and Conversation().say(proxy, "Hi").sides == ["old"]
        (root / "released").touch()


@pytest.mark.slow
def test_a_merge_a_revert_a_second_canary_and_a_deleted_branch(root, server):
    server.model = lambda _: {"content": "Fine."}
    git(root, "switch", "-c", "topic")
    commit_harness(root, module(name="loser"))
    git(root, "switch", "main")
    options = "--canary", "topic", "--share", "0.5", "--no-sandbox"
    with proxying(root, *options, env=TOKEN) as proxy:
        talks = [Conversation().say(proxy, f"case {number}") for number in range(60)]
        commit_harness(root, module(name="unrelated"))
        os.kill(proxy.pid, signal.SIGHUP)
        eventually(lambda: health(proxy)["harness"] != proxy.harness)
        assert all(len(set(talk.say(proxy, "more").sides)) == 1 for talk in talks)
        git(root, "revert", "--no-edit", "HEAD")
        git(root, "branch", "-D", "topic")
        os.kill(proxy.pid, signal.SIGHUP)
        with proxying(root, *challenger(root, module(name="second")), env=TOKEN) as second:
            for talk in talks:
                reward(proxy, talk.id, int("old" in talk.sides))
            metrics = proxy.url.replace("/v1", "/metrics")
            eventually(lambda: "canary_rolled_back 1" in requests.get(metrics).text, 60)
            assert "canary_rolled_back 0" in requests.get(second.url[:-2] + "metrics").text
        assert as_json("status", cwd=root)["canary"]["name"] == "topic"
    with proxying(root, *options, env=TOKEN) as proxy:
        assert Conversation().say(proxy, "Hi").sides == [None]
    assert "its harness is gone" in proxy.log
    papergraft("proxy", "--canary", "mistyped", cwd=root, code=2)
