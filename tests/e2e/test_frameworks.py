"""Real clients and frameworks through the real proxy, and llama.cpp's own three APIs."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing

import anthropic
import openai
import pytest
from platformdirs import user_cache_path
from uv import find_uv_bin

from papergraft.flows.candidates.library import library
from papergraft.flows.traces.logs import read_logs
from papergraft.harness import Call, Message
from support.agents import MCP_SERVER, make_agent_project
from support.projects import REPOSITORY, commit_harness, configure, health, play, proxying
from support.provider import Provider
from support.server import completion

PACKAGES = (
    *(
        "openai==3.76.1",
        "anthropic==2.25.0",
        "openai-agents==0.30.0",
        "pydantic-ai-slim[mcp]==2.84.0",
    ),
    *("langgraph==1.3.6", "langchain-openai==1.8.11", "langchain-anthropic==1.9.3"),
    *("langchain==1.7.1", "opentelemetry-sdk==1.46.2"),
    *(f"openinference-instrumentation-{name}" for name in ("openai==0.1.66", "langchain==0.1.80")),
    "openinference-instrumentation-openai-agents==2.6.0",
    "openinference-instrumentation-pydantic-ai==0.1.30",
    *(
        f"opentelemetry-instrumentation-genai-{name}==1.3b0"
        for name in ("openai", "openai-agents", "langchain")
    ),
)
NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "DO_NOT_TRACK": "1",
}
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def python():
    """The frameworks are installed apart, and kept between runs."""
    folder, uv = (
        user_cache_path("papergraft/tests/frameworks"),
        [find_uv_bin(), "--no-config", "-q"],
    )
    subprocess.run([*uv, "venv", "--allow-existing", "-p", sys.executable, folder], check=True)
    install = ["pip", "install", "--compile-bytecode", "-p", folder / "bin/python", *PACKAGES]
    subprocess.run([*uv, *install], check=True)
    return folder / "bin/python"


@pytest.mark.long
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_each_framework_finishes_a_conversation(python, project, api):
    """With the baseline, with modules that let a stream pass, and with one that holds it."""
    callers = {"chat": ["responses", "messages"]}.get(api, [])
    with closing(Provider()) as provider:
        configure(project, provider.url, model={"api": api})
        if api == "chat":
            # Over chat completions, most frameworks drop a signature even with no proxy.
            strict = provider.refusal
            provider.refusal = lambda *request: strict(*request) and forgiven(provider)
        for names in ((), ("drop_failed_turns",), ("drop_failed_turns", "call_repair")):
            if names:
                commit_harness(project, *(library()[name].source for name in names))
            with proxying(project) as proxy:
                env = {"PATH": os.environ["PATH"], **NO_TELEMETRY, "OPENAI_BASE_URL": proxy.url}
                env |= {"OPENAI_API_KEY": proxy.token, "ANTHROPIC_API_KEY": proxy.token}
                env["ANTHROPIC_BASE_URL"] = proxy.url.removesuffix("/v1")
                script = REPOSITORY / "tests/support/frameworks.py"
                command = [python, "-P", script, api, *callers]
                done = json.loads(subprocess.check_output(command, env=env))
                counts = health(proxy)
            finished = ["Both parcels are on their way.", [4, 5]]
            assert {name: each for name, each in done.items() if each != finished} == {}
            assert len(done) == {"chat": 22, "responses": 8, "messages": 6}[api]
            assert (counts["fallbacks"], counts["bypassed"], counts["state_misses"]) == (0, 0, 0)
            assert counts["held_streams"] == (len(done) if "call_repair" in names else 0)


def test_a_traced_conversation_of_30_calls_is_one_episode(python, tmp_path, server):
    def clerk(number):
        sent = sum(turn["role"] == "tool" for turn in server.requests[number - 1]["messages"])
        call = Call("send_parcel", {"parcel": sent}, f"c{sent}")
        reply = Message("assistant", calls=(call,)) if sent < 30 else Message("assistant", "Done.")
        return 200, {}, {**completion(reply.to_json()), "model": "clerk", "created": 1}

    server.fault, folder = clerk, tmp_path / "traces"
    folder.mkdir()
    env = {"PATH": os.environ["PATH"], "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}
    # The Agents SDK's tracing feeds the instrumentations. The script removes its own exporter.
    env |= {name: value for name, value in NO_TELEMETRY.items() if "AGENTS" not in name}
    script = REPOSITORY / "tests/support/traced_agents.py"
    subprocess.run([python, "-P", script, folder], env=env, check=True)
    found, lossy = {}, set()
    for file in folder.iterdir():
        logs = read_logs([file])
        found[file.stem] = [
            [call.arguments["parcel"] for call, _ in trace.episode().exchanges]
            for trace in logs.traces.values()
        ]
        if logs.skipped:
            assert ["ATTRIBUTE_COUNT_LIMIT" in note for note in logs.skipped] == [True]
            lossy.add(file.stem)
        else:
            [trace] = logs.traces.values()
            said = [turn["content"] for turn in trace.messages if turn["content"]]
            assert said == [
                "Be brief.",
                "Send every parcel.",
                *(f"Sent {n}." for n in range(30)),
                "Done.",
            ]
    assert found == {name: [list(range(30))] for name in found} and len(found) == 7
    # These two exports lack the last reply, or the later results.
    assert lossy == {"agents_sdk openinference", "openai_sdk openinference"}


def depot_project(root, server, python):
    """In each task, the user names a parcel, another, and then asks whether that was all."""

    def clerk(request):
        last = Message.from_json(request["messages"][-1])
        if last.role == "tool" or "parcel" not in last.text:
            return {"content": "Done."}
        parcel = int(last.text.split()[-1])
        name = "sendparcel" if parcel % 3 else "send_parcel"
        return Message("assistant", calls=(Call(name, {"parcel": parcel}, f"c{parcel}"),)).to_json()

    server.model, agent = clerk, {"conversation": True}
    environment = {"tasks": "tasks.jsonl", "mcp": [sys.executable, "server.py"]}
    sizes = {"search": {"episodes": 20, "rounds": 1}, "candidates": {"library": ["call_repair"]}}
    make_agent_project(root, server.url, [str(python), "agent.py"], "", agent, environment, **sizes)
    shutil.copy(REPOSITORY / "tests/support/depot_agent.py", root / "agent.py")
    (root / "server.py").write_text(MCP_SERVER)
    (root / "grade.py").write_text(
        "import pathlib\ndef grade(task, run):\n"
        "    return pathlib.Path(run['folder'], 'sent.txt').read_text().split() == task['sent']"
    )
    splits = ["evolve"] * 2 + ["search"] * 4 + ["confirm"] * 6
    with (root / "tasks.jsonl").open("w") as out:
        for n, split in enumerate(splits, 10):
            turns = [f"Send parcel {30 * n}", f"Now parcel {30 * n + 1}", "Was that all?"]
            row = {"input": turns, "split": split, "sent": [f"{30 * n}", f"{30 * n + 1}"]}
            print(json.dumps(row), file=out)
    return root


def test_a_pydantic_ai_agent_converses_and_uses_the_environments_mcp_server(
    python, tmp_path, server
):
    root = depot_project(tmp_path / "project", server, python)
    [(result, transcript)] = play(root, library()["call_repair"].source)
    assert result.status == "solved", result.error
    roles = " ".join(turn["role"] for turn in transcript["messages"])
    assert roles == "user assistant tool assistant " * 2 + "user assistant"


def forgiven(provider):
    problem = provider.refusals[-1]
    return None if "signature" in problem else (400, {}, {"error": {"message": problem}})


@pytest.mark.model
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_llama_cpp_gives_the_same_answer_on_each_of_its_apis(project, api):
    model = {"name": "builtin", "api": api, "request": {"temperature": 0, "max_tokens": 16}}
    configure(project, "", models={"task": model})
    ask = [{"role": "user", "content": "What is the capital of France?"}]
    with proxying(project) as proxy:
        client = openai.OpenAI(base_url=proxy.url, api_key=proxy.token, max_retries=0)
        other = anthropic.Anthropic(base_url=proxy.url[:-3], api_key=proxy.token, max_retries=0)
        whole = client.chat.completions.create(model="m", messages=ask)
        chunks = client.chat.completions.create(model="m", messages=ask, stream=True)
        events = client.responses.create(model="m", input=ask, stream=True)
        with other.messages.stream(model="m", messages=ask, max_tokens=9) as stream:
            streams = [
                list(stream.text_stream),
                [chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices],
                [event.delta for event in events if event.type == "response.output_text.delta"],
            ]
        answers = {
            whole.choices[0].message.content,
            client.responses.create(model="m", input=ask).output_text,
            other.messages.create(model="m", messages=ask, max_tokens=9).content[0].text,
            *map("".join, streams),
        }
    [answer] = answers
    assert "Paris" in answer and whole.usage.prompt_tokens > 10
    assert all(len(pieces) > 3 for pieces in streams)
