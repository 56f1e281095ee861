"""Answering one request of an agent's through a harness. Sweeps and the proxy both do it here."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from papergraft.apis.inner import RequestRefused, new_id
from papergraft.config import Config
from papergraft.errors import BudgetReached, InputError, Interrupted, OutageError
from papergraft.gateway.faults import TOO_SLOW
from papergraft.harness import Harness, Json, Profile
from papergraft.harness.bundle import MAIN_ROLE, Bundle
from papergraft.harness.contracts import CORRECTOR
from papergraft.harness.messages import EXAMPLES_KEY
from papergraft.project import Project
from papergraft.sandbox.episodes.conversations import Place, States, is_readable
from papergraft.sandbox.episodes.traffic import AgentRequest
from papergraft.sandbox.hosts.harness import Model, SandboxedHarness, running


class InProcess:
    """A harness with no sandbox: the baseline, or one that a person has merged."""

    def __init__(self, bundle: Bundle, profile: Profile) -> None:
        self._harness, self._profile = Harness(bundle), profile
        self._names = {entry.card.name: entry.name for entry in bundle.entries}
        self.state: Json = {}
        self.acted: tuple[str, ...] = ()

    def step(self, request: Json, model: Model) -> Json:
        result = self._harness.step(request, model, self.state, self._profile)
        self.state, self.acted = result.state, tuple(self._names[name] for name in result.acted)
        return result.message

    def final_request(self, request: Json, model: Model) -> Json | None:
        final, self.state, acted = self._harness.final_request(
            request, model, self.state, self._profile
        )
        self.acted = tuple(self._names[name] for name in acted)
        return final


class Loader:
    """Gives each step newly built modules, so that none can carry anything to another request."""

    def __init__(
        self,
        project: Project,
        isolates: bool = True,
        stop: threading.Event | None = None,
        role: str = MAIN_ROLE,
    ) -> None:
        self._project, self._isolates, self._stop = project, isolates, stop
        self._stack, self._bundle, self._is_used = ExitStack(), Bundle(), False
        self.profile = project.config.profile_of(role)
        self.sandboxed: SandboxedHarness | None = None
        self.notes_changes = False

    def load(self, bundle: Bundle) -> SandboxedHarness | InProcess:
        if not (self._isolates and bundle.entries):
            return InProcess(bundle, self.profile)
        if self.sandboxed is None or self._bundle is not bundle:
            self.close()
            limits, hidden = self._project.config.limits, (self._project.root,)
            started = running(bundle, self.profile, limits, hidden, self._stop)
            self.sandboxed, self._bundle = self._stack.enter_context(started), bundle
            self.sandboxed.notes_changes = self.notes_changes
        self.rebuild()
        self._is_used = True
        return self.sandboxed

    def rebuild(self) -> None:
        """Does now what the next step would otherwise wait for. Raises GuestFault."""
        if self.sandboxed and self._is_used:
            self.sandboxed.load(self._bundle)
            self._is_used = False

    def close(self) -> None:
        self.sandboxed, self._is_used = None, False
        self._stack.close()


@dataclass
class Answering:
    """One request while it is answered. Afterwards, `acted` and `fault` say what happened."""

    asked: AgentRequest
    bundle: Bundle  # The modules of the request's role.
    model: Model
    count: Callable[[str], None]  # Adds one to the counter of that name.
    # For a caller who wants a stream: the model, with its reply passed on as it arrives.
    live_model: Model | None = None
    has_begun: Callable[[], bool] = lambda: False  # Whether any of that has reached the caller.
    place: Place | None = None  # Without one, no state is kept.
    acted: tuple[str, ...] | None = None  # The modules that acted, if the modules answered.
    fault: Exception | None = None  # Why they did not, if they failed.
    _last_sent: Json | None = None

    def answer(self, loader: Loader, states: States) -> Json:
        """Returns a chat completion. If the modules fail, the baseline answers in their place."""
        if not self.asked.is_step:
            self.count("bypassed")
            return self._pass_on(self.asked.request)
        state = states.get(self.place) if self.place and self.bundle.entries else {}
        if state is None and self.place and self.place.continues:
            self.count("state_misses")
        response, state = self._with_fallback(loader, state or {})
        reply = response["choices"][0]["message"]
        if self.place and is_readable(reply):
            states.put(self.place, reply, state)
        return response

    def _with_fallback(self, loader: Loader, state: Json) -> tuple[Json, Json]:
        """Returns the response, and the modules' state for the next step."""
        if self.bundle.entries:
            try:
                harness = loader.load(self.bundle)
                harness.state = state
                response = self._step(harness, self.bundle, loader.profile)
                self.acted = harness.acted
                return response, harness.state
            except Exception as fault:
                loader.close()
                if self.has_begun() or not self._may_be_the_modules(fault):
                    raise
                self.count("fallbacks")
                self.fault = fault
        request, profile = self.asked.request, loader.profile
        has_examples = any(EXAMPLES_KEY in tool for tool in request.get("tools") or ())
        # If the modules have missed this step, what they remember would mislead them.
        if profile.dialect == "native" and not has_examples:
            return self._pass_on(request), {}
        return self._step(InProcess(Bundle(), profile), Bundle(), profile), {}

    def _may_be_the_modules(self, fault: Exception) -> bool:
        """Whether the modules may have caused a fault, so that the baseline could do better."""
        if isinstance(fault, RequestRefused):
            return fault.code != TOO_SLOW and self._last_sent != self.asked.request
        return not isinstance(fault, Interrupted | OutageError | BudgetReached)

    def _step(
        self, harness: SandboxedHarness | InProcess, bundle: Bundle, profile: Profile
    ) -> Json:
        """To stream, we make the last call ourselves, and no module ever sees its reply."""
        request = self.asked.request
        if self.live_model:
            may_stream = can_stream(bundle, profile, request)
            if may_stream and (final := harness.final_request(request, self._ask)):
                return self._pass_on(final)
            self.count("held_streams")
        responses: list[Json] = []

        def recorded(sent: Json) -> Json:
            response = self._ask(sent)
            if sent.get("model") != CORRECTOR:
                responses.append(response)
            return response

        return _completion(harness.step(request, recorded), responses, request["model"])

    def _ask(self, sent: Json) -> Json:
        self._last_sent = sent
        return self.model(self.asked.outgoing(sent))

    def _pass_on(self, sent: Json) -> Json:
        self._last_sent = sent
        return (self.live_model or self.model)(self.asked.outgoing(sent))


