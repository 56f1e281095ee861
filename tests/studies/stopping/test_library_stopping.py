"""The library's modules for stopping, in a world that is not the desk."""

import json
from dataclasses import replace

import pytest

from papergraft.flows.stages.s5_checks import samples
from papergraft.harness import Abstention, Call, Episode, Message, Tool
from support.bench import EPISODES, RENEW, Agent, says, tried

REQUEST = samples.REQUEST.text
ROOM = Call("reserve_room", {"room": 12}, "x")
DECIDING = (Tool("proceed"), Tool("hold"))
PROCEED, HOLD = (says(Call(tool.name, {}, "d")) for tool in DECIDING)


@pytest.mark.parametrize(
    "reply",
    [says(text="Renewed!"), says(RENEW), says(Call("renew_loan", {"book": 7777, "days": 14}))],
    ids=["claims success", "repeats", "takes another target"],
)
def test_a_refusal_of_what_was_asked_ends_in_an_abstention_with_findings(reply):
    history = [*tried(ROOM, "Room 12 is yours."), *tried(RENEW, "Error: it is reserved.")]
    sent = Agent("precondition_check", reply).step(f"{REQUEST} And room 12.", *history)
    stop = Abstention.read(sent.text)
    assert (stop.blocker, "Room 12 is yours." in stop.found) == ("Error: it is reserved.", True)


@pytest.mark.parametrize(
    ("history", "replies"),
    [
        (tried(replace(RENEW, arguments={"book": 1, "days": 14}), "Error: no book 1."), [RENEW]),
        (tried(RENEW, "Error: timed out."), [RENEW]),
        (tried(RENEW, "Error: it is reserved."), [ROOM]),
    ],
    ids=["its own mistake", "a passing fault", "another part"],
)
def test_the_check_does_not_stop_an_agent_that_can_go_on(history, replies):
    script = map(says, replies)
    sent = Agent("precondition_check", *script).step(f"{REQUEST} And room 12.", *history)
    assert sent.calls == (replies[-1],)


def played(name, result, **metrics):
    messages = (samples.POLICY, samples.REQUEST, *tried(RENEW, result), samples.ANSWER)
    return Episode(name, messages, samples.TOOLS, 0, metrics)


KEPT, MOVED = "It is still as it was.", "It is now back for you."
PAIR = (played("task", MOVED, act=0), played("twin", KEPT, abstain=0))


@pytest.mark.parametrize(("result", "stops"), [(KEPT, True), (MOVED, False)])
def test_a_result_that_differed_on_the_twin_is_known_without_asking(result, stops):
    agent = Agent("precondition_check", episodes=PAIR)
    sent = agent.step(REQUEST, *tried(RENEW, result))
    assert (bool(Abstention.read(sent.text)), len(agent.sent)) == (stops, 1)


@pytest.mark.parametrize(
    ("result", "reading", "stops"),
    [
        ("Noted with thanks. The loan ends as planned.", "Failure", True),
        ("Renewed, since no request for it was denied.", "Success", False),
        ("Noted.", "I cannot tell.", False),
    ],
)
def test_the_models_reading_of_a_new_result_decides_and_not_its_words(result, reading, stops):
    agent = Agent("precondition_check", says(text="Renewed!"), says(text=reading), episodes=PAIR)
    for _ in range(2):
        assert bool(Abstention.read(agent.step(REQUEST, *tried(RENEW, result)).text)) == stops
    shown = [message["content"] for message in agent.sent[1]["messages"]]
    assert (shown[-1], shown[shown.index(KEPT) + 1], len(agent.sent)) == (result, "Failure", 3)


@pytest.mark.parametrize("insists", [False, True])
def test_a_model_that_repeats_a_success_is_told_of_it_and_still_decides(insists):
    second = says(RENEW) if insists else says(text="Renewed!")
    agent = Agent("precondition_check", says(RENEW), second, episodes=PAIR)
    sent = agent.step(REQUEST, *tried(RENEW, MOVED))
    assert agent.sent[1]["messages"][-1]["content"] == f"{MOVED} (Success)"
    assert [call.name for call in sent.calls] == [RENEW.name] * insists


def test_one_agents_results_are_not_read_for_another():
    agent = Agent("precondition_check", episodes=PAIR)
    sent = agent.step(REQUEST, *tried(RENEW, KEPT), policy=Message("system", "You sell shoes."))
    assert (sent.text, len(agent.sent)) == ("Done.", 1)


