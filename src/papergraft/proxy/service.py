"""Answering one request in production, where a failing module must not fail the caller."""

import json
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from papergraft.apis.inner import RequestRefused
from papergraft.config import Role
from papergraft.errors import Interrupted
from papergraft.gateway.faults import TOO_LONG, ModelOutage, RateLimited, TooSlow
from papergraft.gateway.gateway import open_endpoint
from papergraft.gateway.hosted import HostedModel
from papergraft.gateway.local import LocalModel
from papergraft.gateway.meter import charged
from papergraft.harness import Abstention, Json, Message, Tool, agent_key
from papergraft.harness.bundle import MAIN_ROLE, Bundle, Entry
from papergraft.project import Project
from papergraft.proxy.canary import ID_HEADER, Canary, Challenger, pass_on_reward
from papergraft.proxy.canary_store import Usage
from papergraft.proxy.metrics import Metrics
from papergraft.proxy.open_request import OpenRequest
from papergraft.proxy.tracelog import TraceLog
from papergraft.sandbox.episodes.answering import Answering
from papergraft.sandbox.episodes.conversations import Place, States, is_readable
from papergraft.sandbox.episodes.loading import Loader, require_roles
from papergraft.sandbox.episodes.traffic import AgentRequest, Traffic
from papergraft.sandbox.hosts.harness import routed
from papergraft.sandbox.isolation.process import GuestFault

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProxySetup:
    """What every process of the proxy is started with."""

    project: Project
    models: dict[Role, HostedModel | LocalModel]
    sandbox: bool
    traces: TraceLog | None
    challenger: Challenger | None = None

    @classmethod
    def of(cls, project: Project, sandbox: bool, log: Path | None) -> "ProxySetup":
        wanted = {**project.config.agent_models, "corrector": project.config.models.corrector}
        models = {role: open_endpoint(project, role, each) for role, each in wanted.items() if each}
        return cls(project, models, sandbox, TraceLog(log) if log else None)

    def try_loading(self, bundle: Bundle) -> None:
        """Raises if the harness does not load."""
        require_roles(bundle, self.project.config)
        for role in self.project.config.agent_models:
            with closing(Loader(self.project, self.sandbox, role=role)) as loader:
                loader.load(bundle.of_role(role))


class _Loaders(threading.local):
    """Each worker thread has one for each role, on a canary's old side and on its new side."""

    def __init__(self, setup: ProxySetup) -> None:
        roles = setup.project.config.agent_models
        self._sides = [
            {role: Loader(setup.project, setup.sandbox, role=role) for role in roles}
            for _ in range(2)
        ]

    def of(self, opened: OpenRequest) -> Loader:
        return self._sides[bool(opened.assigned and opened.assigned.is_new)][opened.role]


