"""The library's modules for long histories."""

from dataclasses import replace

import openai
import pytest

from papergraft.flows.candidates.library import library
from papergraft.harness import Call, Message, Profile
from papergraft.harness.voices import NOTE
from support.bench import RENEW, Agent, says
from support.projects import commit_harness, configure, play, proxying
from support.server import clerk


def calls(*results):
    return [
        message
        for n, text in enumerate(results)
        for message in (says(replace(RENEW, id=f"c{n}")), Message("tool", text, call_id=f"c{n}"))
    ]


def test_the_window_keeps_the_request_and_carries_each_tools_last_result():
    find = says(Call("find_book", {"author": "Woolf"}, "f")), Message("tool", "book 77", (), "f")
    agent = Agent("recent_window", horizon=4)
    agent.step("Renew it", *find, *calls("one", "two", "three", "four"))
    assert [text for text in agent.texts[1:] if text] == [
        "Renew it",
        f'{NOTE}\nFrom earlier turns:\nfind_book(author="Woolf") gave: book 77\n'
        f"{RENEW} was sent.\n{RENEW} gave: two",
        *("three", "four"),
    ]


def test_the_window_moves_in_jumps_and_keeps_turns_alternating():
    agent, history, starts = Agent("recent_window", horizon=8, tools=()), [], set()
    for turn in range(12):
        agent.step("Start", *history)
        roles = [message["role"] for message in agent.sent[-1]["messages"]]
        assert roles == ["system", "user", *["assistant", "user"] * (len(roles) // 2 - 1)]
        assert len(roles) <= 12
        starts.update(agent.texts[3:4])
        history += [says(text=f"Answer {turn}"), Message("user", f"Turn {turn}")]
    assert len(starts) == 5


def test_old_results_are_masked_and_their_calls_stay():
    agent = Agent("mask_observations", keep=2, every=2)
    agent.step("Go", *calls("a" * 300, "ok", "b" * 300, "c" * 300, "d" * 300))
    assert [text[:6] for text in agent.texts[3::2]] == ["[An ol", "ok", "b" * 6, "c" * 6, "d" * 6]


def test_results_that_came_at_once_are_all_read_before_any_is_masked():
    many = [replace(RENEW, id=f"c{n}") for n in range(6)]
    agent = Agent("mask_observations", keep=1, every=1)
    agent.step("Go", says(*many), *(Message("tool", "a" * 300, call_id=c.id) for c in many))
    assert agent.texts[3:] == ["a" * 300] * 6


def test_a_failed_turn_becomes_a_hint():
    agent = Agent("failure_hints")
    agent.step("Go", *calls("Error: too late.", "ok"))
    assert agent.texts[2:] == [
        f"{NOTE}\nHint: renew_loan did not work. Error: too late.",
        None,
        "ok",
    ]


def test_the_corrector_is_asked_once_for_each_failure():
    agent = Agent("failure_hints", says(text="Use 7 days."), profile=Profile(corrector=True))
    agent.step("Go", *calls("Error: too late."))
    agent.step("Go", *calls("Error: too late.", "ok"))
    assert [r.get("model") for r in agent.sent] == ["papergraft-corrector", None, None]
    assert agent.texts[2] == f"{NOTE}\nHint: Use 7 days."


@pytest.mark.slow
def test_the_corrector_is_charged_to_the_harness_and_serves_the_proxy(project, server):
    def model(request):
        if request["model"] == "wise":
            return {"content": "Spell it well."}
        return {"content": "Heard."} if "Spell it" in str(request) else clerk(request)

    server.model, source = model, library()["failure_hints"].source
    prices = {"task": ("clerk", 1), "corrector": ("wise", 100)}
    models = {
        r: {"name": n, "base_url": server.url, "input_price": p} for r, (n, p) in prices.items()
    }
    configure(project, server.url, models=models)
    [(result, transcript)] = play(project, source)
    assert (result.usage["corrector_calls"], result.cost) == (1, pytest.approx(102e-4))
    commit_harness(project, source)
    with proxying(project) as proxy:
        client = openai.OpenAI(base_url=proxy.url, api_key=proxy.token).chat.completions
        reply = client.create(model="papergraft-corrector", messages=transcript["messages"][:3])
    assert reply.choices[0].message.content == "Heard."
    assert [request["model"] for request in server.requests] == ["clerk", *["wise", "clerk"] * 2]


def test_a_restart_comes_before_the_horizon_and_is_kept():
    agent = Agent("summary_restart", says(text="Done."), says(text="Notes."), horizon=4)
    agent.step("Go", *calls("a", "b", "c"))
    agent.step("Go", *calls("a", "b", "c", "d"))
    agent.step("Go", *calls("a", "b", "c", "d", "e"))
    assert [text for text in agent.texts[1:] if text] == [
        "Go",
        f"{NOTE}\nYour notes so far:\nNotes.\nCalls already sent:\n{RENEW}\n{RENEW}\n{RENEW}",
        "d",
        "e",
    ]
    assert len(agent.sent) == 4
