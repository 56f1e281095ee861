import http.client
import json
import os
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import openai
import pytest

from papergraft.flows.candidates.library import library
from papergraft.harness import Call, Message
from support.projects import (
    REPOSITORY,
    alive,
    as_json,
    commit_harness,
    descendants,
    eventually,
    health,
    module,
    papergraft,
    proxying,
)
from support.server import completion

ASK = [{"role": "user", "content": "Send parcel 4."}]
TOOLS = [{"type": "function", "function": {"name": "send_parcel", "parameters": {}}}]
REMEMBERING = module(
    "step.state['heard'] = [*step.state.get('heard', []), step.task]\n"
    "self.kept = [*getattr(self, 'kept', []), step.task]\n"
    "step.ask()\n"
    "return Proposal(' '.join([*step.state['heard'], *self.kept[:-1]]))"
)
# It gives the model one part of a request at a time, and trusts its state to say which is next.
PARTS = module(
    """
    parts, start = step.task.split(", then "), step.state.get("start", 2)
    while True:
        part = step.state.get("part", 0)
        view = [*step.messages[:1], *step.messages[2:start], Message("user", parts[part])]
        proposal = step.ask([*view, *step.messages[start:]])
        if proposal.calls or part + 1 == len(parts):
            return proposal
        step.state.update(part=part + 1, start=(start := len(step.messages)))
    """
)


def client(proxy, key=None):
    return openai.OpenAI(base_url=proxy.url, api_key=key or proxy.token, max_retries=0)


def chat(caller, messages=ASK, **fields):
    return caller.chat.completions.create(model="clerk", messages=messages, **fields)


def connect(proxy):
    return http.client.HTTPConnection(urlsplit(proxy.url).netloc, timeout=30)


def post(proxy, body, **headers):
    connection = connect(proxy)
    headers = {"Authorization": f"Bearer {proxy.token}", **headers}
    connection.request("POST", "/v1/chat/completions", body, headers)
    reply = connection.getresponse()
    return reply.status, json.load(reply)


@pytest.mark.slow
@pytest.mark.parametrize("modules", [(), (module("step.ask()\nreturn step.ask()"),)])
def test_the_real_client_gets_parallel_calls_streams_usage_and_models(project, server, modules):
    calls = (Call("send_parcel", {"parcel": 4}, "a"), Call("send_parcel", {"to": "Zürich"}, "b"))
    server.model = lambda _: Message("assistant", "Two.", calls).to_json()
    commit_harness(project, *modules)
    with proxying(project) as proxy:
        caller = client(proxy)
        whole = chat(caller, tools=TOOLS, parallel_tool_calls=True, extra_body={"vendor": 1})
        options = {"tools": TOOLS, "stream_options": {"include_usage": True}}
        with caller.chat.completions.stream(model="clerk", messages=ASK, **options) as stream:
            streamed = stream.get_final_completion()
        assert [model.id for model in caller.models.list()] == ["clerk"]
    for response in (whole, streamed):
        message = Message.from_json(response.choices[0].message.model_dump())
        assert (message.text, message.calls) == ("Two.", calls)
        assert [call.id for call in message.calls] == ["a", "b"]
        assert response.usage.total_tokens == 110 * (1 + len(modules))
    expected = {"model": "clerk", "messages": ASK, "tools": TOOLS, "parallel_tool_calls": True}
    assert server.requests[0] == {**expected, "vendor": 1}
    assert proxy.token not in str(server.headers[0])


@pytest.mark.slow
def test_a_hundred_conversations_at_once_are_kept_apart(project, server):
    together = threading.Barrier(100, timeout=120)
    server.model = lambda _: {"content": f"{together.wait()}"}
    commit_harness(project, REMEMBERING)

    def converse(number):
        history = []
        for turn in "abc":
            history.append({"role": "user", "content": f"{number}{turn}"})
            history.append(chat(caller, history).choices[0].message.model_dump())
        return history[-1]["content"]

    with proxying(project) as proxy, ThreadPoolExecutor(100) as pool:
        caller = client(proxy)
        assert list(pool.map(converse, range(100))) == [f"{n}a {n}b {n}c" for n in range(100)]
        counts, sandboxes = health(proxy), descendants(proxy.pid)
    assert (counts["requests"], counts["fallbacks"], counts["state_misses"]) == (300, 0, 0)
    assert sandboxes and eventually(lambda: not any(map(alive, sandboxes)), 30)


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--no-sandbox",)])
def test_a_conversation_can_fork_but_not_pass_to_another_token(project, server, options):
    server.model = lambda _: {"content": "Hi."}
    commit_harness(project, REMEMBERING)
    with proxying(project, *options, env={"PAPERGRAFT_PROXY_TOKEN": "one, two"}) as proxy:

        def heard(key, *texts):
            roles = ("user", "assistant")
            history = [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]
            return chat(client(proxy, key), history).choices[0].message.content

        assert heard("one", "a") == "a"
        assert (heard("one", "a", "a", "b"), heard("one", "a", "a", "c")) == ("a b", "a c")
        assert heard("two", "a", "a", "d") == "d"
        assert (health(proxy)["state_misses"], proxy.token) == (1, None)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["raise KeyError('lost')", "import os; os._exit(3)"])
