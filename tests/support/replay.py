"""Playing back a capable model's recorded replies. See tests/replies/README.md."""

import json
import re
from pathlib import Path

from papergraft.harness import Message
from papergraft.harness.bundle import digest

REPLIES = Path(__file__).parents[1] / "replies"


def reply_name(request):
    """The job and turn. Whole requests quote papers, and so are not kept."""
    job = re.match("Job: (.*)", request["messages"][0]["content"])[1]
    turn = sum(message["role"] == "user" for message in request["messages"])
    return f"{'-'.join(re.findall('[a-z0-9_]+', job))}.{turn}.txt"


def task_key(request):
    return digest(request["messages"])[:16]


def recorded(request):
    return {"content": (REPLIES / reply_name(request)).read_text("utf-8")}


def recorded_as(name):
    """A reply for `bench.Agent`."""
    return lambda _: Message("assistant", (REPLIES / f"{name}.txt").read_text("utf-8"))


def task_model(live):
    """The built-in model's recorded evolve replies, which can vary by processor, or else `live`."""
    known = json.loads((REPLIES / "evolve.json").read_bytes())

    def model(request):
        if "grammar" not in request and task_key(request) in known:
            return {"content": known[task_key(request)]}
        return live.complete(request)["choices"][0]["message"]

    return model
