"""Rivals of a sweep, on `papers.py`'s tasks: GEPA, DSPy, a cut-off, a vote, and no language model.

Each learns from the evolve and search tasks, and is scored on confirm by the same grader. MIPROv2
has its own light budget. GEPA's and MIPROv2's replies are recorded. A run resumes with --keep.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any

from platformdirs import user_cache_path
from uv import find_uv_bin

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from capable import REPLIES, TOKEN_CHARS, Capable
from no_model import SlotFiller, quest_calls
from outside import FILES, set_up

from builtin import folder
from papergraft.apis.inner import RequestRefused
from papergraft.flows.stages.s1_audit.host import shown
from papergraft.flows.traces.trace import Trace
from papergraft.gateway.gateway import Gateway
from papergraft.harness import Episode, Json, Message, Tool, expected_reply
from papergraft.harness.bundle import Bundle, Entry
from papergraft.harness.text_calls import parse_calls
from papergraft.ledger import NO_SWEEP
from papergraft.project import Project
from papergraft.sandbox.environments import Task
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.episode import EpisodeRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.episodes.rehearsal import rehearse
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.episodes.state import EpisodeState
from papergraft.sandbox.hosts.environment import borrowed_environment
from papergraft.sandbox.tasks.loading import load_tasks
from support.projects import shared_data
from support.server import ModelServer, completion
from tasksets import TASK_SETS, worked_solutions

PEERS = ("gepa==0.1.4", "dspy==3.5.1", "optuna", "scikit-learn")
# Episodes, which it runs out of first, and a capable model's tokens.
GEPA_BUDGET = {"assistant": (1820, 626_000), "bfcl-mixed": (930, 536_000), "gsm8k": (812, 790_000)}
METHODS = ("no-model", "knn", "gepa", "mipro", "cutoff", "vote")
CUTOFFS = (0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
# BFCL's tools differ by task, so there is nothing to classify. TextWorld has no answers to show.
RIVALS = {
    "assistant": ("no-model", "knn", "gepa", "mipro"),
    "bfcl-mixed": ("knn", "gepa", "mipro", "cutoff"),
    "textworld": ("no-model",),
    "gsm8k": ("knn", "gepa", "mipro", "vote"),
}
LEAST_REPLY_TOKENS = 256  # DSPy's marks take room in a reply.
REFLECTING = ("gepa", "mipro")  # Without --live, these run only where replies are recorded.


class Contest:
    """One set of tasks. A peer runs in a Python of its own, and asks us to play and to grade."""

    def __init__(self, root: Path, name: str, options: argparse.Namespace) -> None:
        self._name, self._options = name, options
        self._rows = (tasks := TASK_SETS[name](shared_data("tasksets"))).rows
        self._system = tasks.environment.get("system")
        self._has_tools = name != "gsm8k"
        self._reply_tokens = max(LEAST_REPLY_TOKENS, tasks.reply_tokens)
        set_up(root, tasks, options.model, options.seed)
        self._project = Project.open(root)
        self._tasks = {task.id: task for task in load_tasks(self._project)}
        self._gateway = Gateway(self._project, NO_SWEEP)
        self._runner = BatchRunner(self._project, self._gateway, NO_SWEEP)
        openings = rehearse(self._project, list(self._tasks.values()), 0)
        self._tools = {each.task: each.transcript["tools"] for each in openings}

    def close(self) -> None:
        self._gateway.close()

    def result(self, method: str, run: str) -> Json:
        """Its `rewards` on confirm, and what it spent to get there."""
        stored = self._project.root / f"{method}.json"
        if not stored.exists():
            simple = {"no-model": self._without_model, "cutoff": self._cut_off, "vote": self._voted}
            found = simple[method]() if method in simple else self._peer(method, run)
            stored.write_text(json.dumps(found))
        return json.loads(stored.read_bytes())

    def _split(self, *names: str) -> list[Task]:
        return [task for task in self._tasks.values() if task.split in names]

    def _without_model(self) -> Json:
        calls = quest_calls
        if self._name == "assistant":
            calls = SlotFiller([task.data for task in self._split("evolve", "search")]).calls
        rewards = {
            task.id: self._reward(task, Message("assistant", calls=calls(task.data["input"])))
            for task in self._split("confirm")
        }
        return {"rewards": rewards, "episodes": 0}

    def _played(self, module: str, settings: Json, tasks: list[Task]) -> list[Result]:
        harness = Bundle((Entry((FILES / f"{module}.py").read_text(), settings),))
        return self._runner.run("Playing", [Job(harness, task, "peer") for task in tasks])

    def _voted(self) -> Json:
        results = self._played("vote", {}, self._split("confirm"))
        calls = fmean(result.usage["calls"] for result in results)
        return {"rewards": {r.task: r.reward for r in results}, "episodes": 0, "calls": calls}

    def _cut_off(self) -> Json:
        def rewards(least: float, *splits: str) -> dict[str, float]:
            results = self._played("cutoff", {"least": least}, self._split(*splits))
            return {result.task: result.reward for result in results}

        best = max(CUTOFFS, key=lambda least: sum(rewards(least, "evolve", "search").values()))
        episodes = len(self._split("evolve", "search"))  # Each cut-off gets the same replies.
        return {"rewards": rewards(best, "confirm"), "episodes": episodes, "cutoff": best}

    def _reward(self, task: Task, reply: Message) -> float:
        with borrowed_environment(self._project) as environment:
            models = {"task": lambda _: completion(reply.to_json())}
            episode = EpisodeState(Bundle(), task, environment, models, 1)
            return EpisodeRunner(self._project).play(episode).outcome["reward"]

    def _peer(self, method: str, run: str) -> Json:
        capable = Capable(run, self._rows, self._options.live)
        with closing(ModelServer(capable)) as writer, closing(ModelServer(self._serve)) as host:
            job = {
                name: list(map(self._example, self._split(name)))
                for name in ("evolve", "search", "confirm")
            }
            job |= {"method": method, "host": host.url, "capable": writer.url}
            episodes, tokens = GEPA_BUDGET[self._name]
            job |= {"episodes": episodes, "characters": tokens * TOKEN_CHARS}
            job |= {"seed": self._options.seed, "reply_tokens": self._reply_tokens}
            job["system"] = self._system
            job["output"] = str(output := self._project.root / "peer.json")
            env = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "DO_NOT_TRACK": "1"}
            command = [_peers_python(), FILES / "run_peer.py"]
            subprocess.run(
                command, input=json.dumps(job).encode(), env=env, stdout=sys.stderr, check=True
            )
        return {
            **json.loads(output.read_bytes()),
            **capable.usage(),
            "mismatched": capable.unmatched,
        }

    def _example(self, task: Task) -> Json:
        if not self._has_tools:
            request, solutions = task.data["input"], worked_solutions(shared_data("tasksets"))
            return {"id": task.id, "request": request, "solution": solutions[request]}
        tools = tuple(map(Tool.from_json, self._tools[task.id]))
        wanted = expected_reply(Episode("", (), tools, 0, expected=task.data["expected"]))
        calls = "\n".join(map(str, wanted.calls)) if wanted else "none"
        listed = "\n".join(json.dumps(tool["function"]) for tool in self._tools[task.id])
        return {"id": task.id, "request": task.data["input"], "tools": listed, "calls": calls}

    def _serve(self, request: Json) -> Json:
        """A chat completion is for the task model. Any other request is a service's."""
        if "service" in request:
            return {
                "content": json.dumps(getattr(self, f"_{request['service']}")(**request["given"]))
            }
        model = self._project.config.models.task
        try:
            talk = self._gateway.conversation("task", "peer")
            return talk.complete({**request, "model": model.name})["choices"][0]["message"]
        except RequestRefused:  # A prompt that has outgrown the model's window.
            return {"content": ""}

    def _grade(self, task: str, text: str) -> float:
        """Calls count in any form that our own text dialect reads."""
        if not self._has_tools:
            return self._reward(self._tasks[task], Message("assistant", text))
        calls = parse_calls(text, tuple(map(Tool.from_json, self._tools[task])))
        return self._reward(self._tasks[task], Message("assistant", calls=tuple(calls)))

    def _play(self, prompt: str, tasks: list[str]) -> list[Any]:
        """With native tool calls and a system prompt. Each has its reward, and what happened."""
        settings = {"text": prompt, "replaces": bool(self._system)}
        results = self._played("instruction", settings, [self._tasks[task] for task in tasks])
        traces = (
            Trace.of(r, self._project.ledger.transcript(r.key)).answered_by(
                self._tasks[r.task].data["expected"]
            )
            for r in results
        )
        return [(trace.reward, shown(trace, 4000)) for trace in traces]


