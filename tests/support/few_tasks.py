"""The usual team: 40 tasks, and an agent that fails about one in eight."""

import json
import re

from support.projects import configure, git
from support.scribe import job, scribe

RULE = "Name a fragile parcel's colour too."
PROMPT = "You name the colour of a parcel.\nBe brief.\n"
COLOURS = ("red", "green", "blue")


def edit(new):
    return {
        "file": "prompt.txt",
        "old": "Be brief.",
        "new": new,
        "reason": "It refuses some parcels.",
    }


MENDING, IDLE = edit(f"{RULE}\nBe brief."), edit("Be kind.\nBe brief.")


def agent(request):
    """Without the rule, it refuses every eighth parcel."""
    parcel = int(re.search(r"\d+|$", request["messages"][-1]["content"])[0] or 0)
    refuses = parcel % 8 == 1 and RULE not in request["messages"][0]["content"]
    return {"content": "Too fragile to say" if refuses else COLOURS[parcel % 3]}


def models(edits, task_model=agent):
    def model(request):
        if job(request) == "edit":
            return {"content": json.dumps({"edits": edits})}
        return scribe(request) if job(request) else task_model(request)

    return model


def write_tasks(root, count):
    """Of every ten, three are evolve tasks and three are search tasks."""
    splits = ["evolve"] * 3 + ["search"] * 3 + ["confirm"] * 4
    rows = [
        f"t{n},Which colour is parcel {n}?,{COLOURS[n % 3]},{splits[n % 10]}" for n in range(count)
    ]
    (root / "tasks.csv").write_text("\n".join(["id,input,expected,split", *rows]))


def make_team(root, url, **sections):
    root.mkdir(exist_ok=True)
    write_tasks(root, 40)
    (root / "prompt.txt").write_text(PROMPT)
    (root / "none.jsonl").touch()
    model = {"name": "clerk", "base_url": url, "retries": 0}
    settings = {
        "environment": {"tasks": "tasks.csv", "system_file": "prompt.txt"},
        "models": {"task": model, "research": {**model, "name": "scribe"}},
        "candidates": {"library": False, "editable": ["prompt.txt"]},
        "search": {},
        "gate": {},
    }
    configure(root, url, **settings | sections)
    git(root, "init", "-b", "main")
    git(root, "add", ".")
    git(root, "commit", "-m", "Start")
    return root
