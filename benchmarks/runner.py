"""Measures the episode runner against a loopback model that does no work.

CPU time covers the runner and every sandbox, but not the model's server. Run it on an idle machine.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import re
import resource
import socket
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from papergraft.gateway.gateway import Gateway
from papergraft.harness.bundle import Bundle
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.tasks.loading import load_tasks

STEPS, IN_FLIGHT, WAVES = 10, 64, 10
ENVIRONMENT = """
from papergraft.harness import Message, Tool
from papergraft.sandbox.environments import Opening, Outcome, Task

class Treadmill:
    def tasks(self): return [Task("walk")]
    def start(self, task): return self
    def opening(self): return Opening([Message("user", "Walk. " * 100)], [Tool("step", "Step.")])
    def respond(self, said): return [Message("tool", "ok " * 60, (), c.id) for c in said.calls]
    def grade(self): return Outcome(1)
"""
CALL = {"id": "c", "type": "function", "function": {"name": "step", "arguments": "{}"}}
REPLY = json.dumps({"choices": [{"message": {"role": "assistant", "tool_calls": [CALL]}}]})


class Measure(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


def serve(listener: socket.socket) -> None:
    """The first part of a request's path is how many seconds its reply takes."""

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := (await reader.readuntil(b"\r\n\r\n")).decode().lower():
                await reader.readexactly(int(re.findall(r"content-length: (\d+)", head)[0]))
                await asyncio.sleep(float(head.split("/")[1]))
                writer.write(
                    f"HTTP/1.1 200 OK\r\nContent-Length: {len(REPLY)}\r\n\r\n{REPLY}".encode()
                )

    async def forever() -> None:
        await (await asyncio.start_server(converse, sock=listener)).serve_forever()

    asyncio.run(forever())


def measure(server: int, url: str, episodes: int, steps: int, workers: int) -> Measure:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "treadmill.py").write_text(ENVIRONMENT)
        Path(folder, "papergraft.toml").write_text(
            f"format = 1\nworkers = {workers}\nlimits.steps = {steps}\n"
            f'environment.use = "treadmill.py:Treadmill"\n'
            f'models.task = {{ name = "instant", base_url = "{url}" }}\n'
        )
        project = Project.open(Path(folder))
        [task], baseline = load_tasks(project), Bundle()
        with closing(Gateway(project, 0)) as gateway:
            runner = BatchRunner(project, gateway, 0)
            runner.run("Warming up", [Job(baseline, task, "warm")])
            before, started = cpu_seconds(server), time.monotonic()
            results = runner.run(
                "Running", [Job(baseline, task, "run", n) for n in range(episodes)]
            )
            seconds = time.monotonic() - started
    if any(r.status != "solved" or r.usage["calls"] != steps for r in results):
        raise RuntimeError("Some episodes did not run in full.")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Measure(seconds, cpu_seconds(server) - before, peak)


def cpu_seconds(server: int) -> float:
    """The whole machine's, less the server's. A killed sandbox's time reaches no parent's count."""
    user, nice, system, _, _, *interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
    served = Path(f"/proc/{server}/stat").read_text().rpartition(") ")[2].split()[11:13]
    ticks = user + nice + system + sum(interrupts) - sum(map(int, served))
    return ticks / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", action="store_true", help="also run 1,000 and 10,000 episodes")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    listener, cores = socket.create_server(("127.0.0.1", 0)), len(os.sched_getaffinity(0))
    server = multiprocessing.Process(target=serve, args=(listener,), daemon=True)
    server.start()

    def run(delay: int, episodes: int, steps: int, workers: int) -> Measure:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/{delay}"
        with ProcessPoolExecutor(1) as fresh:
            return fresh.submit(measure, server.pid, url, episodes, steps, workers).result()

    runs = (run(0, 100, STEPS, cores) for _ in range(7))
    overheads = sorted(round(1000 * each.cpu_seconds / 100, 1) for each in runs)
    result: dict[str, object] = {
        "overhead_cpu_ms": overheads[len(overheads) // 2],
        "overhead_runs": overheads,
        "share_of_ideal": round(
            WAVES * STEPS / run(1, IN_FLIGHT * WAVES, STEPS, IN_FLIGHT).seconds, 3
        ),
    }
    if options.scale:
        measures = {count: run(0, count, 1, cores) for count in (1000, 10_000)}
        result["scale"] = [
            {"episodes": count, "seconds": round(each.seconds, 1), "peak_mb": round(each.peak_mb)}
            for count, each in measures.items()
        ]
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
