"""Running jobs on threads, and the deadline at which all work in this process must stop."""

import math
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import copy_context
from typing import TypeVar

from papergraft.errors import Interrupted
from papergraft.helpers.progress import bar

# Only Linux can say how many of the machine's cores this process may use.
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_when: float = math.inf
_error: Callable[[], Exception] = TimeoutError


def set_deadline(seconds: float, error: Callable[[], Exception] = TimeoutError) -> None:
    global _when, _error
    _when, _error = time.monotonic() + seconds, error


def check_deadline() -> None:
    if time.monotonic() > _when:
        raise _error()


Job = TypeVar("Job")
Done = TypeVar("Done")
Held = TypeVar("Held")
Hold = Callable[[threading.Event], AbstractContextManager[Held]]

GRACE_SECONDS = 3


def work_through(
    label: str, jobs: Sequence[Job], hold: Hold[Held], do: Callable[[Held, Job], Done], count: int
) -> list[Done]:
    """Each job's result, in order. A thread keeps what `hold` gives it, such as a sandbox.

    On an error or Ctrl-C the event is set, and the other threads stop too.
    """
    waiting, stop = enumerate(jobs), threading.Event()
    results: dict[int, Done] = {}
    events: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def work() -> None:
        try:
            with hold(stop) as held:
                for number, job in waiting:
                    if stop.is_set():
                        return
                    results[number] = do(held, job)
                    events.put(None)
        except Interrupted:
            pass
        except BaseException as error:
            events.put(error)

    # Daemons, so that a slow model reply cannot hold up Ctrl-C.
    threads = [
        threading.Thread(target=copy_context().run, args=(work,), daemon=True)
        for _ in range(min(count, len(jobs)))
    ]
    try:
        for thread in threads:
            thread.start()
        with bar(label, len(jobs)) as advance:
            for _ in jobs:
                if error := _next(events):
                    raise error
                advance()
    finally:
        stop.set()
        deadline = time.monotonic() + GRACE_SECONDS
        for thread in filter(threading.Thread.is_alive, threads):  # Some may not have started.
            thread.join(max(0, deadline - time.monotonic()))
    return [results[number] for number in range(len(jobs))]


def _next(events: "queue.SimpleQueue[BaseException | None]") -> BaseException | None:
    while True:
        check_deadline()
        with suppress(queue.Empty):
            return events.get(timeout=0.5)


def in_parallel(
    label: str, jobs: Sequence[Job], do: Callable[[Job], Done], count: int | None = None
) -> list[Done]:
    """Each job's result, in order. By default there is a thread for each core."""
    if len(jobs) < 2:
        return list(map(do, jobs))
    threads = count or min(CORES, 8)
    return work_through(label, jobs, nullcontext, lambda _, job: do(job), threads)
