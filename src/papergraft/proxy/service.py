"""Answering one request in production, where a failing module must not fail the caller."""

import json
import logging
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from papergraft.apis.inner import RequestRefused, count
from papergraft.config import Role
from papergraft.errors import Interrupted
from papergraft.gateway.faults import ModelOutage, RateLimited, TooSlow
from papergraft.gateway.gateway import open_endpoint
from papergraft.gateway.hosted import HostedModel
from papergraft.gateway.local import LocalModel
from papergraft.gateway.meter import charged
from papergraft.harness import Abstention, Json, Message, Tool, agent_key
from papergraft.harness.bundle import Bundle, Entry
from papergraft.project import Project
from papergraft.proxy.calls import Call
from papergraft.proxy.canary import ID_HEADER, Canary, Challenger, pass_on_reward
from papergraft.proxy.canary_store import Usage
from papergraft.proxy.metrics import Metrics
from papergraft.proxy.tracelog import TraceLog
from papergraft.sandbox.episodes.conversations import Place, States
from papergraft.sandbox.episodes.traffic import InProcess, Stepper, Traffic, can_stream, through
from papergraft.sandbox.hosts.harness import Model, SandboxedHarness, routed, running
from papergraft.sandbox.isolation.process import GuestFault

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    """What every process of the proxy is started with."""

    project: Project
    models: dict[Role, HostedModel | LocalModel]
    sandbox: bool
    traces: TraceLog | None
    challenger: Challenger | None = None

    @classmethod
    def of(cls, project: Project, sandbox: bool, log: Path | None) -> "Setup":
        # In production, a server that shortens a prompt is the owner's choice, not an outage.
        task = project.config.models.task.model_copy(update={"check_usage": False})
        wanted: dict[Role, Any] = {"task": task, "corrector": project.config.models.corrector}
        models = {role: open_endpoint(project, role, each) for role, each in wanted.items() if each}
        return cls(project, models, sandbox, TraceLog(log) if log else None)

    def try_loading(self, bundle: Bundle) -> None:
        """Raises if the harness does not load."""
        config = self.project.config
        if self.sandbox and bundle.entries:
            with running(bundle, config.profile, config.limits, (self.project.root,)):
                return
        InProcess(bundle, config.profile).build()


class _ThreadsSandbox(threading.local):
    def __init__(self) -> None:
        self.stack = ExitStack()
        self.harness: SandboxedHarness | None = None
        self.bundle = Bundle()
        self.used = False

    def close(self) -> None:
        self.harness = None
        self.stack.close()


