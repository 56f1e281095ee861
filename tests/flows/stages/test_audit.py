from dataclasses import replace

import pytest

from papergraft.flows.candidates.library import library
from papergraft.flows.stages.s1_audit import stage
from papergraft.flows.stages.s5_checks.samples import CALL, REQUEST, TOOLS
from papergraft.flows.traces.detectors import detect
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Call, Message


def modes(*exchanges, request=REQUEST, **result):
    messages = [request]
    for number, (call, reply) in enumerate(exchanges):
        messages.append(Message("assistant", calls=(replace(call, id=str(number)),)))
        messages.append(Message("tool", reply, call_id=str(number)))
    messages, tools = ([each.to_json() for each in some] for some in (messages, TOOLS))
    return list(detect(Trace(messages=messages, tools=tools, reward=0, **result)))


@pytest.mark.parametrize(
    ("exchanges", "expected"),
    [
        ([], ["no_action"]),
        ([(CALL, "ok")], ["unexplained"]),
        ([(replace(CALL, name="extend"), "Error")], ["unknown_tool"]),
        ([(Call("renew_loan", {"book": 5120}), "Error")], ["invalid_arguments"]),
        ([(CALL, "Error: on hold")], ["rejected_call"]),
        ([(CALL, "Error: on hold")] * 2, ["rejected_call", "repeated_call"]),
        (
            [(Call("renew_loan", {"book": 5120, "days": 30}), "ok")],
            ["invented_value", "incomplete"],
        ),
        ([(Call("find_book", {"author": "5120 14"}), "none")], ["wrong_tool"]),
    ],
)
def test_each_detector(exchanges, expected):
    assert modes(*exchanges) == expected


def test_a_value_read_from_a_result_is_not_invented():
    lookup, request = Call("find_book", {"author": "Woolf"}), Message("user", "Woolf, for 14 days")
    assert "invented_value" not in modes((lookup, "book 5120"), (CALL, "ok"), request=request)


def test_endings_are_modes_too():
    assert modes((CALL, "ok"), out_of_steps=True) == ["step_limit"]
    assert modes(crashed=True, error="exceeds the context size") == ["context_overflow"]
    assert modes(crashed=True, error="KeyError") == ["crashed"]


@pytest.mark.parametrize(
    ("expected", "said", "sign", "remedy"),
    [
        ("loans", "That sounds like a question on loans.", "wrong_form", "label_routing"),
        ("loans", "fines", "wrong_answer", "worked_examples"),
        ("1200", "So 3 times 400 is 1,200.00 in all.", "wrong_form", "worked_examples"),
        ("1200", "So 1200 less 400 is 800 in all.", "wrong_answer", "worked_examples"),
        ("0", "We cannot buy half a box. So it takes 4 boxes.", "wrong_answer", "worked_examples"),
        (-3, "So the change comes to 3 in all.", "wrong_answer", "worked_examples"),
        ("1200", "That is hard to work out.", "wrong_form", "worked_examples"),
        ({"copies": 2}, "copies: 2", "wrong_form", "worked_examples"),
        ({"copies": 2}, '{"copies": 3}', "wrong_answer", "worked_examples"),
    ],
)
def test_a_task_with_no_tools_shows_a_sign_that_a_module_answers(expected, said, sign, remedy):
    messages = [REQUEST.to_json(), Message("assistant", said).to_json()]
    assert list(detect(Trace(messages=messages, tools=[], reward=0).answered_by(expected))) == [
        sign
    ]
    assert sign in library()[remedy].card.addresses


@pytest.mark.parametrize(
    ("solved_with", "sign"),
    [
        (["The desk for that is loans.", "I would go to loans for that.", "loans"], "wrong_answer"),
        (["loans", "loans", "The desk for that is loans."], "wrong_form"),
        ([], "wrong_form"),
    ],
)
def test_prose_is_not_blamed_where_the_grader_takes_prose(solved_with, sign):
    def trace(said, reward):
        messages = [REQUEST.to_json(), Message("assistant", said).to_json()]
        return Trace(messages=messages, tools=[], reward=reward).answered_by("loans")

    traces = [trace("The desk for that is fines.", 0), *(trace(said, 1) for said in solved_with)]
    inputs = stage.Inputs(statuses=[each.status for each in traces])
    audit = stage.run(inputs, lambda _, number: traces[number].model_dump())
    assert audit.modes == {sign: 1}


def test_working_that_ends_with_no_answer_has_given_up():
    said = Message("assistant", "There are 7 pens. I cannot work out the rest.")
    trace = Trace(messages=[REQUEST.to_json(), said.to_json()], tools=[], reward=0)
    assert "gave_up" in detect(trace.answered_by("4"))


def test_an_expected_call_is_the_answer_key():
    wrong = Message("assistant", calls=(Call("renew_loan", {"book": 14, "days": 5120}),))
    messages, tools = [REQUEST.to_json(), wrong.to_json()], [tool.to_json() for tool in TOOLS]
    trace = Trace(messages=messages, tools=tools, reward=0).answered_by(str(CALL))
    assert list(detect(trace)) == ["wrong_arguments"]
