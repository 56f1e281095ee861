"""An agent that uses an exported harness, with nothing of Papergraft installed.

Its job is on standard input. It prints its answers, or with no tasks, how long things take.
"""

import json
import statistics
import sys
import time

started = time.perf_counter()
from shipped import wrap  # noqa: E402

import_seconds = time.perf_counter() - started

import openai  # noqa: E402

job = json.load(sys.stdin)
SYSTEM, MODEL = job["system"], job["model"]
options = {"base_url": job["url"], "api_key": "none"}


def with_openai():
    create = wrap(openai.OpenAI(**options)).chat.completions.create
    system = {"role": "system", "content": SYSTEM}
    for text in job["inputs"]:
        reply = create(model=MODEL, messages=[system, {"role": "user", "content": text}])
        yield reply.choices[0].message.content


def with_langgraph():
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    client = wrap(openai.OpenAI(**options))
    model = ChatOpenAI(model=MODEL, root_client=client, client=client.chat.completions, **options)
    agent = create_agent(model, [], system_prompt=SYSTEM)
    for text in job["inputs"]:
        yield agent.invoke({"messages": [("user", text)]})["messages"][-1].text


def with_agents():
    import agents

    agents.set_tracing_disabled(True)
    model = agents.OpenAIChatCompletionsModel(MODEL, wrap(openai.AsyncOpenAI(**options)))
    agent = agents.Agent("agent", instructions=SYSTEM, model=model)
    for text in job["inputs"]:
        yield agents.Runner.run_sync(agent, text).final_output


def timed():
    plain, times = openai.OpenAI(**options), ([], [])
    messages = [{"role": ("user", "assistant")[n % 2], "content": "word " * 100} for n in range(9)]
    clients = plain, wrap(plain)
    for _ in range(500):
        for client, taken in zip(clients, times, strict=True):
            before = time.perf_counter()
            client.chat.completions.create(model=MODEL, messages=messages)
            taken.append(1000 * (time.perf_counter() - before))
    added = statistics.median(times[1]) - statistics.median(times[0])
    return {"import_seconds": round(import_seconds, 3), "added_ms": round(added, 2)}


frameworks = {"openai": with_openai, "langgraph": with_langgraph, "agents": with_agents}
print(json.dumps(list(frameworks[job["framework"]]()) if job["inputs"] else timed()))