def test_a_failing_module_falls_back_and_is_logged_and_counted(project, server, fault):
    commit_harness(project, module(f"if '4' in step.task:\n    {fault}\nreturn Proposal('Fine.')"))
    with proxying(project) as proxy:
        assert chat(client(proxy)).choices[0].message.tool_calls[0].function.name == "sendparcel"
        other = chat(client(proxy), [{"role": "user", "content": "Hello."}])
        assert (other.choices[0].message.content, health(proxy)["fallbacks"]) == ("Fine.", 1)
    assert server.requests == [{"model": "clerk", "messages": ASK}]
    assert proxy.log.count("passed through") == 1


@pytest.mark.slow
def test_bad_requests_get_clear_errors_and_the_proxy_goes_on(project, server):
    with proxying(project) as proxy:
        with pytest.raises(openai.AuthenticationError):
            chat(client(proxy, "wrong"))
        with pytest.raises(openai.NotFoundError, match="straight to your provider"):
            client(proxy).embeddings.create(model="clerk", input="Hello.")
        assert post(proxy, None, **{"Content-Length": str(2**30)})[0] == 413
        assert post(proxy, (b" " * 2**20 for _ in range(33)))[0] == 413
        nested = '{"messages": [{"role": "user"}], "x": ' + "[" * 5000 + "]" * 5000 + "}"
        for body in ("{", "[]", '{"messages": [1]}', '{"messages": [{"role": 1}]}', nested):
            assert post(proxy, body)[0] == 400
        assert not server.requests
        assert chat(client(proxy)).usage.total_tokens == 110


@pytest.mark.slow
def test_an_outage_is_passed_on_without_the_upstreams_details(project, server):
    commit_harness(project, module())
    with proxying(project) as proxy:
        body = json.dumps({"model": "clerk", "messages": ASK})
        for upstream, ours in ((500, 502), (401, 502), (429, 429)):
            server.fault = lambda _, status=upstream: (status, {}, {"error": "PRIVATE"})
            status, said = post(proxy, body)
            assert (status, "PRIVATE" in str(said)) == (ours, False)
        server.fault = lambda _: (400, {}, {"error": {"code": "context_length_exceeded"}})
        assert post(proxy, body)[1]["error"]["code"] == "context_length_exceeded"
        server.fault = lambda _: None
        assert (post(proxy, body)[0], health(proxy)["upstream_errors"]) == (200, 3)


def test_a_client_that_leaves_costs_no_further_calls(project, server):
    asked, left = threading.Event(), threading.Event()

    def stall(number):
        asked.set()
        left.wait(30)

    server.fault = stall
    commit_harness(project, module("step.ask()\nreturn step.ask()"))
    with proxying(project, "--workers", "1") as proxy:
        headers = {"Authorization": f"Bearer {proxy.token}"}
        whole, half = connect(proxy), connect(proxy)
        whole.request("POST", "/v1/chat/completions", json.dumps({"messages": ASK}), headers)
        half.request("POST", "/v1/chat/completions", "{", {**headers, "Content-Length": "99"})
        assert asked.wait(30)
        whole.close(), half.close()
        eventually(lambda: health(proxy)["disconnects"] == 2)
        left.set()
        assert chat(client(proxy)).choices[0].message.tool_calls
    assert len(server.requests) == 1 + 2


@pytest.mark.slow
def test_audit_reads_the_log_as_conversations_even_when_it_is_rotated(project, tmp_path):
    logs = tmp_path / "logs"
    logs.mkdir()
    with proxying(project, "--log", logs / "now.jsonl") as proxy:
        for parcel in (4, 5, 6):
            history = [{"role": "user", "content": f"Send parcel {parcel}."}]
            history.append(chat(client(proxy), history, tools=TOOLS).choices[0].message)
            history.append({"role": "tool", "tool_call_id": "c1", "content": "ok"})
            (logs / "now.jsonl").rename(logs / f"old-{parcel}.jsonl")
            chat(client(proxy), history, tools=TOOLS)
    found = as_json("audit", logs, "-C", project)
    assert (found["episodes"], found["unscored_modes"]["unknown_tool"]) == (3, 2)
    assert "does not exist (2)" in papergraft("audit", logs, "-C", project).stdout
    assert os.stat(logs / "now.jsonl").st_mode & 0o077 == 0
    assert proxy.token not in (logs / "now.jsonl").read_text()