def _peers_python() -> Path:
    home = user_cache_path("papergraft") / "-".join(PEERS).replace("==", "-")
    if not home.exists():
        subprocess.run([find_uv_bin(), "venv", "--quiet", "-p", sys.executable, home], check=True)
        subprocess.run([find_uv_bin(), "pip", "install", "--quiet", "-p", home, *PEERS], check=True)
    return home / "bin/python"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(RIVALS), choices=RIVALS)
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    parser.add_argument("--model", default="granite-4.0-350m")
    parser.add_argument("--seed", type=int, default=0, help="draws the tasks, and seeds the search")
    parser.add_argument("--live", metavar="URL", help="a capable model, for unrecorded requests")
    parser.add_argument("--keep", type=Path, help="a folder to leave the projects in")
    parser.add_argument("--json", action="store_true")
    options, rows = parser.parse_args(), []
    with folder(options.keep) as scratch:
        for name in options.tasks:
            run = f"{name}-{options.model}-{options.seed}"
            with closing(Contest(scratch.absolute() / run / "peers", name, options)) as contest:
                for method in options.methods:
                    has_replies = options.live or (REPLIES / f"{run}-{method}.json").exists()
                    if method not in RIVALS[name] or (method in REFLECTING and not has_replies):
                        continue
                    result = contest.result(method, f"{run}-{method}")
                    score = round(100 * fmean(result.pop("rewards").values()), 1)
                    rows.append({"tasks": name, "method": method, "score": score, **result})
    print(json.dumps({"rows": rows}, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
