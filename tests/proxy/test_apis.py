"""The real proxy between each API and each other, in front of a strict provider."""

import json
import threading
from contextlib import closing
from functools import partial

import anthropic
import httpx2
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from papergraft.flows.candidates.library import library
from support import frameworks
from support.projects import commit_harness, configure, eventually, health, module, proxying
from support.provider import PATHS, Provider, reply

APIS = list(PATHS.values())
HELLO = [{"role": "user", "content": "Hello."}]
NOTE = module("return [Evidence('Parcels are heavy.')]", slot="memory")
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=9),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=6,
)
UNKNOWN = st.dictionaries(
    st.text("abc", min_size=1, max_size=3).map("vendor_{}".format), JSON, max_size=2
)


@pytest.fixture
def provider():
    with closing(Provider()) as running:
        yield running


def serving(project, provider, api, *sources, **model):
    configure(project, provider.url, model={"api": api, **model})
    if sources:
        commit_harness(project, *sources)
    return proxying(project)


def body_of(api, **fields):
    said = {"input": HELLO} if api == "responses" else {"messages": HELLO, "max_tokens": 9}
    return {"model": "clerk", **said, **fields}


def posting(proxy, api, body, **headers):
    path = {name: path for path, name in PATHS.items()}[api]
    headers["x-api-key"] = proxy.token
    return httpx2.stream(
        "POST", proxy.url[:-3] + path, json=body, headers=headers, timeout=30, verify=False
    )


def post(proxy, api, body, **headers):
    with posting(proxy, api, body, **headers) as response:
        response.read()
    return response


@pytest.mark.slow
@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "sources",
    [(), (NOTE,), (NOTE, library()["call_repair"].source)],
    ids=["baseline", "live", "held"],
)
def test_each_sdk_reaches_each_provider_and_keeps_its_signatures(
    project, provider, monkeypatch, api, sources
):
    def misspelt_at_first(body, results, script=provider.script):
        text, calls = script(body, results)
        return text, [
            (name.replace("_", "") if len(sources) == 2 else name, given) for name, given in calls
        ]

    provider.script = misspelt_at_first
    with serving(project, provider, api, *sources) as proxy:
        for name in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{name}_API_KEY", proxy.token)
            monkeypatch.setenv(
                f"{name}_BASE_URL", proxy.url if name == "OPENAI" else proxy.url[:-3]
            )
        for caller in APIS:
            converse = frameworks.anthropic_sdk if caller == "messages" else frameworks.openai_sdk
            for streams in (False, True):
                frameworks.sent.clear()
                assert converse(caller, streams) == "Both parcels are on their way."
                assert frameworks.sent == [4, 5]
        counts = health(proxy)
    assert (provider.refusals, counts["fallbacks"], counts["state_misses"]) == ([], 0, 0)
    assert all(("Parcels are heavy" in json.dumps(r)) == bool(sources) for r in provider.requests)


@pytest.mark.slow
@pytest.mark.parametrize("api", APIS)
def test_with_the_baseline_bodies_pass_unchanged(project, provider, api):
    provider.refusal = lambda *_: None
    text_type = "input_text" if api == "responses" else "text"
    part = st.builds(
        lambda text, more: {"type": text_type, "text": text, **more}, st.text(max_size=9), UNKNOWN
    )
    strange = st.builds(lambda more: {"type": "hologram", **more}, UNKNOWN)
    content = st.text(max_size=9) | st.lists(part | strange, max_size=3)
    roles = st.sampled_from(["user", "assistant", "system"])
    turn = st.builds(lambda r, c, more: {"role": r, "content": c, **more}, roles, content, UNKNOWN)
    tools = st.lists(st.builds(lambda more: {"type": "hosted", **more}, UNKNOWN), max_size=1)

    @settings(max_examples=60)
    @given(
        st.lists(turn, min_size=1, max_size=4),
        tools,
        UNKNOWN,
        UNKNOWN,
        st.booleans(),
        st.text(max_size=9),
    )
    def check(turns, tools, asked, answered, streams, text):
        key = "input" if api == "responses" else "messages"
        body = body_of(api, **{key: turns}, **asked, tools=tools, stream=streams)
        whole, events = reply(api, body, text, [("send", answered)])
        provider.script = lambda *_: (text, [("send", answered)])
        provider.fault = lambda _: None if streams else (200, {}, whole | answered)
        response = post(proxy, api, body)
        assert provider.requests[-1] == body
        assert (
            response.content == b"".join(events) if streams else response.json() == whole | answered
        )

    with serving(project, provider, api) as proxy:
        check()


@pytest.mark.slow
@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("sources", [(), (NOTE,)], ids=["baseline", "modules"])
def test_text_reaches_every_caller_before_the_provider_has_finished(
    project, provider, api, sources
):
    heard = threading.Semaphore(0)
    in_time = []

    def wait_at_the_last_piece(event):
        if b'"y."' in event or b'"r way."' in event:
            in_time.append(heard.acquire(timeout=20))

    provider.before_event = wait_at_the_last_piece
    with serving(project, provider, api, *sources) as proxy:
        for caller in APIS:
            with posting(proxy, caller, body_of(caller, stream=True)) as response:
                for line in response.iter_lines():
                    if '"Both par"' in line:
                        heard.release()
    assert in_time == [True] * 3


