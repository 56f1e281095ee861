"""Agents on real frameworks, under real instrumentations. It runs in a Python that has them all.

Given a folder, it writes what the OpenTelemetry SDK's own exporters give for each pair. Nothing is
set but the switch without which OpenTelemetry's packages record no messages.
"""

import gc
import multiprocessing
import os
import sys
from importlib import import_module
from pathlib import Path

import agents
import openai.resources.chat
import pydantic_ai.models.openai
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from opentelemetry import logs, trace
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import ConsoleLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

POLICY, ASK = "Be brief.", "Send every parcel."


def send_parcel(parcel: int) -> str:
    """Send one parcel."""
    return f"Sent {parcel}."


def openai_sdk():
    client = openai.OpenAI()
    schema = {"type": "object", "properties": {"parcel": {"type": "integer"}}}
    tools = [{"type": "function", "function": {"name": "send_parcel", "parameters": schema}}]
    history = [{"role": "system", "content": POLICY}, {"role": "user", "content": ASK}]
    while True:
        reply = client.chat.completions.create(model="clerk", messages=history, tools=tools)
        message = reply.choices[0].message
        if not message.tool_calls:
            return
        [call] = message.tool_calls
        result = send_parcel(int(call.id.removeprefix("c")))
        history += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]


def agents_sdk():
    model = agents.OpenAIChatCompletionsModel("clerk", openai.AsyncOpenAI())
    tools = [agents.function_tool(send_parcel)]
    agent = agents.Agent("Clerk", instructions=POLICY, model=model, tools=tools)
    agents.Runner.run_sync(agent, ASK, max_turns=99)


def pydantic():
    pydantic_ai.Agent.instrument_all()
    pydantic_ai.Agent("openai-chat:clerk", instructions=POLICY, tools=[send_parcel]).run_sync(ASK)


def langgraph():
    model, graph = ChatOpenAI(model="clerk").bind_tools([send_parcel]), StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([send_parcel]))
    graph.add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", tools_condition)
    opening = {"messages": [("system", POLICY), ("user", ASK)]}
    graph.compile().invoke(opening, {"recursion_limit": 99})


OPENAI, AGENTS = "openai:OpenAIInstrumentor", "openai_agents:OpenAIAgentsInstrumentor"
LANGCHAIN = "langchain:LangChainInstrumentor"
PACKAGES = {
    "openinference": "openinference.instrumentation",
    "opentelemetry": "opentelemetry.instrumentation.genai",
}
# For each run: the agent, whose packages trace it, and which. pydantic-ai writes spans by itself.
RUNS = [
    (openai_sdk, "openinference", [OPENAI]),
    (agents_sdk, "openinference", [AGENTS]),
    (langgraph, "openinference", [LANGCHAIN]),
    (pydantic, "openinference", ["pydantic_ai:OpenInferenceSpanProcessor"]),
    (agents_sdk, "opentelemetry", [AGENTS, OPENAI]),
    (langgraph, "opentelemetry", [LANGCHAIN]),
    (pydantic, "opentelemetry", [OPENAI]),
]


def record(agent, family, instrumentors):
    with Path(sys.argv[1], f"{agent.__name__} {family}.json").open("w") as out:
        spans, events = TracerProvider(), LoggerProvider()
        trace.set_tracer_provider(spans)
        logs.set_logger_provider(events)
        for name in instrumentors:
            module, kind = name.split(":")
            made = getattr(import_module(f"{PACKAGES[family]}.{module}"), kind)()
            made.instrument() if hasattr(made, "instrument") else spans.add_span_processor(made)
        spans.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=out)))
        events.add_log_record_processor(SimpleLogRecordProcessor(ConsoleLogRecordExporter(out=out)))
        agent()


if __name__ == "__main__":
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    agents.set_trace_processors([])  # Its own would send the traces to OpenAI.
    # An instrumentation patches its process for good. A fork shares the slow imports.
    gc.freeze()
    processes = [multiprocessing.get_context("fork").Process(target=record, args=r) for r in RUNS]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))
