"""Times `papers read` on each PDF in a folder, and `audit` on some logs, with nothing cached.

With --large, it also audits a made-up log of that size, as JSONL and as one JSON array.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil


def timed(*arguments: str | Path) -> tuple[float, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as empty:
        command = [sys.executable, "-m", "papergraft", *arguments, "--json"]
        env, started = {**os.environ, "XDG_CACHE_HOME": empty}, time.monotonic()
        done = subprocess.run(command, cwd=empty, env=env, check=True, stdout=subprocess.PIPE)
        return round(time.monotonic() - started, 1), json.loads(done.stdout)


def episode(number: int) -> dict[str, Any]:
    """About 100 KB: twenty calls, each with a page of results."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": f"Find order A{number}."}]
    for page in range(20):
        function = {"name": "search", "arguments": json.dumps({"page": page})}
        call = {"id": f"c{page}", "type": "function", "function": function}
        found = f"Page {page} for A{number}. " + "The parcel left the depot on time. " * 140
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{page}", "content": found})
    messages.append({"role": "assistant", "content": "It is on its way."})
    return {"messages": messages, "reward": number % 2}


def write_log(path: Path, megabytes: int) -> None:
    opening, separator, closing = ("[", ",", "]") if path.suffix == ".json" else ("", "\n", "\n")
    with path.open("w") as file:
        size = file.write(opening + json.dumps(episode(0)))
        for number in itertools.count(1):
            if size >= megabytes * 2**20:
                break
            size += file.write(separator + json.dumps(episode(number)))
        file.write(closing)


def resident_bytes(process: psutil.Process) -> int:
    """Of a process and all below it, so that the sandbox counts."""
    total = 0
    with suppress(psutil.Error):
        for each in [process, *process.children(recursive=True)]:
            total += each.memory_info().rss
    return total


def large_audit(name: str, megabytes: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        write_log(log := Path(folder) / name, megabytes)
        running, peak = pool.submit(timed, "audit", log, "--no-model"), 0
        while not running.done():
            peak = max(peak, sum(map(resident_bytes, psutil.Process().children())))
            time.sleep(0.1)
        seconds, audit = running.result()
    return {"seconds": seconds, "peak_mb": round(peak / 2**20), "episodes": audit["episodes"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pdfs", type=Path)
    parser.add_argument("logs", type=Path, nargs="+")
    parser.add_argument("--large", type=int, metavar="MB")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    pdfs = sorted(options.pdfs.absolute().glob("*.pdf"))
    seconds, audit = timed("audit", *(path.absolute() for path in options.logs))
    result = {
        "read_seconds": {pdf.name: timed("papers", "read", pdf)[0] for pdf in pdfs},
        "audit_seconds": seconds,
        "episodes": audit["episodes"],
    }
    if options.large:
        result["large"] = {n: large_audit(n, options.large) for n in ("log.jsonl", "log.json")}
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
