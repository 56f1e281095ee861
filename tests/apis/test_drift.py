"""Everything in the SDKs' own types is either handled or passed on. A new kind fails here."""

import json
import types
import typing

import pytest
from anthropic.types import ContentBlock, StopReason
from anthropic.types import beta as anthropic_beta
from anthropic.types.shared import ErrorType
from openai.types.chat.chat_completion import Choice
from openai.types.chat.chat_completion_chunk import ChoiceDelta
from openai.types.responses import (
    ResponseError,
    ResponseOutputItem,
    ResponseOutputMessage,
    ResponseStatus,
    ResponseStreamEvent,
)
from openai.types.responses.response import IncompleteDetails
from pydantic import BaseModel

from papergraft.apis import APIS, chat, messages, responses
from papergraft.apis.inner import BROKEN, Notes
from papergraft.apis.reading_streams import READERS
from papergraft.apis.writing_streams import WRITERS, relayed
from papergraft.gateway.faults import CODES

ASKED = {"model": "m"}
HELLO = {"role": "user", "content": "Hello."}


def members(kind):
    """The classes in a union, or the values of a literal."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        return members(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return [each for inner in arguments for each in members(inner) if each is not type(None)]
    return list(arguments) if origin is typing.Literal else [kind]


def field(model, name):
    return model.model_fields[name].annotation


def sample(kind, is_full=False):
    """A JSON value of an SDK's type, with its required fields, or with all of them."""
    kind = members(kind)[0]
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        wanted = (n for n, each in kind.model_fields.items() if is_full or each.is_required())
        return {name: sample(field(kind, name)) for name in wanted}
    if typing.get_origin(kind) is list:
        return [sample(typing.get_args(kind)[0])]
    if isinstance(kind, str):
        return kind
    return {str: "{}", int: 1, float: 0.5, bool: False}.get(kind, {})


def by_type(*unions):
    found = [sample(kind) for union in unions for kind in members(union)]
    assert len(found) > 4
    return [pytest.param(each, id=each["type"]) for each in found]


def through_a_stream(api, body):
    reader = READERS[api]()
    for line in WRITERS[api](ASKED).finish(body).splitlines():
        if line.startswith(b"data: {"):
            reader.add(json.loads(line[5:]))
    return reader.body()


def ending(api, **body):
    return APIS[api].read_response(body)["choices"][0]["finish_reason"]


def test_every_stop_reason_and_error_code_has_a_meaning():
    reasons = {*members(StopReason), *members(anthropic_beta.BetaStopReason)}
    assert reasons - messages.ENDINGS.keys() == set()
    codes = {*members(field(ResponseError, "code")), *members(ErrorType)}
    assert codes - {code for group in CODES.values() for code in group} == set()


def test_every_ending_of_openais_has_a_meaning():
    # Only a request that passes the harness by can be in the background, or call `functions`.
    assert {
        status: ending("responses", output=[], status=status) for status in members(ResponseStatus)
    } == {
        **dict.fromkeys(("completed", "queued", "in_progress"), "stop"),
        **dict.fromkeys(("failed", "cancelled"), BROKEN),
        "incomplete": "length",
    }
    for reason in members(field(IncompleteDetails, "reason")):
        cut = {"status": "incomplete", "incomplete_details": {"reason": reason}}
        assert ending("responses", output=[], **cut) in ("length", "content_filter")
    known = {"stop", "length", "tool_calls", "content_filter", "function_call"}
    assert set(members(field(Choice, "finish_reason"))) == known
    assert set(members(field(ResponseOutputMessage, "phase"))) == {"commentary", "final_answer"}


@pytest.mark.parametrize("block", by_type(ContentBlock, anthropic_beta.BetaContentBlock))
def test_each_content_block_is_passed_on(block):
    body = messages.opening(ASKED) | {"content": [block], "stop_reason": "end_turn"}
    assert messages.write_response(messages.read_response(body), ASKED) == body
    assert through_a_stream("messages", body)["content"] == [block]
    turns = [HELLO, {"role": "assistant", "content": [block]}, HELLO]
    request = messages.read_request({**ASKED, "max_tokens": 9, "messages": turns})
    assert messages.write_request(request)["messages"] == turns


@pytest.mark.parametrize("item", by_type(ResponseOutputItem))
def test_each_output_item_is_passed_on(item):
    body = responses.opening(ASKED) | {"output": [item], "status": "completed"}
    assert responses.write_response(responses.read_response(body), ASKED) == body
    assert through_a_stream("responses", body)["output"] == [item]
    # In a history, it either survives modules, or makes the request pass the harness by.
    request = responses.read_request({**ASKED, "input": [HELLO, item]})
    assert Notes.of(request).unseen or responses.write_request(request)["input"] == [HELLO, item]


def test_each_event_of_responses_is_relayed_and_each_that_ends_a_stream_is_known():
    with_a_response = {}
    for kind in members(ResponseStreamEvent):
        event, reader = sample(kind), READERS["responses"]()
        reader.add(event)
        assert json.loads(relayed(responses, [event]).partition(b"data:")[2]) == event
        if "response" in event:
            with_a_response[event["type"].removeprefix("response.")] = reader.is_finished
    # The last event holds the whole reply, so no other can add to it. A failure is raised earlier.
    assert with_a_response == {
        **dict.fromkeys(("created", "queued", "in_progress", "failed"), False),
        **dict.fromkeys(("completed", "incomplete"), True),
    }


def test_each_event_of_messages_is_read():
    events = {sample(kind)["type"] for kind in members(anthropic_beta.BetaRawMessageStreamEvent)}
    parts = ("start", "delta", "stop")
    assert events == {f"{whole}_{part}" for whole in ("message", "content_block") for part in parts}
    for kind in members(anthropic_beta.BetaRawContentBlockDelta):
        delta, reader = sample(kind, is_full=True), READERS["messages"]()
        reader.add({"type": "content_block_start", "index": 0, "content_block": {}})
        reader.add({"type": "content_block_delta", "index": 0, "delta": delta})
        names = {"partial_json": "input", "citation": "citations"}
        expected = {names.get(name, name) for name in delta.keys() - {"type", "estimated_tokens"}}
        assert reader.body()["content"][0].keys() == expected


def test_each_field_of_a_chat_delta_reaches_the_message():
    delta, reader = sample(ChoiceDelta, is_full=True), READERS[chat.NAME]()
    reader.add({"choices": [{"delta": delta, "finish_reason": "stop"}]})
    assert reader.body()["choices"][0]["message"].keys() == delta.keys()
