"""Replies, streams, errors and bills as particular providers really write them."""

import json
import sys
from contextlib import closing

import anthropic
import openai
import pytest
from starlette.datastructures import Headers

from papergraft.apis import APIS
from papergraft.apis.inner import LOOKUP, RequestRefused
from papergraft.apis.reading_streams import ChatReader
from papergraft.config import ModelConfig
from papergraft.gateway.faults import fault_for
from papergraft.gateway.hosted import HostedModel
from papergraft.gateway.meter import charged, worst_case
from papergraft.harness import Message
from papergraft.harness.bundle import Bundle, Entry
from papergraft.proxy.open_request import OpenRequest
from support.agents import make_agent_project
from support.projects import configure, module, play, proxying
from support.provider import Provider, error, reply
from support.serving import in_process

HELLO = [{"role": "user", "content": "Hello."}]
SEND = [("send_parcel", {"parcel": 4})]
EDITING = module(
    "proposal = step.ask()\n"
    "calls = tuple(replace(call, arguments={'parcel': 5}) for call in proposal.calls)\n"
    "return replace(proposal, text=proposal.text.upper(), calls=calls)"
)


@pytest.fixture
def provider():
    with closing(Provider()) as running:
        yield running


def body_of(api, turns=HELLO, **fields):
    said = {"input": turns} if api == "responses" else {"messages": turns, "max_tokens": 9}
    return {"model": "clerk", **said, **fields}


def message_of(api, body):
    return Message.from_json(APIS[api].read_response(body)["choices"][0]["message"])


def streaming(provider, *events):
    """The provider's next streams hold only these events."""
    written = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    provider.before_event = lambda _: written.encode()


def said(text, phase):
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": f"msg_{phase}", "type": "message", "role": "assistant", "status": "completed"}
    return {**item, "phase": phase, "content": [part]}


def test_commentary_is_no_part_of_the_answer(project, provider):
    output = [said("Let me see.", "commentary"), said("yes", "final_answer")]
    whole = reply("responses", body_of("responses"), "")[0] | {"output": output}
    provider.fault = lambda body: not body.get("stream") and (200, {}, whole)
    events = []
    for item in output:
        events.append({"type": "response.output_item.added", "item": {**item, "content": []}})
        events.append({"type": "response.output_text.delta", "delta": item["content"][0]["text"]})
    streaming(provider, *events, {"type": "response.completed", "response": whole})
    with in_process(project, provider, "responses") as served:
        for api in ("chat", "messages"):
            for streams in (False, True):
                assert (
                    message_of(api, served.post(api, body_of(api, stream=streams))[1]).text == "yes"
                )
        assert served.post("responses", body_of("responses"))[1]["output"] == output
        served.service.bundle = Bundle((Entry(EDITING),))
        edited = served.post("responses", body_of("responses"))[1]["output"]
    assert edited == [output[0], said("YES", "final_answer")]


