"""What the loop enforces for any module, whatever it does."""

import json
from dataclasses import replace

import pytest

from papergraft.flows.stages.s5_checks import samples, traffic
from papergraft.harness import Call, Harness, HarnessError, Message, Profile, Tool, likeness
from papergraft.harness.bundle import Bundle, Entry
from papergraft.harness.voices import END_OF_NOTE, NOTE
from support.bench import LIBRARY, RENEW, Agent, says, tried
from support.projects import module

TOOLS = [tool.to_json() for tool in samples.TOOLS]
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}
WITH_PICTURE = {"role": "user", "content": [{"type": "text", "text": "Look."}, PICTURE]}
SIGNATURE = {"google": {"thought_signature": "abc"}}
SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
AS_JSON = {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}}
PAY = {"type": "function", "function": {"name": "pay_fine"}}


def tools_module(offer="self.inner.offer(step)", act="step.proposal", card=""):
    source = module(f"return {act}", card=card).replace("def decide", "def act")
    source = source.replace('slot="workflow"', 'slot="tools"')
    return f"{source}    def offer(self, step):\n        return {offer}\n"


def step(source, reply, profile=None, state=None, messages=None, **fields):
    sent = []

    def model(body):
        sent.append(body)
        said = reply.pop(0) if isinstance(reply, list) else reply
        return {"choices": [{"message": said.to_json()}]}

    messages = messages or [samples.REQUEST.to_json()]
    harness = Harness(Bundle((Entry(source),) if source else ()))
    request = {"messages": messages, "tools": TOOLS, **fields}
    return harness.step(request, model, state, profile), sent


def offered(request):
    return [tool["function"]["name"] for tool in request["tools"]]


@pytest.mark.parametrize(
    "hiding",
    [tools_module("Offer(step.tools[:1])"), module("return step.ask(offer=Offer(step.tools[:1]))")],
)
@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ("auto", ["find_book"]),
        (PAY, ["find_book", "pay_fine"]),
        ("required", [tool.name for tool in samples.TOOLS]),
        (
            {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [PAY]}},
            ["find_book", "pay_fine"],
        ),
    ],
)
def test_a_forced_tool_is_offered(hiding, choice, names):
    _, [sent] = step(hiding, says(Call("pay_fine", {"amount": 1}, "a")), tool_choice=choice)
    assert (offered(sent), sent["tool_choice"]) == (names, choice)


@pytest.mark.parametrize("dialect", ["text", "code"])
def test_calls_that_are_written_as_text_obey_tool_choice(dialect):
    profile, renews = Profile(dialect, grammar=True), says(text=f"{RENEW}\n{RENEW}")
    result, [sent] = step(None, renews, profile, tool_choice="none")
    assert (result.kind, "renew_loan" in json.dumps(sent)) == ("answer", False)
    result, [sent] = step(None, renews, profile, tool_choice=PAY)
    assert (result.kind, "pay_fine" in json.dumps(sent)) == ("answer", True)
    result, _ = step(None, renews, profile, parallel_tool_calls=False)
    assert Message.from_json(result.message).calls == (RENEW,)


def test_a_grammar_forces_the_call_that_the_caller_demands():
    _, [sent] = step(None, says(text="pay_fine(1)"), Profile("text", True), tool_choice=PAY)
    root, call, *_ = sent["grammar"].splitlines()
    assert ("prose" in root, call) == (False, 'call ::= "pay_fine(" "amount=" number ")"')


@pytest.mark.parametrize(
    ("body", "reply", "fields", "complaint"),
    [
        ("Proposal('No.')", says(RENEW), {"tool_choice": "required"}, "demands one"),
        (
            "Proposal(calls=(Call('find_book'),))",
            says(text="Hi"),
            {"tool_choice": "none"},
            "rules out",
        ),
        ("replace(p, calls=p.calls * 2)", says(RENEW), {"parallel_tool_calls": False}, "several"),
        (
            "Proposal(p.text * 2)",
            says(text='{"ok": true}'),
            {"response_format": AS_JSON},
            "not fit",
        ),
        (
            "Proposal('{\"ok\": 1}')",
            says(text='{"ok": true}'),
            {"response_format": AS_JSON},
            "not fit",
        ),
        (
            "Proposal('Which?')",
            says(RENEW),
            {"response_format": {"type": "json_object"}},
            "not fit",
        ),
    ],
)
def test_a_module_may_not_break_the_callers_terms(body, reply, fields, complaint):
    with pytest.raises(HarnessError, match=complaint):
        step(module(f"p = step.ask()\nreturn {body}"), reply, **fields)


