"""Breaks a sweep again and again, and compares its end with that of one left alone.

It gets kill -9 at random points, an outage of the model, and a full disk. The model is noisy, but
seeded by the request. The full disk is a small tmpfs in a private mount namespace, and needs root.
"""

import argparse
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from papergraft.flows.orchestration.startup import QUIET_PREFECT
from papergraft.helpers.children import Child
from support.projects import COMMAND, alive, as_json, descendants, make_project
from support.server import ModelServer, clerk

KEY = "PLANTED-KEY"
SETTINGS = {
    "model": {"api_key_env": "DEPOT_KEY", "request": {"max_tokens": 10}},
    "environment": {"use": "depot.py:Depot", "settings": {"per_split": 40}},
    "papers": {"source": "catalogue"},
    "search": {"episodes": 400, "rounds": 6},
    "gate": {"trials": 2},
    "budget": {"tokens": 10**8},
}


def noisy(request: dict) -> dict:
    time.sleep(0.02)
    gives_up = random.Random(json.dumps(request, sort_keys=True)).random() < 0.25
    return {"content": "I cannot."} if gives_up else clerk(request)


class Victim:
    def __init__(self, root: Path, server: ModelServer, env: dict[str, str]) -> None:
        self.root, self.server, self.env = root, server, env
        self.seen: dict[str, tuple] = {}
        self.lost = self.repeated = self.left = 0
        self.stages: list[str] = []

    def run(self, trouble: Callable[[subprocess.Popen], None]) -> tuple[int, str]:
        """One run of the sweep. `trouble` is called once it has begun its stages."""
        command, env = [*COMMAND, "sweep"], os.environ | self.env
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=self.root, env=env, **pipes) as process:
            said = next((line for line in process.stderr if "[1/7]" in line), "")
            trouble(process)
            said += process.stderr.read()
        self.stages.append([line for line in f"[\n{said}".splitlines() if line[:1] == "["][-1][6:])
        return process.returncode, said

    def after_calls(self, process: subprocess.Popen, count: int) -> None:
        goal = len(self.server.requests) + count
        while len(self.server.requests) < goal and process.poll() is None:
            time.sleep(0.002)

    def kill(self, process: subprocess.Popen) -> None:
        children = descendants(process.pid)
        process.kill()
        process.wait()
        time.sleep(1)
        self.left += sum(map(alive, children))

    def audit(self) -> None:
        """A finished episode must stay as it is: the same row, with the same timings."""
        with closing(sqlite3.connect(self.root / ".papergraft/ledger.sqlite")) as ledger:
            rows = {
                key: rest
                for key, *rest in ledger.execute("SELECT key, rowid, result FROM episodes")
            }
        self.lost += len(self.seen.keys() - rows.keys())
        self.repeated += sum(rows.get(key, old) != old for key, old in self.seen.items())
        self.seen = rows


def fill(folder: Path) -> None:
    with suppress(OSError), (folder / "ballast").open("wb", buffering=0) as ballast:
        while ballast.write(bytes(4096)):
            pass


def measure(folder: Path, server: ModelServer, env: dict[str, str], kills: int, seed: int) -> dict:
    calm = as_json("sweep", cwd=make_project(folder / "calm", server.url, **SETTINGS), env=env)
    server.requests.clear()
    rng, root = random.Random(seed), make_project(folder / "broken", server.url, **SETTINGS)
    victim, state, full_disk = (
        Victim(root, server, env),
        root / ".papergraft",
        "PRIVATE_MOUNTS" in os.environ,
    )
    if full_disk:
        state.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", state], check=True)

    # The early stages make no model calls, so a third of the kills go by the clock.
    moments = [rng.uniform(0, 7) for _ in range(kills // 3)]
    calls = sorted(rng.sample(range(100, calm["spend"]["calls"] - 10), kills - len(moments)))

    def at_random(process: subprocess.Popen) -> None:
        if moments:
            time.sleep(moments.pop())
        else:
            victim.after_calls(process, calls.pop(0) - len(server.requests))
        victim.kill(process)

    def outage(process: subprocess.Popen) -> None:
        victim.after_calls(process, 3)
        server.fault = lambda _: (503, {}, {})

    def no_space(process: subprocess.Popen) -> None:
        victim.after_calls(process, 3)
        fill(state)

    troubles, killed, clean = [at_random] * kills, 0, []
    for trouble in [outage, no_space][: 1 + full_disk]:
        troubles.insert(rng.randrange(kills), trouble)
    for trouble in troubles:
        code, said = victim.run(trouble)
        killed += code == -9
        if trouble is not at_random:
            clean.append(code == 1 and "Error: " in said and "Traceback" not in said)
        server.fault = lambda _: None
        (state / "ballast").unlink(missing_ok=True)
        victim.audit()
    final = as_json("sweep", cwd=root, env=env)
    victim.audit()
    files = [path for path in folder.rglob("*") if path.is_file()]
    keys = sum(KEY.encode() in file.read_bytes() for file in files)
    if full_disk:
        subprocess.run(["umount", state], check=True)
    return {
        "kills": killed,
        "episodes_lost": victim.lost + max(0, calm["episodes"] - final["episodes"]),
        "episodes_repeated": victim.repeated + max(0, final["episodes"] - calm["episodes"]),
        "verdicts_changed": int(any(final[name] != calm[name] for name in ("gate", "branch"))),
        "processes_left": victim.left,
        "files_with_the_key": keys,
        "full_disk": full_disk,
        "faults_reported_cleanly": all(clean),
        "episodes": final["episodes"],
        "calls": calm["spend"]["calls"],
        "calls_sent_again": len(server.requests) - calm["spend"]["calls"],
        "stopped_in": {stage: victim.stages.count(stage) for stage in victim.stages},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if os.geteuid() == 0 and "PRIVATE_MOUNTS" not in os.environ:
        os.environ["PRIVATE_MOUNTS"] = "1"
        os.execvp("unshare", ["unshare", "--mount", sys.executable, *sys.argv])
    with tempfile.TemporaryDirectory() as name, closing(ModelServer(noisy)) as server:
        home = {**QUIET_PREFECT, "PREFECT_HOME": f"{name}/prefect"}
        with closing(
            Child("papergraft.flows.orchestration.server", None, Path(name, "log"), home)
        ) as prefect:
            env = {"PREFECT_API_URL": prefect.address(), "DEPOT_KEY": KEY}
            result = measure(Path(name), server, env, options.kills, options.seed)
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
