"""Progress: bars in a terminal, occasional lines in a log, and whatever else is watching."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from itertools import count

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)

LINE_SECONDS = 20


class Watcher:
    """A flow puts its own in place, so that nothing beneath it needs to import Prefect."""

    def begin(self, label: str, start: float, end: float) -> None:
        """Some work begins, which takes the whole from the share `start` to the share `end`."""

    def progress(self, label: str, done: int, total: int) -> None:
        """Another piece of the current work is done."""

    def say(self, text: str) -> None:
        """Show what is happening."""


watcher = ContextVar("watcher", default=Watcher())  # noqa: B039


@contextmanager
def bar(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields a function to call as each of `total` things is done."""
    done = count(1)
    with _drawn(label, total) as draw:

        def advance() -> None:
            draw()
            watcher.get().progress(label, next(done), total)

        yield advance


@contextmanager
def _drawn(label: str, total: int) -> Iterator[Callable[[], None]]:
    if console.is_terminal:
        columns = (TextColumn("  {task.description}", markup=False), BarColumn())
        remaining = (MofNCompleteColumn(), TimeRemainingColumn(compact=True), TextColumn("left"))
        with Progress(*columns, *remaining, console=console, transient=True) as progress:
            task = progress.add_task(label, total=total)
            yield lambda: progress.advance(task)
        return

    done = 0
    started = printed = time.monotonic()

    def advance() -> None:
        nonlocal done, printed
        done, now = done + 1, time.monotonic()
        if now - printed > LINE_SECONDS:
            printed, left = now, round((now - started) / done * (total - done))
            console.print(f"  {label}: {done}/{total}, {timedelta(seconds=left)} left")

    yield advance
