"""Whole conversations through harnesses, in front of a provider that enforces the real rules."""

import json
from contextlib import closing
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest

from papergraft.flows.report import wording
from papergraft.flows.stages.s5_checks import samples
from papergraft.gateway.gateway import Gateway
from papergraft.harness import Training
from papergraft.harness.bundle import Bundle, Entry
from papergraft.harness.chains import import_entry
from papergraft.onboarding.doctor import Doctor
from papergraft.project import Project
from support.bench import EPISODES, LIBRARY
from support.projects import commit_harness, configure, module, play
from support.provider import Provider, error
from support.provider_rules import BINDING_BETA, BOUND, SIGNATURE
from support.serving import Caller, in_process

APIS = ("chat", "responses", "messages")
RENEW = "renew_loan", {"book": 5120, "days": 14}
# What the user says first, if anything, then the model's text and calls, and their result.
SCENE = [
    (samples.TWO_PARTS.text, "", [("renew_loan", {"book": 5120})], "Error: days is missing."),
    (None, "\n\n", [RENEW, ("reserve_room", {"room": 12})], "It is done. " * 90),
    (None, "Both are done.", [], ""),
    (
        "Renew my loan of the book by Woolf for 9 days.",
        "Looking.",
        [("findbook", {})],
        "Error: No.",
    ),
    (None, "", [("find_book", {"author": "Woolf"})], "book 5120"),
    (None, "It is book 5120.", [], ""),
]
EAGER = {"horizon": 2, "keep": 1, "every": 1}  # So that modules for long tasks act in this one.
COUNTING = "return [Evidence(f'There are {len(step.messages)} messages.')]"
CHANGES = {
    "a note": module(COUNTING, slot="memory"),
    "the system prompt": module(
        "first, *rest = step.messages\nreturn [replace(first, text=f'{len(rest)} turns.'), *rest]",
        slot="context",
    ),
    "the tools": module(
        "tools = step.offer.tools[: 2 + len(step.messages) // 2]\n"
        "return step.ask(offer=replace(step.offer, tools=tools))"
    ),
}


@pytest.fixture
def provider():
    with closing(Provider()) as running:
        yield running


@cache
def fitted(name):
    entry = LIBRARY[name]
    entry = replace(entry, settings={k: v for k, v in EAGER.items() if k in entry.card.settings})
    if fit := getattr(import_entry(entry), "fit", None):
        data = fit(Training(EPISODES, entry.full_settings, None, None))
        entry = replace(entry, artifact={"data": json.loads(json.dumps(data))})
    return Bundle((entry,))


def caller(served, api, **fields):
    return Caller(served, api, samples.TOOLS, samples.POLICY.text, **fields)


@pytest.mark.slow
@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", APIS)
def test_no_library_module_gets_a_request_refused(project, provider, api, streams):
    problems = {}
    with in_process(project, provider, api, context_tokens=400) as served:
        for number, name in enumerate(LIBRARY):
            served.service.bundle = fitted(name)
            served.metrics.register(fitted(name))
            # Over the six cases, each module meets each agent's API twice.
            agent = caller(served, APIS[(number + streams + APIS.index(api)) % 3], stream=streams)
            calls = 0
            for said, text, made, result in SCENE:
                provider.script = lambda body, _, reply=(text, made): (
                    reply if body.get("tools") else ("Yes.", [])
                )
                # A module may have answered in words where the scene has a call.
                if said or not calls:
                    agent.say(said or "Go on.")
                calls = agent.step(result)
            if provider.refusals:
                problems[name], provider.refusals = provider.refusals, []
        acted = [name for name, counts in served.metrics.by_module().items() if counts["acted"]]
        assert (problems, served.metrics.total("fallbacks")) == ({}, 0)
    assert len(acted) > len(LIBRARY) / 2 and {"recent_window", "mask_observations"} <= {*acted}


def three_steps(provider, agent, before_each=lambda number: None):
    provider.script = lambda *_: ("", [RENEW])
    agent.say("Renew it.")
    for number in range(3):
        before_each(number)
        assert agent.step() == 1


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(("change", "api"), list(zip(CHANGES, APIS, strict=True)))
def test_bound_thinking_outlasts_a_module_that_changes_its_conversation(
    project, provider, change, api, streams
):
    with in_process(project, provider, "messages") as served:
        served.service.bundle = Bundle((Entry(CHANGES[change]),))
        three_steps(provider, caller(served, api, stream=streams))
        assert (provider.refusals, served.metrics.total("fallbacks")) == ([], 0)
    assert (len(provider.stale), len(provider.requests)) == (1, 4)


