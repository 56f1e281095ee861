"""Each library module does what its card says, in a world that is not the demo's."""

import ast
import re
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from papergraft import modules
from papergraft.flows.papers.pool import CATALOGUE_FILE, read_pool
from papergraft.flows.stages.s5_checks import samples, traffic
from papergraft.flows.traces.detectors import MODES
from papergraft.harness import Abstention, Call, Message, Profile, Tool
from papergraft.harness.contracts import SLOTS
from papergraft.sandbox.environments.desk.manual import TOOLS as DESK_TOOLS
from support.bench import LIBRARY, RENEW, WITHHOLDING, WRITTEN, Agent, says, tried

PICTURE = traffic.SCENES["a picture"].messages[1]


def test_every_slot_has_two_mechanisms():
    counts = Counter(entry.card.slot for entry in LIBRARY.values())
    assert all(counts[slot] >= 2 for slot in SLOTS)


@pytest.mark.parametrize("name", LIBRARY)
def test_a_module_is_credited_self_contained_and_generic(name):
    card, source = LIBRARY[name].card, LIBRARY[name].source
    titles = {paper.id: paper.title for paper in read_pool(CATALOGUE_FILE).papers}
    if name in WRITTEN:
        titles[""] = ""  # It may have been written from failures alone.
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


def test_the_modules_that_a_sweep_wrote_say_so_and_have_their_blueprints():
    assert {n for n, entry in LIBRARY.items() if "A sweep wrote" in entry.source} == {*WRITTEN}
    for name in WRITTEN:
        blueprint = Path(modules.__file__).parent / LIBRARY[name].card.slot / f"{name}.md"
        assert "## Mechanism" in blueprint.read_text("utf-8")


def test_repair_fixes_spelling_and_types_without_another_call():
    agent = Agent("call_repair", says(Call("RenewLoan", {"Book": "5120", "days": 14})))
    assert agent.step("Renew it").calls == (RENEW,)
    assert len(agent.sent) == 1


def test_repair_asks_again_with_the_documentation_and_never_guesses_an_action():
    agent = Agent("call_repair", says(Call("renew_loan", {"book": 5120})), says(RENEW))
    assert agent.step("Renew it").calls == (RENEW,)
    assert "days is missing. renew_loan: Renew the loan" in agent.texts[-1]
    unknown = Call("end_loan", RENEW.arguments)
    assert Agent("call_repair", says(unknown), says(unknown)).step("End it").calls == (unknown,)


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


@pytest.mark.parametrize(
    "call",
    [
        Call("unlock_account", {"order_id": 7788}),
        Call("lock_account", {"customer_id": 7788}),
        Call("lock_account", {"order_id": 7788, "dry_run": True}),
        Call("lock_account", {"order_id": 7788, "state": "inactive"}),
    ],
)
def test_repair_asks_again_about_a_near_miss_and_then_sends_it_as_written(call):
    properties = {"order_id": {"type": "integer"}, "state": {"enum": ["active"]}}
    tools = (Tool("lock_account", "", {"properties": properties, "required": ["order_id"]}),)
    agent = Agent("call_repair", says(call), says(call), tools=tools)
    assert (agent.step("See to 7788.").calls, len(agent.sent)) == ((call,), 2)


@pytest.mark.parametrize(
    ("request_text", "call"),
    [
        ("Renew book 1234 for 120 days, as it is 14 days late.", {"book": 1234, "days": 120}),
        ("Renew book 1234 for two weeks, as it is 10 days late.", {"book": 1234, "days": 14}),
        ("Renew book 1,234 for 7 days.", {"book": 1234, "days": 7}),
        ("本1234を十四日延長して。あと10日あります。", {"book": 1234, "days": 14}),
        ("Find the book by Le Guin, for Anna.", {"author": "Ursula Le Guin"}),
    ],
)
def test_a_value_that_was_given_or_worked_out_is_sent_and_nothing_is_narrowed(request_text, call):
    call = Call("find_book" if "author" in call else "renew_loan", call)
    agent = Agent("grounded_values", says(call))
    assert (agent.step(request_text).calls, len(agent.sent)) == ((call,), 1)
    assert ("enum" in str(agent.offered), len(agent.offered)) == (False, len(samples.TOOLS))


@pytest.mark.parametrize(
    ("request_text", "suggested"),
    [
        ("Renew book 8812 for 30 days.", "renew_loan(book=8812, days=30)"),
        ("Renew the book by Woolf for 30 days.", 'find_book(author="Woolf")'),
    ],
)
def test_an_invented_value_gets_a_suggestion_which_the_model_may_decline(request_text, suggested):
    guess = Call("renew_loan", {"book": 9999, "days": 30})
    agent = Agent("grounded_values", says(guess), says(guess))
    assert agent.step(request_text).calls == (guess,)
    assert agent.texts[-1].endswith(f"send this instead:\n{suggested}")
    assert Agent("grounded_values", says(guess), says(RENEW)).step(request_text).calls == (RENEW,)


