"""What providers really do: limits, odd bills, slow replies, one bad task, and quirks."""

import json
import re
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler

import pytest

from papergraft.apis.inner import LOOKUP, RequestRefused
from papergraft.config import ModelConfig
from papergraft.errors import BudgetReached, InputError, OutageError
from papergraft.gateway import hosted
from papergraft.gateway.gateway import Gateway
from papergraft.gateway.writer import Writer
from papergraft.harness import Call, Message, Tool
from papergraft.helpers.workers import in_parallel
from papergraft.project import Project
from support.projects import as_json, configure, module, papergraft, play
from support.provider import Provider, reply
from support.server import Loopback, completion

ASK = {"messages": [{"role": "user", "content": "parcel 3"}], "max_tokens": 10}


def refusal(message, status=400):
    return status, {}, {"error": {"message": message}}


def failing(server, decide):
    """Answers with whatever `decide` gives for a request, if anything."""
    server.fault = lambda number: decide(server.requests[number - 1])


def model_at(url, key=None, **settings):
    return closing(hosted.HostedModel(ModelConfig(name="m", base_url=url, **settings), url, key))


def gateway(project, url, budget=None, **model):
    configure(project, url, model=model, budget=budget or {})
    opened = Project.open(project)
    return closing(Gateway(opened, opened.ledger.begin_sweep("same", "base").id))


@pytest.mark.parametrize("words", ["You have reached your specified API usage limits", "Nope."])
def test_a_refusal_of_everything_is_an_outage_and_no_score(project, server, words):
    truth = as_json("evaluate", "--split", "evolve", cwd=project)["reward"]
    configure(project, server.url, seed=1)
    start = len(server.requests)
    server.fault = lambda number: number > start + 6 and refusal(words)
    assert words in papergraft("evaluate", "--split", "evolve", cwd=project, code=1).stderr
    server.fault = lambda _: None
    again = as_json("evaluate", "--split", "evolve", cwd=project)
    assert (again["reward"], again["crashed"]) == (truth, 0)


@pytest.mark.parametrize(
    "answer",
    [
        refusal("Oops.", 500),
        refusal("Flagged by moderation.", 403),
        refusal("No.", 403),
        (200, {}, {"id": "x"}),
    ],
)
@pytest.mark.parametrize("parcel", [100, 101], ids=["first", "later"])
def test_a_task_that_always_fails_does_so_alone(project, server, answer, parcel):
    configure(project, server.url, workers=1)
    server.model = lambda _: {"content": "No."}
    failing(server, lambda request: f"parcel {parcel}" in str(request) and answer)
    statuses = [result.status for result, _ in play(project, tasks=3)]
    assert statuses == ["crashed" if n == parcel else "failed" for n in (100, 101, 102)]


@pytest.mark.parametrize("period", [2, 3, 4])
def test_a_server_that_fails_often_never_gives_a_zero(project, server, period):
    configure(project, server.url, workers=1)
    server.fault = lambda number: number % period != 1 and refusal("Oops.", 500)
    with suppress(OutageError):
        play(project, tasks=3)
    server.fault = lambda _: None
    assert "crashed" not in [result.status for result, _ in play(project, tasks=3)]


def test_a_task_that_is_always_too_slow_is_unscored(project, server):
    configure(project, server.url, workers=1, model={"timeout_seconds": 1})
    failing(server, lambda request: "parcel 101" in str(request) and time.sleep(3))
    assert [r.status for r, _ in play(project, tasks=3)] == ["failed", "unscored", "solved"]


@pytest.mark.parametrize("part", ["headers", "body"])
def test_a_reply_that_trickles_ends_at_the_timeout(part):
    done = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + (b"\r\n" if part == "body" else b"Slow:"))
            while not done.wait(0.1):
                self.wfile.write(b" ")

    with (
        closing(Loopback(Handler)) as slow,
        model_at(slow.url, timeout_seconds=0.5, retries=0) as model,
        pytest.raises(OutageError, match=r"timeout_seconds = 0\.5"),
    ):
        model.complete(ASK)
    done.set()


def test_a_slow_reply_is_tried_once_more_and_both_tries_count(project, server):
    server.fault = lambda _: time.sleep(2)
    slow = gateway(project, server.url, {"tokens": 9000}, timeout_seconds=0.5, retries=4)
    with slow as opened, pytest.raises(OutageError, match="raise timeout_seconds") as outage:
        opened.conversation("task", "scope").complete(ASK)
    ledger = Project.open(project).ledger
    assert (len(server.requests), ledger.spend().calls, "base_url" in str(outage.value)) == (
        2,
        2,
        False,
    )
    assert ledger.metered(1)[0] > 1200