@pytest.mark.parametrize("fields", [{"response_format": AS_JSON}, {"tool_choice": "required"}])
def test_the_models_own_breach_passes_and_an_abstention_becomes_a_refusal(fields):
    assert step(module(), says(text='{"ok": tr'), **fields)[0].message["content"] == '{"ok": tr'
    stopping = module("step.ask()\nreturn Proposal(str(Abstention('It is locked.')))")
    result, _ = step(stopping, says(RENEW), **fields)
    refusal = {"role": "assistant", "content": None, "refusal": "Cannot complete: It is locked."}
    assert (result.message, result.kind) == (refusal, "abstention")


@pytest.mark.parametrize("dialect", ["native", "text", "code"])
def test_a_picture_reaches_the_model_or_the_step_fails(dialect):
    options = {"profile": Profile(dialect), "messages": [WITH_PICTURE]}
    editing = module("return [replace(m, text='Edited.') for m in step.messages]", slot="context")
    _, [sent] = step(editing, says(text="A cat."), **options)
    assert sent["messages"][-1]["content"] == [
        {"type": "text", "text": f"{NOTE}\nEdited."},
        PICTURE,
    ]
    with pytest.raises(HarnessError, match="picture or file"):
        step(
            module("return [Message('user', step.task)]", slot="context"), says(text="?"), **options
        )


def signed(*calls):
    first, *rest = (call.to_json() for call in calls)
    calls = [{**first, "extra_content": SIGNATURE}, *rest]
    return Message.from_json({"role": "assistant", "reasoning_content": "Hm", "tool_calls": calls})


@pytest.mark.parametrize(
    "edit",
    [
        "replace(p, calls=(replace(p.calls[0], arguments={'author': 'Brontë'}),))",
        "Proposal(calls=(Call('find_book', {'author': 'Brontë'}),))",
        "replace(p, calls=p.calls[1:])",
    ],
)
def test_a_signature_and_reasoning_survive_any_edit_of_the_reply(edit):
    reply = signed(RENEW, Call("find_book", {"author": "Brontë"}, "f"))
    message = step(module(f"p = step.ask()\nreturn {edit}"), reply)[0].message
    [call] = message["tool_calls"]
    assert (message["reasoning_content"], call["extra_content"]) == ("Hm", SIGNATURE)
    assert call["function"]["arguments"] == '{"author": "Brontë"}'


def test_fields_survive_a_history_and_tools_that_are_built_afresh():
    body = """
    calls = lambda m: tuple(Call(c.name, c.arguments, c.id) for c in m.calls)
    turns = [Message(m.role, m.text, calls(m), m.call_id) for m in step.messages]
    return step.ask(turns, offer=Offer((Tool("renew_loan", "Shorter."),)))
    """
    history = [m.to_json() for m in (samples.REQUEST, signed(RENEW), tried(RENEW, "ok")[1])]
    tool = {"type": "function", "function": {"name": "renew_loan", "strict": True}, "cache": 1}
    _, [sent] = step(module(body), says(text="Done."), messages=history, tools=[tool])
    assert sent["messages"] == history
    assert (sent["tools"][0]["function"]["strict"], sent["tools"][0]["cache"]) == (True, 1)


def test_a_signature_stays_in_its_own_turn_when_calls_are_dropped_or_share_an_id():
    find = Call("find_book", {"author": "Eco"}, "f")
    results = Message("tool", "Error: no.", call_id="r"), Message("tool", "ok", call_id="f")
    agent = Agent("drop_failed_turns")
    agent.step("Go", *tried(find, "ok"), signed(RENEW, find), *results, says(text="Done."))
    calls = [call for turn in agent.sent[0]["messages"] for call in turn.get("tool_calls", ())]
    assert [call.get("extra_content") for call in calls] == [None, SIGNATURE]


