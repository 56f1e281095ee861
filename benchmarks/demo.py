"""Runs the demo on each seed, and measures its verdict, time and memory. Also times `--help`.

Run it on an idle machine, after one demo has downloaded the models.
"""

import argparse
import json
import mmap
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from papergraft.onboarding.projects import make_demo

COMMAND = [sys.executable, "-m", "papergraft"]


def resident_bytes(pid: str) -> int:
    """Of a process and all its descendants. Shared pages count once for each, so it errs high."""
    with suppress(OSError):
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
        return pages * mmap.PAGESIZE + sum(map(resident_bytes, " ".join(lists).split()))
    return 0


def run_demo(folder: Path, seed: int, papers: str, strategy: str) -> dict[str, Any]:
    if strategy == "published":
        make_demo(folder, seed)
        config = folder / "papergraft.toml"
        # The model is deterministic, so the paper's three trials would only triple the cost.
        settings = '[search]\nstrategy = "published"\ntrials = 1'
        config.write_text(config.read_text().replace("[search]", settings))
    command = [*COMMAND, "demo", str(folder), f"--seed={seed}", f"--papers={papers}", "--json"]
    started, peak = time.monotonic(), 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            peak = max(peak, resident_bytes(str(process.pid)))
            time.sleep(0.5)
        output = process.communicate()[0]
    if process.returncode:
        sys.exit(f"The demo failed on seed {seed}.")
    result = json.loads(output)
    return {
        "seed": seed,
        "seconds": round(time.monotonic() - started),
        "peak_gb": round(peak / 1e9, 2),
        **{name: result[name] for name in ("promoted", "added", "episodes", "spend", "gate")},
    }


def help_seconds() -> float:
    times = []
    for _ in range(11):
        started = time.monotonic()
        subprocess.run([*COMMAND, "--help"], check=True, capture_output=True)
        times.append(time.monotonic() - started)
    return round(statistics.median(times), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--papers", default="catalogue")
    parser.add_argument("--strategy", choices=["adaptive", "published"], default="adaptive")
    parser.add_argument("--keep", type=Path, help="an empty folder to leave the projects in")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        rows = [
            run_demo(root / f"seed-{n}", n, options.papers, options.strategy) for n in options.seeds
        ]
    result = {"rows": rows, "help_seconds": help_seconds()}
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
