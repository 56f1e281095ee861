"""People out, facts in: what the audit, the writers and `fit` are shown of a trace."""

import json
from dataclasses import replace

import pytest

from papergraft.config import Fit, Limits
from papergraft.flows.prompting.privacy import PrivateText
from papergraft.harness import Call, Harness, Message, Tool
from papergraft.harness.bundle import Bundle, Entry
from papergraft.harness.stand_ins import Personal, is_stand_in
from papergraft.helpers.people import PIECE_CHARS, People
from papergraft.sandbox.hosts.fitting import Experience, fit_entry
from support.bench import LIBRARY
from support.planted import HOARDER
from support.projects import as_json, configure, papergraft
from support.scribe import job, scribe

POLICY = "You handle refunds for Zentrix. Write to help@zentrix.example for more."
REFUND = Tool("refund_order", "Refund it.", {"properties": {"order_id": {}, "amount": {}}})
ERROR = "Error: order_id is required. It was delivered on 2026-03-14, so the window has closed."
LISTED = [
    *(Personal(name, "name") for name in ("Will Müller", "田中美咲")),
    Personal("14 mill lane", "address"),
    Personal("bad back", "health"),
    Personal("12.03.1984", "birth date"),
    Personal("48213", "id"),
]


def episode(request, result=ERROR, policy=POLICY, expected=None):
    call = Call("refund_order", {"orderId": 48213, "amount": 84.5}, "c")
    turns = [Message("system", policy), Message("user", request)]
    turns += [Message("assistant", calls=(call,)), Message("tool", result, call_id="c")]
    messages = [turn.to_json() for turn in turns]
    return {"messages": messages, "tools": [REFUND.to_json()], "reward": 0, "expected": expected}


def listing(texts):
    return [LISTED] * len(texts)


def shown(*episodes, lister=None):
    return json.dumps(People(episodes, lister).hidden(episodes), ensure_ascii=False)


@pytest.mark.parametrize("lister", [None, listing])
def test_the_people_go_and_the_facts_stay(lister):
    said = "i am will müller of 14 mill lane, born 12.03.1984, with a bad back. Refund $84.50."
    text = shown(episode(said), episode("Refund 48213 from 14 March 2026."), lister=lister)
    assert not any(each in text for each in ("müller", "mill", "1984", "bad back", "48213"))
    facts = (ERROR, "refund_order", "orderId", "84.5}", "$84.50", "14 March 2026", "Zentrix")
    assert [fact for fact in facts if fact not in text] == []
    assert "born 01.01.1901" in text


