"""Showing only the sections of a policy that apply."""

from dataclasses import replace

from papergraft.flows.stages.s5_checks import samples
from support.bench import Agent, says

HANDBOOK = samples.SCENES[samples.LONG_POLICY].messages[0]


def test_only_active_guidelines_are_shown_and_a_model_can_add_one():
    plain = Agent("guideline_matching", share=0.55)
    plain.step("I want a study room reserved.", policy=HANDBOOK)
    assert len(plain.texts[0]) < 0.55 * len(HANDBOOK.text)
    assert plain.texts[0].startswith(samples.POLICY.text)
    assert ("reserve_room" in plain.texts[0], "pay_fine" in plain.texts[0]) == (True, False)
    judged = Agent("guideline_matching", says(text="4: 9\n5: 2"), share=0.55, judge=True)
    judged.step("I want a study room reserved.", policy=HANDBOOK)
    assert "pay_fine" in judged.texts[0]


def test_a_prohibition_always_stays_and_another_language_gets_the_whole_policy():
    policy = replace(HANDBOOK, text=HANDBOOK.text.replace("fine.\n", "fine.\nNever take cash.\n"))
    agent = Agent("guideline_matching", share=0.55)
    agent.step("I want a study room reserved.", policy=policy)
    assert ("Never take cash." in agent.texts[0], agent.texts[0] == policy.text) == (True, False)
    agent.step("自習室を予約したいです。", policy=policy)
    assert agent.texts[0] == policy.text
