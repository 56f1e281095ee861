"""The harness that `papers.py` promotes on the assistant's tasks, on a model seven times as large.

Nothing is refitted. Calls are text, since llama.cpp does not read those that this model makes
through its own template. It resumes with --keep.
"""

import argparse
import json
import random
import sys
from contextlib import closing
from pathlib import Path
from statistics import fmean

import tomli_w

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from outside import set_up
from papers import measure

from builtin import folder
from papergraft.flows.operations.evaluate import find_harness
from papergraft.flows.stats.gate import compare_trials
from papergraft.flows.stats.trials import Trial
from papergraft.gateway.gateway import Gateway
from papergraft.harness.bundle import Bundle
from papergraft.ledger import NO_SWEEP
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.tasks.loading import load_tasks
from support.projects import shared_data
from tasksets import assistant

SMALLER, LARGER = "granite-4.0-350m", "granite-3.3-2b"
TASKS = 50  # Drawn from the confirm split, since a call takes up to half a minute.


def promoted_harness(scratch: Path) -> Bundle:
    measure(scratch, "assistant", "papers", argparse.Namespace(model=SMALLER, seed=0, live=None))
    root = scratch / f"assistant-{SMALLER}-0/papers"
    if not (branch := json.loads((root / "sweep.json").read_bytes())["branch"]):
        sys.exit("The sweep promoted nothing, so there is no harness to try.")
    return find_harness(Project.open(root), branch)


def play(root: Path, harness: Bundle) -> list[Trial]:
    config = set_up(root, assistant(shared_data("tasksets")), LARGER, seed=0)
    config["models"]["task"]["timeout_seconds"] = 1800
    (root / "papergraft.toml").write_text(tomli_w.dumps(config))
    project = Project.open(root)
    confirm = [task for task in load_tasks(project) if task.split == "confirm"]
    tasks = random.Random(0).sample(confirm, TASKS)
    with closing(Gateway(project, NO_SWEEP)) as gateway:
        jobs = [Job(harness, task, "larger") for task in tasks]
        results = BatchRunner(project, gateway, NO_SWEEP).run("Playing", jobs)
    if problems := [result.error for result in results if result.error]:
        sys.exit(f"{len(problems)} episodes did not run in full: {problems[0]}")
    return [Trial(result.task, "", result.reward) for result in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder to leave the projects in")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with folder(options.keep) as scratch:
        harness, root = promoted_harness(scratch.absolute()), scratch.absolute() / LARGER
        arms = {"plain": play(root, Bundle()), "harness": play(root, harness)}
    scores = {
        name: round(100 * fmean(trial.reward for trial in trials), 1)
        for name, trials in arms.items()
    }
    verdict = compare_trials(*arms.values(), alpha=0.05)
    lead = {name: round(100 * getattr(verdict, name), 1) for name in ("gain", "low", "high")}
    print(json.dumps({**scores, **lead}, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
