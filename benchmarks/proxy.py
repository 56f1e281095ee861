"""Measures what `papergraft proxy` adds to a request, over a model that does no work.

A request has 40 messages and 20 tools, about 30 KB. LiteLLM's proxy is installed apart, and is
measured in the same run. `--soak` instead sends 10,000 requests with faults and a reload.
Run it on an idle machine.
"""

import argparse
import http.client
import json
import multiprocessing
import os
import random
import re
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from platformdirs import user_cache_path
from uv import find_uv_bin

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from papergraft.flows.candidates.library import library
from papergraft.harness import Tool
from support.projects import commit_harness, descendants, eventually, health, make_project, proxying
from support.provider import PATHS, Provider

LITELLM = "litellm[proxy]==1.108.22"
ROUNDS, REQUESTS, CLIENTS = 3, 300, 16
SOAK_REQUESTS, FAULT_SHARE = 10_000, 0.05
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}}
TOOLS = [Tool(f"tool_{n}", "Does a thing. " * 20, SCHEMA).to_json() for n in range(20)]


class Client:
    def __init__(self, url: str, token: str) -> None:
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def post(self, body: bytes, path: str = "/v1/chat/completions") -> http.client.HTTPResponse:
        self._connection.request("POST", path, body, self._headers)
        return self._connection.getresponse()

    def milliseconds(self, number: int, streams: bool) -> float:
        """Until the reply's first text has been read."""
        turns = [
            {"role": ("assistant", "user")[n % 2], "content": f"{number} words " * 50}
            for n in range(40)
        ]
        asked = {"model": "clerk", "messages": turns, "tools": TOOLS, "stream": streams}
        body = json.dumps(asked).encode()
        started = time.perf_counter()
        reply = self.post(body)
        if not any(b"Hello." in line for line in reply):
            raise RuntimeError("A request failed.")
        taken = 1000 * (time.perf_counter() - started)
        reply.read()
        return taken


def one_round(url: str, token: str) -> dict[str, Any]:
    client = Client(url, token)
    whole = [client.milliseconds(number, False) for number in range(REQUESTS)]
    first = [client.milliseconds(number, True) for number in range(REQUESTS)]

    def several(_: int) -> None:
        own = Client(url, token)
        for number in range(4 * REQUESTS // CLIENTS):
            own.milliseconds(number, False)

    started = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(several, range(CLIENTS)))
    return {
        "median_ms": statistics.median(whole),
        "p99_ms": statistics.quantiles(whole, n=100)[-1],
        "first_token_ms": statistics.median(first),
        "requests_per_second": 4 * REQUESTS / (time.perf_counter() - started),
    }


@contextmanager
def idle_model() -> Iterator[str]:
    """In a process of its own, so that it does not share the clients' interpreter lock."""

    def serve() -> None:
        addresses.put(Provider(lambda *_: ("Hello.", []), strict=False).url)
        signal.pause()

    addresses = multiprocessing.SimpleQueue()
    process = multiprocessing.get_context("fork").Process(target=serve, daemon=True)
    process.start()
    try:
        yield addresses.get()
    finally:
        process.kill()


