"""Learning from expected answers, and showing experience without its people to its own agent."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from papergraft.flows.stages.s5_checks import samples
from papergraft.harness import (
    Call,
    Episode,
    Message,
    Profile,
    agent_key,
    expected_reply,
    without_people,
)
from support.bench import EPISODES, LIBRARY, RENEW, Agent, says, tried
from support.projects import as_json, git, make_project

LEARNERS = [name for name, entry in LIBRARY.items() if entry.card.slot in ("memory", "skills")]
PRIVATE = [
    *("Will Long", "Zoë Okafor", "quillfeather", "4111 1111 1111 1111", "06 12 34 56 78"),
    *("ann.lee@mail.test", "sk-live-9f8e7d6c5b", "48213700", "山田太郎", "Иван Петров"),
]


def episode(request, *turns, tools=samples.TOOLS, policy=samples.POLICY, expected=None, reward=1):
    return Episode(request, (policy, Message("user", request), *turns), tools, reward, {}, expected)


@given(st.sampled_from(PRIVATE), st.sampled_from(["{} here.", "Renew it for {}.", "Note: '{}'"]))
def test_a_persons_details_are_replaced_everywhere_and_alike(detail, wording):
    call = Call("find_book", {"author": detail}, "f")
    told = episode(wording.format(detail), *tried(call, f"Nothing by {detail}."), expected=[detail])
    *_, shown = without_people([*EPISODES, told])
    stand_in = shown.messages[2].calls[0].arguments["author"]
    assert not set(stand_in.split()) & {word for word in detail.split() if len(word) > 2}
    assert stand_in != detail
    assert (shown.request, shown.expected) == (wording.format(stand_in), [stand_in])


def test_a_regular_customer_is_replaced_too_and_the_agents_words_stay():
    requests = [
        f"hello, anna of 7 mill lane, on metformin. Renew loan {n} for 14 days."
        for n in range(1001, 1011)
    ]
    for shown in without_people([episode(request) for request in requests]):
        assert not any(word in shown.request for word in ("anna", "mill", "metformin"))
        assert (" Renew loan " in shown.request, shown.request[-8:]) == (True, "14 days.")


def test_a_parameter_keeps_its_name_when_a_persons_has_the_same_word():
    call = Call("opening_hours", {"branch": "Olive Branch"}, "h")
    [shown] = without_people([episode("Ask for Olive Branch.", *tried(call, "ok"))])
    [(name, value)] = shown.messages[2].calls[0].arguments.items()
    assert (name, "Olive" in value, "Branch" in value) == ("branch", False, False)


def test_an_agent_is_known_by_its_policy_and_tools_but_not_by_the_time():
    def key(policy, tools=samples.TOOLS):
        return agent_key([Message("system", policy)], tools)

    assert key("Help. It is Monday 3 May, 09:15.") == key("Help. It is Tuesday 14 June, 23:01.")
    assert key("Date: 2026-05-03T09:15:00Z\nHelp.") == key("Date: 2027-01-09T11:00:00Z\nHelp.")
    assert key("Today's date is May 3, 2026.") == key("Today's date is June 14, 2026.")
    reworded = [replace(samples.TOOLS[0], description="Find a book at Globex."), *samples.TOOLS[1:]]
    offers = (samples.TOOLS, samples.TOOLS[:1], reworded)
    assert len({key("Help Globex."), *(key("Help Acme.", tools) for tools in offers)}) == 4


@pytest.mark.parametrize(
    ("policy", "one", "other"),
    [
        ("You have {} days.", 90, 14),
        ("Tenant {}.", "7f3a9c21", "19bb04de"),
        ("The sale ends on {}.", "3 May", "14 June"),
        ("We close at {}.", "17:00", "21:00"),
        ("We deliver on {}.", "Monday", "Friday"),
        ("Refund if the total is {} 50.", "<", ">"),
    ],
)
def test_policies_that_differ_by_an_id_or_a_limit_are_different_agents(policy, one, other):
    keys = {agent_key([Message("system", policy.format(each))], ()) for each in (one, other)}
    assert len(keys) == 2


@pytest.mark.parametrize("name", LEARNERS)
def test_experience_is_shown_to_its_own_agent_alone(name):
    taught = [replace(e, expected=str(RENEW)) if e.tools else e for e in EPISODES]
    agent, request = Agent(name, episodes=taught), "Renew my loan of the book by Eco for 9 days."
    agent.step(request)
    assert len(agent.texts) > 2
    assert not any(word in json.dumps(agent.sent) for word in ("Austen", "Borges", "7301"))
    agent.step(request, policy=Message("system", "You audit the library's clerks."))
    assert len(agent.texts) == 2


def test_an_episode_of_a_supervisor_and_its_helper_is_shown_to_neither():
    helper = Message("system", "You are the payments helper.")
    both = episode("Pay my fine.", helper, Message("user", "Pay it."), says(text="Paid."))
    for policy in (samples.POLICY, helper):
        agent = Agent("episodic_recall", episodes=(both,))
        agent.step("Pay my fine.", policy=policy)
        assert agent.texts == [policy.text, "Pay my fine."]


@pytest.mark.parametrize(
    "expected",
    [
        str(RENEW),
        [str(RENEW)],
        {"name": "renew_loan", "arguments": {"book": "5120", "days": 14}},
        json.dumps([RENEW.to_json()]),
    ],
)
def test_expected_calls_are_read_however_they_are_written(expected):
    assert expected_reply(episode("Renew.", expected=expected)).calls == (RENEW,)


@pytest.mark.parametrize("expected", ["Renewed", 14, "fly(to=1)", {"book": 5120}, None])
def test_with_tools_any_other_answer_teaches_nothing(expected):
    assert expected_reply(episode("Renew.", expected=expected)) is None


def test_worked_examples_need_no_success():
    agent = Agent("worked_examples", tools=(), examples=1)
    agent.step("Is there a room for me tonight?", policy=samples.ROUTER)
    assert agent.texts[2] == "rooms"


def routed(request, *replies, policy=samples.ROUTER):
    profile = Profile("text", grammar=True)
    agent = Agent(
        "label_routing", *(says(text=each) for each in replies), tools=(), profile=profile
    )
    return agent.step(request, policy=policy).text, agent


def test_a_label_with_no_example_is_shown_by_its_name_and_can_be_sent():
    label, agent = routed("I lost an item.", "Lost items.")
    assert (label, agent.texts[-3:-1], len(agent.sent)) == (
        "lost_items",
        ["lost items", "lost_items"],
        1,
    )


def test_only_a_reply_that_is_nearly_a_label_is_asked_for_again_with_every_label_open():
    label, agent = routed("My loan ends.", "Loans desk", "loans")
    assert (label, "grammar" in agent.sent[0]) == ("loans", False)
    assert all(f'"{each}"' in agent.sent[1]["grammar"] for each in ("rooms", "fines", "lost_items"))
    for reply in ("Which do you mean?", "Out of scope", "Not loans", "Loans are beyond my remit"):
        assert routed("My loan ends.", reply, "loans")[0] == reply


def test_answers_that_the_policy_does_not_list_are_no_labels():
    policy = Message("system", "Answer briefly.")
    facts = [episode(f"Is {n} even?", tools=(), policy=policy, expected=n % 2) for n in range(9)]
    agent = Agent("label_routing", tools=(), episodes=facts)
    assert (agent.step("Is 10 even?", policy=policy).text, len(agent.texts)) == ("Done.", 2)


@pytest.mark.slow
def test_a_sweep_learns_from_the_answers_of_evolve_tasks_alone(tmp_path, server):
    def copier(request):
        """It can only repeat the last example, so the baseline solves nothing."""
        replies = [m["content"] for m in request["messages"] if m["role"] == "assistant"]
        return {"content": replies[-1] if replies else "I would be glad to help."}

    splits = ["evolve"] * 6 + ["search"] * 8 + ["confirm"] * 12
    rows = [
        {"input": f"About {desk}, case {n}.", "expected": [desk, "other"], "split": split}
        for n, split in enumerate(splits)
        for desk in [("loans", "rooms")[n % 2]]
    ]
    sections = {"environment": {"tasks": "t.jsonl"}, "candidates": {"library": ["worked_examples"]}}
    root, server.model = make_project(tmp_path, server.url, **sections), copier
    (root / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    done = as_json("sweep", cwd=root)
    assert (done["promoted"], done["gate"]["new"]) == (True, 1)
    artifact = git(root, "show", f"{done['branch']}:harness/memory/worked_examples.json")
    [examples] = json.loads(artifact)["data"].values()
    assert sorted(turns[0]["content"] for turns in examples) == sorted(r["input"] for r in rows[:6])
