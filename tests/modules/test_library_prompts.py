"""The library's own prompts, against a capable model's recorded replies. See replies/README.md."""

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


def test_a_summary_keeps_the_values_that_are_still_needed():
    agent = Agent("summary_restart", recorded_as("restart-summary"), profile=TEXT, horizon=3)
    books = {"Woolf": "5120", "Austen": "7301", "Borges": "2846"}
    history = [
        message
        for author, book in books.items()
        for message in tried(Call("find_book", {"author": author}, author), f"book {book}")
    ]
    agent.step("Renew my books by Woolf, Austen and Borges for 14 days.", *history)
    notes = agent.texts[1].partition("Your notes so far:")[2]
    assert all(book in notes for book in books.values())


def test_a_correctors_hint_fits_whole():
    agent = Agent("failure_hints", recorded_as("corrector-hint"), profile=Profile(corrector=True))
    wrong = Call("renew_loan", {"book": "Woolf", "days": 14}, "w")
    agent.step("Renew my Woolf for 14 days.", *tried(wrong, "Error: book must be an integer."))
    assert ("find_book" in agent.texts[-1], agent.texts[-1][-1]) == (True, ".")


def test_the_models_list_of_what_is_missing_becomes_a_question():
    # Only a target from the model's list can have this word.
    artifact = {"weights": {"<bias>": -0.1, "about duration": 1}, "requests": ["Book a room."]}
    agent = Agent("ask_controller", recorded_as("missing-facts"), profile=TEXT, artifact=artifact)
    asked = agent.step("Book me a study room for tomorrow.")
    assert asked.text == "Could you tell me the duration or end time?"
