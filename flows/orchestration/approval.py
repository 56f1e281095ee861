"""Pausing a Prefect run until a person has approved or rejected each generated module."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

import httpx
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.context import FlowRunContext
from prefect.input import RunInput, keyset_from_paused_state
from prefect.states import Paused, Scheduled
from pydantic import Field, create_model

from papergraft.errors import PapergraftError
from papergraft.flows.orchestration import artifacts
from papergraft.flows.stages.s4_implement.records import Attempt
from papergraft.helpers.text import counted

DAYS, POLL_SECONDS = 14, 2


def ask_approval(attempts: Sequence[Attempt], generation: int) -> list[str]:
    """Every module needs an answer of its own, so none is lost to a default."""
    artifacts.sources(attempts)
    fields: Any = {each.name: _question(each) for each in attempts}
    advice = "Read each module under Artifacts first. None has been run. Your answers are kept."
    form: Any = create_model("Approval", __base__=RunInput, **fields)
    answer = _wait(form.with_initial_data(description=advice), f"approval-{generation}")
    return [name for name in fields if getattr(answer, name) == "approve"]


def _question(attempt: Attempt) -> tuple[Any, Any]:
    name, concerns = attempt.name, len(attempt.concerns) + len(attempt.flags)
    about = (
        f"The artifact {artifacts.key_of(name)} has its code and {counted(concerns, 'concern')}."
    )
    return Literal["approve", "reject"], Field(title=name, description=about)


def _wait(form: Any, key: str) -> Any:
    """Prefect's own wait ends if its server is down, and goes on if the run is cancelled."""
    context, deadline = FlowRunContext.get(), time.monotonic() + DAYS * 86_400
    assert context and context.flow_run
    paused: Any = Paused(timeout_seconds=DAYS * 86_400, pause_key=key)
    paused.state_details.run_input_keyset = keyset = keyset_from_paused_state(paused)
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(context.flow_run.id, paused)
    form.save(keyset)  # Only now, as pausing clears the run's inputs.
    while time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
            state: Any = client.read_flow_run(context.flow_run.id).state
            if state.is_running():
                return form.load(keyset)
            if not state.is_paused():
                break
            with suppress(Exception):  # A courtesy must not end the wait.
                _tell_those_behind(client, context.flow_run)
    raise PapergraftError(
        "Nobody answered the request for approval. Run the sweep again to resume."
    )


def _tell_those_behind(client: Any, paused: Any) -> None:
    """A project has one run at a time, and Prefect would only call the others late."""
    if not (tags := [tag for tag in paused.tags if tag.startswith("project-")]):
        return
    due: Any = {"state": {"name": {"any_": ["Scheduled", "Late"]}}, "tags": {"all_": tags}}
    due["expected_start_time"] = {"before_": datetime.now(UTC)}
    message = f"It starts when {paused.name} has been resumed or cancelled. That awaits approval."
    for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(due)):
        named: Any = {"name": "BehindAnApproval", "message": message}
        behind: Any = Scheduled(scheduled_time=run.expected_start_time, **named)
        client.set_flow_run_state(run.id, behind, force=True)