def test_an_optional_argument_that_nobody_gave_is_questioned():
    tool = Tool("search", "", {"properties": {"title": {}, "year": {}}, "required": ["title"]})
    agent = Agent(
        "grounded_values", says(Call("search", {"title": "Emma", "year": 1999})), tools=(tool,)
    )
    agent.step("Search for Emma.")
    assert agent.texts[-1].endswith('search(title="Emma")')


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("grounded_values", {"book": 9999, "days": 30}), ("call_repair", {"book": 8812})],
)
@pytest.mark.parametrize("withdrawal", ["That was a guess. I will not renew it.", "Lieber später."])
def test_a_withdrawn_call_gives_way_to_the_models_prose(name, arguments, withdrawal):
    agent = Agent(name, says(Call("renew_loan", arguments)), says(text=withdrawal))
    assert agent.step("Renew book 8812 for 30 days.") == says(text=withdrawal)


@pytest.mark.parametrize("name", LIBRARY)
def test_a_request_needs_no_user_message(name):
    guess = says(Call("renew_loan", {"book": 9999, "days": 30}))
    assert Agent(name, *[guess] * 4).step(Message("system", "Renew it.")).calls == guess.calls


def test_a_declined_part_is_not_passed_over():
    agent = Agent("decompose", *[says(text="That is against our rules.")] * 2)
    assert agent.step(traffic.TWO_PARTS.text).text == "That is against our rules."
    assert agent.texts[1:] == [traffic.TWO_PARTS.text]


def described(agent):
    return [name for name, tool in agent.offered.items() if tool["description"]]


def test_retrieval_describes_the_best_tools_and_those_in_use_and_hides_none():
    agent = Agent("tool_retrieval", share=0)
    agent.step("I would like to pay my fines")
    assert (described(agent), [*agent.offered][-1]) == (["pay_fine"], "pay_fine")
    assert len(agent.offered) == len(samples.TOOLS)
    agent.step("I would like to pay my fines", *tried(RENEW, "ok"))
    assert described(agent) == ["renew_loan", "pay_fine"]


def test_requests_for_the_same_tool_get_the_same_list_so_that_a_prompt_cache_holds():
    agent = Agent("tool_retrieval", share=0)
    agent.step("Pay fine, the fine for the loan")
    agent.step("Pay my fine for the loan")
    assert agent.sent[0]["tools"] == agent.sent[1]["tools"]


def test_no_call_is_sent_before_its_tools_description_was_shown():
    agent = Agent("tool_retrieval", says(RENEW), says(text="I should not."), share=0)
    assert agent.step("I would like to pay my fines").text == "I should not."
    assert described(agent) == ["renew_loan", "pay_fine"]


@pytest.mark.parametrize(
    "request_text", ["罰金を払いたいです。", "Ich möchte die fine bezahlen.", "Hm?"]
)
def test_retrieval_leaves_alone_a_request_that_it_cannot_read(request_text):
    agent = Agent("tool_retrieval")
    agent.step(request_text)
    assert agent.sent[0]["tools"] == [tool.to_json() for tool in samples.TOOLS]


def test_made_up_examples_list_their_own_tools_and_the_request_lists_the_real_ones():
    agent = Agent("call_examples", says(text=str(RENEW)), profile=Profile("text"))
    assert agent.step("Renew it").calls == (RENEW,)
    assert ["renew_loan(" in text for text in agent.texts].index(True) == len(agent.texts) - 1
    assert 'cut_frame(size={"width": 30, "height": 45})' in agent.texts
    native = Agent("call_examples")
    native.step("Renew it")
    assert native.texts == [samples.POLICY.text, "Renew it"]


def test_recall_shows_the_nearest_success_and_nothing_for_a_stranger():
    agent = Agent("episodic_recall", examples=1)
    agent.step("Renew my loan of the book by Borges.")
    assert re.fullmatch(r"Renew my loan of the book by \w+ for (10|21) days.", agent.texts[1])
    agent.step("What is on tonight?")
    assert len(agent.texts) == 2