@pytest.mark.parametrize("lister", [None, listing])
@pytest.mark.parametrize(
    "written",
    [
        "MÜLLER",
        "muller84",
        "Mu\u0308ller",
        "will_müller",
        "willMüller",
        json.dumps({"note": "Dear\nMüller"}),
        json.dumps({"Müller": 3}),
        "担当は田中美咲です",
        "x " * (PIECE_CHARS // 2 - 2) + "Müller",
    ],
    ids=lambda text: text[-20:],
)
def test_a_name_is_found_however_it_is_written(lister, written):
    text = shown(episode("Hello.", result=written, expected=[written]), lister=lister).lower()
    assert not any(each in text for each in ("ller", "田中"))


def test_a_stand_in_is_steady_and_of_its_kind():
    one = episode("Will Müller, order 48213, has a bad back.", "Will has order 48213. It will go.")
    [hidden] = People([one], listing).hidden([one])
    _, asked, call, result = map(Message.from_json, hidden["messages"])
    first, last, _, order, *_, ailment = asked.text.replace(",", "").rstrip(".").split()
    assert result.text == f"{first} has order {order}. It will go."
    assert call.calls[0].arguments == {"orderId": int(order), "amount": 84.5}
    assert all(map(is_stand_in, (first, last, ailment))) and first != last
    assert (first[-4:], ailment[-4:]) == ("rane", "osis")


def test_a_person_who_was_listed_once_is_hidden_where_the_list_missed_them():
    def lister(texts):
        return [LISTED if "I am" in text else [] for text in texts]

    people = People([episode("I am Will Müller.")], lister)
    assert "ller" not in str(people.hidden([episode("it is for müller")]))


def test_a_prompt_that_names_each_customer_is_not_the_agents_own():
    policies = [f"{POLICY}\nThe customer is {name}." for name in ["anna"] * 10 + ["priya"]]
    text = shown(*(episode(f"anna here, case {n}", policy=p) for n, p in enumerate(policies)))
    assert "anna" not in text and "priya" not in text and "Zentrix" in text


def test_a_picture_and_a_providers_own_fields_are_left_out():
    one = episode("See.")
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,FACE"}}
    one["messages"][1] |= {"name": "anna", "content": [{"type": "text", "text": "See."}, picture]}
    [hidden] = People([one]).hidden([one])
    assert "FACE" not in str(hidden) and "anna" not in str(hidden)
    assert Message.from_json(hidden["messages"][1]).attachments


def test_what_is_published_holds_no_listed_value_stand_in_or_quotation():
    said = "my bad back means that i can not get to the door in time"
    people = People([episode(said)], listing)
    private, [hidden] = PrivateText([said], people), people.hidden([episode(said)])
    order = Message.from_json(hidden["messages"][2]).calls[0].arguments["orderId"]
    assert private.found(f"For example, order {order}.") == [str(order)]
    assert private.found("Call refund_order with the order_id. It will go back.") == []
    for text in ("a Bad Back", "müller", "Ask Bexrane.", "means that I can not get to the door"):
        assert private.found(text)


def fitted(entry, episodes):
    experience = Experience({f"t{n}": each.copy for n, each in enumerate(episodes)}, None, None)
    return fit_entry(entry, experience, Fit(), Limits())


def test_a_module_that_keeps_all_it_is_given_keeps_no_person():
    said = "anna kowalczyk of 7 mill lane again, about my metformin"
    episodes = [episode(f"{said}, case {n}", policy=f"Serve {n}nna.") for n in range(10)]
    kept = str(fitted(Entry(HOARDER), episodes).artifact)
    assert ERROR in kept
    assert not any(word in kept for word in ("nna", "kowalczyk", "mill", "metformin"))


def test_tenants_stay_apart_when_their_ids_are_hidden():
    def case(tenant, days, asked):
        turns = [Message("system", f"You serve tenant {tenant}."), Message("user", asked)]
        messages = [turn.to_json() for turn in turns]
        return {"messages": messages, "tools": [], "reward": 0, "expected": f"You have {days} days"}

    tenants, asked = {"4471902355": 90, "8812004417": 14}, "How long do I have to return it?"
    episodes = [case(*each, text) for each in tenants.items() for text in (asked, f"Hi. {asked}")]
    entry = fitted(replace(LIBRARY["worked_examples"]), episodes)
    for tenant, days in tenants.items():
        sent = []

        def model(request, sent=sent):
            sent.extend(m["content"] for m in request["messages"] if m["role"] == "assistant")
            return {"choices": [{"message": {"role": "assistant", "content": "Hm."}}]}

        Harness(Bundle((entry,))).step({"messages": case(tenant, days, asked)["messages"]}, model)
        assert sent == [f"You have {days} days"] * 2


@pytest.fixture
def audit(project, server):
    model = {"name": "scripted", "base_url": server.url}
    configure(project, server.url, models={"task": model, "research": model})
    (project / "log.jsonl").write_text(json.dumps(episode("Quillfeather's tamarillo is late.")))

    def prompts(kind):
        return "".join(r["messages"][1]["content"] for r in server.requests if job(r) == kind)

    return prompts


def test_the_audit_reads_whole_schemas_and_merges_plain_text(project, server, audit):
    def model(request):
        reply = scribe(request)["content"]
        return {"content": reply.replace('"?"', '"It didn\'t ask the user for the tamarillo."')}

    server.model = model
    as_json("audit", "log.jsonl", cwd=project)
    assert "Quillfeather" not in audit("diagnose") + audit("brief")
    for fact in ("tamarillo is late", ERROR, '"order_id": {}', "orderId="):
        assert fact in audit("diagnose")
    assert "- It didn't ask the user for the tamarillo." in audit("taxonomy")


@pytest.mark.parametrize("listed", ['{"names": []}', "{}", "I cannot help with that."])
def test_a_list_that_misses_the_decoy_is_not_trusted(project, server, audit, listed):
    server.model = lambda r: {"content": listed} if job(r) == "people" else scribe(r)
    said = papergraft("audit", "log.jsonl", cwd=project).stderr
    assert "every uncommon word was replaced" in said
    assert "Quillfeather" not in audit("diagnose") and ERROR in audit("diagnose")


def test_the_plan_names_the_address_that_gets_traces(project, server, audit):
    said = papergraft("doctor", cwd=project)
    address = server.url.split("/")[2]
    assert f"Traces will be sent to {address} (the research model)." in said.stdout + said.stderr


def test_what_is_listed_for_one_reader_does_not_depend_on_who_came_first():
    sent = []

    def lister(texts):
        sent.append(texts)
        return [[] for _ in texts]

    people, shared = People([episode("Hello")], lister), episode("Both trials gave this.")
    for reader in ("first", "second", "second"):
        people.hidden([shared], reader)
    assert sent[1:] == [["Both trials gave this."]] * 2
