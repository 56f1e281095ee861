"""The first code in every sandbox: give up privileges, set limits, then serve the host."""

import gc
import json
import os
import resource
import sys
from typing import Any

NOBODY = 65534


def confine(memory_mb: int, own: bool) -> None:
    if os.getuid() == 0:
        os.setgroups([])
        os.setresgid(NOBODY, NOBODY, NOBODY)
        os.setresuid(NOBODY, NOBODY, NOBODY)
    limits = {
        resource.RLIMIT_AS: memory_mb * 2**20,
        resource.RLIMIT_FSIZE: 32 * 2**20,
        resource.RLIMIT_NOFILE: 128,
        resource.RLIMIT_NPROC: 1024,
        resource.RLIMIT_CORE: 0,
    }
    if own:
        # Node and Java reserve far more address space than they use.
        limits[resource.RLIMIT_DATA] = limits.pop(resource.RLIMIT_AS)
        limits |= {
            resource.RLIMIT_FSIZE: 256 * 2**20,
            resource.RLIMIT_NOFILE: 1024,
            resource.RLIMIT_NPROC: 8192,
        }
    for kind, value in limits.items():
        if (ceiling := resource.getrlimit(kind)[1]) != resource.RLIM_INFINITY:
            value = min(value, ceiling)
        resource.setrlimit(kind, (value, value))


def describe(error: BaseException, memory_mb: int) -> str:
    """The error, and the innermost place in the user's code that it passed through."""
    if isinstance(error, MemoryError):
        return f"it used more than {memory_mb} MB of memory"
    place, trace = "", error.__traceback__
    while trace:
        file = trace.tb_frame.f_code.co_filename
        if not file.startswith(("/", "<")) or file.startswith(("/project/", "/opt/papergraft/")):
            ours = file.startswith(
                ("/opt/papergraft/papergraft/harness", os.path.dirname(__file__))
            )
            place = place if ours else f" ({file.rsplit('/', 1)[-1]}, line {trace.tb_lineno})"
        trace = trace.tb_next
    return f"{type(error).__name__}: {error}{place}"


def main() -> None:
    start = json.loads(sys.argv[1])
    confine(start["memory_mb"], start["own"])
    with open(start["channel"], "rb") as inbox, open(os.dup(start["channel"]), "wb") as outbox:

        def send(message: Any) -> None:
            outbox.write(json.dumps(message, allow_nan=False).encode() + b"\n")
            outbox.flush()

        def serve() -> Any:
            """Take the host's calls, until it sends the answer that we are waiting for."""
            for message in map(json.loads, inbox):
                if "call" not in message:
                    return message["result"]
                try:
                    name = message["call"]
                    send({"result": name == "ready" or getattr(guest, name)(message["body"])})
                except BaseException as error:
                    send({"error": describe(error, start["memory_mb"])})
            os._exit(0)

        def ask(service: str, body: Any) -> Any:
            send({"ask": service, "body": body})
            return serve()

        guest = __import__(f"{__package__}.{start['guest']}", fromlist=["Guest"]).Guest(ask)
        gc.freeze()
        gc.enable()
        serve()
