"""Times the same episodes on one Dask worker and on two, on loopback.

Each worker has 8 episodes in flight. An episode makes two model calls, which take 1 s each.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from papergraft.flows.orchestration.startup import batch_runner
from papergraft.harness.bundle import Bundle
from papergraft.project import Project
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.tasks.loading import load_tasks
from support.cluster import dask_cluster
from support.projects import make_project
from support.server import ModelServer

IN_FLIGHT, EPISODES = 8, 256


def measure(url: str, count: int) -> tuple[float, list[float | None]]:
    with tempfile.TemporaryDirectory() as folder, dask_cluster(count) as (address, _):
        root = make_project(Path(folder), url, workers=IN_FLIGHT, cluster={"address": address})
        project = Project.open(root)
        tasks = load_tasks(project)
        with batch_runner(project) as runner:

            def run(phase: str, episodes: int) -> list[float | None]:
                jobs = [Job(Bundle(), tasks[n % len(tasks)], phase, n) for n in range(episodes)]
                return [result.reward for result in runner.run(phase, jobs)]

            run("Warming up", count * IN_FLIGHT)
            started = time.monotonic()
            rewards = run("Running", EPISODES)
            return time.monotonic() - started, rewards


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with closing(ModelServer()) as server:
        server.fault = lambda _: time.sleep(1)
        (one, before), (two, after) = (measure(server.url, count) for count in (1, 2))
    result = {
        "speedup": round(one / two, 2),
        "one_worker_seconds": round(one, 1),
        "two_workers_seconds": round(two, 1),
        "ideal_one_worker_seconds": 2 * EPISODES / IN_FLIGHT,
        "same_results": before == after,
    }
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
