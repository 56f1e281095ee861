"""What a module may learn of how sure the model was."""

import math

import pytest
import requests

from papergraft.harness import Harness, Profile
from papergraft.harness.bundle import Bundle, Entry
from papergraft.project import Project
from papergraft.sandbox.episodes.keys import agent_identity
from papergraft.sandbox.hosts.harness import permitted
from papergraft.sandbox.isolation.process import GuestFault
from support.projects import commit_harness, configure, module, papergraft, proxying
from support.server import completion
from support.traffic import KEY, TOKEN

HELLO = {"model": "clerk", "messages": [{"role": "user", "content": "Hello"}]}
WRITTEN = {"content": [{"token": "Hi", "logprob": math.log(0.25)}, {"token": ".", "logprob": 0}]}
READING = "reply = self.inner.decide(replace(step, wants_probabilities=True))\n"
TELLER = module(f"{READING}return Proposal(str([(t, round(p, 2)) for t, p in reply.tokens]))")
TOLD = "[('Hi', 0.25), ('.', 1.0)]"
GIVING = Profile(probabilities=True)


def stepped(*sources, profile=GIVING, logprobs=WRITTEN, request=HELLO):
    sent = []

    def model(body):
        sent.append(body)
        return completion({"content": "Hi.", "logprobs": body.get("logprobs") and logprobs})

    harness = Harness(Bundle(tuple(map(Entry, sources))))
    return harness.step(request, model, profile=profile), sent


@pytest.mark.parametrize("dialect", ["native", "text", "code"])
def test_they_come_with_the_usual_call_through_any_module_beneath(dialect):
    beneath = module("return step.focus(step.messages).ask()", name="beneath")
    result, sent = stepped(beneath, TELLER, profile=Profile(dialect, probabilities=True))
    assert result.message["content"] == TOLD
    assert sent == [{**HELLO, "logprobs": True, "top_logprobs": 1}]


def test_they_are_not_asked_for_unless_a_module_wants_them_and_the_server_has_them():
    assert stepped(module())[1] == [HELLO]
    result, sent = stepped(TELLER, profile=Profile())
    assert (result.message["content"], sent) == ("[]", [HELLO])


def test_the_callers_own_choice_of_alternatives_stands():
    request = {**HELLO, "logprobs": True, "top_logprobs": 5}
    result, sent = stepped(TELLER, request=request)
    assert (result.message["content"], sent) == (TOLD, [request])


@pytest.mark.parametrize(
    "logprobs", [None, {}, {"content": None}, {"content": [{"token": "Hi", "logprob": None}]}, "x"]
)
def test_a_server_that_gives_none_or_only_some_leaves_no_tokens(logprobs):
    assert stepped(TELLER, logprobs=logprobs)[0].message["content"] == "[]"


def test_a_module_that_only_reads_them_has_not_acted():
    assert stepped(module(f"{READING}return reply"))[0].acted == ()


@pytest.mark.parametrize(
    ("fields", "profile"), [({"logprobs": True}, Profile()), ({"top_logprobs": 20}, GIVING)]
)
def test_a_sandboxed_module_can_ask_for_no_more_than_that(fields, profile):
    with pytest.raises(GuestFault, match="may not change"):
        permitted({**HELLO, **fields}, HELLO, profile)


def test_the_setting_is_in_an_episodes_key_and_needs_the_chat_api(project, server):
    unset = agent_identity(Project.open(project))
    configure(project, server.url, model={"probabilities": True})
    assert agent_identity(Project.open(project)) != unset
    configure(project, server.url, model={"probabilities": True, "api": "messages"})
    assert 'only through api = "chat"' in papergraft("status", cwd=project, code=2).stderr


@pytest.mark.slow
def test_the_proxy_shows_them_to_a_module_and_not_to_a_caller_who_did_not_ask(project, server):
    server.model = lambda asked: {"content": "Hi.", "logprobs": asked.get("logprobs") and WRITTEN}
    configure(project, server.url, model={"probabilities": True})
    commit_harness(project, module(f"{READING}return reply if reply.tokens else Proposal('None')"))
    with proxying(project, env=TOKEN) as proxy:
        plain, asking, streamed = (
            requests.post(f"{proxy.url}/chat/completions", json=HELLO | fields, headers=KEY)
            for fields in ({}, {"logprobs": True}, {"stream": True})
        )
    [choice] = plain.json()["choices"]
    assert (choice["message"]["content"], choice["logprobs"]) == ("Hi.", None)
    assert asking.json()["choices"][0]["logprobs"] == WRITTEN
    assert "Hi." in streamed.text and '"token"' not in streamed.text
