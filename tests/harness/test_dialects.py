import pytest
from hypothesis import given
from hypothesis import strategies as st

from papergraft.harness import Call, Message, Offer, Profile, Tool
from papergraft.harness.dialects import Code, Native, Text
from papergraft.harness.text_calls import parse_calls, signature

PROPERTIES = {"parcel": {"type": "integer"}, "to": {"type": "string"}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["parcel", "to"]}
SEND = Tool("send", "Send it.", SCHEMA, examples=((Message("user", "An example"),),))
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text()
VALUES = st.recursive(SCALARS, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=5)
NAMES = st.sampled_from(["from", "class"]) | st.from_regex(r"[a-z_][a-z0-9_]{0,8}", fullmatch=True)


@given(st.dictionaries(NAMES, VALUES, max_size=4))
def test_any_call_survives_being_written_as_text(arguments):
    assert parse_calls(str(Call("send", arguments)), []) == (Call("send", arguments),)


@given(st.text(alphabet="f(),=\"'[]{}*\\\n\x00 1-a:.", max_size=40))
def test_any_reply_that_opens_like_a_call_gives_a_call_not_an_exception(rest):
    assert parse_calls(f"send({rest}", [SEND])[0].name == "send"


@pytest.mark.parametrize(
    "text",
    ["send(7, 'Oslo')", "send(7, to=Oslo)", 'Sure.\n```python\nsend(parcel=7,\n to="Oslo")\n```'],
)
def test_the_ways_that_models_write_a_call(text):
    assert parse_calls(text, [SEND]) == (Call("send", {"parcel": 7, "to": "Oslo"}),)


@pytest.mark.parametrize("mark", [": ", "?: ", "?="])
@given(st.dictionaries(NAMES, VALUES, max_size=4))
def test_a_call_may_copy_the_signatures_marks(mark, arguments):
    written = ", ".join(f"{name}{mark}{value!r}" for name, value in arguments.items())
    assert parse_calls(f"send({written})", []) == (Call("send", arguments),)


def test_a_colon_in_braces_or_quotes_names_no_argument():
    [call] = parse_calls('send(to: "at: 9", parcel: {size: 2, kind: "box"})', [SEND])
    assert call.arguments == {"to": "at: 9", "parcel": {"size": 2, "kind": "box"}}


@pytest.mark.parametrize(
    "text",
    ["send(parcel=12", "send(parcel=print(1))", "send(parcel=1e999)", "send(parcel: int, to: str)"],
)
def test_cut_or_computed_arguments_are_malformed(text):
    assert parse_calls(text, [SEND])[0].malformed is not None


def test_prose_that_mentions_a_call_is_an_answer():
    assert parse_calls("I used send(7) for you (twice).", [SEND]) == ()


def test_the_text_dialect_sends_no_tool_fields_and_alternating_roles():
    messages = [
        Message("system", "Policy"),
        Message("user", "Go"),
        Message("assistant", calls=(Call("send", {"parcel": 1}), Call("send", {"parcel": 2}))),
        Message("tool", "ok"),
        Message("tool", "ok"),
    ]
    sent = Text().encode({"tools": [], "tool_choice": "auto"}, messages, Offer((SEND,)), Profile())
    assert list(sent) == ["messages"]
    assert [m["role"] for m in sent["messages"]] == ["system", "user", "assistant", "user"]
    assert "send(parcel: int, to: str) - Send it." in sent["messages"][0]["content"]
    assert sent["messages"][2]["content"] == "send(parcel=1)\nsend(parcel=2)"


def test_a_signature_shows_nested_and_optional_arguments():
    box = {"properties": {"kg": {"type": "number", "description": "Net.", "minimum": 0}}}
    schema = {
        "allOf": [
            SCHEMA,
            {"properties": {"boxes": {"type": "array", "items": {"$ref": "#/$defs/b"}}}},
        ],
        "$defs": {"b": {"type": "object", **box}},
    }
    assert signature(Tool("send", "Send it.", schema)) == (
        'send(parcel: int, to: str, boxes?: list[{kg?: float}]) - Send it. kg: Net. {"minimum": 0}'
    )


def test_a_grammar_goes_only_to_a_server_that_takes_one():
    offer = Offer((SEND,), constraint={})
    assert '"send("' in Text().encode({}, [], offer, Profile(grammar=True))["grammar"]
    assert "grammar" not in Text().encode({}, [], offer, Profile(grammar=False))


def test_a_native_constraint_is_a_strict_schema_and_never_rules_a_tool_out():
    def offered(parcels):
        properties = {**PROPERTIES, "parcel": {"type": "integer", "enum": parcels}}
        offer = Offer((SEND,), {"send": {**SCHEMA, "properties": properties}})
        return Native().encode({"tool_choice": "auto"}, [], offer, Profile())

    [spec] = offered([7])["tools"]
    assert set(spec) == {"type", "function"}
    assert spec["function"]["strict"] is True
    assert spec["function"]["parameters"]["properties"]["parcel"]["enum"] == [7]
    assert offered([])["tools"][0]["function"]["parameters"]["properties"] == PROPERTIES


@pytest.mark.parametrize(
    ("reply", "calls"),
    [
        (
            "First:\n```python\nx = f(1)\n```\n```python\ny\n```",
            [Call("run", {"code": "x = f(1)"})],
        ),
        ("```py\nprint('cut short')", [Call("run", {"code": "print('cut short')"})]),
        ('```python\nlook_up(name="x")\n```', [Call("look_up", {"name": "x"})]),
        ("All done, I think.", []),
    ],
)
def test_the_code_dialect_takes_the_first_block_as_a_call(reply, calls):
    tools = [
        Tool(n, "", {"properties": {p: {}}}) for n, p in (("run", "code"), ("look_up", "name"))
    ]
    assert (
        list(Code().decode({"role": "assistant", "content": reply}, Offer(tuple(tools))).calls)
        == calls
    )
