"""An unchanged agent on each API, with its own SDK, from its sandbox to a confirmed gain."""

import sys
from contextlib import closing

import pytest

from support.agents import make_agent_project
from support.projects import as_json, git, play
from support.provider import Provider, clerk

COMMON = """
import sys
history = [{"role": "user", "content": sys.stdin.read()}]
SCHEMA = {"type": "object", "properties": {"parcel": {"type": "integer"}}, "required": ["parcel"]}

def run(name, arguments):
    if name != "send_parcel":
        return "Error: no such tool"
    open("sent.txt", "a").write(f"{arguments['parcel']} ")
    return "sent"
"""
AGENTS = {
    "responses": """
import openai
tools = [{"type": "function", "name": "send_parcel", "parameters": SCHEMA, "strict": False}]
ask = lambda **fields: openai.OpenAI().responses.create(model="clerk", tools=tools, **fields)
first = ask(input=history)
call = first.output[-1]
said = run(call.name, json.loads(call.arguments))
results = [{"type": "function_call_output", "call_id": call.call_id, "output": said}]
if os.environ.get("STORED"):
    print(ask(input=results, previous_response_id=first.id).output_text)
else:
    print(ask(input=[*history, *first.output, *results]).output_text)
""",
    "messages": """
import anthropic
def ask():
    tools = [{"name": "send_parcel", "input_schema": SCHEMA}]
    asked = {"model": "clerk", "max_tokens": 99, "messages": history, "tools": tools}
    with anthropic.Anthropic().messages.stream(**asked) as stream:
        return stream.get_final_message().content
first = ask()
call = first[-1]
results = [{"type": "tool_result", "tool_use_id": call.id, "content": run(call.name, call.input)}]
history += [{"role": "assistant", "content": first}, {"role": "user", "content": results}]
print(ask()[0].text)
""",
}
# The same agents without their SDKs, which take seconds to import in each of a sweep's episodes.
PLAIN_AGENTS = {
    "responses": """
tools = [{"type": "function", "name": "send_parcel", "parameters": SCHEMA, "strict": False}]
first = post({"model": "clerk", "input": history, "tools": tools}, "/responses")["output"]
result = run(first[-1]["name"], json.loads(first[-1]["arguments"]))
history += first
history.append({"type": "function_call_output", "call_id": first[-1]["call_id"], "output": result})
print(post({"model": "clerk", "input": history, "tools": tools}, "/responses")["output"])
""",
    "messages": """
asked = {"model": "clerk", "max_tokens": 99, "messages": history}
asked["tools"] = [{"name": "send_parcel", "input_schema": SCHEMA}]
first = post(asked, "/messages")["content"]
said = run(first[-1]["name"], first[-1]["input"])
result = {"type": "tool_result", "tool_use_id": first[-1]["id"], "content": said}
history += [{"role": "assistant", "content": first}, {"role": "user", "content": [result]}]
print(post(asked, "/messages")["content"])
""",
}


@pytest.fixture
def provider():
    def script(body, results):
        return ("Finished.", []) if results else clerk(body, results)

    with closing(Provider(script)) as running:
        yield running


def make(root, provider, script, api, **agent):
    command = [sys.executable, "agent.py"]
    return make_agent_project(
        root, provider.url, command, COMMON + script, agent, model={"api": api}
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("caller", "api", "env"),
    [
        ("responses", "responses", {"STORED": "1"}),
        ("responses", "chat", {}),
        ("messages", "messages", {}),
    ],
)
def test_each_sdk_finds_the_sandboxs_model_and_its_calls_reach_the_trace(
    tmp_path, provider, caller, api, env
):
    [(result, transcript)] = play(make(tmp_path, provider, AGENTS[caller], api, env=env))
    assert (result.status, provider.refusals) == ("failed", []), result.error
    assert [turn["role"] for turn in transcript["messages"]] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert (result.usage["input_tokens"], result.usage["cached_tokens"]) == (200, 120)


@pytest.mark.long
@pytest.mark.parametrize("api", PLAIN_AGENTS)
def test_an_agent_on_another_api_is_swept(tmp_path, provider, api):
    root = make(tmp_path, provider, PLAIN_AGENTS[api], api)
    result = as_json("sweep", cwd=root)
    assert (result["promoted"], result["added"], provider.refusals) == (True, ["call_repair"], [])
    assert result["branch"] in git(root, "branch")
    pull = (root / ".papergraft/sweep-1-pull.md").read_text()
    assert "Time to first token" in pull and "a stream is held" in pull
