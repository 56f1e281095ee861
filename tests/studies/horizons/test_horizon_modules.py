"""The modules that split a turn, and that ask fixed questions."""

import json
from dataclasses import replace

from papergraft.flows.stages.s5_checks import samples
from papergraft.harness import Message
from support.bench import RENEW, Agent, says


def calls(*results):
    return [
        message
        for n, text in enumerate(results)
        for message in (says(replace(RENEW, id=f"c{n}")), Message("tool", text, call_id=f"c{n}"))
    ]


def test_a_turn_is_split_and_its_history_stays_so():
    agent = Agent("split_turns", *(says(text=word) for word in ("one", "two", "three")), tools=())
    first = agent.step("Add one. Add another.")
    assert first.text == "two"
    assert agent.step("Add one. Add another.", first, Message("user", "Again.")).text == "three"
    assert agent.texts[1:] == ["Add one.", "one", "Add another.", "two", "Again."]


def test_attentive_answers_come_last_and_a_bad_reply_changes_nothing():
    agent = Agent("attentive_queries", says(text='Sure: {"next": "renew", "x": 1}'), says(RENEW))
    assert agent.step("Go").calls == (RENEW,)
    assert json.loads(agent.texts[-2]) == {"next": "renew"}
    agent.step("Go")
    assert agent.texts == [samples.POLICY.text, "Go"]
