"""Each library module does what its card says, in a world that is not the demo's."""

import ast
import sys
from collections import Counter
from dataclasses import replace

import pytest

from papergraft.flows.audit.detectors import MODES
from papergraft.flows.checks import samples
from papergraft.flows.literature.pool import CATALOGUE_FILE, read_pool
from papergraft.harness import Call, Message, Profile, Tool
from papergraft.harness.contracts import SLOTS
from papergraft.sandbox.environments.desk.manual import TOOLS as DESK_TOOLS
from support.bench import LIBRARY, RENEW, Agent, says


def test_every_slot_has_two_mechanisms():
    counts = Counter(entry.card.slot for entry in LIBRARY.values())
    assert all(counts[slot] >= 2 for slot in SLOTS)


@pytest.mark.parametrize("name", LIBRARY)
def test_a_module_is_credited_self_contained_and_generic(name):
    card, source = LIBRARY[name].card, LIBRARY[name].source
    titles = {paper.id: paper.title for paper in read_pool(CATALOGUE_FILE).papers}
    assert (card.name, card.origin, card.paper_title) == (name, "library", titles[card.paper_id])
    assert card.departures
    assert set(card.addresses) <= MODES.keys()
    nodes = list(ast.walk(ast.parse(source)))
    imported = {n.module for n in nodes if isinstance(n, ast.ImportFrom)}
    imported |= {alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names}
    assert {m for m in imported if m.split(".")[0] not in sys.stdlib_module_names} == {
        "papergraft.harness"
    }
    assert not any(word in source for tool in DESK_TOOLS for word in (tool.name, "ticket"))


def test_repair_fixes_spelling_and_types_without_another_call():
    agent = Agent("call_repair", says(Call("RenewLoan", {"books": "#5120", "days": 14, "x": 1})))
    assert agent.step("Renew it").calls == (RENEW,)
    assert len(agent.sent) == 1


def test_repair_asks_again_with_the_documentation_and_never_guesses_an_action():
    agent = Agent("call_repair", says(Call("renew_loan", {"book": 5120})), says(RENEW))
    assert agent.step("Renew it").calls == (RENEW,)
    assert "days is missing. renew_loan: Renew the loan" in agent.texts[-1]
    unknown = Call("end_loan", RENEW.arguments)
    assert Agent("call_repair", says(unknown)).step("End it").calls == (unknown,)


def test_the_documentation_macro_never_reaches_the_caller():
    lookup = says(Call("describe_tool", {"name": "renew_loan"}))
    agent = Agent("call_repair", lookup, says(RENEW))
    assert agent.step("Renew it").calls == (RENEW,)
    assert agent.texts[-1].startswith("renew_loan: Renew the loan")
    assert Agent("call_repair", lookup, lookup).step("Renew it").calls == ()


def test_the_schema_grammar_constrains_decoding():
    agent = Agent("schema_grammar", profile=Profile("text", grammar=True))
    agent.step("Renew it")
    assert '"renew_loan(" "book=" integer ", " "days=" integer ")"' in agent.sent[0]["grammar"]


def test_grounded_values_hold_a_tool_back_until_its_values_have_appeared():
    agent = Agent("grounded_values")
    request = "Renew the book by Woolf for 30 days."
    agent.step(request)
    assert ("find_book" in agent.offered, "renew_loan" in agent.offered) == (True, False)
    assert agent.offered["find_book"]["parameters"]["properties"]["author"]["enum"] == ["Woolf"]
    lookup = says(Call("find_book", {"author": "Woolf"}, "a"))
    agent.step(request, lookup, Message("tool", "book 8812", call_id="a"))
    properties = agent.offered["renew_loan"]["parameters"]["properties"]
    assert (properties["book"]["enum"], properties["days"]["enum"]) == ([8812], [30])