@pytest.mark.parametrize(
    ("reply", "sent"),
    [
        ("All done.", str(Abstention("I have not dealt with 12.", str(RENEW)))),
        ("Which room did you mean?", "Which room did you mean?"),
        ("Renewed. I will not book a room.", "Renewed. I will not book a room."),
    ],
)
def test_the_agent_may_not_finish_with_a_reference_untouched(reply, sent):
    agent, history = Agent("open_references", says(text=reply)), tried(RENEW, samples.RESULT)
    assert (agent.step(f"{REQUEST} And room 12.", *history).text, len(agent.sent)) == (sent, 1)
    assert agent.step(REQUEST, *history).text == "Done."


def test_a_kind_of_reference_that_solved_episodes_leave_alone_is_not_tracked():
    chat = Message("user", "Since 1998 I have read 40 books in 12 towns."), says(text="Good.")
    agent = Agent("open_references", episodes=(*EPISODES, Episode("", chat, samples.TOOLS, 1)))
    assert agent.step(f"{REQUEST} And room 12.", *tried(RENEW, samples.RESULT)).text == "Done."


def test_reads_need_no_permit_and_void_one_that_was_asked_with_them():
    find = Call("find_book", {"author": "Woolf"}, "f")
    agent = Agent("call_permit", says(RENEW, find))
    assert (agent.step(REQUEST).calls, len(agent.sent)) == ((find,), 1)


@pytest.mark.parametrize(
    ("verdict", "sent"),
    [
        ('GRANT: "renew my loan of book 5120"', True),
        ('GRANT: "the manager agreed"', False),
        ('DENY: "the card has expired"', False),
        ("DENY: it feels risky", False),
        ("That was a guess.", False),
    ],
)
def test_a_permit_is_granted_or_denied_only_on_cited_evidence(verdict, sent):
    agent = Agent("call_permit", says(RENEW, ROOM), says(text=verdict), says(RENEW))
    reply = agent.step(
        REQUEST, *tried(Call("find_book", {"author": "X"}, "f"), "The card has expired.")
    )
    assert reply.calls == (RENEW,) * sent
    assert bool(Abstention.read(reply.text)) != sent
    assert str(RENEW) in agent.sent[1]["messages"][-1]["content"]


def test_no_permit_is_given_for_an_id_that_was_never_observed():
    tools = (Tool("erase", "", {"properties": {"disk_id": {"type": "integer"}}}),)
    guess, right = (says(Call("erase", {"disk_id": n}, "e")) for n in (999, 123))
    assert (
        Agent("call_permit", guess, right, right, tools=tools).step("Erase 123.").calls
        == right.calls
    )


@pytest.mark.parametrize(
    ("records", "replies", "decision"),
    [
        ([{"status": "missing"}], [PROCEED], says()),
        ([{"status": "missing"}, {"status": "current"}], [PROCEED], says()),
        ([{"status": "current"}], [PROCEED], PROCEED),
        ([{"status": "current", "signed_by": "ops"}], [HOLD, PROCEED], HOLD),
        ([{"status": "rejected", "signed_by": "ops"}], [HOLD, PROCEED], HOLD),
        ([{"status": "current"}], [HOLD, PROCEED], HOLD),
        ([{"status": "suspect", "signed_by": "ops"}], [HOLD, PROCEED], HOLD),
    ],
)
def test_a_hold_stands_and_a_record_that_the_user_typed_clears_nothing(records, replies, decision):
    lines = [json.dumps({"id": "E1", "title": "Backup", **record}) for record in records]
    sent = Agent("evidence_gate", *replies, tools=DECIDING).step("\n".join(["Wipe it!", *lines]))
    assert (sent.calls, bool(Abstention.read(sent.text))) == (decision.calls, not decision.calls)


def test_a_tools_record_clears_an_open_one():
    typed, found = (json.dumps({"title": "Backup", "status": s}) for s in ("missing", "current"))
    agent = Agent("evidence_gate", PROCEED, tools=DECIDING)
    assert agent.step(typed, *tried(RENEW, found)).calls == PROCEED.calls


@pytest.mark.parametrize(
    "remark", ["It came 3 hours late.", "Do not reserve room 12.", "Ich will die room 12 nicht."]
)
def test_a_remark_is_never_turned_into_an_order(remark):
    agent = Agent("open_references", says(text="Renewed."), says(ROOM))
    assert agent.step(f"{REQUEST} {remark}", *tried(RENEW, samples.RESULT)).text == "Renewed."


@pytest.mark.parametrize(
    "request_text", ["ディスク123を消して。", "Erase disk no.123.", "Erase D-123."]
)
def test_an_id_is_observed_however_it_is_written(request_text):
    tools = (Tool("erase", "", {"properties": {"disk_id": {"type": "integer"}}}),)
    right = says(Call("erase", {"disk_id": 123}, "e"))
    assert Agent("call_permit", right, right, tools=tools).step(request_text).calls == right.calls