def require_roles(bundle: Bundle, config: Config) -> None:
    """A module whose role is not set would never run, and nothing would show it."""
    for entry in bundle.entries:
        if entry.role not in config.agent_models:
            raise InputError(
                f"The harness has {entry.card.name} for the role {entry.role}, which is not set. "
                f"Add [roles.{entry.role}] to papergraft.toml, or change the role in harness.toml."
            )


def can_stream(bundle: Bundle, profile: Profile, request: Json) -> bool:
    """Whether the model's reply is the step's. Only two slots, and a dialect, come after it."""
    if bundle.chain("tools") or bundle.chain("workflow"):
        return False
    return profile.dialect == "native" or not request.get("tools")


def _completion(message: Json, responses: list[Json], model: str) -> Json:
    """A step's message as a chat completion, with the usage of all the task model's responses."""
    # The agent may continue from the reply's id, so it must be that of the calls which it gets.
    alike = [
        each for each in responses if _call_ids(each["choices"][0]["message"]) == _call_ids(message)
    ]
    same = [each for each in alike if each["choices"][0]["message"] == message]
    source = (same or alike or [{}])[-1]
    if same:
        choice = source["choices"][0]
    else:
        last = responses[-1]["choices"][0] if responses else {}
        ending = "tool_calls" if message.get("tool_calls") else "stop"
        # A reply that was cut off stays so when a module edits it.
        is_its_own = ending == "stop" or (last and source is responses[-1])
        if is_its_own and last.get("finish_reason") in ("length", "content_filter"):
            ending = last["finish_reason"]
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": ending}
    usage = dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens"), 0)
    for response in responses:
        _add(usage, response.get("usage") or {})
    head = {"id": new_id("chatcmpl"), "object": "chat.completion", "created": int(time.time())}
    return {**head, "model": model, **source, "choices": [choice], "usage": usage}


def _call_ids(message: Json) -> list[str | None]:
    return [call.get("id") for call in message.get("tool_calls") or ()]


def _add(total: Json, usage: Json) -> None:
    for name, value in usage.items():
        if isinstance(value, dict):
            _add(total.setdefault(name, {}), value)
        elif isinstance(value, int | float):
            total[name] = total.get(name, 0) + value