class ProxyService:
    def __init__(self, setup: Setup, bundle: Bundle, states: States, metrics: Metrics) -> None:
        self.bundle = (
            bundle  # It may be replaced at any time. A request keeps the one it began with.
        )
        self._setup, self._states, self._metrics = setup, states, metrics
        self._config, self._profile = setup.project.config, setup.project.config.profile
        self.traffic = Traffic(self._config.models.task, self._profile)
        self._sandboxes = _ThreadsSandbox(), _ThreadsSandbox()  # For the old side, and the new.
        self._warned: set[str] = set()  # The entries that have met an agent they do not know.
        self._artifacts: dict[str, str] = {}  # Each entry's, as text.
        self.canary = setup.challenger and Canary(setup.project, setup.challenger)

    def answer(self, call: Call) -> tuple[int, Json]:
        """A status and a body, in the caller's API."""
        started, status = time.monotonic(), 500
        try:
            status, body = self._answer(call)
            return status, body
        finally:
            if self.canary and call.assigned:
                # A caller who hangs up has had no answer, whatever became of the step.
                erred = status >= 400 or call.exchange.cancelled.is_set()
                usage = Usage(
                    erred, call.fell_back, call.tokens, call.cost, time.monotonic() - started
                )
                self.canary.note_step(call.assigned, call.step, usage)

    def reward(self, body: Any) -> Json:
        if self.canary:
            return self.canary.reward(self.bundle, body)
        return pass_on_reward(self._setup.project, body)

    def _answer(self, call: Call) -> tuple[int, Json]:
        self._metrics.add("requests")
        try:
            asked = self.traffic.read(call.api, call.body, call.headers)
            request, model = asked.request, asked.sent_to(self._model(call))
            if self.traffic.is_step(request):
                response = self._step(call, request, model)
            else:
                self._metrics.add("bypassed")
                response = self._passed_on(call, request, model)
            return 200, call.api.write_response(response, call.body)
        except Interrupted:
            return 499, call.api.error(499, "The client went away.")
        except RequestRefused as refusal:
            is_same = self._config.models.task.api == call.api.NAME
            if (
                is_same
                and isinstance(refusal.body, dict)
                and isinstance(refusal.body.get("error"), dict)
            ):
                return refusal.status, refusal.body
            return refusal.status, call.api.error(refusal.status, str(refusal), refusal.code)
        except ModelOutage as outage:
            self._metrics.add("upstream_errors")
            log.warning("%s", str(outage).partition("\n")[0])
            status, message, code = _for_caller(outage)
            return status, call.api.error(status, message, code)

    def refresh(self, call: Call) -> None:
        """Build this thread's modules afresh, so that none can carry anything to another caller."""
        sandbox = self._sandbox(call)
        if sandbox.harness and sandbox.used:
            try:
                sandbox.harness.load(sandbox.bundle)
                sandbox.used = False
            except GuestFault:
                sandbox.close()

    def note_unknown_agent(self, call: Call) -> None:
        """A fitted module files what it knows under its agent's key, and ignores other agents."""
        fitted = [entry for entry in call.idle if entry.artifact and "agent_key" in entry.source]
        if not fitted or not call.step:
            return
        request = call.step[0]
        tools = list(map(Tool.from_json, request.get("tools") or ()))
        key = agent_key(list(map(Message.from_json, request["messages"])), tools)
        for entry in fitted:
            if entry.id not in self._artifacts:
                self._artifacts[entry.id] = json.dumps(entry.artifact)
            if key not in self._artifacts[entry.id]:
                self._metrics.add_for([entry.card.name], "unknown_agent")
                self._warn_once(entry)

    def _warn_once(self, entry: Entry) -> None:
        if entry.id not in self._warned:
            self._warned.add(entry.id)
            log.warning(
                "%s does nothing for this agent, as it was fitted on another prompt or other "
                "tools. If they have changed, run `papergraft sweep` to fit it again.",
                entry.card.name,
            )

    def _model(self, call: Call) -> Model:
        def asking(role: Role) -> Model:
            def ask(request: Json) -> Json:
                response = self._setup.models[role].complete(request, call.exchange)
                self._metrics.add("input_tokens", count(response, "usage", "prompt_tokens"))
                self._metrics.add("output_tokens", count(response, "usage", "completion_tokens"))
                if call.assigned and isinstance(usage := response.get("usage"), dict):
                    spend = charged(getattr(self._config.models, role), usage)
                    call.tokens += spend.input_tokens + spend.output_tokens
                    call.cost += spend.cost
                return response

            return ask

        return routed(asking("task"), asking("corrector"), self._config.models.corrector)

    def _passed_on(self, call: Call, request: Json, model: Model) -> Json:
        """A call whose reply nothing can take back."""
        if call.streams:
            call.go_live(self._config.models.task.api)
        try:
            return model(request)
        finally:
            call.exchange.listen = None

    def _step(self, call: Call, request: Json, model: Model) -> Json:
        bundle, traces = self.bundle, self._setup.traces
        if self.canary:
            call.exchange.wait(0)  # One who gave up while waiting for a worker met neither side.
            named, has_left = call.headers.get(ID_HEADER), call.exchange.cancelled
            call.assigned = self.canary.assign(bundle, request, named, has_left)
            if call.assigned and call.assigned.is_new:
                bundle = self.canary.challenger.bundle
        if not bundle.entries and not traces:
            return self._replied(call, request, self._baseline(call, request, model))
        place = call.assigned.place if call.assigned else Place("", request["messages"])
        # One harness's state would mislead another's modules.
        place = place.of_caller(f"{call.caller} {bundle.id}")
        state = self._states.get(place)
        if place.continues and state is None and bundle.entries:
            self._metrics.add("state_misses")
        response, state = self._through_modules(bundle, call, request, model, state or {})
        reply = response["choices"][0]["message"]
        response = self._replied(call, request, response)
        if call.step:
            parent = self._states.parent(place)
            step = self._states.put(place, reply, state)
            if traces:
                traces.add(step, parent, request, reply)
        return response

    def _replied(self, call: Call, request: Json, response: Json) -> Json:
        """Notes the step, if modules could read its reply, and labels an abstention."""
        reply = response["choices"][0]["message"]
        if all("function" in each for each in reply.get("tool_calls") or ()):
            call.step = request, reply
        if reply.get("tool_calls"):
            return response
        if stop := Abstention.read(
            Message.from_json(reply).text or str(reply.get("refusal") or "")
        ):
            self._metrics.add("abstentions")
            return {**response, "abstention": vars(stop)}
        return response

    def _through_modules(
        self, bundle: Bundle, call: Call, request: Json, model: Model, state: Any
    ) -> tuple[Json, Any]:
        if bundle.entries:
            try:
                harness = self._harness(bundle, self._sandbox(call))
                harness.state = state
                response = self._run(harness, bundle, call, request, model)
                self._metrics.add_for([entry.card.name for entry in bundle.entries], "steps")
                self._metrics.add_for(harness.acted, "acted")
                call.idle = [e for e in bundle.entries if e.card.name not in harness.acted]
                return response, harness.state
            except Exception as fault:  # Also a refusal, as the modules may have caused it.
                self._sandbox(call).close()
                if isinstance(fault, Interrupted | ModelOutage) or call.exchange.heard:
                    raise
                self._metrics.add("fallbacks")
                call.fell_back = True
                log.warning("The harness failed, so this request passed through: %.300s", fault)
        # The modules have missed this step, so what they remember would mislead them.
        return self._baseline(call, request, model), {}

    def _baseline(self, call: Call, request: Json, model: Model) -> Json:
        if self.traffic.needs_loop(request):
            return self._run(InProcess(Bundle(), self._profile), Bundle(), call, request, model)
        return self._passed_on(call, request, model)

    def _run(
        self, harness: Stepper, bundle: Bundle, call: Call, request: Json, model: Model
    ) -> Json:
        """To stream, we make the last call ourselves, and no module ever sees its reply."""
        is_live = call.streams and can_stream(bundle, self._profile, request)
        if is_live and (final := harness.final_request(request, model)):
            return self._passed_on(call, final, model)
        if call.streams:
            self._metrics.add("held_streams")
        return through(harness, request, model)

    def _harness(self, bundle: Bundle, sandbox: _ThreadsSandbox) -> Stepper:
        if not self._setup.sandbox:
            return InProcess(bundle, self._profile)
        if sandbox.harness is None or sandbox.bundle is not bundle:
            sandbox.close()
            started = running(
                bundle, self._profile, self._config.limits, (self._setup.project.root,)
            )
            sandbox.harness, sandbox.bundle = sandbox.stack.enter_context(started), bundle
        sandbox.used = True
        return sandbox.harness

    def _sandbox(self, call: Call) -> _ThreadsSandbox:
        return self._sandboxes[bool(call.assigned and call.assigned.is_new)]


def _for_caller(outage: ModelOutage) -> tuple[int, str, str]:
    """The provider's own words stay in our log, as they can describe the account."""
    if isinstance(outage, RateLimited):
        return 429, "The model's rate limit was reached.", "rate_limit_exceeded"
    if isinstance(outage, TooSlow):
        return 504, "The model did not answer in time.", "upstream_timeout"
    status = outage.status if outage.status in (503, 529) else 502
    return status, "The model failed. The proxy's log says why.", "upstream_error"
