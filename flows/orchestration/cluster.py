"""The coordinator's side of a cluster: it deals out batches, and answers their episodes.

Workers send every model call here, so they need no keys, and the caps and the cache stay exact.
They need no route to Prefect either, which is why a batch is a plain function to Dask.
"""

import json
import math
import queue
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import cache
from typing import Any

from distributed import KilledWorker, Queue, Variable
from prefect_dask.task_runners import DaskTaskRunner

from papergraft.apis.inner import RequestRefused
from papergraft.errors import OutageError, PapergraftError
from papergraft.flows.orchestration.worker import Inbox, name_of, pack, play_batch
from papergraft.harness import Json
from papergraft.helpers.progress import bar
from papergraft.helpers.workers import check_deadline
from papergraft.sandbox.episodes.episode import EpisodeRunner
from papergraft.sandbox.episodes.jobs import Assignment, Begin, Job

WAVES = 4  # A batch is up to this many times the episodes that a worker has in flight.
PULSE_SECONDS = 2
RESUME = "Then run the same command again: finished work is kept."


def play_on_cluster(
    label: str, runner: EpisodeRunner, jobs: Mapping[str, Job], begin: Begin
) -> None:
    project = runner.project
    config = project.config.cluster
    assert config
    options = {"timeout": config.wait_seconds}
    with ExitStack() as stack:
        try:
            client = stack.enter_context(
                DaskTaskRunner(address=config.address, client_kwargs=options)
            ).client
            client.wait_for_workers(1, config.wait_seconds)
        except OSError:
            raise OutageError(
                f"There is no Dask scheduler with a worker at {config.address}. Start them, or "
                f"remove [cluster]. {RESUME}"
            ) from None
        exchange = _Exchange(client, runner, begin)
        stack.callback(exchange.close)
        slots, keys = sum(client.nthreads().values()) or 1, list(jobs)
        count = min(len(keys), slots * math.ceil(len(keys) / slots / WAVES / project.workers))
        batches = (_written({key: jobs[key] for key in keys[n::count]}) for n in range(count))
        name = name_of(project)
        futures = [client.submit(play_batch, exchange.name, name, b, pure=False) for b in batches]
        with bar(label, len(jobs)) as advance:
            while futures := [future for future in futures if not _finished(future)]:
                exchange.serve(config.wait_seconds)
                while not exchange.settled.empty():
                    exchange.settled.get()
                    advance()
        exchange.finish()


def _written(jobs: Mapping[str, Job]) -> str:
    harnesses = {job.harness.id: job.harness for job in jobs.values()}
    return json.dumps(
        {
            "harnesses": {name: asdict(harness) for name, harness in harnesses.items()},
            "jobs": {
                k: [j.harness.id, asdict(j.task), j.phase, j.trial, j.resume_from]
                for k, j in jobs.items()
            },
        }
    )


def _finished(future: Any) -> bool:
    """Dask itself gives a lost worker's batch to another."""
    if future.status in ("pending", "lost"):
        return False
    try:
        future.result()
    except PapergraftError as error:
        raise type(error)(f"On a Dask worker: {error}") from None
    except KilledWorker:
        raise OutageError(f"Dask workers kept dying. See their logs. {RESUME}") from None
    except Exception as error:
        raise OutageError(f"The Dask cluster failed: {error!r:.300}\nFix it. {RESUME}") from None
    return True


class _Exchange:
    """Answers the workers. Only JSON can cross, so a ticket stands for each assignment."""

    def __init__(self, client: Any, runner: EpisodeRunner, begin: Begin) -> None:
        self.name, self._client = f"papergraft-{uuid.uuid4()}", client
        self._inbox, self._pulse = Inbox(self.name, client), Variable(self.name, client)
        self._pulse.set(0)
        self._beat = self._staffed = time.monotonic()
        self._begin = begin
        self._assignments: dict[str, Assignment] = {}
        self._services: dict[str, Callable[..., Any]] = {
            "package": cache(lambda: pack(runner)),
            "begin": self._ticket,
            "ask": lambda ticket, role, request: self._assignments[ticket].models[role](request),
            "end": lambda ticket, report: self._assignments.pop(ticket).end(report),
        }
        self._errors: list[Exception] = []
        self._storing: list[threading.Thread] = []
        self.settled: queue.SimpleQueue[None] = queue.SimpleQueue()

    def serve(self, patience: float) -> None:
        """Start on one request, if one comes soon."""
        check_deadline()
        if self._errors:
            raise self._errors[0]
        try:
            if (now := time.monotonic()) > self._beat + PULSE_SECONDS:
                self._pulse.set(now)
                self._beat, self._staffed = now, now if self._client.nthreads() else self._staffed
            with suppress(TimeoutError):
                request = self._inbox.get(0.05)
                thread = threading.Thread(target=self._answer, args=request, daemon=True)
                thread.start()
                self._storing += [thread] * (request[1] == "end")
        except (OSError, KeyError):
            raise OutageError(f"The Dask scheduler went away. Start it. {RESUME}") from None
        if now > self._staffed + patience + PULSE_SECONDS:
            raise OutageError(f"The Dask cluster has no workers left. Start some. {RESUME}")

    def finish(self) -> None:
        for thread in self._storing:
            thread.join()
        if self._errors:
            raise self._errors[0]

    def close(self) -> None:
        with suppress(Exception):  # The scheduler may be gone.
            self._pulse.delete()
            self._inbox.close()

    def _ticket(self, key: str) -> Json | None:
        if (assignment := self._begin(key)) is None:
            return None
        self._assignments[ticket := uuid.uuid4().hex] = assignment
        return {"ticket": ticket, "roles": list(assignment.models), "record": assignment.record}

    def _answer(self, sender: str, service: str, arguments: list[Any]) -> None:
        try:
            answer = {"result": self._services[service](*arguments)}
        except RequestRefused as refusal:
            answer = {"refused": [str(refusal), refusal.code]}
        except Exception as error:
            self._errors.append(error)
            return
        if service == "end" and answer["result"]:
            self.settled.put(None)
        with suppress(Exception):  # `serve` reports a lost scheduler.
            outbox = Queue(sender, self._client)
            outbox.put(json.dumps(answer))
            outbox.close()
