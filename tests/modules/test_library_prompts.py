"""The library's own prompts, against a capable model's recorded replies. See replies/README.md."""

from papergraft.harness import Call, Profile
from support.bench import Agent, tried
from support.replay import recorded_as

TEXT = Profile(dialect="text")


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
