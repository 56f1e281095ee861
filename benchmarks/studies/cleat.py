"""CLEAT's joint training on the built-in model, beside the controller alone and the policy alone.

Each is scored on the vague desk's held-out tasks, net of questions. It needs the train extra.
"""

import argparse
import json
import logging
import sys
import time
from pathlib import Path
from typing import Any

from papergraft.harness.bundle import Bundle
from papergraft.project import Project
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.tasks.loading import load_tasks
from papergraft.studies.asking.cleat.training import Run, Schedule

sys.path.append(str(Path(__file__).parents[1]))
from clarification import compared, vague_desk

from builtin import folder

# A few large steps on a few layers, to fit in an hour on two cores.
SCHEDULE = {"batches": 4, "tasks": 32, "rate": 4e-4, "layers": 10}
CONTRASTS = {
    "over_controller_only": ("controller_only", "joint"),
    "over_policy_only": ("policy_only", "joint"),
    "refitted_over_stale": ("joint_stale", "joint"),
}


def measure(root: Path, seed: int, split: str, settings: dict[str, Any]) -> dict[str, Any]:
    project = Project.open(vague_desk(root, seed))
    run = Run(project, Schedule(**settings))
    joint = run.train()
    alone = Run(project, Schedule(**settings, controller=False)).train()
    arms = {
        "plain": (None, Bundle()),
        "controller_only": (None, joint.first_harness),
        "policy_only": (alone.adapter, alone.harness),
        "joint_stale": (joint.adapter, joint.first_harness),
        "joint": (joint.adapter, joint.harness),
    }
    tasks, results = [task for task in load_tasks(project) if task.split == split], {}
    for name, (adapter, harness) in arms.items():
        with run.runner(adapter) as runner:
            results[name] = runner.run(name, [Job(harness, task, "held out") for task in tasks])
    return compared(results, CONTRASTS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--split", choices=["confirm", "search"], default="confirm")
    parser.add_argument("--keep", type=Path, help="a folder to leave the project in")
    parser.add_argument("--json", action="store_true")
    options, started = parser.parse_args(), time.monotonic()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("papergraft").setLevel(logging.INFO)
    with folder(options.keep) as root:
        result = measure(root / f"asking-{options.seed}", options.seed, options.split, SCHEDULE)
    result |= {"seed": options.seed, "seconds": round(time.monotonic() - started)}
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
