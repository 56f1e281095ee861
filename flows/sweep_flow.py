"""The sweep as Prefect tasks. Resuming rests on the ledger, not on Prefect."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from prefect import flow, get_client, pause_flow_run
from prefect.events.worker import EventsWorker
from prefect.exceptions import FlowPauseTimeout
from prefect.input import RunInput
from prefect.logging.handlers import APILogWorker
from prefect.settings import temporary_settings
from pydantic import Field

from papergraft.errors import PapergraftError
from papergraft.flows import artifacts_flow as artifacts
from papergraft.flows.coordinator import Coordinator
from papergraft.flows.generation import Generation
from papergraft.flows.history import STAGES
from papergraft.flows.implement.stage import Shortlist
from papergraft.flows.watching_flow import InPrefect, watching

APPROVAL_DAYS = 14

T = TypeVar("T")


class Approval(RunInput):
    approve: bool = Field(False, description="Run the modules, apart from any named below.")
    reject: str = Field("", description="Names of modules to leave out, with commas between.")


def run_stages(sweep: Coordinator, watcher: InPrefect) -> None:
    results: list[Any] = [None]

    def stage(method: Callable[..., T], *given: Any) -> T:
        name = method.__name__.removeprefix("run_")
        sweep.enter(name)
        watcher.span = (STAGES.index(name) if name in STAGES else 0) / len(STAGES), 1 / len(STAGES)
        watcher.progress(name, 0, 1)
        results.append(result := watcher.step(name, partial(method, *given), results[-1]))
        return result

    best = None
    for number in range(1, sweep.generations + 1):
        if number > 1 and sweep.coevolving and sweep.project.config.abstention.batch:
            stage(sweep.run_pairs, number, best)
        generation = sweep.generation(number, best)
        failures = stage(generation.run_audit)
        artifacts.failure_modes(failures)
        plan = sweep.settle_plan()
        papers = stage(generation.run_literature, failures)
        topics = stage(generation.run_topics, papers)
        artifacts.topic_map(topics)
        shortlist = stage(generation.run_implement, failures, papers, topics)
        _seek_approval(sweep, generation, shortlist, number)
        checked = stage(generation.run_checks, shortlist)
        search = stage(generation.run_crossover, checked, plan.search)
        artifacts.candidates(shortlist, checked, search)
        best = generation.finalist(checked, search) or best
        if not sweep.coevolving and (search.finalist is None or search.retained is False):
            break
    stage(sweep.run_promote, best)
    artifacts.verdict(sweep.story())


def _seek_approval(
    sweep: Coordinator, generation: Generation, shortlist: Shortlist, number: int
) -> None:
    if not (waiting := generation.candidates.awaiting_approval(shortlist)):
        return None
    artifacts.sources(waiting)
    names, again = [attempt.order.name for attempt in waiting], ""
    for attempt in range(100):
        question = f"{again}Read the modules under Artifacts. None has been run yet."
        form = Approval.with_initial_data(description=question)
        try:
            with sweep.waiting("for approval: in the Prefect UI, choose Resume in the run's menu"):
                answer = pause_flow_run(
                    form, APPROVAL_DAYS * 86_400, 2, f"approval-{number}-{attempt}"
                )
        except FlowPauseTimeout:
            break
        assert isinstance(answer, Approval)
        rejected = set(answer.reject.replace(",", " ").split())
        if rejected <= set(names):  # A mistyped name must not approve the module that was meant.
            kept = [name for name in names if answer.approve and name not in rejected]
            return generation.candidates.approve(kept)
        again = "**That named a module which is not waiting.** "
    raise PapergraftError(
        "Nobody answered the request for approval. Run the sweep again to resume."
    )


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


def run_flow(sweep: Coordinator, settings: dict[Any, str]) -> None:
    """A run of its own, for a sweep that was started in a terminal."""

    @flow(name="papergraft-sweep", flow_run_name=f"sweep-{sweep.sweep.id}", persist_result=False)
    def sweep_flow() -> None:
        with watching() as watcher:
            run_stages(sweep, watcher)

    with temporary_settings(settings):
        try:
            sweep_flow()
        finally:
            # Task runs reach the server as events, which must be sent before it stops.
            EventsWorker.drain_all(timeout=10)
            APILogWorker.drain_all(timeout=10)
