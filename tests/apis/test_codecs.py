"""The three APIs' requests and replies, without a server."""

import json

import anthropic
import httpx2
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from papergraft.apis import APIS
from papergraft.apis.inner import VERBATIM, RequestRefused
from papergraft.apis.reading_streams import READERS
from papergraft.apis.writing_streams import WRITERS
from papergraft.config import ModelConfig
from papergraft.sandbox.episodes.traffic import Traffic
from support.provider import reply

SDK = openai.OpenAI(api_key="none", base_url="http://127.0.0.1")  # It only decodes.
PICTURE = "data:image/png;base64,AAAA"
MARK = {"cache_control": {"type": "ephemeral"}}
SCHEMA = {"type": "object", "properties": {"parcel": {"type": "integer"}}}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
MESSAGES = {
    "model": "m",
    "max_tokens": 9,
    "stop_sequences": ["END"],
    "metadata": {"user_id": "u"},
    "system": [{"type": "text", "text": "Be brief.", **MARK}],
    "tool_choice": {"type": "tool", "name": "send", "disable_parallel_tool_use": True},
    "tools": [{"name": "send", "description": "Sends.", "input_schema": SCHEMA, **MARK}],
    "messages": [
        {"role": "user", "content": "Go."},
        {
            "role": "assistant",
            "content": [
                THINKING,
                {"type": "tool_use", "id": "a", "name": "send", "input": {"parcel": 4}},
            ],
        },
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "a",
                    "is_error": True,
                    "content": [
                        {"type": "text", "text": "No such parcel."},
                        {
                            "type": "image",
                            "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
                        },
                    ],
                },
                {"type": "text", "text": "Why?", **MARK},
            ],
        },
    ],
}
RESPONSES = {
    "model": "m",
    "instructions": "Be brief.",
    "max_output_tokens": 9,
    "store": False,
    "include": ["reasoning.encrypted_content"],
    "reasoning": {"effort": "low", "summary": "auto"},
    "text": {"format": {"type": "json_schema", "name": "r", "schema": SCHEMA, "strict": True}},
    "tool_choice": {
        "type": "allowed_tools",
        "mode": "auto",
        "tools": [{"type": "function", "name": "send"}],
    },
    "tools": [{"type": "function", "name": "send", "parameters": SCHEMA, "strict": None}],
    "input": [
        {
            "type": "message",
            "role": "user",
            "content": [{"type": "input_image", "image_url": PICTURE, "detail": "low"}],
        },
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "e"},
        {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "send", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "ok", "status": "completed"},
    ],
}
BODIES = {"messages": MESSAGES, "responses": RESPONSES}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=6,
)


def read(caller, body, provider, **settings):
    model = ModelConfig(name="m", base_url="http://127.0.0.1", api=provider, **settings)
    return Traffic({"task": model}).read(APIS[caller], body, {})


def translated(caller, body, provider):
    return APIS[provider].write_request(read(caller, body, provider).request)


