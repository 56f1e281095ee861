"""Answering one request in production, where a failing module must not fail the caller."""

import logging
import threading
from collections import Counter
from contextlib import ExitStack
from typing import Any

from papergraft.errors import Interrupted, OutageError
from papergraft.gateway.hosted import RateLimited, RequestRefused
from papergraft.harness import Abstention, Json, Message
from papergraft.harness.bundle import Bundle
from papergraft.project import Project
from papergraft.proxy.tracelog import TraceLog
from papergraft.sandbox.episodes.conversations import Place, States
from papergraft.sandbox.episodes.traffic import InProcess, Traffic, through
from papergraft.sandbox.guests import wire
from papergraft.sandbox.hosts.harness import Model, SandboxedHarness, running
from papergraft.sandbox.isolation.process import GuestFault

log = logging.getLogger(__name__)

COUNTS = (
    *("requests", "abstentions", "fallbacks", "bypassed"),
    *("state_misses", "upstream_errors", "disconnects"),
)


class _Seat(threading.local):
    """A worker thread's sandbox."""

    def __init__(self) -> None:
        self.stack = ExitStack()
        self.agent: SandboxedHarness | None = None
        self.used = False


class ProxyService:
    def __init__(
        self, project: Project, bundle: Bundle, model: Model, sandbox: bool, traces: TraceLog | None
    ) -> None:
        self.bundle, self._model, self._sandbox, self._traces = bundle, model, sandbox, traces
        self._limits, self._hidden = project.config.limits, (project.root,)
        self._profile = project.config.profile
        self.traffic = Traffic(project.config.models.task, self._profile)
        self._states, self._seat = States(), _Seat()
        self._counts, self._lock = Counter(dict.fromkeys(COUNTS, 0)), threading.Lock()

    def counts(self) -> dict[str, int]:
        with self._lock:
            return dict(self._counts)

    def count(self, name: str) -> None:
        with self._lock:
            self._counts[name] += 1

    def answer(self, caller: str, body: Any, gone: threading.Event) -> tuple[int, Json]:
        """A status and a body. Once `gone` is set, no further model call is made."""

        def model(request: Json) -> Json:
            if gone.is_set():
                raise Interrupted
            return self._model(request)

        self.count("requests")
        try:
            request = self.traffic.request(body)
            if self.traffic.is_step(request):
                return 200, self._step(caller, request, model)
            self.count("bypassed")
            return 200, model(request)
        except Interrupted:
            return wire.error(499, "The client went away.")
        except RequestRefused as refusal:
            return wire.error(400, str(refusal), refusal.code)
        except OutageError as outage:
            self.count("upstream_errors")
            log.warning("%s", str(outage).partition("\n")[0])
            if isinstance(outage, RateLimited):
                return wire.error(429, "The model's rate limit was reached.", "rate_limit_exceeded")
            return wire.error(502, "The model failed. The proxy's log says why.", "upstream_error")

    def refresh(self) -> None:
        """Build this thread's modules afresh, so that none can carry anything to another caller."""
        seat = self._seat
        if seat.agent and seat.used:
            try:
                seat.agent.load(self.bundle)
                seat.used = False
            except GuestFault:
                self._vacate()

    def try_loading(self) -> None:
        """Raises if the harness does not load."""
        if self._sandbox and self.bundle.entries:
            self._agent()
        else:
            InProcess(self.bundle, self._profile).build()

    def _step(self, caller: str, request: Json, model: Model) -> Json:
        place = Place(caller, request["messages"])
        state = self._states.get(place)
        if place.continues and state is None and self.bundle.entries:
            self.count("state_misses")
        response, state = self._through_harness(request, model, state or {})
        reply = response["choices"][0]["message"]
        if all("function" in call for call in reply.get("tool_calls") or ()):
            parent = self._states.parent(place)
            step = self._states.put(place, reply, state)
            if self._traces:
                self._traces.add(step, parent, request, reply)
        said = Message.from_json(reply).text or str(reply.get("refusal") or "")
        if not reply.get("tool_calls") and (stop := Abstention.read(said)):
            self.count("abstentions")
            return {**response, "abstention": vars(stop)}
        return response

    def _through_harness(self, request: Json, model: Model, state: Any) -> tuple[Json, Any]:
        if self.bundle.entries:
            try:
                harness = self._agent() if self._sandbox else InProcess(self.bundle, self._profile)
                harness.state = state
                return through(harness, request, model), harness.state
            except (Interrupted, OutageError):
                self._vacate()
                raise
            except Exception as fault:  # Also a refusal, as the modules may have caused it.
                self._vacate()
                self.count("fallbacks")
                log.warning("The harness failed, so this request passed through: %.300s", fault)
        # The modules have missed this step, so what they remember would mislead them.
        return self.traffic.plainly(request, model), {}

    def _agent(self) -> SandboxedHarness:
        seat = self._seat
        if seat.agent is None:
            sandbox = running(self.bundle, self._profile, self._limits, self._hidden)
            seat.agent = seat.stack.enter_context(sandbox)
        seat.used = True
        return seat.agent

    def _vacate(self) -> None:
        self._seat.agent = None
        self._seat.stack.close()
