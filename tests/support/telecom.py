"""Scripted players for tau2-bench's Telecom tasks, who know the gold actions or do nothing."""

import json
import re
from contextlib import closing
from dataclasses import replace

from papergraft.gateway.gateway import Gateway
from papergraft.harness import Call, Message
from papergraft.harness.bundle import Bundle
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.tasks.loading import load_tasks
from support.projects import configure, installed, make_project

GOODBYE = "That is all. Goodbye."


def benchmark():
    return installed("tau2", "--source", "nvidia") / "venv"


def make_telecom(root, url, **settings):
    make_project(root, url)
    model = {"base_url": url, "retries": 0}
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


class PatientPlayers(Players):
    """For modules that ask more than once a step. An action is offered until it has been taken."""

    def __init__(self):
        super().__init__()
        self.offered, self.count = None, 0

    def agent(self, request):
        if not request.get("tools"):
            return Message("assistant", "There is nothing to add.")
        said = [turn for turn in request["messages"] if turn["role"] == "assistant"]
        if self.offered is None or self.offered.to_json() in said[-1:]:
            self.count += 1
            action = super().agent(request)
            calls = tuple(replace(call, id=f"call{self.count}") for call in action.calls)
            self.offered = replace(action, calls=calls)
        return self.offered


def calling(name, arguments):
    return Message("assistant", calls=(Call(name, arguments, "call"),))


def replay(project, server, phase, actions, every=1, harness=None):
    """The result of each official task, or of every so many, when the players take `actions`."""
    server.model = players = Players()
    tasks = [task for task in load_tasks(project) if task.split != "evolve"][::every]
    with closing(Gateway(project, 0)) as gateway:
        runner = BatchRunner(project, gateway, 0)
        for task in tasks:
            players.actions = list(actions.get(task.id, ()))
            yield from runner.run(phase, [Job(harness or Bundle(), task, phase)])


# Model-labelled: the section of the policy that tells an agent to take each gold action.
_SECTIONS = {
    "toggle_airplane_mode": "Airplane Mode",
    "reseat_sim_card": "SIM Card Issues",
    "toggle_data": "Mobile Data Disabled",
    "toggle_roaming": "Addressing Data Roaming Problems",
    "enable_roaming": "Data Roaming",
    "refuel_data": "Data Refueling",
    "toggle_data_saver_mode": "Data Saver Mode",
    "disconnect_vpn": "VPN Connection Issues",
    "toggle_wifi_calling": "Investigating Wi-Fi Calling Interference with MMS",
    "grant_app_permission": "Messaging App Lacks Necessary Permissions",
    "send_payment_request": "Overdue Bill Payment",
    "make_payment": "Overdue Bill Payment",
    "resume_line": "Line Suspension",
}


def needed_section(task, action):
    name, mms = action["name"], task.startswith("[mms")
    if name == "set_network_mode_preference":
        return "Unsuitable Network Technology" if mms else "Optimizing Network Mode Preferences"
    if name == "transfer_to_human_agents":
        return "SIM Card Issues" if "lock_sim" in task else "Line Suspension"
    if name == "reboot_device" and "break_apn" not in task:
        return "Line Suspension"
    if name in ("reset_apn_settings", "reboot_device"):
        return "Verifying APN (MMSC URL) for MMS" if mms else "Incorrect APN Settings"
    return _SECTIONS[name]


def keeps(shown, policy, heading):
    """Where two sections share a heading, the first is the one with the rule."""
    return re.search(rf"^#+ {re.escape(heading)}.*\n(?:(?!#).*\n?)*", policy, re.M)[0] in shown
