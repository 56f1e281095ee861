"""Papergraft beside GEPA and DSPy, on tasks that others wrote.

All start from one agent and prompt, learn from the same evolve and search tasks, and are scored on
the same confirm tasks. The capable model's replies are recorded ones. It resumes with --keep.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from statistics import fmean

import tomli_w
from platformdirs import user_cache_path
from uv import find_uv_bin

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from capable import Capable
from outside_files import same_json

from builtin import folder, papergraft, share_replies
from papergraft.apis.inner import RequestRefused
from papergraft.flows.stats.gate import compare_trials
from papergraft.flows.stats.trials import Trial
from papergraft.gateway.gateway import Gateway
from papergraft.harness import Json
from papergraft.ledger import NO_SWEEP
from papergraft.project import Project
from papergraft.sandbox.environments.plain import graders
from papergraft.sandbox.tasks.loading import load_tasks
from support.projects import git, shared_data
from support.server import ModelServer
from tasksets import TASK_SETS, TaskSet

FILES = Path(__file__).with_name("outside_files")
PEERS = ("gepa==0.1.4", "dspy==3.5.1")
SETS = ("clinc150", "snips")
METHODS = ("plain", "gepa", "dspy", "edits", "modules", "papergraft")
EPISODES = 800  # For each method. Ours pay for their gate out of these, and the peers have none.
DIAGNOSED = 16  # The failures that the capable model reads.
PORT = 8900  # A sweep resumes only if its research model has the same address.


class Contest:
    """All the methods on one set of tasks."""

    def __init__(self, scratch: Path, name: str, options: argparse.Namespace) -> None:
        self._folder = scratch / f"{name}-{options.model}-{options.seed}"
        self._name, self._options = name, options
        self._tasks: TaskSet = TASK_SETS[name](shared_data("tasksets"))
        self._rows = random.Random(options.seed).sample(self._tasks.rows, self._tasks.sample)
        self._request = {"temperature": 0, "max_tokens": self._tasks.reply_tokens}

    def result(self, method: str) -> Json:
        """Its `rewards` on confirm, and what it spent to get there."""
        stored = self._folder / f"{method}.json"
        if not stored.exists():
            run = f"{self._folder.name}-{method}"
            capable = Capable(run, self._rows, self._options.live)
            port = PORT + 10 * METHODS.index(method) + SETS.index(self._name)
            with closing(ModelServer(capable, port)) as server:
                root = self._project(method, server.url)
                if method == "plain":
                    found = {"rewards": _on_confirm(root, "main"), "episodes": 0}
                elif method in ("gepa", "dspy"):
                    found = self._peer(root, method, server.url)
                else:
                    found = self._sweep(root)
            stored.write_text(
                json.dumps(found | capable.usage() | {"mismatched": capable.unmatched})
            )
        return json.loads(stored.read_bytes())

    def _project(self, method: str, capable_url: str) -> Path:
        root, model = self._folder / method, self._options.model
        if root.exists():
            return root
        root.mkdir(parents=True)
        (root / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in self._rows))
        (root / "prompt.txt").write_text(self._tasks.environment["system"] + "\n")
        shutil.copy(FILES / "prompted_agent.py", root / "agent.py")
        shutil.copy(FILES / "same_json.py", root)
        command = [sys.executable, "agent.py", model, str(self._tasks.reply_tokens)]
        config: Json = {
            "format": 1,
            "seed": self._options.seed,
            "models": {"task": {"name": model, "request": self._request}},
            "agent": {"command": command, "files": ["prompt.txt"]},
            "environment": {"tasks": "tasks.jsonl", "grader": self._grader},
            "papers": {"source": "catalogue"},
            "candidates": {"library": method != "edits"},
            "gate": {"trials": 1},  # At temperature 0, a second would repeat the first.
            "budget": {"episodes": EPISODES},
        }
        if method in ("edits", "papergraft"):
            config["models"]["research"] = {"name": method, "base_url": capable_url}
            config["models"]["research"]["timeout_seconds"] = 1800
            config["candidates"]["editable"] = ["prompt.txt"]
            config["audit"] = {"failures": DIAGNOSED}
        (root / "papergraft.toml").write_text(tomli_w.dumps(config))
        git(root, "init", "-b", "main")
        git(root, "add", ".")
        git(root, "commit", "-m", "Start")
        for other in self._folder.glob("*/.papergraft"):
            share_replies(other.parent, root)
        return root

    @property
    def _grader(self) -> str:
        return self._tasks.environment.get("grader", "exact")

    def _sweep(self, root: Path) -> Json:
        sweep = papergraft("sweep", "-C", root)
        played = Project.open(root).ledger.recent_episodes(sweep["episodes"])
        usage = sum((Counter(episode["usage"]) for episode in played), Counter())
        # A finalist that the gate refuses is not what the user gets.
        rewards = _on_confirm(root, sweep["branch"] or "main")
        only_edits = sweep["edits"] and not sweep["added"]
        return {
            "rewards": rewards,
            "merged_alone": self._merged_alone(root, sweep["branch"]) if only_edits else None,
            **{name: sweep[name] for name in ("episodes", "promoted", "added", "edits", "gate")},
            "task_calls": usage["calls"],
            "task_tokens": usage["input_tokens"] + usage["output_tokens"],
        }

    def _merged_alone(self, root: Path, branch: str) -> float:
        """The score on confirm after a merge. The agent runs by itself, and nothing is cached."""
        project, clone = Project.open(root), root.with_name(f"{root.name}-merged")
        shutil.rmtree(clone, ignore_errors=True)
        git(root, "clone", ".", clone)
        git(clone, "merge", f"origin/{branch}")
        grade = graders.exact if self._grader == "exact" else same_json.grade

        def answer(request: Json) -> Json:
            return gateway.uncached("task", request).response["choices"][0]["message"]

        with closing(Gateway(project, NO_SWEEP)) as gateway, closing(ModelServer(answer)) as model:
            env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "none"}
            rewards = []
            for task in (task.data for task in load_tasks(project) if task.split == "confirm"):
                options: Json = {"input": task["input"], "cwd": clone, "env": env, "text": True}
                said = subprocess.check_output(project.config.agent.command, **options)
                rewards.append(grade(task, {"answer": said.strip()}))
        return round(100 * fmean(rewards), 1)

    def _peer(self, root: Path, method: str, capable_url: str) -> Json:
        project, used = Project.open(root), []
        splits: Json = {"evolve": [], "search": [], "confirm": []}
        for task in load_tasks(project):
            splits[task.split].append({"id": task.id, **task.data})

        def answer(request: Json) -> Json:
            talk = gateway.conversation("task", method)
            try:
                response = talk.complete({**request, "model": self._options.model})
            except RequestRefused:  # A prompt that has outgrown the model's window.
                used.append(0)
                return {"content": ""}
            used.append(talk.usage()["input_tokens"] + talk.usage()["output_tokens"])
            return response["choices"][0]["message"]

        output = root / "peer.json"
        with closing(Gateway(project, NO_SWEEP)) as gateway, closing(ModelServer(answer)) as task:
            job = {
                **splits,
                "method": method,
                "prompt": self._tasks.environment["system"],
                "grader": self._grader,
                "request": self._request,
                "task_url": task.url,
                "capable_url": capable_url,
                "episodes": EPISODES,
                "seed": self._options.seed,
                "output": str(output),
            }
            offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "DO_NOT_TRACK": "1"}
            command = [_peers_python(), FILES / "run_peer.py"]
            options: Json = {"env": os.environ | offline, "stdout": sys.stderr, "check": True}
            subprocess.run(command, input=json.dumps(job).encode(), **options)
        learning = used[: -len(splits["confirm"])]
        spent = {"episodes": len(learning), "task_calls": len(learning)}
        return {**json.loads(output.read_bytes()), **spent, "task_tokens": sum(learning)}


def _peers_python() -> Path:
    home = user_cache_path("papergraft") / "-".join(PEERS).replace("==", "-")
    if not home.exists():
        subprocess.run([find_uv_bin(), "venv", "--quiet", home], check=True)
        subprocess.run([find_uv_bin(), "pip", "install", "--quiet", "-p", home, *PEERS], check=True)
    return home / "bin/python"


def _on_confirm(root: Path, revision: str) -> dict[str, float]:
    output = root / ".papergraft/confirm.jsonl"
    output.parent.mkdir(exist_ok=True)
    papergraft("evaluate", revision, "-C", root, "--split", "confirm", "--output", output)
    results = map(json.loads, output.read_text().splitlines())
    return {result["task_id"]: result["reward"] for result in results}


def _lead(rewards: dict[str, float], other: dict[str, float]) -> list[float]:
    """The paired difference in points, and its 95% interval by the gate's own test."""
    sides = ([Trial(task, "", r) for task, r in each.items()] for each in (other, rewards))
    verdict = compare_trials(*sides, alpha=0.025)
    return [round(100 * each, 1) for each in (verdict.gain, verdict.low, verdict.high)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=SETS, choices=SETS)
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    parser.add_argument("--model", default="smollm2-360m")
    parser.add_argument("--seed", type=int, default=0, help="draws the tasks, and seeds the search")
    parser.add_argument("--live", metavar="URL", help="a capable model, for unrecorded requests")
    parser.add_argument("--keep", type=Path, help="a folder to leave the projects in")
    parser.add_argument("--json", action="store_true")
    options, rows = parser.parse_args(), []
    with folder(options.keep) as scratch:
        for name in options.tasks:
            contest = Contest(scratch.absolute(), name, options)
            results = {method: contest.result(method) for method in options.methods}
            for method, result in results.items():
                row = {"tasks": name, "method": method}
                row["score"] = round(100 * fmean(result["rewards"].values()), 1)
                if "gepa" in results and method != "gepa":
                    row["over_gepa"] = _lead(result["rewards"], results["gepa"]["rewards"])
                rows.append(
                    row | {k: v for k, v in result.items() if k not in ("rewards", "prompt")}
                )
    print(json.dumps({"rows": rows}, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