def test_it_refuses_to_start_on_a_taken_port_or_with_a_broken_harness(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = papergraft("proxy", "-C", project, "--port", taken.getsockname()[1], code=2)
    assert "Change --host or --port" in done.stderr
    commit_harness(project, module(top="1 / 0"))
    assert "did not load" in papergraft("proxy", "-C", project, "--port", 0, code=2).stderr


def test_the_documented_lines_load_a_merged_harness_in_process(project, server, monkeypatch):
    commit_harness(project, module("return Proposal(step.ask().text.upper())"))
    server.fault = lambda _: (200, {}, completion({"content": "Hi."}))
    monkeypatch.chdir(project)
    [code] = re.findall(
        r"```python\n(.*?)```", (REPOSITORY / "docs/guide/proxy.md").read_text(), re.S
    )
    names = {"client": openai.OpenAI(base_url=server.url, api_key="none"), "tools": TOOLS}
    exec(code, names := {**names, "messages": [*ASK]})
    assert names["messages"][-1]["content"] == "HI."


def parcels(request):
    """It sends each parcel of the latest request that it has not sent since, as a model would."""
    turns = [Message.from_json(message) for message in request["messages"]]
    asked = max(n for n, turn in enumerate(turns) if turn.role == "user")
    sent = [call.arguments["parcel"] for turn in turns[asked:] for call in turn.calls]
    left = [int(n) for n in re.findall(r"\d+", turns[asked].text) if int(n) not in sent]
    calls = (Call("send_parcel", {"parcel": left[0]}, f"c{len(turns)}"),) if left else ()
    return Message("assistant", "" if left else "Done.", calls).to_json()


def converse(proxies, first, policies):
    """The parcels that are sent, when each step has the next proxy and the next system prompt."""
    history, sent = [{"role": "user", "content": f"Send parcel {first}, then send parcel 99."}], []
    for proxy, policy in zip(proxies, policies, strict=False):
        messages = [{"role": "system", "content": policy}, *history]
        reply = chat(client(proxy), messages, tools=TOOLS).choices[0].message
        if not reply.tool_calls:
            return sent
        [call] = reply.tool_calls
        sent.append(json.loads(call.function.arguments)["parcel"])
        history += [reply, {"role": "tool", "tool_call_id": call.id, "content": "ok"}]
    raise AssertionError(f"It never ended: {sent}")


@pytest.mark.slow
@pytest.mark.parametrize("source", [library()["decompose"].source, PARTS], ids=["library", "old"])
def test_no_action_is_repeated_on_another_replica_or_with_a_new_system_prompt(
    project, server, tmp_path, source
):
    server.model, log = parcels, tmp_path / "traces.jsonl"
    commit_harness(project, source)
    with proxying(project, "--log", log) as one, proxying(project, "--log", log) as other:
        times = [f"It is 09:0{n}." for n in range(6)]
        assert converse([one] * 6, 1, times) == [1, 99]
        assert health(one)["state_misses"] == 0
        assert "Send parcel 1, then" not in str(server.requests)
        assert converse([one, one, *[other] * 4], 2, ["Hello."] * 6) == [2, 99]
        assert converse([one, other] * 3, 3, times) == [3, 99]
        assert (health(other)["state_misses"] > 0, health(other)["fallbacks"]) == (True, 0)
    assert as_json("audit", log, "-C", project)["episodes"] == 3


def test_conversations_that_differ_only_in_their_system_prompts_never_share_state(project, server):
    server.model = lambda _: {"content": "Hi."}
    body = "seen = step.state.setdefault('first', step.messages[0].text)\n"
    commit_harness(project, module(f"{body}return Proposal(seen if step.messages[2:] else 'Hi.')"))
    with proxying(project) as proxy:

        def reply(policy, *later):
            messages = [{"role": "system", "content": policy}, *ASK, *later]
            return chat(client(proxy), messages).choices[0].message.content

        later = {"role": "assistant", "content": reply("Ann")}, {"role": "user", "content": "Who?"}
        reply("Bo")
        assert [reply(name, *later) for name in ("Ann", "Bo", "Ann, later")] == [
            *("Ann", "Bo", "Ann, later")
        ]


def test_a_breach_is_a_counted_fallback_and_an_abstention_a_refusal(project, server):
    server.model = lambda _: {"content": '{"sent": true}'}
    said = "str(Abstention('It is lost.')) if '4' in step.task else 'Sent!'"
    commit_harness(project, module(f"step.ask()\nreturn Proposal({said})"))
    with proxying(project) as proxy:
        as_object = {"response_format": {"type": "json_object"}}
        stopped = chat(client(proxy), **as_object)
        other = chat(client(proxy), [{"role": "user", "content": "Send it."}], **as_object)
        assert (health(proxy)["fallbacks"], health(proxy)["abstentions"]) == (1, 1)
    assert stopped.choices[0].message.refusal == "Cannot complete: It is lost."
    assert other.choices[0].message.content == '{"sent": true}'
