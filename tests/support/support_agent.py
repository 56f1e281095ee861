"""A support agent in LangGraph: a router and a worker on two models, with a service for tools."""

import json
import os
import sys
import urllib.request
from pathlib import Path

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

customer, question = sys.argv[1], sys.stdin.read()


def service(action):
    body = json.dumps({"action": action, "customer": customer}).encode()
    url = f"{os.environ['SHOP_URL']}/sessions/{os.environ['SESSION']}"
    with urllib.request.urlopen(url, body) as reply:
        return reply.read().decode()


def refund() -> str:
    """Refund the customer's last order."""
    return service("refund")


def resend() -> str:
    """Send the customer's last order again."""
    return service("resend")


def route(state):
    prompt = ("system", Path("prompts/router.txt").read_text())
    return ChatOpenAI(model="small-model").invoke([prompt, *state["messages"]]).text.strip()


graph, prompt = StateGraph(MessagesState), Path("prompts/worker.txt").read_text()
for desk, tool in {"billing": refund, "shipping": resend}.items():
    graph.add_node(
        desk, create_agent(ChatOpenAI(model="large-model"), [tool], system_prompt=prompt)
    )
graph.add_conditional_edges(START, route, ["billing", "shipping"])
print(graph.compile().invoke({"messages": [("user", question)]})["messages"][-1].text)
