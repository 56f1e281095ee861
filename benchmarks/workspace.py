"""What a workspace of 5,000 files adds to an episode. Run it on an idle machine."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from papergraft.gateway.gateway import Gateway
from papergraft.harness.bundle import Bundle
from papergraft.ledger import NO_SWEEP
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.tasks.loading import load_tasks
from support.agents import make_agent_project
from support.server import ModelServer

FILES, FILE_BYTES, EPISODES = 5000, 4000, 9


def episode_seconds(root: Path, url: str, files: int) -> float:
    """The median. Each episode has two copies made: one for the agent, and one for its test."""
    script, command = "chat(); open('done', 'w')", [sys.executable, "agent.py"]
    test = {"grader": "exact", "test": ["test", "-e", "done"]}
    make_agent_project(root, url, command, script, {"workspace": "repo"}, test)
    for number in range(files):
        (root / f"repo/{number // 20}").mkdir(parents=True, exist_ok=True)
        (root / f"repo/{number // 20}/{number}.py").write_text("#" * FILE_BYTES)
    project, taken = Project.open(root), []
    task = load_tasks(project)[0]
    with closing(Gateway(project, NO_SWEEP)) as gateway:
        runner = BatchRunner(project, gateway, NO_SWEEP)
        for trial in range(EPISODES):
            started = time.monotonic()
            [result] = runner.run("Running", [Job(Bundle(), task, "timed", trial)])
            taken.append(time.monotonic() - started)
            if result.status != "solved":
                sys.exit(f"An episode did not run in full: {result.error}")
    return statistics.median(taken)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, closing(ModelServer()) as server:
        one, many = (episode_seconds(Path(folder, str(n)), server.url, n) for n in (1, FILES))
    result = {"files": FILES, "added_seconds": round(many - one, 2), "seconds": round(many, 2)}
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