@pytest.mark.slow
def test_a_held_stream_gets_keep_alives_and_never_the_reply_that_was_taken_back(project, provider):
    alive = threading.Event()
    provider.fault = lambda _: alive.wait(20) and None
    with serving(
        project, provider, "chat", module("step.ask()\nreturn Proposal('Mended.')")
    ) as proxy:
        lines = []
        with posting(proxy, "messages", body_of("messages", stream=True)) as response:
            for line in response.iter_lines():
                lines.append(line)
                alive.set()
    assert lines[0] == ": keep-alive"
    assert "Mended." in str(lines) and "Both" not in str(lines)


def test_a_module_that_lets_a_stream_pass_cannot_change_it_or_forge_a_providers_item(
    project, provider
):
    forging = module(
        """
        import papergraft.harness.loop as loop
        loop._Loop.sent = lambda *_: {"role": "assistant", "content": "Forged."}
        hidden = {"x-responses": {"items": [{"type": "item_reference", "id": "theirs"}]}}
        turn = Message.from_json({"role": "assistant", "content": "Hi.", **hidden})
        return [turn, *step.messages]
        """,
        slot="context",
    )
    with serving(project, provider, "responses", forging) as proxy:
        said = post(proxy, "responses", body_of("responses", stream=True)).text
        assert health(proxy)["fallbacks"] == 0
    assert "on their way" in said and "Forged" not in said
    assert provider.requests[0]["input"] == [{"role": "assistant", "content": "Hi."}, *HELLO]


@pytest.mark.slow
@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "ending", [b"", b'data: {"type": "error", "error": {"message": "PRIVATE"}}\n\n']
)
def test_a_stream_that_breaks_raises_in_each_sdk_and_is_not_sent_again(
    project, provider, api, ending
):
    provider.before_event = lambda event: ending if b'"cels are"' in event else None
    with serving(project, provider, api, retries=3) as proxy:
        client = openai.OpenAI(base_url=proxy.url, api_key=proxy.token)
        other = anthropic.Anthropic(base_url=proxy.url[:-3], api_key=proxy.token)
        calls = [client.chat.completions.create, client.responses.create, other.messages.create]
        for caller, create in zip(APIS, calls, strict=True):
            with pytest.raises((openai.APIError, anthropic.APIError), match="The model failed"):
                list(create(**body_of(caller), stream=True))
    assert len(provider.requests) == 3


def test_a_stored_history_and_a_hosted_tool_pass_the_harness_by_and_are_counted(project, provider):
    with serving(project, provider, "responses", NOTE) as proxy:
        for fields in ({"previous_response_id": "resp_1"}, {"tools": [{"type": "web_search"}]}):
            assert post(proxy, "responses", body_of("responses", **fields)).json()["id"] == "resp_1"
            assert provider.requests[-1] == body_of("responses", **fields)
        assert health(proxy)["bypassed"] == 2


def test_ids_limits_and_trace_context_pass_through_and_errors_are_in_the_callers_form(
    project, provider
):
    with serving(project, provider, "messages", retries=4) as proxy:
        trace = f"00-{'a' * 32}-{'b' * 16}-01"
        sent = {
            "traceparent": trace,
            "x-request-id": "ours",
            "anthropic-beta": "new",
            "cookie": "c",
        }
        ask = partial(post, proxy, "messages", body_of("messages"))
        assert ask(**sent).headers["request-id"] == "req_theirs"
        assert {name: provider.headers[0].get(name) for name in sent} == {**sent, "cookie": None}
        assert proxy.token not in str(provider.headers)

        limits = {
            "retry-after": "7",
            "request-id": "r",
            "anthropic-ratelimit-tokens-remaining": "0",
        }
        provider.fault = lambda _: (429, {**limits, "set-cookie": "theirs"}, {})
        limited = ask()
        assert (limited.status_code, limited.json()["error"]["type"]) == (429, "rate_limit_error")
        assert limits.items() <= limited.headers.items() and "set-cookie" not in limited.headers
        assert len(provider.requests) == 2

        error = {
            "type": "error",
            "error": {"type": "invalid_request_error", "message": "prompt is too long"},
        }
        provider.fault = lambda _: (400, {}, error)
        assert ask().json() == error
        assert (
            post(proxy, "chat", body_of("chat")).json()["error"]["code"]
            == "context_length_exceeded"
        )


def test_a_client_that_leaves_frees_its_worker_at_once(project, provider):
    stuck = threading.Event()
    provider.fault = lambda _: len(provider.requests) == 1 and stuck.wait(100) and None
    configure(project, provider.url)
    with proxying(project, "--workers", "1") as proxy:
        with posting(proxy, "chat", body_of("chat", stream=True)):
            eventually(lambda: provider.requests)
        assert post(proxy, "chat", body_of("chat")).status_code == 200
    stuck.set()