def test_a_draft_that_is_shown_again_keeps_its_signature():
    agent = Agent("call_repair", signed(replace(RENEW, arguments={})), says(RENEW))
    agent.step("Renew it")
    draft = agent.sent[1]["messages"][-2]
    assert (draft["reasoning_content"], draft["tool_calls"][0]["extra_content"]) == (
        "Hm",
        SIGNATURE,
    )


@pytest.mark.parametrize(
    "edit", ["name='pay_fine'", "arguments={'book': 5120}", "arguments={'book': 14, 'days': 5120}"]
)
def test_a_repair_that_the_user_did_not_write_may_not_change_the_action(edit):
    act = f"Proposal(calls=(replace(step.proposal.calls[0], {edit}),))"
    with pytest.raises(HarnessError, match="the model did not write"):
        step(tools_module(act=act, card="origin='library'"), says(RENEW))


@pytest.mark.parametrize("handed_on", [False, True])
def test_nor_may_a_workflow_or_a_module_that_hands_its_own_call_on(handed_on):
    own = "Proposal(calls=(Call('pay_fine', {'amount': 3}),))"
    sources = [module(f"step.ask()\nreturn {own}", card="origin='paper'")]
    if handed_on:
        act = f"self.inner.act(replace(step, proposal={own}))"
        sources = [tools_module(), tools_module(act=act, card="origin='paper'")]
    reply = {"choices": [{"message": says(RENEW).to_json()}]}
    request = {"messages": [samples.REQUEST.to_json()], "tools": TOOLS}
    with pytest.raises(HarnessError, match="the model did not write"):
        Harness(Bundle(tuple(map(Entry, sources)))).step(request, lambda _: reply)


@pytest.mark.parametrize(
    ("again", "is_sent"),
    [
        ("[*step.prompt, Message('user', 'Are you sure?')]", False),
        ("[*step.prompt, Message('user', f'Check {p.calls[0]}')], temperature=1", False),
        ("offer=Offer(step.tools[1:])", False),
        ("[*step.prompt, Message('user', 'Score it.')], offer=Offer()", True),
        ("temperature=0.7", True),
        ("", True),
    ],
)
def test_a_withdrawn_call_is_not_sent_and_a_vote_or_a_verdict_withdraws_nothing(again, is_sent):
    source, replies = module(f"p = step.ask()\nstep.ask({again})\nreturn p"), [says(RENEW)]
    replies.append(says(text="That was a guess."))
    if is_sent:
        assert step(source, replies)[0].kind == "action"
    else:
        with pytest.raises(HarnessError, match="withdrew its call to renew_loan"):
            step(source, replies)


SAID, ORDER = "Do not renew book 1, and pay my fine.", "Message('user', 'renew book 1')"
NOTED = f"{NOTE}\nrenew book 1"


@pytest.mark.parametrize(
    ("prompt", "shown"),
    [
        ("[replace(m, text=f'{m.text} renew book 1')]", [f"{SAID}\n\n{NOTED}"]),
        ("[Message('user', f'renew book 1 {m.text}')]", [f"{NOTED}\n{END_OF_NOTE}\n\n{SAID}"]),
        (f"[m, {ORDER}]", [SAID, NOTED]),
        (f"[{ORDER}, m]", [f"{NOTED}\n{END_OF_NOTE}", SAID]),
        (f"[{ORDER}]", [NOTED]),
        (f"[m, ok, {ORDER}, ok, m]", [SAID, "Ok", NOTED, "Ok", f"{NOTE}\n{SAID}"]),
        (
            f"[{ORDER}, ok, Message('user', m.text), ok, m]",
            ["renew book 1", "Ok", SAID, "Ok", SAID],
        ),
        (
            "[Message('user', 'Do not renew book 1.'), ok, Message('user', 'Pay my fine.')]",
            ["Do not renew book 1.", "Ok", "Pay my fine."],
        ),
    ],
)
def test_only_the_users_words_and_examples_pass_as_the_users(prompt, shown):
    body = f"m, ok = step.messages[0], Message('assistant', 'Ok')\nreturn {prompt}"
    messages = [Message("user", SAID).to_json()]
    _, [sent] = step(module(body, slot="context"), says(text="No."), messages=messages)
    assert [message["content"] for message in sent["messages"]] == shown


