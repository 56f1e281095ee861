"""A sweep as Prefect tasks, each of which takes the results of those before it.

Resuming rests on the ledger. Prefect caches and stores no result.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from functools import wraps
from typing import Any, Generic, Self, TypeVar
from uuid import uuid4

from prefect import Task, flow, get_client, task, unmapped
from prefect.cache_policies import NO_CACHE
from prefect.events.worker import EventsWorker
from prefect.futures import PrefectConcurrentFuture
from prefect.logging.handlers import APILogWorker
from prefect.settings import temporary_settings
from prefect.task_engine import run_task_sync
from prefect.task_runners import TaskRunner

from papergraft.flows.orchestration import artifacts
from papergraft.flows.orchestration.approval import ask_approval
from papergraft.flows.orchestration.watching import watching
from papergraft.flows.report.proposal import propose
from papergraft.flows.sweep.results import SweepResult, read_result
from papergraft.flows.sweep.reviews import Approvals
from papergraft.flows.sweep.run import Sweep
from papergraft.harness.bundle import Entry
from papergraft.helpers.progress import watcher
from papergraft.helpers.workers import in_parallel

WRITTEN_AT_ONCE = 4

T = TypeVar("T")


def run_stages(sweep: Sweep) -> SweepResult:
    """Take a sweep to its verdict, in the flow run that is under way."""
    watcher.get().begin("Getting ready", 0, 0)
    lineage = Sealed(sweep.start())
    while lineage.value.goes_on:
        if lineage.value.finished and lineage.value.generations.tasks_change:
            lineage = _run(sweep.new_tasks, lineage)
        audited = _run(sweep.audit, lineage)
        artifacts.failure_modes(audited.value.audit)
        literature = _run(sweep.literature, audited)
        topics = _run(sweep.topics, audited, literature)
        artifacts.topic_map(topics.value)
        briefs = _run(sweep.briefs, audited, literature, topics)
        written = _write_each(sweep, audited, briefs)
        shortlist = _run(sweep.implement, audited, literature, topics, written)
        approvals = sweep.approvals(audited.value, shortlist.value)
        allowed = _approved(approvals, lineage.value.finished + 1)
        checked = _run(sweep.checks, audited, shortlist, Sealed(allowed))
        lineage = _run(sweep.crossover, audited, shortlist, checked)
        artifacts.candidates(shortlist.value, checked.value.checks, lineage.value.search)
    decision = _run(sweep.promote, lineage)
    _run(propose, Sealed(sweep), lineage, decision)
    ledger = sweep.inputs.project.ledger
    ledger.finish_sweep(sweep.row.id)
    return read_result(ledger, sweep.row)


def _approved(approvals: Approvals, generation: int) -> dict[str, Entry]:
    """The written modules that may be run. The run pauses if a person must read some first."""
    if not (unread := approvals.unread()):
        return approvals.allowed([])
    watcher.get().say("Waiting for your approval. Choose Resume in the run's menu.")
    with approvals.waiting():
        return approvals.allowed(ask_approval(unread, generation))


class Sealed(Generic[T]):
    """A task's input or result, which Prefect passes on and cannot look into or print.

    The value may hold traces. And Prefect would draw an arrow for any object that two results
    share, even an empty string.
    """

    def __init__(self, value: T) -> None:
        self.value = value

    def __iter__(self: "Sealed[list[Any]]") -> Iterator["Sealed[Any]"]:
        return map(Sealed, self.value)


def _opened(given: Any) -> Any:
    return list(map(_opened, given)) if isinstance(given, list) else given.value


def _task(work: Callable[..., T], run_name: Any) -> Task[..., Sealed[T]]:
    """A task with the function's name and parameters, which takes and returns sealed values."""

    @wraps(work)
    def sealed(*inputs: Any) -> Sealed[T]:
        return Sealed(work(*map(_opened, inputs)))

    return task(task_run_name=run_name, cache_policy=NO_CACHE, persist_result=False)(sealed)


def _run(work: Callable[..., T], *inputs: Sealed[Any] | list[Sealed[Any]]) -> Sealed[T]:
    return _task(work, work.__name__)(*inputs)


def _write_each(sweep: Sweep, audited: Sealed[Any], briefs: Sealed[Any]) -> list[Sealed[Any]]:
    """Map the task that writes a module over the briefs, so that each has a branch of the graph."""
    write: Any = _task(sweep.write, lambda parameters: parameters["brief"].value.label)
    with _DaemonRunner() as runner:
        futures = runner.map(write, {"audited": unmapped(audited), "brief": briefs})
        return in_parallel("Writing modules", futures, lambda each: each.result(), len(futures))


class _DaemonRunner(TaskRunner[Any]):
    """With Prefect's own threads, Ctrl-C or a budget cap would wait for each module under way."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._turns, self._has_failed = threading.Semaphore(WRITTEN_AT_ONCE), False

    def duplicate(self) -> Self:
        return type(self)()

    def submit(
        self, task: Any, parameters: Any, wait_for: Any = None, dependencies: Any = None
    ) -> Any:
        run_id, done = uuid4(), Future[Any]()

        def run() -> None:
            with self._turns:
                try:
                    if not self._has_failed:
                        inputs = {"parameters": parameters, "dependencies": dependencies}
                        done.set_result(run_task_sync(task, run_id, **inputs))
                except BaseException as error:
                    self._has_failed = True
                    done.set_exception(error)

        threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
        return PrefectConcurrentFuture(run_id, done)


def reach_server() -> str:
    """What is wrong with the server at PREFECT_API_URL, if anything."""
    try:
        with get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except Exception as error:
        return (
            f"Prefect at {os.environ['PREFECT_API_URL']} did not answer ({type(error).__name__}). "
            "Check that it is up, and PREFECT_API_URL and PREFECT_API_AUTH_STRING."
        )
    return ""


def run_flow(sweep: Sweep, settings: dict[Any, str]) -> None:
    """Make a flow run for a sweep that was started in a terminal."""

    @flow(name="papergraft-sweep", flow_run_name=f"sweep-{sweep.row.id}", persist_result=False)
    def sweep_flow() -> None:
        with watching():
            artifacts.verdict(run_stages(sweep))

    with temporary_settings(settings):
        try:
            sweep_flow()
        finally:
            # Task runs reach the server as events, which must be sent before it stops.
            EventsWorker.drain_all(timeout=10)
            APILogWorker.drain_all(timeout=10)
