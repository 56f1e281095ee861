"""Showing our progress bar and our log in the Prefect run that is under way."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from prefect import get_client, get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.client.schemas.filters import ArtifactFilter
from prefect.context import FlowRunContext

from papergraft.helpers.progress import Watcher, watcher
from papergraft.helpers.text import markdown, plain

UPDATE_SECONDS = 3


class ProgressArtifact(Watcher):
    def __init__(self) -> None:
        # How full the bar is, and the part of it that the current work fills.
        self._share, self._start, self._end = 0.0, 0.0, 1.0
        self._bar: Any = create_progress_artifact(0, "progress", "Starting")
        self._updated, self._lock = 0.0, threading.Lock()

    def begin(self, label: str, start: float, end: float) -> None:
        self._share = self._start = max(self._share, start)
        self._end = max(self._share, end)
        self.say(label)

    def progress(self, label: str, done: int, total: int) -> None:
        """Nobody knows how many pieces of work a stage has, so each fills half of what is left."""
        with self._lock:
            share = self._start + (self._end - self._start) * done / total / 2
            self._share = max(self._share, share)
            if done == total:
                self._start = self._share
            elif time.monotonic() < self._updated + UPDATE_SECONDS:
                return
            self._updated = time.monotonic()
            self.say(f"{label}: {done} of {total}" if total > 1 else label)

    def say(self, text: str) -> None:
        with suppress(Exception):  # A server that is down must not stop paid work.
            update_progress_artifact(self._bar, round(100 * self._share), markdown(text))


class _Forward(logging.Handler):
    """Sends progress to the run's log. Warnings stay out, as they can quote a trace."""

    def __init__(self) -> None:
        super().__init__()
        self._run = get_run_logger()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.INFO:
            self._run.info("%s", plain(record.getMessage()).strip())


def _remove_earlier_artifacts() -> None:
    """A retry is the same run, and makes each of them again."""
    context = FlowRunContext.get()
    assert context and context.flow_run
    ours = ArtifactFilter.model_validate({"flow_run_id": {"any_": [context.flow_run.id]}})
    with suppress(Exception), get_client(sync_client=True) as client:
        for artifact in client.read_artifacts(artifact_filter=ours):
            client.delete_artifact(artifact.id)


@contextmanager
def watching() -> Iterator[None]:
    _remove_earlier_artifacts()
    ours, handler, logger = ProgressArtifact(), _Forward(), logging.getLogger("papergraft")
    token = watcher.set(ours)
    logger.addHandler(handler)
    try:
        yield
        ours.begin("Finished", 1, 1)
    except BaseException:
        ours.say("Stopped. The run's message says why. Start it again to resume.")
        raise
    finally:
        logger.removeHandler(handler)
        watcher.reset(token)