def test_retrieval_shows_the_best_tools_and_those_in_use():
    tools = (*samples.TOOLS, Tool("pay_fine", "Pay a fine."), Tool("book_room", "Reserve a room."))
    agent = Agent("tool_retrieval", tools=tools, min_tools=1)
    agent.step("I would like to pay my fines")
    assert list(agent.offered) == ["pay_fine"]
    agent.step("I would like to pay my fines", says(RENEW), Message("tool", "ok", call_id="r"))
    assert list(agent.offered) == ["renew_loan", "pay_fine"]


def test_recall_shows_the_nearest_success_and_nothing_for_a_stranger():
    agent = Agent("episodic_recall", examples=1)
    agent.step("Renew my loan of the book by Borges.")
    assert agent.texts[1] == "Renew my loan of the book by Borges for 10 days."
    agent.step("What is on tonight?")
    assert len(agent.texts) == 2


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("error_lessons", "A call to renew_loan was refused before. Error: days is missing."),
        ("skill_pseudocode", "(author: str, days: int):\n  1. find_book(author=author)\n"),
        ("skill_pseudocode", "2. renew_loan(book=<from step 1>, days=days)"),
        ("workflow_memory", 'by <author> for <days> days.", call find_book with author, then'),
    ],
)
def test_notes_are_learned_and_shown_only_when_they_fit(name, note):
    agent = Agent(name)
    agent.step("Renew my loan of the book by Woolf for 30 days.")
    assert note in agent.texts[1]
    agent.step("What is on tonight?")
    assert len(agent.texts) == 2


def test_the_budget_keeps_policy_request_and_the_relevant_passage():
    listing = "shelf of atlases; " * 300 + "the overdue penalty is 4 euros; " + "maps; " * 500
    history = [
        m for n in "abc" for m in (says(replace(RENEW, id=n)), Message("tool", listing, (), n))
    ]
    agent = Agent("query_budget", profile=Profile(context_chars=2000))
    agent.step("What is the overdue penalty?", *history)
    assert agent.texts[:2] == [samples.POLICY.text, "What is the overdue penalty?"]
    assert "overdue penalty is 4" in agent.texts[-1]
    assert sum(len(text or "") for text in agent.texts) <= 2000
    roomy = Agent("query_budget")
    roomy.step("What is the overdue penalty?", *history)
    assert roomy.texts[-1] == listing


def test_failed_turns_are_dropped_but_for_the_latest():
    results = {"a": "Error: old", "b": '{"error": null}', "c": "Error: new"}
    turns = [(says(replace(RENEW, id=n)), Message("tool", t, (), n)) for n, t in results.items()]
    agent = Agent("drop_failed_turns")
    agent.step("Renew it", *(message for turn in turns for message in turn))
    assert agent.texts[2:] == [None, '{"error": null}', None, "Error: new"]


def test_decomposition_gives_one_part_at_a_time():
    find = Call("find_book", {"author": "Woolf"}, "f")
    agent = Agent("decompose", says(RENEW), says(text="Renewed."), says(find), says(text="Found."))
    request = "Hello. Renew loan 5120 for 14 days, and then find the book by Woolf. Thanks!"
    history = [agent.step(request), Message("tool", "ok", call_id="r")]
    assert agent.texts[-1] == "Hello. Renew loan 5120 for 14 days."
    history += [agent.step(request, *history), Message("tool", "book 1", call_id="f")]
    assert agent.texts[-2] == "Renewed."
    assert agent.texts[-1].startswith("Find the book by Woolf")
    assert history[2].calls == (find,)
    assert agent.step(request, *history).text == "Renewed.\nFound."


def test_a_vote_overrules_the_first_sample_and_stops_at_a_majority():
    wrong = says(Call("renew_loan", {"book": 1, "days": 1}))
    assert Agent("self_consistency", wrong, says(RENEW), says(RENEW)).step("Go").calls == (RENEW,)
    agreed = Agent("self_consistency", says(RENEW), says(RENEW))
    agreed.step("Go")
    assert [request.get("temperature") for request in agreed.sent] == [None, 0.7]
