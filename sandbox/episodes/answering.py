"""Answering one request of an agent's through a harness, for sweeps, the proxy and an export.

An export copies this file and those that it imports, so they need only the standard library.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from papergraft.apis.inner import TOO_SLOW, RequestRefused, new_id
from papergraft.errors import BudgetReached, Interrupted, OutageError
from papergraft.harness import Harness, Json, Profile
from papergraft.harness.bundle import Bundle
from papergraft.harness.contracts import CORRECTOR
from papergraft.harness.loop import Model
from papergraft.harness.messages import EXAMPLES_KEY
from papergraft.sandbox.episodes.conversations import Place, States, is_readable
from papergraft.sandbox.episodes.traffic import AgentRequest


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


class Stepping(Protocol):
    """A harness that is ready for one step, in a sandbox or not."""

    state: Any
    acted: tuple[str, ...]

    def step(self, request: Json, model: Model) -> Json: ...

    def final_request(self, request: Json, model: Model) -> Json | None: ...


class Loading(Protocol):
    @property
    def profile(self) -> Profile: ...

    def load(self, bundle: Bundle) -> Stepping: ...

    def close(self) -> None: ...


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

    def answer(self, loader: Loading, states: States) -> Json:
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

    def _with_fallback(self, loader: Loading, state: Json) -> tuple[Json, Json]:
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

    def _step(self, harness: Stepping, bundle: Bundle, profile: Profile) -> Json:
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

        return _completion(harness.step(request, recorded), responses, request)

    def _ask(self, sent: Json) -> Json:
        self._last_sent = sent
        return self.model(self.asked.outgoing(sent))

    def _pass_on(self, sent: Json) -> Json:
        self._last_sent = sent
        return (self.live_model or self.model)(self.asked.outgoing(sent))


def can_stream(bundle: Bundle, profile: Profile, request: Json) -> bool:
    """Whether the model's reply is the step's. Only two slots, and a dialect, come after it."""
    if bundle.chain("tools") or bundle.chain("workflow"):
        return False
    return profile.dialect == "native" or not request.get("tools")


def _completion(message: Json, responses: list[Json], request: Json) -> Json:
    """A step's message as a chat completion, with the usage of all the task model's responses."""
    # The agent may continue from the reply's id, so it must be that of the calls which it gets.
    alike = [
        each for each in responses if _call_ids(each["choices"][0]["message"]) == _call_ids(message)
    ]
    same = [each for each in alike if each["choices"][0]["message"] == message]
    source = (same or alike or [{}])[-1]
    if same:
        choice = source["choices"][0]
        if choice.get("logprobs") and not request.get("logprobs"):  # A module asked for them.
            choice = {**choice, "logprobs": None}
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
    return {**head, "model": request["model"], **source, "choices": [choice], "usage": usage}


def _call_ids(message: Json) -> list[str | None]:
    return [call.get("id") for call in message.get("tool_calls") or ()]


def _add(total: Json, usage: Json) -> None:
    for name, value in usage.items():
        if isinstance(value, dict):
            _add(total.setdefault(name, {}), value)
        elif isinstance(value, int | float):
            total[name] = total.get(name, 0) + value
