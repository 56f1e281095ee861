"""A real Inspect task and a real promptfoo config, each swept with a local model.

The tasks are SNIPS's intents. Afterwards the runner runs all the tasks by itself, through the
proxy, and its rewards are compared with those that the sweep stored. It resumes with --keep.
"""

import argparse
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import tomli_w

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from builtin import folder, papergraft
from papergraft.flows.operations.evaluate import find_harness
from papergraft.harness import Json
from papergraft.ledger import EpisodeFilter
from papergraft.project import Project
from papergraft.sandbox.runners.promptfoo import HOOK
from support.outside import programs_of
from support.projects import git, proxying, shared_data
from tasksets import intents

MODEL, TASKS = "builtin", 80
INSPECT = """
from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import exact
from inspect_ai.solver import generate, system_message


@task
def intents():
    solver = [system_message("prompt.txt"), generate()]
    return Task(json_dataset("samples.jsonl"), solver=solver, scorer=exact())
"""


def write_evals(root: Path, name: str) -> None:
    tasks = intents(shared_data("tasksets"))
    rows, system = random.Random(0).sample(tasks.rows, TASKS), tasks.environment["system"]
    root.mkdir(parents=True)
    if name == "inspect":
        samples = ({"id": r["id"], "input": r["input"], "target": r["expected"]} for r in rows)
        (root / "samples.jsonl").write_text("\n".join(map(json.dumps, samples)))
        (root / "prompt.txt").write_text(system)
        (root / "intents.py").write_text(INSPECT)
    else:
        turns = [{"role": "system", "content": system}, {"role": "user", "content": "{{request}}"}]
        tests = [
            {
                "vars": {"request": r["input"]},
                "assert": [{"type": "equals", "value": r["expected"]}],
                "metadata": {"id": r["id"]},
            }
            for r in rows
        ]
        (root / "prompt.json").write_text(json.dumps(turns))
        config = {"prompts": ["file://prompt.json"], "providers": [f"openai:chat:{MODEL}"]}
        (root / "promptfooconfig.json").write_text(json.dumps({**config, "tests": tests}))
    papergraft("init", name, root, "--model", MODEL, "--command", programs_of(name) / name)
    settings = Project.open(root).config.model_dump(exclude_unset=True)
    settings["models"]["task"]["request"]["max_tokens"] = tasks.reply_tokens
    settings["search"] = {"episodes": 60}  # Each episode starts the runner, which takes seconds.
    (root / "papergraft.toml").write_text(tomli_w.dumps(settings))
    git(root, "add", ".")
    git(root, "commit", "-m", "Add the evals")


def own_rewards(root: Path, name: str, revision: str) -> dict[str, float]:
    """From one run of all the tasks, which we neither start per task nor read as a sweep does."""
    program, logs = programs_of(name) / name, root / f".papergraft/own-{revision.replace('/', '-')}"
    logs.mkdir(exist_ok=True)
    with proxying(root, revision) as proxy:
        env = os.environ | {"OPENAI_BASE_URL": proxy.url, "OPENAI_API_KEY": proxy.token}
        if name == "inspect":
            options = ["--model", f"openai-api/openai/{MODEL}", "--log-format", "json"]
            command = [
                program,
                "eval",
                "intents.py",
                *options,
                "--log-dir",
                logs,
                "--display",
                "none",
            ]
        else:
            env |= {f"PROMPTFOO_DISABLE_{each}": "1" for each in ("TELEMETRY", "UPDATE")}
            env |= {"PROMPTFOO_CONFIG_DIR": str(logs), "NODE_OPTIONS": f"--require {HOOK}"}
            command = [program, "eval", "--no-cache", "--no-table", "-o", logs / "all_results.json"]
        subprocess.run(command, cwd=root, env=env, stdout=sys.stderr)
    log = json.loads(max(logs.glob("*_*.json")).read_bytes())
    if name == "inspect":
        return {
            each["id"]: float(each["scores"]["exact"]["value"] == "C") for each in log["samples"]
        }
    return {r["testCase"]["metadata"]["id"]: float(r["success"]) for r in log["results"]["results"]}


def measure(root: Path, name: str) -> Json:
    if not root.exists():
        write_evals(root, name)
    sweep = papergraft("sweep", "-C", root)
    row = {"runner": name, **{key: sweep[key] for key in ("promoted", "added", "episodes", "gate")}}
    project = Project.open(root)
    rows = project.ledger.find_episodes(EpisodeFilter())[0]
    rows += project.ledger.find_episodes(EpisodeFilter(split="confirm"))[0]
    agreed = []
    for revision in filter(None, ["main", sweep["branch"]]):
        harness = find_harness(project, revision).id
        own = own_rewards(root, name, revision)
        agreed += [each.reward == own[each.task] for each in rows if each.harness == harness]
    return {**row, "rewards_compared": len(agreed), "rewards_equal": sum(agreed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runner", choices=("inspect", "promptfoo"), action="append")
    parser.add_argument("--keep", type=Path, help="a folder to leave the projects in")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with folder(options.keep) as scratch:
        names = options.runner or ("inspect", "promptfoo")
        rows = [measure(scratch.absolute() / name, name) for name in names]
    print(json.dumps({"rows": rows}, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