@pytest.mark.parametrize(
    ("usage", "billed", "hangs_up"),
    [
        ({"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 105}, 105, False),
        ({"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 2500}, 2500, False),
        ({"prompt_tokens": 9}, 19, False),
        ({"prompt_tokens": 600, "completion_tokens": 10}, 610, True),
    ],
)
def test_the_cap_holds_whatever_is_billed(project, server, usage, billed, hangs_up):
    def answer(number):
        if hangs_up and number % 3:
            time.sleep(1)
        return 200, {}, {**completion({"content": "Hi."}), "usage": usage}

    server.fault = answer
    with (
        gateway(
            project, server.url, {"tokens": 9000}, timeout_seconds=0.3 if hangs_up else 9
        ) as opened,
        pytest.raises(BudgetReached),
    ):
        for _ in range(999):
            try:
                answered = opened.uncached("task", ASK)
            except OutageError:
                assert hangs_up
    assert 0 < len(server.requests) * billed <= 9000
    assert "total_tokens" not in usage or answered.output_tokens == billed - 9
    assert "completion_tokens" in usage or len(server.requests) < 15


def mistral(request):
    ids = [call["id"] for turn in request["messages"] for call in turn.get("tool_calls", ())]
    is_bad = not all(re.fullmatch("[A-Za-z0-9]{9}", each) for each in ids)
    said = f"Tool call id was {ids[0]} but must be a-z, A-Z, 0-9, with a length of 9."
    return is_bad and refusal(said)


@pytest.mark.parametrize(
    "decide",
    [
        lambda r: "temperature" in r and refusal("Unsupported parameter: 'temperature'."),
        lambda r: "temperature" in r and refusal("`temperature` is deprecated for this model."),
        lambda r: "'strict': True" in str(r) and refusal("Invalid schema for function 'f': No."),
        mistral,
    ],
)
def test_a_quirk_is_learned_once(server, decide):
    turns = [Message("user", "parcel 3"), Message("assistant", "", (Call("f", {}, "ex0_0"),))]
    turns += [Message("tool", "ok", call_id="ex0_0"), Message("user", "parcel 6")]
    tool = {"type": "function", "function": {**Tool("f").to_json()["function"], "strict": True}}
    request = {"messages": [turn.to_json() for turn in turns], "tools": [tool], "temperature": 0.7}
    failing(server, decide)
    with model_at(server.url) as model:
        model.complete(request), model.complete(request)
    assert len(server.requests) == 3
    asked, answered = server.requests[-1]["messages"][1:3]
    assert asked["tool_calls"][0]["id"] == answered["tool_call_id"]


@pytest.mark.parametrize(
    "said",
    [
        "Bad request.",
        "Unexpected role 'user' after role 'tool'",
        "temperature: only numbers are supported, and both schemas have extra fields",
    ],
)
def test_an_error_that_names_no_quirk_changes_nothing(server, said):
    turns = [Message("assistant", "", (Call("f", {}, "c"),)), Message("tool", "ok", call_id="c")]
    turns = [turn.to_json() for turn in [*turns, Message("user", "Go on.")]]
    server.fault = lambda _: refusal(said)
    with model_at(server.url) as model, pytest.raises(RequestRefused):
        model.complete({"messages": turns, "temperature": 1})
    assert server.requests == [{"model": "m", "messages": turns, "temperature": 1}]


def test_half_of_a_surrogate_pair_is_sent_as_it_came(server):
    turns = [{"role": "user", "content": "Cut \ud83d"}]
    with model_at(server.url) as model:
        model.complete({"messages": turns})
    assert server.requests[0]["messages"] == turns


def test_a_number_too_large_is_left_for_the_provider_to_judge(server):
    with model_at(server.url) as model:
        model.complete(ASK | json.loads('{"top_p": 1e999}'))
    assert server.requests[0]["top_p"] > 1


def test_streams_share_one_connection():
    with closing(Provider(strict=False)) as provider, model_at(provider.url) as model:
        sockets = set()
        delivery = hosted.Delivery(listen=lambda *_: sockets.add(delivery.connection._socket))
        model.complete(ASK, delivery), model.complete(ASK, delivery)
    assert len(sockets) == 1


@pytest.mark.parametrize("streams", [False, True])
def test_a_reply_that_fails_part_of_the_way_is_billed(project, streams):
    problem = {"code": "server_error", "message": "Oops."}
    failed = {"error": problem, "output": [], "usage": {"input_tokens": 7, "output_tokens": 3}}
    last = f"data: {json.dumps({'type': 'error', **problem})}\n\n".encode()
    with closing(Provider()) as provider:
        provider.fault = lambda _: not streams and (200, {}, failed)
        provider.before_event = lambda event: last if b"response.completed" in event else None
        with (
            gateway(project, provider.url, {"tokens": 9000}, api="responses", retries=0) as opened,
            pytest.raises(OutageError, match="Oops"),
        ):
            delivery = hosted.Delivery(listen=(lambda *_: None) if streams else None)
            opened.uncached("task", ASK, delivery=delivery)
    ledger = Project.open(project).ledger
    assert (ledger.spend().calls, ledger.spend().input_tokens) == (1, 0 if streams else 7)
    assert (ledger.metered(1)[0] > 600) == streams


def test_a_whole_stream_counts_though_its_connection_then_breaks():
    events = b"".join(reply("chat", {"model": "m"}, "Hi.")[1])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: 99999"
            self.wfile.write(head + b"\r\n\r\n" + events)

    with closing(Loopback(Handler)) as abrupt, model_at(abrupt.url, retries=0) as model:
        assert model.complete(ASK)["choices"][0]["message"]["content"] == "Hi."


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_redirect_is_not_followed(api):
    with closing(Provider()) as first, closing(Provider()) as second:
        first.fault = lambda _: (307, {"Location": f"{second.url}/responses"}, {})
        with model_at(first.url, "secret", api=api) as model, pytest.raises(OutageError):
            model.complete(ASK)
    assert (len(first.headers), second.headers) == (1, [])


@pytest.mark.parametrize(
    ("status", "raised"), [(401, OutageError), (402, OutageError), (501, RequestRefused)]
)
def test_a_count_of_tokens_tells_an_outage_from_a_missing_route(status, raised):
    with (
        closing(Provider()) as provider,
        model_at(provider.url, api="messages", retries=0) as model,
    ):
        provider.fault = lambda _: refusal("No.", status)
        with pytest.raises(raised):
            model.complete({LOOKUP: "/messages/count_tokens", **ASK})


def test_a_bad_value_teaches_nothing(server):
    failing(server, lambda r: r["temperature"] > 2 and refusal("temperature must be at most 2"))
    with model_at(server.url) as model:
        with pytest.raises(RequestRefused):
            model.complete(ASK | {"temperature": 9})
        model.complete(ASK | {"temperature": 0})
    assert [request["temperature"] for request in server.requests] == [9, 0]


def test_the_writers_limit_fits_the_room_that_is_left(project, server):
    model = {"name": "m", "base_url": server.url, "context_tokens": 32768}
    configure(project, server.url, models={"task": model, "research": model})
    server.model, opened = lambda _: {"content": "Hi"}, Project.open(project)
    with closing(Gateway(opened, 0)) as gateway:
        writer = Writer(gateway, opened.ledger, "research", opened.config.models.research)
        assert writer.reply([{"role": "user", "content": "abc " * 18_000}]) == {"text": "Hi"}
    [request] = server.requests
    assert 4000 < request["max_tokens"] <= 32768 - 18_000


def test_azures_address_and_header_work_and_the_environment_adds_nothing(monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer OTHER\nX-Team: OTHER")
    for name in ("ORG_ID", "PROJECT_ID", "API_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", "OTHER")
    with closing(Provider()) as provider:
        azure = {"api_key_env": "KEY", "headers": {"api-key": "{key}"}}
        for url, settings in [
            (f"{provider.url}/?api-version=7", azure),
            (provider.url, {}),
            (provider.url[:-3], {"api": "messages"}),
        ]:
            with model_at(url, "secret", **settings) as model:
                model.complete(ASK)
    azure, plain, anthropic = provider.headers
    assert (azure["path"], azure["api-key"]) == ("/v1/chat/completions?api-version=7", "secret")
    assert (azure.get("authorization"), plain["authorization"]) == (None, "Bearer secret")
    assert (anthropic["x-api-key"], anthropic["anthropic-version"]) == ("secret", "2023-06-01")
    assert "OTHER" not in json.dumps(provider.headers)


def test_a_header_that_could_split_a_request_is_refused(project, server):
    configure(project, server.url, model={"headers": {"a": "b\r\nc: d"}})
    with pytest.raises(InputError, match="headers"):
        Project.open(project)


def test_a_rate_limit_with_no_retry_after_is_outlasted_by_every_worker(server, monkeypatch):
    """The clock runs 50 times as fast, so a minute's window takes about a second."""
    real, started = time.monotonic, time.monotonic()
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: 50 * (real() - started))})
    monkeypatch.setattr(hosted, "time", clock)
    monkeypatch.setattr(
        hosted.Delivery, "wait", lambda _, seconds: time.sleep(max(0, seconds) / 50)
    )
    server.fault = lambda _: clock.monotonic() < 65 and refusal("Slow down.", 429)
    with model_at(server.url) as model:
        assert len(in_parallel("Asking", [ASK] * 8, model.complete, 8)) == 8
        assert len(server.requests) <= 8 * hosted.MOST_SENDS
        server.fault = lambda _: refusal("Slow down.", 429)
        with pytest.raises(OutageError, match="429"):
            model.complete(ASK)


def test_doctor_tries_tools_on_a_coding_agents_model(project, server):
    model = {"name": "m", "base_url": server.url}
    models = {"task": model, "coding": {**model, "name": "coder"}}
    configure(project, server.url, models=models, implement={"agent": {"command": ["true"]}})
    server.model = lambda _: {"content": "Hi."}
    failing(server, lambda r: r["model"] == "coder" and "tools" in r and refusal("No tools here."))
    checks = {check["name"]: check for check in as_json("doctor", cwd=project, code=1)["checks"]}
    assert "needs a model that takes tools" in checks["coding model"]["message"]


def test_a_step_that_cannot_stream_counts_as_held(project, server):
    server.fault = lambda _: time.sleep(0.05)
    [(plain, _)] = play(project)
    [(held, _)] = play(project, module())
    assert (plain.usage["live_steps"], plain.usage["held_seconds"]) == (2, 0)
    assert (held.usage["live_steps"], held.usage["held_seconds"]) == (0, held.usage["seconds"])
