"""A stage: a plain function between two records, which runs in a sandbox."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from papergraft.config import Record
from papergraft.errors import PapergraftError
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.isolation.process import GuestFault, Sandbox, Services
from papergraft.sandbox.isolation.spec import SandboxSpec

In = TypeVar("In", bound=Record)
Out = TypeVar("Out", bound=Record)
Request = TypeVar("Request")
Reply = TypeVar("Reply")

SECONDS = 1800
MEMORY_MB = 8192


class Service(Generic[Request, Reply]):
    """Something that a stage may ask of the host. Both sides check the JSON against its types."""

    def __init__(self, name: str, request: type[Request], reply: type[Reply]) -> None:
        self.name, self._request, self._reply = name, TypeAdapter(request), TypeAdapter(reply)

    def ask(self, host: Ask, request: Request) -> Reply:
        """Call this inside the sandbox."""
        sent = self._request.dump_python(request, mode="json")
        return self._reply.validate_python(host(self.name, sent))

    def answered_by(self, answer: Callable[[Request], Reply]) -> dict[str, Callable[[Any], Any]]:
        """The host's side. Join several with `|`, and give them to `run_stage`."""

        def serve(sent: Any) -> Any:
            return self._reply.dump_python(answer(self._request.validate_python(sent)), mode="json")

        return {self.name: serve}


# The sentence encoder, which runs in a sandbox of its own.
EMBED = Service("embed", list[str], list[list[float]])


@dataclass(frozen=True)
class Stage(Generic[In, Out]):
    """Defined as `STAGE` beside its function. `services` is all that it may ask of the host."""

    name: str
    run: Callable[[In, Ask], Out]
    takes: type[In]
    gives: type[Out]
    services: tuple[Service[Any, Any], ...] = ()
    runs_anywhere: bool = False  # Where there is no sandbox, it runs in our own process.


def run_stage(
    stage: Stage[In, Out], inputs: In, services: Services, hidden: tuple[Path, ...] = ()
) -> Out:
    spec = SandboxSpec("stage", MEMORY_MB, reviewed=True, message_bytes=256 * 2**20, hidden=hidden)
    body = {"module": stage.run.__module__, "inputs": inputs.model_dump(mode="json")}
    granted = {each.name: services[each.name] for each in stage.services}
    if stage.runs_anywhere and sys.platform != "linux":
        return stage.run(inputs, lambda service, request: granted[service](request))
    try:
        with Sandbox(spec) as box:
            return stage.gives.model_validate(box.call("run", body, SECONDS, granted))
    except GuestFault as fault:
        raise PapergraftError(f"The {stage.name} stage failed: {fault}") from None