@contextmanager
def litellm(model: str, folder: Path) -> Iterator[tuple[str, str]]:
    """One process with a master key and no database, as its quick start has it."""
    home, uv = (
        user_cache_path("papergraft/benchmarks/litellm"),
        [find_uv_bin(), "--no-config", "-q"],
    )
    subprocess.run([*uv, "venv", "--allow-existing", "-p", sys.executable, home], check=True)
    install = ["pip", "install", "--compile-bytecode", "-p", home / "bin/python", LITELLM]
    subprocess.run([*uv, *install], check=True)
    key = f"sk-{os.urandom(24).hex()}"
    target = {"model": "openai/clerk", "api_base": model, "api_key": "none"}
    config = {"model_list": [{"model_name": "clerk", "litellm_params": target}]}
    (folder / "litellm.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "LITELLM_MASTER_KEY": key}
    env |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR"}
    env |= {"LITELLM_MODE": "PRODUCTION", "DO_NOT_TRACK": "1"}
    options = ["--host", "127.0.0.1", "--port", str(port), "--telemetry", "False"]
    command = [home / "bin/litellm", "--config", folder / "litellm.yaml", *options]

    def is_up() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(is_up)
            yield f"http://127.0.0.1:{port}", key
        finally:
            process.kill()


def speed(folder: Path) -> dict[str, Any]:
    with ExitStack() as stack:
        model = stack.enter_context(idle_model())
        targets = {"direct": (model, ""), "litellm": stack.enter_context(litellm(model, folder))}
        harnesses = {
            "baseline": (),
            "streaming_module": ("drop_failed_turns",),
            "two_modules": ("call_repair", "drop_failed_turns"),
        }
        for name, modules in harnesses.items():
            root = make_project(folder / name, model)
            commit_harness(root, *(library()[each].source for each in modules))
            proxy = stack.enter_context(proxying(root))
            targets[name] = proxy.url, proxy.token
        # The targets take turns, and each figure is the median of its rounds.
        rounds = [{name: one_round(*each) for name, each in targets.items()} for _ in range(ROUNDS)]
    rows = {
        name: {key: round(statistics.median(r[name][key] for r in rounds), 1) for key in figures}
        for name, figures in rounds[0].items()
    }
    direct = rows["direct"]["median_ms"]
    return {
        "added_median_ms": round(rows["baseline"]["median_ms"] - direct, 1),
        "added_p99_ms": round(rows["baseline"]["p99_ms"] - direct, 1),
        "two_modules_added_median_ms": round(rows["two_modules"]["median_ms"] - direct, 1),
        "direct_median_ms": direct,
        "rows": rows,
    }


def megabytes(pid: int) -> float:
    """Of a process and all that it started, with shared pages counted once."""
    total = 0
    for each in [pid, *descendants(pid)]:
        with suppress(OSError, TypeError):
            total += int(
                re.search(r"Pss: +(\d+)", Path(f"/proc/{each}/smaps_rollup").read_text())[1]
            )
    return round(total / 1024, 1)


def soak(folder: Path) -> dict[str, Any]:
    """Each reply must name its own request, once. Otherwise it must be an error that says so."""
    chance, faults, lock = random.Random(0), Counter(), threading.Lock()
    provider = Provider(lambda body, _: (re.findall(r"#\d+#", str(body))[-1], []), strict=False)
    breaking = threading.local()

    def fault(body: Any) -> Any:
        with lock:
            kinds = [500, 503, 429, "empty", "cut" if body.get("stream") else "hang-up"]
            kind = breaking.kind = chance.choice(kinds) if chance.random() < FAULT_SHARE else None
            faults[kind] += 1
        if kind == "hang-up":
            raise ConnectionResetError
        return None if kind in (None, "cut") else (200 if kind == "empty" else kind, {}, {})

    provider.fault = fault
    provider.before_event = lambda event: (
        b"" if breaking.kind == "cut" and b'"stop"' in event else None
    )
    root = make_project(folder / "soak", provider.url, model={"retries": 4})
    commit_harness(root, library()["drop_failed_turns"].source)
    own, memory = threading.local(), []
    endings = {
        "chat": b"data: [DONE]",
        "responses": b"event: response.completed",
        "messages": b"event: message_stop",
    }

    def send(number: int) -> str:
        own.client = getattr(own, "client", None) or Client(proxy.url, proxy.token)
        (path, api), streams, mark = list(PATHS.items())[number % 3], number % 2 == 0, f"#{number}#"
        turns = [{"role": "user", "content": mark}]
        said = {"input": turns} if api == "responses" else {"messages": turns, "max_tokens": 9}
        if number == SOAK_REQUESTS // 2:
            commit_harness(root, library()["call_repair"].source)
            os.kill(proxy.pid, signal.SIGHUP)
        if number % (SOAK_REQUESTS // 10) == SOAK_REQUESTS // 10 - 1:
            memory.append(megabytes(proxy.pid))
        try:
            body = json.dumps({"model": "clerk", "stream": streams, **said}).encode()
            reply = own.client.post(body, path)
            data = reply.read()
        except (OSError, http.client.HTTPException):
            own.client = None
            return "lost"
        is_whole = data.count(endings[api]) == 1 if streams else reply.status == 200
        if reply.status != 200 or (not is_whole and b"The model failed" in data):
            return "told_of_the_fault" if b'"error"' in data else "lost"
        deltas = b"".join(line for line in data.splitlines() if b'"delta"' in line or not streams)
        return (
            "answered" if is_whole and re.findall(rb"#\d+#", deltas) == [mark.encode()] else "wrong"
        )

    with (
        proxying(root, "--processes", "2", "--workers", "4") as proxy,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        outcomes = Counter(pool.map(send, range(SOAK_REQUESTS)))
        counts = health(proxy)
    return {
        **{name: outcomes[name] for name in ("answered", "told_of_the_fault", "lost", "wrong")},
        "upstream_faults": faults.total() - faults[None],
        "upstream_successes": faults[None],
        **{name: counts[name] for name in ("requests", "reloads", "fallbacks", "restarts")},
        "megabytes": memory,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--soak", action="store_true")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        result = (soak if options.soak else speed)(Path(folder))
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