@pytest.mark.parametrize("sources", [(), (EDITING,)], ids=["baseline", "edited"])
@pytest.mark.parametrize("reason", ["schema_enforcement_failed", "max_tokens", "server_timeout"])
def test_a_call_that_was_not_finished_never_looks_complete(project, provider, reason, sources):
    whole = reply("messages", body_of("messages"), "", SEND)[0] | {"stop_reason": reason}
    provider.fault = lambda _: (200, {}, whole)
    with in_process(project, provider, "messages") as served:
        served.service.bundle = Bundle(tuple(map(Entry, sources)))
        for api in APIS:
            status, body = served.post(api, body_of(api))
            if reason == "schema_enforcement_failed":
                assert status == 502 and "send_parcel" not in str(body)
            else:
                assert APIS[api].read_response(body)["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize("reason", ["insufficient_system_resource", "aborted", "model_length"])
def test_a_chat_reply_that_was_broken_off_is_billed_and_not_complete(project, provider, reason):
    whole = reply("chat", body_of("chat"), "", SEND)[0]
    whole["choices"][0]["finish_reason"] = reason
    provider.fault = lambda _: (200, {}, whole)
    with in_process(project, provider, "chat", retries=0) as served:
        status, body = served.post("messages", body_of("messages"))
        assert served.metrics.total("input_tokens") == 100
    expected = (200, "max_tokens") if reason == "model_length" else (502, None)
    assert (status, body.get("stop_reason")) == expected


def test_a_system_turn_that_sets_the_effort_is_not_lost(project, provider):
    effort = {"role": "system", "content": [], "output_config": {"effort": "low"}}
    provider.refusal = lambda *_: None  # It is a beta, so the SDK's plain types lack it.
    with in_process(project, provider, "messages") as served:
        served.service.bundle = Bundle((Entry(module("return step.ask(temperature=1)")),))
        for turn in (effort, {"role": "system", "output_config": {"effort": "low"}}):
            assert served.post("messages", body_of("messages", [turn, *HELLO]))[0] == 200
            sent = provider.requests[-1]
            assert (sent["temperature"], sent["messages"]) == (1, [effort, *HELLO])
        adding = {"role": "system", "content": [{"type": "tool_addition", "tool": {}}]}
        served.post("messages", body_of("messages", [*HELLO, adding]))
        assert served.metrics.total("bypassed") == 1
    with in_process(project, provider, "chat") as served:
        status, body = served.post("messages", body_of("messages", [effort, *HELLO]))
    assert status == 400 and "output_config has no equivalent" in str(body)


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_each_line_of_betas_goes_to_anthropic_and_to_no_other(project, provider, api):
    lines = Headers(raw=[(b"anthropic-beta", b"one"), (b"anthropic-beta", b"two")])
    with in_process(project, provider, api) as served:
        opened = OpenRequest("token", APIS["messages"], body_of("messages"), lines, print)
        assert served.service.answer(opened)[0] == 200
        unfit = {"anthropic-beta": "\u00e9"}
        assert served.post("messages", body_of("messages"), **unfit)[0] == 200
    sent = [headers.get("anthropic-beta") for headers in provider.headers]
    assert sent == ["one,two" if api == "messages" else None, None]


@pytest.mark.parametrize("blank", ["", " ", "\n\n", [{"type": "text", "text": "\n"}]])
@pytest.mark.parametrize("effort", ["none", "minimal"])
def test_blank_text_and_a_low_effort_suit_messages(project, provider, blank, effort):
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    turns = [*HELLO, {"role": "assistant", "content": blank, "tool_calls": [call]}]
    turns += [{"role": "tool", "tool_call_id": "a", "content": blank}]
    turns += [{"role": "user", "content": blank}]
    with in_process(project, provider, "messages") as served:
        assert served.post("chat", body_of("chat", turns, reasoning_effort=effort))[0] == 200
    assert provider.requests[0]["output_config"] == {"effort": "low"}


def test_a_system_message_goes_where_messages_takes_it(project, provider):
    roles = ("system", "user", "assistant", "developer", "system", "user")
    turns = [{"role": role, "content": f"{n}"} for n, role in enumerate(roles)]
    old_model = error("role 'system' is not supported on this model")
    provider.fault = lambda body: "'role': 'system'" in str(body) and old_model
    with in_process(project, provider, "messages") as served:
        assert served.post("chat", body_of("chat", turns))[0] == 200
    first, second = provider.requests
    assert not provider.refusal("messages", first, [])
    assert [turn["role"] for turn in first["messages"]] == ["user", "assistant", "user", "system"]
    assert [part["text"] for part in second["system"]] == ["0", "3", "4"]


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_an_output_schema_stays_enforced_wherever_it_can_be(project, provider, api):
    schema = {"type": "object", "properties": {"n": {}}, "additionalProperties": False}
    with in_process(project, provider, api) as served:
        for required in ([], ["n"]):
            form = {"type": "json_schema", "schema": {**schema, "required": required}}
            body = body_of("messages", output_config={"format": form})
            assert served.post("messages", body)[0] == 200
    assert ["'strict': True" in str(body) for body in provider.requests] == [True, False, True]


def chunks(*deltas):
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return [*events, {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}]


def test_mistrals_content_may_be_a_list_and_then_text(project, provider):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    pieces = ["", [thinking], [thinking, {"type": "text", "text": "It "}], "is ", "4."]
    streaming(provider, *chunks(*({"content": piece} for piece in pieces)))
    with in_process(project, provider, "chat") as served:
        for api in APIS:
            status, body = served.post(api, body_of(api, stream=True))
            assert (status, message_of(api, body).text, served.streamed) == (200, *["It is 4."] * 2)


def piece(name=None, arguments="", **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


@pytest.mark.parametrize(
    "fields", [{"id": ""}, {}, {"index": 0, "id": ""}, {"index": 0, "id": "0"}]
)
def test_two_calls_that_are_not_numbered_stay_two(project, provider, fields):
    deltas = [piece("count", '{"n": 1}', **fields), piece("count", '{"n":', **fields)]
    streaming(provider, *chunks(*deltas, piece(None, " 2}", **fields)))
    with in_process(project, provider, "chat") as served:
        for api in ("messages", "responses"):
            calls = message_of(api, served.post(api, body_of(api, stream=True))[1]).calls
            assert list(map(str, calls)) == ["count(n=1)", "count(n=2)"]
            assert all(call.id for call in calls)


def test_a_second_name_under_one_number_is_a_second_call():
    reader = ChatReader()
    pieces = [("count", "{}"), ("reset", ""), (None, '{"n": 2}')]
    for event in chunks(*(piece(*each, index=0, id="") for each in pieces)):
        reader.add(event)
    assert list(map(str, message_of("chat", reader.body()).calls)) == ["count()", "reset(n=2)"]


def test_a_name_that_is_repeated_in_each_piece_is_one_call():
    reader = ChatReader()
    for event in chunks(*(piece("count", text, index=0) for text in ('{"n"', ": 1}", ""))):
        reader.add(event)
    assert list(map(str, message_of("chat", reader.body()).calls)) == ["count(n=1)"]


@pytest.mark.parametrize(
    "name", ["rotate_api_key", "get-usage-limit", "set_context_length", "credit.balance"]
)
def test_an_error_that_names_a_tool_is_the_requests_own(name):
    said = f"Invalid schema for function '{name}': 'The API key or credit balance' is no object."
    body = {"error": {"message": said, "code": "bad_schema"}}
    body["error"]["input"] = "My API key is over the context length."
    fault = fault_for(400, json.dumps(body), {})
    assert (type(fault), fault.code) == (RequestRefused, "bad_schema")


@pytest.mark.parametrize(
    "words",
    [
        "API key not valid.",
        "Incorrect API key provided",
        "Your credit balance is too low.",
        "insufficient_quota",
    ],
)
def test_an_error_about_the_account_is_still_an_outage(words):
    assert fault_for(400, json.dumps([{"error": {"message": words}}]), {}).status == 402


@pytest.mark.parametrize("shape", ["failed", "flat", "nested"])
def test_a_bad_picture_in_a_stream_is_the_requests_own(project, provider, shape):
    problem = {"code": "invalid_image", "message": "Bad picture."}
    events = {
        "failed": {"type": "response.failed", "response": {"error": problem}},
        "flat": {"type": "error", **problem},
        "nested": {"type": "error", "error": problem},
    }
    streaming(provider, events[shape])
    with in_process(project, provider, "responses", retries=3) as served:
        status, body = served.post("responses", body_of("responses", stream=True))
    assert (status, body["error"]["code"], len(provider.requests)) == (400, "invalid_image", 1)


@pytest.mark.parametrize(
    "body",
    [
        [{"error": {"code": 400, "message": "The input token count (9) exceeds the maximum."}}],
        {"message": "Input is too long for requested model."},
        error("input length and `max_tokens` exceed context limit: 9 + 9 > 9")[2],
        {"error": {"code": "invalid_request", "message": "The maximum context length is 9."}},
        {"message": "The decoder prompt (length 9) is longer than the maximum model length of 8."},
        error("Please reduce the length of the messages or completion.")[2],
        error("Invalid request: Your request exceeded model token limit: 9")[2],
    ],
    ids=["gemini", "bedrock", "anthropic", "another code", "vllm", "groq", "moonshot"],
)
def test_each_wording_of_a_full_context_is_known(project, provider, body):
    provider.fault = lambda _: (400, {}, body)
    with in_process(project, provider, "chat") as served:
        assert served.post("chat", body_of("chat"))[1]["error"]["code"] == "context_length_exceeded"
        assert "prompt is too long" in str(served.post("messages", body_of("messages"))[1])


def test_an_overloaded_server_is_an_outage_whatever_it_says_of_the_context():
    assert fault_for(503, "No server with this context size is free.", {}).may_pass


def test_compaction_and_litellms_long_cache_writes_are_priced():
    model = ModelConfig(name="builtin", input_price=4)
    counts = {"input_tokens": 10, "output_tokens": 1}
    usage = {**counts, "iterations": [{"type": t, **counts} for t in ("compaction", "message")]}
    spend = charged(model, APIS["messages"].read_response({"content": [], "usage": usage})["usage"])
    assert (spend.input_tokens, spend.output_tokens) == (20, 2)
    details = {"cache_creation_token_details": {"ephemeral_1h_input_tokens": 10}}
    usage = {"cache_creation_input_tokens": 10, "prompt_tokens_details": details}
    assert charged(model, usage).cost == pytest.approx(80 / 1e6)


def test_reasoning_that_shows_only_in_the_total_is_counted(project, provider):
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 109}
    provider.fault = lambda body: (200, {}, reply("chat", body, "Hi.")[0] | {"usage": usage})
    with in_process(project, provider, "chat") as served:
        for api in ("responses", "messages"):
            assert served.post(api, body_of(api))[1]["usage"]["output_tokens"] == 100
        assert served.metrics.total("output_tokens") == 200


@pytest.mark.parametrize("prices", [{}, {"cache_write_price": 5}])
def test_cache_writes_are_priced_by_their_lifetimes(prices):
    model = ModelConfig(name="builtin", input_price=4, **prices)
    lifetimes = {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 10}
    anthropics = {"input_tokens": 1, "output_tokens": 0, "cache_creation": lifetimes}
    details = {"cache_write_tokens": 110, "cache_write_tokens_details": {"ttl_12h_tokens": 10}}
    openais = {"input_tokens": 111, "output_tokens": 0, "input_tokens_details": details}
    for api, usage, cost in (("messages", anthropics, 584), ("responses", openais, 604)):
        response = APIS[api].read_response({"content": [], "output": [], "usage": usage})
        spend = charged(model, response["usage"])
        assert (spend.input_tokens, spend.cost) == (111, pytest.approx(cost / 1e6))
    most = worst_case(model, {"max_tokens": 1, "cache_control": {"ttl": "1h"}})
    assert most.cost >= (most.tokens - 1) * 8 / 1e6


def test_the_proxy_passes_on_counts_and_a_models_details(project, provider):
    configure(project, provider.url, model={"api": "messages", "other_names": ["lab/small"]})
    with proxying(project) as proxy:
        claude = anthropic.Anthropic(base_url=proxy.url[:-3], api_key=proxy.token)
        other = openai.OpenAI(base_url=proxy.url, api_key=proxy.token)
        assert claude.messages.count_tokens(model="any", messages=HELLO).input_tokens == 42
        assert provider.requests == [{"model": "clerk", "messages": HELLO}]
        assert claude.models.retrieve("clerk").max_tokens == 64_000
        assert other.models.retrieve("lab/small").id == "lab/small"
        with pytest.raises(openai.BadRequestError, match="no equivalent"):
            other.responses.input_tokens.count(model="clerk", input="Hello.")
        with pytest.raises(openai.AuthenticationError):
            other.with_options(api_key="wrong").models.retrieve("clerk")
        provider.fault = lambda _: (404, {}, {})
        assert other.models.retrieve("clerk").owned_by == "papergraft"
        with pytest.raises(anthropic.NotFoundError):
            claude.messages.count_tokens(model="any", messages=HELLO)


def test_a_sandboxed_agent_gets_counts_and_details_for_nothing(tmp_path, provider):
    script = """
        asked = {"model": "clerk", "messages": [{"role": "user", "content": "Hello."}]}
        assert post(asked, "/messages/count_tokens") == {"input_tokens": 42}
        key = {"x-api-key": os.environ["OPENAI_API_KEY"]}
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/models/clerk", None, key)
        assert json.load(urllib.request.urlopen(request))["max_tokens"] == 64_000
        chat()
    """
    command, model = [sys.executable, "agent.py"], {"api": "messages"}
    [(result, _)] = play(make_agent_project(tmp_path, provider.url, command, script, model=model))
    assert (result.status, result.usage["calls"], result.usage["steps"]) == ("failed", 1, 1)


def test_no_request_can_choose_another_path_at_the_provider(provider):
    config = ModelConfig(name="m", base_url=provider.url)
    with closing(HostedModel(config, provider.url, "key")) as model:
        for path in ("/files", "/models/../files", f"{provider.url}/files"):
            with pytest.raises(RequestRefused):
                model.complete({"messages": HELLO, LOOKUP: path})
    assert not provider.headers


@pytest.mark.parametrize("streams", [False, True])
def test_a_refused_request_that_no_module_changed_is_not_sent_again(project, provider, streams):
    provider.fault = lambda _: error("No.")
    with in_process(project, provider, "chat") as served:
        served.service.bundle = Bundle((Entry(module("return []", slot="memory")),))
        assert served.post("chat", body_of("chat", stream=streams))[0] == 400
        assert (len(provider.requests), served.metrics.total("fallbacks")) == (1, 0)
