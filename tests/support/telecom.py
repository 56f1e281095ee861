"""Scripted players for tau2-bench's Telecom tasks, who know the gold actions or do nothing."""

import json
from contextlib import closing

from papergraft.gateway.gateway import Gateway
from papergraft.harness import Call, Message
from papergraft.harness.bundle import Bundle
from papergraft.project import Project
from papergraft.sandbox.runner import Job, Runner
from papergraft.sandbox.tasks import load_tasks
from support.projects import configure, installed, make_project

GOODBYE = "That is all. Goodbye."


def benchmark():
    return installed("tau2", "--source", "nvidia") / "venv"


def make_telecom(root, url, **settings):
    make_project(root, url)
    model = {"base_url": url, "retries": 0, "check_usage": False}
    python = str(benchmark() / "bin/python")
    configure(
        root,
        url,
        models={"task": {"name": "agent", **model}, "simulator": {"name": "user", **model}},
        environment={"use": "tau2", "python": python, "settings": settings},
        limits={"steps": 100},
    )
    return Project.open(root)


def gold_actions(domain="telecom"):
    [file] = benchmark().glob(f"lib/*/site-packages/tau2/data/tau2/domains/{domain}/tasks.json")
    tasks = json.loads(file.read_text())
    criteria = {task["id"]: task["evaluation_criteria"] for task in tasks}
    return {
        name: [
            *(each["actions"] or ()),
            *(f"It is {x}." for x in each.get("communicate_info") or ()),
        ]
        for name, each in criteria.items()
    }


class Players:
    """Tasks look alike from outside, so the players are told each one's actions in turn."""

    def __init__(self):
        self.actions = []

    def __call__(self, request):
        turn = self.user if request["model"] == "user" else self.agent
        return turn(request).to_json()

    def agent(self, request):
        solo = any(tool["function"]["name"] == "done" for tool in request.get("tools", ()))
        if not self.actions:
            return calling("done", {}) if solo else Message("assistant", GOODBYE)
        action = self.actions.pop(0)
        if isinstance(action, str):
            return Message("assistant", action)
        if solo or action.get("requestor", "assistant") == "assistant":
            return calling(action["name"], action["arguments"])
        return Message("assistant", json.dumps([action["name"], action["arguments"]]))

    def user(self, request):
        heard = Message.from_json(request["messages"][-1])
        if heard.role != "tool" and heard.text.startswith("["):
            return calling(*json.loads(heard.text))
        return Message("assistant", "###STOP###" if heard.text == GOODBYE else "Please go on.")


def calling(name, arguments):
    return Message("assistant", calls=(Call(name, arguments, "call"),))


def replay(project, server, phase, actions, every=1, harness=None):
    """The result of each official task, or of every so many, when the players take `actions`."""
    server.model = players = Players()
    tasks = [task for task in load_tasks(project) if task.split != "evolve"][::every]
    with closing(Gateway(project, 0)) as gateway:
        runner = Runner(project, gateway, 0)
        for task in tasks:
            players.actions = list(actions.get(task.id, ()))
            yield from runner.run(phase, [Job(harness or Bundle(), task, phase)])
