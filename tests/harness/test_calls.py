"""Checking calls against schemas, and never making one valid action out of another."""

import json
import re

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from papergraft.harness import Call, Tool, call_problems, converted
from papergraft.harness.schema import simplified, value_problems
from support.bench import LIBRARY, Agent, says

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
SEND = Tool(
    "send_mail",
    "Send mail.",
    {
        "properties": {
            "to": INTEGER,
            "code": STRING,
            "rate": {"type": "number"},
            "speed": {"enum": ["Next Day", "MW", "A+"]},
            "box": {"$ref": "#/$defs/box"},
            "gift": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        },
        "$defs": {"box": {"type": "object", "properties": {"sizes": {"items": INTEGER}}}},
    },
)


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ({"to": "7", "Rate": 2}, {"to": 7, "rate": 2}),
        ({"to": 7.0, "code": 12}, {"to": 7, "code": "12"}),
        ({"speed": "next_day", "gift": "true"}, {"speed": "Next Day", "gift": True}),
        ({"box": {"Sizes": ["1", 2]}}, {"box": {"sizes": [1, 2]}}),
        ({"box": '{"sizes": [1]}'}, {"box": {"sizes": [1]}}),
    ],
)
def test_spelling_and_types_are_converted(written, sent):
    assert str(converted(Call("SendMail", written), [SEND])) == str(Call("send_mail", sent))


@pytest.mark.parametrize(
    "arguments",
    [
        *({"to": text} for text in ("007", "$7", "7.5", "1,200", "seven", "null")),
        *({"speed": text} for text in ("mW", "A", "A-", "not next day")),
        {"to": 7.5},
        {"code": 3.10},
        {"rate": "0.12345678901234567890123"},
        {"to": 1, "TO": 2},
        {"from": 7},
    ],
)
def test_a_conversion_that_could_lose_something_is_not_made(arguments):
    assert str(converted(Call("send_mail", arguments), [SEND])) == str(Call("send_mail", arguments))


@pytest.mark.parametrize(
    "parameters",
    [
        {"allOf": [{"properties": {"a": INTEGER}}, {"properties": {"b": STRING}}]},
        {"$ref": "#/definitions/x", "definitions": {"x": {"properties": {"a": {}, "b": {}}}}},
        {"oneOf": [{"properties": {"a": STRING}}, {"properties": {"a": INTEGER, "b": STRING}}]},
        {"properties": {"a": INTEGER}, "patternProperties": {"^b": STRING}},
        {"properties": {"a": INTEGER}, "additionalProperties": {}},
        {"properties": {"a": {"type": "bignum"}, "b": {"$ref": "#"}}},
        {"$ref": "other.json"},
        {"type": "object"},
    ],
)
@pytest.mark.parametrize("name", ["call_repair", "schema_grammar", "grounded_values"])
def test_a_valid_call_under_any_schema_is_offered_and_sent_as_it_is(name, parameters):
    call = Call("do", {"a": 1, "b": "x"}, "c")
    agent = Agent(name, says(call), tools=(Tool("do", "Do it.", parameters),))
    assert agent.step("Do 1 x").calls == (call,)
    assert (len(agent.sent), agent.offered["do"]["parameters"]) == (1, parameters)


def test_nested_faults_are_named():
    assert call_problems(Call("send_mail", {"box": {"sizes": [1, "x"]}}), [SEND]) == [
        "box.sizes[1] must be of type integer"
    ]


def test_references_that_multiply_are_cut_off():
    defs = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 9} for n in range(40)}
    assert call_problems(Call("f"), [Tool("f", "", {"$ref": "#/$defs/d0", "$defs": defs})]) == []


KEYS = st.sampled_from("abc")
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 2, 1.5, "x", "2"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)
SCHEMAS = st.recursive(
    st.sampled_from([{}, INTEGER, STRING, {"type": ["number", "null"]}, {"enum": ["x", 2]}]),
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            "properties": st.dictionaries(KEYS, inner, max_size=2),
            "required": st.lists(KEYS, max_size=1),
            "additionalProperties": st.booleans(),
            "items": inner,
            **dict.fromkeys(("allOf", "anyOf"), st.lists(inner, min_size=1, max_size=2)),
        },
    ),
    max_leaves=5,
)


@given(SCHEMAS, st.lists(VALUES, min_size=5, max_size=5))
def test_no_value_that_a_full_validator_accepts_is_faulted(schema, values):
    for value in filter(jsonschema.Draft202012Validator(schema).is_valid, values):
        assert list(value_problems(value, simplified(schema))) == []


VERBS = st.sampled_from(["lock", "unlock", "Lock", "block", "enable", "disable"])
NAMES = st.builds(
    "{}{}account{}".format, VERBS, st.sampled_from(["_", ""]), st.sampled_from(["", "s"])
)
PARAMETERS = st.sampled_from(
    ["order_id", "orderId", "order_ids", "customer_id", "dry_run", "state"]
)
WRITTEN = st.sampled_from(
    [7788, "7788", "07788", "#7788", 120, 14, "active", "Inactive", True, 1.5]
)
KINDS = st.sampled_from([INTEGER, STRING, {"enum": ["active", "closed"]}, {"type": "boolean"}])


def meaning(call):
    """Its letters and digits, which no lossless conversion changes."""
    arguments = (f"{name}={json.dumps(value)}" for name, value in call.arguments.items())
    return re.sub(r'[_"]', "", " ".join([call.name, *arguments])).lower()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [n for n in LIBRARY if LIBRARY[n].card.slot in ("tools", "workflow")]
)
@given(
    st.dictionaries(NAMES, st.dictionaries(PARAMETERS, KINDS, max_size=2), min_size=1, max_size=2),
    st.builds(Call, NAMES, st.dictionaries(PARAMETERS, WRITTEN, max_size=2), st.just("c")),
)
def test_no_module_makes_one_valid_action_out_of_another(name, schemas, call):
    tools = [
        Tool(tool, "Act on an account.", {"properties": each, "required": [*each][:1]})
        for tool, each in schemas.items()
    ]
    agent = Agent(name, *[says(call)] * 6, tools=tools)
    for sent in agent.step("Lock account 7788, which is 14 days late.").calls:
        assert meaning(sent) == meaning(call)