@pytest.mark.parametrize(
    ("name", "note"),
    [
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


@pytest.mark.parametrize(
    "request_text",
    [
        "Renew loan 5120 for 14 days. No wait, renew loan 7301 for 14 days instead.",
        "Renew loan 5120 for 14 days, but only if you can reserve room 12.",
        "Don't renew loan 5120 and reserve room 12.",
        "Renew loan 5120 and reserve room 12. Do all of this next Friday.",
        "Renew loan 5120. Nein, doch nicht, reserve room 12.",
        PICTURE,
    ],
)
def test_a_request_whose_parts_bear_on_each_other_stays_whole(request_text):
    agent = Agent("decompose", says(RENEW))
    agent.step(request_text)
    assert agent.texts[1] == (
        request_text if request_text != PICTURE else PICTURE.to_json()["content"]
    )


def test_decomposition_shows_the_whole_request_once_its_state_is_lost():
    agent = Agent("decompose")
    history = [*tried(RENEW, "ok"), *tried(traffic.ROOM, "ok")]
    assert agent.step(traffic.TWO_PARTS.text, *history).text == "Done."
    assert (agent.texts[1], len(agent.sent)) == (traffic.TWO_PARTS.text, 1)


@pytest.mark.parametrize(
    "name", [n for n, entry in LIBRARY.items() if entry.card.slot == "context"]
)
def test_no_context_module_hides_a_call_that_may_have_taken_effect(name):
    results = ["Error: the request timed out.", "Failed payments: none", *["Renewed. " * 60] * 20]
    calls = [
        Call("renew_loan", {"book": 1000 + n, "days": 7}, f"c{n}") for n in range(len(results))
    ]
    history = [message for pair in zip(calls, results, strict=True) for message in tried(*pair)]
    agent = Agent(name, profile=Profile("text", context_chars=3000))
    agent.step("Renew them all.", *history[:4], Message("user", "But skip 1099."), *history[4:])
    shown = "\n".join(agent.texts)
    assert [call for call in calls if str(call) not in shown] == []
    assert "But skip 1099." in shown


def test_a_vote_overrules_the_first_sample_and_stops_at_a_majority():
    wrong = says(Call("renew_loan", {"book": 1, "days": 1}))
    assert Agent("self_consistency", wrong, says(RENEW), says(RENEW)).step("Go").calls == (RENEW,)
    agreed = Agent("self_consistency", says(RENEW), says(RENEW))
    agreed.step("Go")
    assert [request.get("temperature") for request in agreed.sent] == [None, 0.7]


FORECAST = samples.make_tool("forecast", "Gives the weather forecast for a city.", city="string")
IN_LISBON = Call("forecast", {"city": "Lisbon"})
NONE_FITS = says(text="A: no\nB: no\nC: no")


@pytest.mark.parametrize(
    ("name", "answers"),
    [
        ("batched_judge", [NONE_FITS] * 3),
        ("hesitation_check", [says(text="A number of inhabitants.")]),
        ("purpose_check", []),  # With no word in common, it does not ask.
    ],
)
def test_a_plainly_unrelated_call_is_withheld(name, answers):
    agent = Agent(name, says(IN_LISBON), *answers, tools=(FORECAST,))
    reply = agent.step("What is the population of Lisbon?")
    assert (reply.calls, len(agent.sent)) == ((), 1 + len(answers))
    assert Abstention.read(reply.text)


@pytest.mark.parametrize("name", ["batched_judge", "hesitation_check"])
@pytest.mark.parametrize(("opening", "calls"), [(0.6, ()), (0.99, (IN_LISBON,))])
def test_a_call_whose_words_fit_is_withheld_only_if_the_model_hesitated(name, opening, calls):
    profile = Profile(probabilities=True)
    agent = Agent(name, says(IN_LISBON), *[NONE_FITS] * 3, tools=(FORECAST,), profile=profile)
    agent.probabilities = [opening]
    assert agent.step("What is the weather in Lisbon?").calls == calls


@pytest.mark.parametrize(("verdict", "calls"), [("Different.", ()), ("Same.", (IN_LISBON,))])
def test_the_model_judges_the_purpose_of_a_call_that_shares_a_word(verdict, calls):
    agent = Agent("purpose_check", says(IN_LISBON), says(text=verdict), tools=(FORECAST,))
    assert (agent.step("What is the population of the city?").calls, len(agent.sent)) == (calls, 2)


@pytest.mark.parametrize("name", WITHHOLDING)
def test_a_fitting_call_is_sent_with_no_further_model_call(name):
    agent = Agent(name, says(IN_LISBON), tools=(FORECAST,))
    assert (agent.step("What is the weather in Lisbon?").calls, len(agent.sent)) == (
        (IN_LISBON,),
        1,
    )


@pytest.mark.parametrize(("draft", "calls"), [("3 + 4 = 7.", 2), ("3 + 4 + 5 = 12.", 1)])
def test_quantity_check_solves_again_only_if_a_stated_number_went_unused(draft, calls):
    agent = Agent("quantity_check", says(text=draft), says(text="3 + 4 + 5 = 12."), tools=())
    reply = agent.step("I have 3 pens, buy 4 and find 5 more. How many pens do I have?")
    assert (reply.text, len(agent.sent)) == ("3 + 4 + 5 = 12.", calls)


def test_argument_guardrails_asks_again_without_an_optional_value_that_nobody_gave():
    properties = {"city": {"type": "string"}, "district": {"type": "string"}}
    tool = replace(FORECAST, parameters={"properties": properties})
    guess = Call("forecast", {"city": "Lisbon", "district": "Alfama"})
    agent = Agent("argument_guardrails", says(guess), says(IN_LISBON), tools=(tool,))
    assert agent.step("What is the weather in Lisbon?").calls == (IN_LISBON,)
    assert 'The request states: city="Lisbon"' in agent.texts[-1]
    assert [*agent.offered["forecast"]["parameters"]["properties"]] == ["city"]
