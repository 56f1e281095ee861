"""Records a table for `replay.py`: every combination of some library modules, on a real model.

The tasks are the evolve and search splits of `outside.py`'s BFCL sample. No module here is fitted
on tasks. The model is the built-in one at temperature 0, so each cell has one trial.
"""

import argparse
import csv
import sys
from contextlib import closing
from itertools import product
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from outside import set_up

from papergraft.flows.candidates.library import library
from papergraft.gateway.gateway import Gateway
from papergraft.harness.bundle import Bundle
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.tasks.loading import load_tasks
from support.projects import shared_data
from tasksets import bfcl

TABLE = Path(__file__).with_name("outcomes") / "library_bfcl.csv"
ROLES = {"examples": "call_examples", "repair": "call_repair", "grammar": "schema_grammar"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to make the project, or resume it")
    root = parser.parse_args().folder.absolute()
    set_up(root, bfcl(shared_data("tasksets")), "builtin", seed=0)
    project, modules = Project.open(root), library()
    harnesses = {
        " + ".join(f"{role}={name}" for role, name in zip(ROLES, names, strict=True)): Bundle(
            tuple(modules[name] for name in names if name != "none")
        )
        for names in product(*(("none", name) for name in ROLES.values()))
    }
    # One task's episodes follow each other, so that they find its prompt in the model's cache.
    cells = list(product((t for t in load_tasks(project) if t.split != "confirm"), harnesses))
    with closing(project.ledger), closing(Gateway(project, 0)) as gateway:
        jobs = [Job(harnesses[config], task, "record") for task, config in cells]
        results = BatchRunner(project, gateway, 0).run("Recording", jobs)
    if broken := [result for result in results if result.status not in ("solved", "failed")]:
        sys.exit(f"{len(broken)} episodes did not finish. The first: {broken[0].error}")
    TABLE.parent.mkdir(exist_ok=True)
    with TABLE.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["config", "task", "trial", "reward"])
        for (task, config), result in zip(cells, results, strict=True):
            writer.writerow([config, task.id, 0, result.reward])


if __name__ == "__main__":
    main()
