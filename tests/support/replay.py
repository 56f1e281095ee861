"""Playing back a capable model's recorded replies. See tests/replies/README.md."""

import json
import os
import re
import threading
import urllib.request
from pathlib import Path

from papergraft.flows.prompting.templates import load_prompts
from papergraft.harness import Message
from papergraft.harness.bundle import digest

REPLIES = Path(__file__).parents[1] / "replies"
_RECORDING = threading.Lock()


def reply_name(request):
    """The job and turn. Whole requests quote papers, and so are not kept."""
    job = re.match("Job: (.*)", request["messages"][0]["content"])[1]
    turn = sum(message["role"] == "user" for message in request["messages"])
    return f"{'-'.join(re.findall('[a-z0-9_]+', job))}.{turn}.txt"


def task_key(request):
    return digest(request["messages"])[:16]


def prompt_digest(job):
    """Of the job's prompt, with the system prompt and any that it includes."""
    prompts = load_prompts(None)
    names = ["system", job, *re.findall(r'include "(\w+)"', prompts[job])]
    return digest([prompts[name] for name in names])[:12]


def recorded(request, folder=""):
    """A reply is played only to the prompt that drew it."""
    name = Path(folder, reply_name(request))
    job, sent = name.name.partition("-")[0], request["messages"][1]["content"]
    if (live := os.environ.get("PAPERGRAFT_RECORD")) and not (REPLIES / name).exists():
        _record(request, name, live)
    drew_it = json.loads((REPLIES / "prompts.json").read_bytes())[job]
    assert prompt_digest(job) == drew_it, f"The {job} prompt has changed. Record its replies again."
    # A line that is neither filled in nor inside a condition must reach the model as it stands.
    template = re.sub(r"{% (if|for) .*{% end(if|for) %}", "{", load_prompts(None)[job], flags=re.S)
    assert all(line in sent for line in template.splitlines() if "{" not in line)
    return {"content": (REPLIES / name).read_text("utf-8")}


def _record(request, name, live):
    body = json.dumps({"messages": request["messages"]}).encode()
    (REPLIES / name).parent.mkdir(exist_ok=True)
    with urllib.request.urlopen(f"{live}/chat/completions", body) as reply:
        (REPLIES / name).write_text(json.load(reply)["choices"][0]["message"]["content"], "utf-8")
    with _RECORDING:
        job, digests = (
            name.name.partition("-")[0],
            json.loads((REPLIES / "prompts.json").read_bytes()),
        )
        digests[job] = prompt_digest(job)
        (REPLIES / "prompts.json").write_text(json.dumps(digests, indent=1, sort_keys=True) + "\n")


def recorded_as(name):
    """A reply for `bench.Agent`."""
    return lambda _: Message("assistant", (REPLIES / f"{name}.txt").read_text("utf-8"))


def task_model():
    """The built-in model's recorded evolve replies. Any other request gets a wrong call."""
    known = json.loads((REPLIES / "evolve.json").read_bytes())

    def model(request):
        if "grammar" not in request and task_key(request) in known:
            return {"content": known[task_key(request)]}
        return {"content": "finish()"}

    return model
