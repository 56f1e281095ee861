"""Replayed tools give no other customer's result, and no stale one."""

import pytest

from papergraft.harness import Call, Message, Tool
from papergraft.sandbox.environments.plain.recorded import RecordedTools, Recordings, UnrecordedCall

LOOK, CANCEL = (Call(name, {"order_id": "#W4417"}) for name in ("get_order", "cancel_order"))
ACCOUNT = Call("get_my_account")


def log(task, said, *exchanges, system="You run a shop."):
    turns = [Message("system", system), Message("user", said)]
    for call, result in exchanges:
        turns.append(Message("assistant", calls=(Call(call.name, call.arguments, "c"),)))
        turns.append(Message("tool", result, call_id="c"))
    return {"id": task, "messages": [turn.to_json() for turn in turns]}


def replay(logs, *calls):
    """What the task "me" is told, up to the first call that has no result."""
    tools = RecordedTools([Tool(call.name).to_json() for call in calls], Recordings(logs))
    tools.set_up({"id": "me"}, "")
    told = []
    try:
        told.extend(map(tools.run, calls))
    except UnrecordedCall:
        told.append(None)
    return told


@pytest.mark.parametrize(
    "call",
    [
        ACCOUNT,
        Call("get_balance", {"account": "savings"}),
        Call("get_balance", {"account": 1}),
        Call("get_statement", {"year": 2024}),
        Call("add_to_cart", {"sku": "SKU1234"}),
        Call("get_order", {"order_id": "W441"}),
    ],
    ids=str,
)
def test_one_customers_result_is_never_given_to_another(call):
    said = "My 1 savings account in 2024, SKU1234 and W4417."
    logs = [log(task, said, (call, "Ann: $90")) for task in ("ann", "ann again")]
    assert replay([*logs, log("me", said)], call) == [None]


def test_a_result_is_borrowed_only_for_this_users_own_record_as_it_now_is():
    me, earlier = log("me", "Where is W4417?"), log("a", "W4417", (LOOK, "active"))
    assert replay([me, earlier], LOOK) == ["active"]
    assert replay([log("me", "Where is my order?"), earlier], LOOK) == [None]
    assert replay([log("me", "Where is W4417?", system="You serve Bob."), earlier], LOOK) == [None]
    assert replay([me, earlier, log("b", "W4417", (LOOK, "sent"))], LOOK) == [None]
    assert replay([me, earlier, log("b", "W4417", (CANCEL, "ok"))], LOOK) == [None]
    signed_in = [
        log("me", "W4417", (ACCOUNT, "Bob")),
        log("a", "", (ACCOUNT, "Ann"), (LOOK, "active")),
    ]
    assert replay(signed_in, LOOK) == [None]


@pytest.mark.parametrize(
    ("calls", "told"),
    [
        ([LOOK, CANCEL, LOOK], ["active", "ok", "cancelled"]),
        ([CANCEL, LOOK], ["ok", "cancelled"]),
        ([LOOK, LOOK], ["active", "active"]),
        ([CANCEL, CANCEL], ["ok", None]),
        ([ACCOUNT, CANCEL, ACCOUNT], ["$0", "ok", None]),
    ],
)
def test_a_result_holds_only_after_the_same_changes(calls, told):
    exchanges = [(ACCOUNT, "$0"), (LOOK, "active"), (CANCEL, "ok"), (LOOK, "cancelled")]
    assert replay([log("me", "Cancel W4417.", *exchanges)], *calls) == told


@pytest.mark.parametrize("name", ["check_out", "find_and_cancel", "stornieren", "get_refund"])
def test_a_change_is_not_taken_for_a_look_up(name):
    change = Call(name)
    logs = [log("me", "", (LOOK, "active"), (change, "ok"), (LOOK, "closed"))]
    assert replay(logs, change, LOOK) == ["ok", "closed"]


def test_a_refused_call_changes_nothing_and_polling_keeps_its_order():
    logs = [log("me", "", (CANCEL, "Error: locked"), (LOOK, "queued"), (LOOK, "packed"))]
    assert replay(logs, LOOK, LOOK) == ["queued", "packed"]