@pytest.mark.parametrize(
    ("api", "thinking", "streams"),
    [
        ("messages", {"type": "adaptive"}, True),
        ("messages", {"type": "enabled", "budget_tokens": 1024}, False),
        ("messages", {"type": "between_tools"}, True),
        ("chat", None, False),
        ("responses", None, True),
    ],
)
@pytest.mark.parametrize("event", ["fallback", "reload", "rollback", "restart"])
def test_bound_thinking_outlasts_a_change_of_harness(
    project, provider, event, api, thinking, streams
):
    steady = "assert len(step.messages) < 4 or not FAILS\nreturn [Evidence('Be brief.')]"
    noting = Bundle((Entry(module(steady, slot="memory", top=f"FAILS = {event == 'fallback'}")),))
    first, later = (Bundle(), noting) if event == "reload" else (noting, Bundle())
    fields = {"stream": streams} | ({"thinking": thinking} if thinking else {})
    headers = {"anthropic-beta": "from-the-settings"}
    with (
        in_process(project, provider, "messages", headers=headers) as served,
        in_process(project, provider, "messages", headers=headers) as restarted,
    ):
        agent = caller(served, api, headers={"anthropic-beta": "one, two"}, **fields)

        def before_each(number):
            served.service.bundle = later if number and event != "fallback" else first
            agent.served = restarted if number and event == "restart" else served

        three_steps(provider, agent, before_each)
    assert provider.stale and not provider.refusals
    betas = ["one", "two", "from-the-settings"] + [BINDING_BETA] * ("between" not in str(thinking))
    assert provider.headers[-1]["anthropic-beta"].split(",") == betas


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("edit", ["calls=proposal.calls[:1]", "calls=(), text='Not now.'"])
def test_a_module_may_take_calls_from_among_thinking(project, provider, api, edit):
    editing = module(f"proposal = step.ask()\nreturn replace(proposal, {edit})")
    provider.script = lambda *_: ("", [RENEW] * 3)
    with in_process(project, provider, "messages") as served:
        served.service.bundle, agent = Bundle((Entry(editing),)), caller(served, api)
        for _ in range(3):
            agent.say("Renew it.")
            assert agent.step() < 3
    assert not provider.refusals


@pytest.mark.parametrize(
    "words",
    [
        "messages.1: The final block in an assistant message cannot be `thinking`.",
        "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be "
        "modified. These blocks must remain as they were in the original response.",
        BOUND,
    ],
    ids=range(3),
)
@pytest.mark.parametrize("api", ["messages", "responses"])
def test_thinking_that_is_refused_outright_is_taken_out(project, provider, api, words):
    provider.refusal = lambda _, body, betas: SIGNATURE in str(body) and error(words)
    with in_process(project, provider, api) as served:
        three_steps(provider, caller(served, api))
    assert "call_1" in str(provider.requests[-1])


@pytest.mark.parametrize(
    "words", ["adaptive.block_binding: Extra inputs are not permitted", "invalid beta flag"]
)
def test_thinking_is_taken_out_where_a_gateway_refuses_the_option(project, provider, words):
    refusal = error(words)
    provider.fault = lambda body: "block_binding" in body.get("thinking", {}) and refusal
    with in_process(project, provider, "messages") as served:
        served.service.bundle = Bundle((Entry(CHANGES["a note"]),))
        three_steps(provider, caller(served, "messages"))
        assert served.metrics.total("fallbacks") == 0
    assert "signature" not in json.dumps(provider.requests[-1])


def test_a_conversation_that_only_grows_keeps_its_thinking_and_its_system_messages(
    project, provider
):
    with in_process(project, provider, "messages") as served:
        agent = caller(served, "chat")
        three_steps(provider, agent, lambda number: agent.say(f"It is {number}.", "system"))
    last = provider.requests[-1]
    assert (provider.stale, provider.refusals, last["system"]) == ([], [], samples.POLICY.text)
    assert [turn["role"][0] for turn in last["messages"]] == list("usausaus")
    assert "thinking" not in last and "anthropic-beta" not in provider.headers[-1]


def test_the_pull_request_says_how_often_thinking_was_lost(project, provider):
    configure(project, provider.url, model={"api": "messages"})
    arms = [play(project, *sources)[0][0] for sources in ((), (CHANGES["a note"],))]
    said = wording.lost_thinking(SimpleNamespace(champion=arms[0], finalist=arms[1]))
    assert "on 0% → 50% of its calls" in said and "miss its cache" in said
    plain = SimpleNamespace(usage={"calls": 2})
    assert not wording.lost_thinking(SimpleNamespace(champion=plain, finalist=plain))


def conversation_check(project, provider, api, *sources):
    configure(project, provider.url, model={"api": api})
    if sources:
        commit_harness(project, *sources)
    opened = Project.open(project)
    with closing(Gateway(opened, 0)) as gateway:
        return Doctor(opened, 1)._conversation(gateway)


def pinging(body, results):
    turns = json.dumps(body.get("messages") or body["input"])
    wanted = turns.count("the line ")
    return ("", [("ping", {"line": "north"})]) if len(results) < wanted else ("It is up.", [])


@pytest.mark.parametrize("api", APIS)
def test_doctor_plays_a_conversation_streamed_and_not(project, provider, api):
    provider.script = pinging
    level, said = conversation_check(project, provider, api, CHANGES["a note"])
    assert (level, "lost some of its thinking" in said) == ("ok", api == "messages")
    answered = len(provider.requests) - len(provider.stale)
    assert (answered, sum("stream" in body for body in provider.requests)) == (8, 4)


@pytest.mark.parametrize(
    ("refused", "sources", "expected"),
    [
        ("'stream'", (), "Step 1, streamed: the provider refused it, with no module"),
        ("Up.", (), "Step 2, not streamed: the provider refused it, with no module"),
        (
            "There are",
            (CHANGES["a note"],),
            "Step 1, not streamed: the provider refused the modules",
        ),
    ],
)
def test_doctor_reports_what_the_provider_refused(project, provider, refused, sources, expected):
    provider.script = pinging
    provider.fault = lambda body: refused in str(body) and error("Not that.")
    level, said = conversation_check(project, provider, "chat", *sources)
    assert level == "failed" and said.startswith(expected) and "Not that." in said


def test_doctor_does_not_pass_a_conversation_in_which_no_tool_was_called(project, provider):
    provider.script = lambda *_: ("Hello.", [])
    assert conversation_check(project, provider, "chat")[0] == "warning"
