"""Measures the time that `papergraft proxy` adds to a request, over a model that does no work.

A request has 40 messages and 20 tools, about 30 KB. Run it on an idle machine.
"""

import argparse
import http.client
import json
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from papergraft.flows.candidates.library import library
from papergraft.harness import Tool
from support.projects import commit_harness, make_project, proxying
from support.server import ModelServer

REQUESTS = 500
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}}
TOOLS = [Tool(f"tool_{n}", "Does a thing. " * 20, SCHEMA).to_json() for n in range(20)]


def milliseconds(url: str, token: str) -> list[float]:
    connection, times = http.client.HTTPConnection(urlsplit(url).netloc), []
    for number in range(REQUESTS):
        turns = [
            {"role": ("assistant", "user")[n % 2], "content": f"{number} words " * 50}
            for n in range(40)
        ]
        body = json.dumps({"model": "clerk", "messages": turns, "tools": TOOLS}).encode()
        started = time.perf_counter()
        connection.request(
            "POST", "/v1/chat/completions", body, {"Authorization": f"Bearer {token}"}
        )
        if b"Hello." not in connection.getresponse().read():
            raise RuntimeError("A request failed.")
        times.append(1000 * (time.perf_counter() - started))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    server = ModelServer(lambda _: {"content": "Hello."})
    with tempfile.TemporaryDirectory() as folder, closing(server):
        root = make_project(Path(folder), server.url)
        direct = statistics.median(milliseconds(server.url, ""))
        with proxying(root) as proxy:
            baseline = milliseconds(proxy.url, proxy.token)
        commit_harness(root, *(library()[n].source for n in ("call_repair", "drop_failed_turns")))
        with proxying(root) as proxy:
            modules = milliseconds(proxy.url, proxy.token)
    result = {
        "added_median_ms": statistics.median(baseline) - direct,
        "added_p99_ms": statistics.quantiles(baseline, n=100)[-1] - direct,
        "two_modules_added_median_ms": statistics.median(modules) - direct,
        "direct_median_ms": direct,
    }
    print(
        json.dumps({k: round(v, 1) for k, v in result.items()}, indent=None if options.json else 2)
    )


if __name__ == "__main__":
    main()