def places(value):
    """Every container within some JSON, with each of its keys."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("api", BODIES)
def test_a_request_that_modules_rebuild_has_lost_nothing(api):
    assert translated(api, BODIES[api], api) == BODIES[api]


@settings(max_examples=300)
@given(st.sampled_from(list(BODIES)), st.sampled_from(list(APIS)), st.integers(0), JSON)
def test_any_damaged_body_is_translated_or_refused(caller, provider, number, value):
    body = json.loads(json.dumps(BODIES[caller]))
    spots = list(places(body))
    container, key = spots[number % len(spots)]
    container[key] = value
    try:
        asked = read(caller, body, provider)
        written = asked.verbatim or APIS[provider].write_request(asked.request)
    except RequestRefused as refusal:
        assert str(refusal)
    else:
        assert written["model"] == "m"


def test_messages_become_a_chat_that_any_server_takes():
    body = translated("messages", MESSAGES, "chat")
    assert [turn["role"] for turn in body["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
        "user",
        "user",
    ]
    assert body["messages"][3]["content"] == "Error: \nNo such parcel."
    assert body["messages"][4]["content"] == [{"type": "image_url", "image_url": {"url": PICTURE}}]
    assert (body["stop"], body["parallel_tool_calls"]) == (["END"], False)
    assert body["tool_choice"] == {"type": "function", "function": {"name": "send"}}
    assert "x-" not in json.dumps(body) and "cache_control" not in json.dumps(body)


@pytest.mark.parametrize(
    ("caller", "fields", "provider", "name"),
    [
        ("responses", {"previous_response_id": "resp_1"}, "chat", "previous_response_id"),
        ("responses", {"tools": [{"type": "web_search"}]}, "chat", "web_search"),
        ("responses", {"input": [{"type": "item_reference", "id": "x"}]}, "chat", "item_reference"),
        ("responses", {"max_tool_calls": 2}, "chat", "max_tool_calls"),
        (
            "messages",
            {"thinking": {"type": "enabled", "budget_tokens": 2000}},
            "chat",
            "budget_tokens",
        ),
        ("messages", {"inference_geo": "eu"}, "chat", "inference_geo"),
        ("messages", {}, "responses", "stop"),
        ("chat", {"logit_bias": {"1": 5}}, "messages", "logit_bias"),
        ("chat", {"n": 2}, "responses", "n has"),
        ("chat", {"response_format": {"type": "json_object"}}, "messages", "response_format"),
    ],
)
def test_what_has_no_equivalent_is_refused_by_name(caller, fields, provider, name):
    body = BODIES.get(caller, {"messages": [{"role": "user", "content": "Hi."}]})
    with pytest.raises(RequestRefused, match=name):
        translated(caller, body | fields, provider)


def test_the_models_settings_replace_the_callers_in_either_spelling():
    for limit in ("max_tokens", "max_output_tokens"):
        asked = read("responses", RESPONSES | {"model": "x"}, "responses", request={limit: 5})
        sent = asked.outgoing(asked.request)
        assert sent[VERBATIM] == APIS["responses"].write_request(asked.request)
        assert sent[VERBATIM] == RESPONSES | {"max_output_tokens": 5}


def collected(api, data, size):
    reader = READERS[api]()
    chunks = (data[start : start + size] for start in range(0, len(data), size))
    events = openai.Stream(
        cast_to=object, response=httpx2.Response(200, content=chunks), client=SDK
    )
    texts = list(map(reader.add, events))
    assert reader.is_finished
    return "".join(texts), reader.body()


CALLS = st.lists(
    st.tuples(st.just("send"), st.dictionaries(st.text(max_size=4), JSON, max_size=2)), max_size=3
)


@given(st.sampled_from(list(APIS)), st.text(max_size=30), CALLS, st.integers(1, 200), st.booleans())
def test_a_stream_is_read_and_written_as_its_whole_reply(api, text, calls, size, windows):
    asked = {"model": "m", "stream_options": {"include_usage": True}}
    whole, written = reply(api, asked, text, calls)
    data = b"".join(written).replace(b"\n", b"\r\n" if windows else b"\n")
    assert collected(api, data, size) == (text, whole)
    assert collected(api, WRITERS[api](asked).finish(whole), size) == (text, whole)
    assert APIS[api].write_response(APIS[api].read_response(whole), asked) == whole


@pytest.mark.parametrize("provider", APIS)
def test_a_translated_reply_has_the_sdks_own_type_and_the_same_usage(provider):
    whole, _ = reply(provider, {"model": "m"}, "On it.", [("send", {"parcel": 4})])
    written = {
        api: APIS[api].write_response(APIS[provider].read_response(whole), {}) for api in APIS
    }
    chat = openai.types.chat.ChatCompletion.model_validate(written["chat"])
    response = openai.types.responses.Response.model_validate(written["responses"])
    message = anthropic.types.Message.model_validate(written["messages"])
    assert (chat.choices[0].finish_reason, message.stop_reason) == ("tool_calls", "tool_use")
    assert (chat.usage.prompt_tokens, chat.usage.prompt_tokens_details.cached_tokens) == (100, 60)
    assert (response.usage.input_tokens, response.output_text) == (100, "On it.")
    assert (message.usage.input_tokens, message.usage.cache_read_input_tokens) == (40, 60)


def test_arguments_that_do_not_parse_never_become_a_valid_call():
    whole, _ = reply("chat", {"model": "m"}, "", [("send", {})])
    whole["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = '{"parcel": 4'
    whole["choices"][0]["finish_reason"] = "length"
    message = APIS["messages"].write_response(whole, {})
    assert message["content"][-1]["input"] == {"INVALID_JSON": '{"parcel": 4'}
    assert message["stop_reason"] == "max_tokens"
    assert APIS["responses"].write_response(whole, {})["status"] == "incomplete"
