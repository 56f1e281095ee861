"""A sandboxed command-line coding agent, seen from outside. It gets a model, checks and trials."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from papergraft.apis.inner import LIMITS, RequestRefused
from papergraft.errors import InputError
from papergraft.gateway.writer import Writer
from papergraft.harness import Json, Profile
from papergraft.harness.bundle import digest
from papergraft.project import Project
from papergraft.sandbox.hosts.harness import Known, permitted
from papergraft.sandbox.isolation.access import declared_mounts
from papergraft.sandbox.isolation.process import GuestFault, Sandbox
from papergraft.sandbox.isolation.spec import SandboxSpec

MAX_CALLS, MAX_CHECKS = 200, 30

# Other fields can make a provider search the web, or store the conversation.
_PASSED = {"temperature", "top_p", "stop", "tool_choice", "parallel_tool_calls", "response_format"}


def agent_mounts(project: Project) -> dict[str, Path]:
    agent = project.config.implement.agent
    return declared_mounts(project.root, "implement.agent", agent.mounts if agent else ())


class CodingAgent:
    def __init__(
        self,
        project: Project,
        writer: Writer,
        check: Callable[[str], list[Json]],
        trial: Callable[[str], list[str]],
        budget: Callable[[], bool],
    ) -> None:
        self._project, self._writer, self._check, self._budget = project, writer, check, budget
        self._trial = trial
        self._calls = self._checks = 0

    def run(self, job: Json) -> Json:
        """The `source` that it leaves, which may be empty, and the `problem` if so."""
        config, coding = self._project.config.implement.agent, self._project.config.models.coding
        assert config and coding
        mounts, hidden = agent_mounts(self._project), (self._project.root,)
        spec = SandboxSpec("coder", config.memory_mb, programs=True, mounts=mounts, hidden=hidden)
        known = Known({"messages": []})
        body = {**job, **config.model_dump(include={"command", "env", "seconds"})}
        with self._writer.conversation(digest(job)) as conversation, Sandbox(spec) as box:

            def model(request: Any) -> Json:
                self._calls += 1
                if self._calls > MAX_CALLS or not self._budget():
                    return {"over": "it used up its budget"}
                try:
                    known.remove_others(safe := _safe(request))
                    response = conversation.complete(safe | coding.request)
                    known.add({"messages": [response["choices"][0]["message"]]})
                    return {"response": response}
                except (GuestFault, RequestRefused) as refusal:
                    return {"refusal": str(refusal)}

            try:
                services = {"model": model, "check": self._ran, "trial": self._tried}
                done = box.call("run", body, config.seconds + 30, services)
                source, ending = str(done["source"]), str(done["ending"])
            except (GuestFault, LookupError, TypeError) as fault:
                return {"source": "", "problem": f"the agent was stopped, as {fault}"}
        if not self._calls:
            raise InputError(
                f"The coding agent never called its model: {ending}\nCheck command, mounts and env "
                "in [implement.agent]. It must read OPENAI_BASE_URL or ANTHROPIC_BASE_URL."
            )
        return {"source": source, "problem": f"the agent left no module.py, and {ending}"}

    def _ran(self, source: Any) -> list[Json]:
        self._checks += 1
        if self._checks > MAX_CHECKS:
            raise GuestFault(f"it ran the checks more than {MAX_CHECKS} times")
        return self._check(str(source))

    def _tried(self, source: Any) -> list[str]:
        return self._trial(str(source))


def _safe(request: Any) -> Json:
    if not isinstance(request, dict):
        raise GuestFault("it sent a malformed model request")
    asked = {name: request[name] for name in ("messages", "tools") if request.get(name)}
    passed = {name: value for name, value in request.items() if name in {*_PASSED, *LIMITS}}
    return permitted(asked, {"messages": []}, Profile()) | passed
