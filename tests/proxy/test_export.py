"""The exported package, around the real SDKs, beside the proxy that the sweep measured."""

import asyncio
import importlib
import json
import subprocess
import sys
from contextlib import closing

import anthropic
import openai
import pytest

from papergraft.flows.candidates.library import library
from support.projects import as_json, commit_harness, configure, module, papergraft
from support.provider import Provider

HINT = module('return (Message("system", "Think."), *self.inner.compose(step))', slot="context")
COUNTING = module(
    """
    step.state["steps"] = step.state.get("steps", 0) + 1
    return replace(self.inner.decide(step), text=f"Step {step.state['steps']}.")
    """
)
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def exported(project, tmp_path, monkeypatch):
    def export(*sources):
        if sources:
            commit_harness(project, *sources)
        papergraft("export", tmp_path / "app/shipped", "-C", project)
        return importlib.import_module("app.shipped").wrap

    monkeypatch.syspath_prepend(tmp_path)
    yield export
    for name in [name for name in sys.modules if name.partition(".")[0] == "app"]:
        del sys.modules[name]


def client_for(url, kind=openai.OpenAI):
    is_anthropic = "Anthropic" in kind.__name__
    return kind(
        base_url=url.removesuffix("/v1") if is_anthropic else url, api_key="k", max_retries=0
    )


def text_of(client, api, streams):
    """Awaitable for an async client."""
    create, asked = {
        "chat": lambda: (client.chat.completions.create, {"messages": HELLO}),
        "responses": lambda: (client.responses.create, {"input": "Hello"}),
        "messages": lambda: (client.messages.create, {"messages": HELLO, "max_tokens": 50}),
    }[api]()
    reply = create(model="clerk", stream=streams, **asked)

    async def awaited():
        done = await reply
        return str([event async for event in done] if streams else done)

    if asyncio.iscoroutine(reply):
        return asyncio.run(awaited())
    return str(list(reply) if streams else reply)


@pytest.mark.parametrize(("source", "wanted"), [(HINT, "Thought"), (COUNTING, "Step 1.")])
def test_every_client_api_and_stream_meets_the_modules(exported, source, wanted):
    wrap = exported(source)
    kinds = {
        "chat": (openai.OpenAI, openai.AsyncOpenAI),
        "responses": (openai.OpenAI, openai.AsyncOpenAI),
        "messages": (anthropic.Anthropic, anthropic.AsyncAnthropic),
    }
    reply = lambda *asked: ("Thought" if "Think." in str(provider.requests[-1]) else "Plain", [])  # noqa: E731
    with closing(Provider(reply)) as provider:
        for api, clients in kinds.items():
            for kind in clients:
                for streams in (False, True):
                    said = text_of(wrap(client_for(provider.url, kind)), api, streams)
                    assert wanted in said.replace("', ", ""), (api, kind, streams)


def test_state_follows_a_conversation_and_other_models_pass(exported, server):
    create = exported(COUNTING)(client_for(server.url)).chat.completions.create
    first = create(model="clerk", messages=HELLO).choices[0].message
    later = [*HELLO, {"role": "assistant", "content": first.content}, *HELLO]
    assert create(model="clerk", messages=later).choices[0].message.content == "Step 2."
    assert create(model="other", messages=HELLO).choices[0].message.content == "Finished."


def test_a_failing_module_falls_back_but_an_outage_reaches_the_caller(exported, server):
    body = 'return 1 / 0 if step.task == "Break" else self.inner.decide(step)'
    create = exported(module(body))(client_for(server.url)).chat.completions.create
    broken = [{"role": "user", "content": "Break"}]
    assert create(model="clerk", messages=broken).choices[0].message.content == "Finished."
    for status, error in ((429, openai.RateLimitError), (400, openai.BadRequestError)):
        server.fault, sent = (
            (lambda _, s=status: (s, {}, {"error": {"message": "No"}})),
            len(server.requests),
        )
        with pytest.raises(error, match="No"):
            create(model="clerk", messages=HELLO)
        assert len(server.requests) == sent + 1


def test_it_needs_only_the_standard_library_and_knows_when_it_is_stale(project, server, tmp_path):
    folder = tmp_path / "shipped"
    commit_harness(project, library()["call_repair"].source, library()["recent_window"].source)
    papergraft("export", folder, "-C", project)
    assert sum(file.stat().st_size for file in folder.rglob("*.*")) < 300_000
    script = "from shipped import wrap; t = wrap.__self__._roles['task']; t.load(t.modules)"
    script += "; print(len(t.modules.entries))"
    bare = [sys.executable, "-S", "-B", "-c", script]
    assert json.loads(subprocess.check_output(bare, cwd=tmp_path)) == 2
    assert as_json("export", folder, "--check", "-C", project) == {"current": True}
    configure(project, server.url, model={"request": {"temperature": 0}})
    papergraft("export", folder, "--check", "-C", project, code=1)
    assert "out of date" in papergraft("status", "-C", project).stdout
    (folder / "mine.txt").write_text("Kept")
    commit_harness(project)
    papergraft("export", folder, "-C", project)
    assert (folder / "mine.txt").exists() and not list(folder.glob("merged/*/*.py"))
    assert "is no export" in papergraft("export", project, "-C", project, code=2).stderr


@pytest.mark.parametrize("record", ['{"files": ["customers.csv"]}', "[1]"])
def test_another_programs_record_is_not_obeyed(project, tmp_path, record):
    (folder := tmp_path / "data").mkdir()
    (folder / "export.json").write_text(record)
    (folder / "customers.csv").touch()
    assert "is no export" in papergraft("export", folder, "-C", project, code=2).stderr
    assert sorted(file.name for file in folder.iterdir()) == ["customers.csv", "export.json"]


def test_the_clients_own_settings_and_the_providers_headers_and_faults_get_through(
    exported, server, caplog
):
    wrap, sent = exported(HINT), []
    own = {"headers": {"X-Gateway": "g"}, "params": {"tenant": "t"}, "cookies": {"c": "1"}}
    http = openai.DefaultHttpxClient(**own, event_hooks={"request": [sent.append]})
    client = wrap(wrap(client_for(server.url).copy(http_client=http)))
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": "Hi"},
        "finish_reason": "stop",
    }
    server.fault = lambda _: (200, {"x-request-id": "req_1"}, {"choices": [choice]})
    assert client.chat.completions.create(model="clerk", messages=HELLO)._request_id == "req_1"
    assert (sent[0].headers["x-gateway"], sent[0].headers["cookie"]) == ("g", "c=1")
    assert sent[0].url.params["tenant"] == "t" and sent[0].content.count(b"Think.") == 1
    server.fault = lambda _: (200, {}, {"choices": []})
    assert client.chat.completions.create(model="clerk", messages=HELLO).choices == []
    assert len(sent) == 2 and not caplog.text
    client.chat.completions.create(model="clerk", messages=HELLO, n=2)
    assert "met no module" in caplog.text