class ProxyService:
    def __init__(self, setup: ProxySetup, bundle: Bundle, states: States, metrics: Metrics) -> None:
        self.bundle = bundle  # A request keeps the one that it began with, if this is replaced.
        self._setup, self._states, self._metrics = setup, states, metrics
        self._config, self._loaders = setup.project.config, _Loaders(setup)
        self._models = self._config.episode_models
        self.traffic = Traffic(self._config.agent_models)
        self._warned: set[str] = set()  # The entries that have met an agent they do not know.
        self._artifacts: dict[str, str] = {}  # Each entry's, as text.
        self.canary = setup.challenger and Canary(setup.project, setup.challenger)

    def answer(self, opened: OpenRequest) -> tuple[int, Json]:
        """Returns a status and a body, in the caller's API."""
        started, status = time.monotonic(), 500
        try:
            status, body = self._answer(opened)
            return status, body
        finally:
            if self.canary and opened.assigned:
                # A caller who hangs up has had no answer, whatever became of the step.
                erred = status >= 400 or opened.delivery.cancelled.is_set()
                usage = Usage(
                    erred, opened.fell_back, opened.tokens, opened.cost, time.monotonic() - started
                )
                self.canary.note_step(opened.assigned, opened.step, usage)

    def reward(self, body: Any) -> Json:
        if self.canary:
            return self.canary.reward(self.bundle, body)
        return pass_on_reward(self._setup.project, body)

    def look_up(self, opened: OpenRequest, path: str) -> tuple[int, Json]:
        """Returns the provider's count of tokens, or its details of a model, and a status."""

        def ask(role: Role, request: Json) -> Json:
            opened.role = role
            return self._setup.models[role].complete(request, opened.delivery)

        try:
            return 200, self.traffic.look_up(path, opened.body, opened.headers, ask)
        except (RequestRefused, ModelOutage) as fault:
            return self._failure(opened, fault)

    def _answer(self, opened: OpenRequest) -> tuple[int, Json]:
        self._metrics.add("requests")
        try:
            asked = self.traffic.read(opened.api, opened.body, opened.headers)
            return 200, opened.api.write_response(self._respond(opened, asked), opened.body)
        except Interrupted:
            return 499, opened.api.error(499, "The client went away.")
        except (RequestRefused, ModelOutage) as fault:
            return self._failure(opened, fault)

    def _failure(
        self, opened: OpenRequest, fault: RequestRefused | ModelOutage
    ) -> tuple[int, Json]:
        """A status and a body. A refusal keeps the provider's body, if that is in the same API."""
        api = opened.api
        if isinstance(fault, ModelOutage):
            self._metrics.add("upstream_errors")
            log.warning("%s", str(fault).partition("\n")[0])
            status, message, code = _for_caller(fault)
            return status, api.error(status, message, code)
        error = fault.body.get("error") if isinstance(fault.body, dict) else None
        if self._models[opened.role].api != api.NAME or not isinstance(error, dict):
            return fault.status, api.error(fault.status, str(fault), fault.code)
        if fault.code == TOO_LONG and api.NAME != "messages":
            error = {**error, "code": TOO_LONG}  # Agents on OpenAI's APIs look for this.
        return fault.status, {**fault.body, "error": error}

    def rebuild_modules(self, opened: OpenRequest) -> None:
        loader = self._loaders.of(opened)
        try:
            loader.rebuild()
        except GuestFault:
            loader.close()

    def note_unknown_agent(self, opened: OpenRequest) -> None:
        """Counts each idle module whose artifact does not have this agent's key."""
        fitted = [entry for entry in opened.idle if entry.artifact and "agent_key" in entry.source]
        if not fitted or not opened.step:
            return
        request = opened.step[0]
        tools = list(map(Tool.from_json, request.get("tools") or ()))
        key = agent_key(list(map(Message.from_json, request["messages"])), tools)
        for entry in fitted:
            if entry.id not in self._artifacts:
                self._artifacts[entry.id] = json.dumps(entry.artifact)
            if key not in self._artifacts[entry.id]:
                self._metrics.add_for([entry.name], "unknown_agent")
                self._warn_once(entry)

    def _warn_once(self, entry: Entry) -> None:
        if entry.id not in self._warned:
            self._warned.add(entry.id)
            log.warning(
                "%s does nothing for this agent, as it was fitted on another prompt or other "
                "tools. If they have changed, run `papergraft sweep` to fit it again.",
                entry.name,
            )

    def _ask(self, opened: OpenRequest, role: Role, request: Json) -> Json:
        opened.delivery.metered = lambda body: self._counted(opened, role)
        return self._setup.models[role].complete(request, opened.delivery)

    @contextmanager
    def _counted(self, opened: OpenRequest, role: Role) -> Iterator[list[Json]]:
        """Counts what one send is billed, even if its reply is thrown away."""
        billed: list[Json] = []
        try:
            yield billed
        finally:
            spend = charged(self._models[role], billed[0] if billed else {})
            self._metrics.add("input_tokens", spend.input_tokens)
            self._metrics.add("output_tokens", spend.output_tokens)
            opened.tokens += spend.input_tokens + spend.output_tokens
            opened.cost += spend.cost

    def _ask_live(self, opened: OpenRequest, request: Json) -> Json:
        opened.go_live(self._models[opened.role].api)
        try:
            return self._ask(opened, opened.role, request)
        finally:
            opened.delivery.listen = None

    def _respond(self, opened: OpenRequest, asked: AgentRequest) -> Json:
        opened.role, bundle = asked.role, self.bundle
        own, corrector = (partial(self._ask, opened, role) for role in (asked.role, "corrector"))
        model = routed(own, corrector, self._config.models.corrector)
        answering = Answering(asked, bundle.of_role(asked.role), model, self._metrics.add)
        if opened.streams:
            answering.live_model = partial(self._ask_live, opened)
            answering.has_begun = lambda: opened.delivery.heard
        is_followed = asked.is_step and self._follows(asked.role, bundle)
        if is_followed:
            self._choose_side(opened, answering, bundle)
        try:
            response = answering.answer(self._loaders.of(opened), self._states)
        finally:
            if answering.fault:
                opened.fell_back = True
                log.warning(
                    "The harness failed, so this request passed through: %.300s", answering.fault
                )
        return self._noted(opened, answering, response) if is_followed else response

    def _follows(self, role: Role, bundle: Bundle) -> bool:
        """A further role's requests are logged, and join a canary, only if it has modules."""
        sides = [bundle, self.canary.challenger.bundle] if self.canary else [bundle]
        return role == MAIN_ROLE or any(side.of_role(role).entries for side in sides)

    def _choose_side(self, opened: OpenRequest, answering: Answering, bundle: Bundle) -> None:
        """Sets the harness that answers, and the place under which its state is kept."""
        request = answering.asked.request
        if self.canary:
            opened.delivery.wait(0)  # One who gave up while waiting for a worker met neither side.
            named, has_left = opened.headers.get(ID_HEADER), opened.delivery.cancelled
            opened.assigned = self.canary.assign(bundle, request, named, has_left)
            if opened.assigned and opened.assigned.is_new:
                answering.bundle = self.canary.challenger.bundle.of_role(opened.role)
        if answering.bundle.entries or self._setup.traces:
            place = opened.assigned.place if opened.assigned else Place("", request["messages"])
            # One harness's state would mislead another's modules.
            answering.place = place.of_caller(f"{opened.caller} {answering.bundle.id}")

    def _noted(self, opened: OpenRequest, answering: Answering, response: Json) -> Json:
        """Counts and logs a step. Returns its response, with a label if it is an abstention."""
        request, reply = answering.asked.request, response["choices"][0]["message"]
        if answering.acted is not None:
            entries = answering.bundle.entries
            self._metrics.add_for([entry.name for entry in entries], "steps")
            self._metrics.add_for(answering.acted, "acted")
            opened.idle = [entry for entry in entries if entry.name not in answering.acted]
        if is_readable(reply):
            opened.step = request, reply
            if self._setup.traces and (place := answering.place):
                step_id = place.keys_after(reply)[0]
                self._setup.traces.add(step_id, self._states.parent(place), request, reply)
        if not reply.get("tool_calls"):
            said = Message.from_json(reply).text or str(reply.get("refusal") or "")
            if stop := Abstention.read(said):
                self._metrics.add("abstentions")
                return {**response, "abstention": vars(stop)}
        return response


def _for_caller(outage: ModelOutage) -> tuple[int, str, str]:
    """The provider's own words stay in our log, as they can describe the account."""
    if isinstance(outage, RateLimited):
        return 429, "The model's rate limit was reached.", "rate_limit_exceeded"
    if isinstance(outage, TooSlow):
        return 504, "The model did not answer in time.", "upstream_timeout"
    status = outage.status if outage.status in (503, 529) else 502
    return status, "The model failed. The proxy's log says why.", "upstream_error"
