"""The studies' modules' prompts, against recorded replies. See replies/README.md."""

import json

from papergraft.flows.stages.s5_checks import samples
from papergraft.harness import Abstention, Call, Message, Profile
from support.bench import RENEW, Agent, says, tried
from support.replay import recorded_as

TEXT = Profile(dialect="text")

REQUEST = samples.REQUEST.text

RENEWS = says(text=str(RENEW))

POLICY = Message("system", f"{samples.POLICY.text} Never renew a book that another member awaits.")

FIND = Call("find_book", {"author": "Woolf"}, "f")

HANDBOOK = """You help the members of a library.

# Manners
Be brief.

# Lost property
If a member no longer has an item that they borrowed, you must charge its price.

# Rooms
When a member wants somewhere to work, always check which rooms are free.

# Trains
If a member asks about the train, you should say that the station is two streets away.

# Closing
Say goodbye.
"""


def test_a_permit_is_granted_for_a_sound_call():
    agent = Agent("call_permit", RENEWS, recorded_as("permit-granted"), profile=TEXT)
    history = tried(FIND, "Book 5120 is on loan to you. Nobody is waiting for it.")
    [sent] = agent.step(REQUEST, *history, policy=POLICY).calls
    assert sent.arguments == RENEW.arguments


def test_a_permit_is_denied_for_what_was_observed():
    agent = Agent("call_permit", RENEWS, recorded_as("permit-denied"), RENEWS, profile=TEXT)
    history = tried(FIND, "Book 5120 is on loan to you. Two members are waiting for it.")
    stop = Abstention.read(agent.step(REQUEST, *history, policy=POLICY).text)
    assert "Two members are waiting" in stop.blocker


def test_every_attentive_query_is_answered():
    agent = Agent("attentive_queries", recorded_as("attentive-queries"), profile=TEXT)
    agent.step(REQUEST, *tried(FIND, "Book 5120: two members are waiting."), policy=POLICY)
    assert [*json.loads(agent.texts[-2])] == ["request", "rules", "known", "missing", "next"]


def test_a_judge_finds_the_guideline_that_shares_no_word_with_the_request():
    def shown(*replies, **settings):
        agent = Agent(
            "guideline_matching", *replies, profile=TEXT, min_chars=0, share=0.55, **settings
        )
        agent.step("I left your atlas on the train.", policy=Message("system", HANDBOOK))
        return "charge its price" in agent.texts[0]

    assert (shown(), shown(recorded_as("guideline-ratings"), judge=True)) == (False, True)


def test_the_models_list_of_what_is_missing_becomes_a_question():
    # Only a target from the model's list can have this word.
    artifact = {"weights": {"<bias>": -0.1, "about duration": 1}, "requests": ["Book a room."]}
    agent = Agent("ask_controller", recorded_as("missing-facts"), profile=TEXT, artifact=artifact)
    asked = agent.step("Book me a study room for tomorrow.")
    assert asked.text == "Could you tell me the duration or end time?"