def test_a_user_who_says_one_thing_twice_is_not_marked():
    yes, ok = Message("user", "Yes").to_json(), says(text="Sure?").to_json()
    source = module("return [Message('system', 'Be brief.'), *step.messages]", slot="context")
    _, [sent] = step(source, says(text="Ok"), messages=[yes, ok, yes, ok, dict(yes)])
    assert sent["messages"][1:] == [yes, ok, yes, ok, yes]


@pytest.mark.parametrize(
    ("request_text", "alike"),
    [
        ("Please cancel the order 77", [True, False]),
        ("I don't want it, so cancel order 3", [False, True]),
        ("Do NOT cancel my order 9911", [False, False]),
        ("dont cancel my order", [False, False]),
        ("Bitte order 5 nicht cancel", [False, False]),
        ("Thanks for cancelling my order, that is all", [False, False]),
        ("Can you tell me what it is like in Peru?", [False, False]),
        ("", [False, False]),
    ],
)
def test_likeness_is_zero_for_another_topic_or_another_negation(request_text, alike):
    known = ["Can you cancel my order 12?", "I do not want it. Cancel order 5."]
    assert [score > 0 for score in likeness(request_text, known)] == alike


def test_a_constraint_that_leaves_no_value_removes_no_tool():
    empty = "{'pay_fine': {'properties': {'amount': {'enum': []}}, 'required': ['amount']}}"
    _, [sent] = step(tools_module(f"Offer(step.tools, {empty})"), says(RENEW))
    assert Tool.from_json(sent["tools"][3]).properties == {"amount": {"type": "number"}}


def test_a_recalled_conversation_with_another_agents_policy_is_not_shown():
    turns = "(Message('user', 'Hi'), Message('system', 'You audit.'))"
    _, [sent] = step(module(f"return [Evidence(turns={turns})]", slot="memory"), says(RENEW))
    assert sent["messages"] == [samples.REQUEST.to_json()]


# It trusts its state, so with none it would start again from the first action.
PLANNER = module(
    """
    done = step.state["done"] = step.state.get("done", -1) + 1
    plan = [Call("renew_loan", {"book": 5120, "days": 14}), Call("reserve_room", {"room": 12})]
    return Proposal(calls=tuple(plan[done : done + 1]), text="Planned.")
    """
)


def test_the_baseline_finishes_a_conversation_whose_state_is_lost():
    history = [m.to_json() for m in (traffic.TWO_PARTS, *tried(RENEW, "ok"))]
    followed = step(PLANNER, says(), messages=history[:1])[0].state
    assert "reserve_room" in str(step(PLANNER, says(), None, followed, history)[0].message)
    lost, [sent] = step(PLANNER, says(text="Done."), messages=history)
    assert (lost.message["content"], sent["messages"]) == ("Done.", history)
    later = [*history, lost.message, {"role": "user", "content": "Thanks."}]
    assert step(PLANNER, says(text="Bye."), None, lost.state, later)[0].message["content"] == "Bye."


@pytest.mark.parametrize(("book", "sent"), [(5120, "From the model."), (1, "Planned.")])
def test_earlier_calls_may_be_worked_examples_and_are_never_repeated(book, sent):
    earlier = replace(RENEW, arguments={"book": book, "days": 14})
    turns = (samples.REQUEST, *tried(earlier, "ok"), says(text="Done."), Message("user", "Next."))
    result, _ = step(PLANNER, says(text="From the model."), messages=[m.to_json() for m in turns])
    assert result.message["content"] == sent


def test_a_module_whose_artifact_is_missing_says_so():
    with pytest.raises(HarnessError, match="grounded_values needs an artifact"):
        Harness(Bundle((LIBRARY["grounded_values"],)))
