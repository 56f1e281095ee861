"""An agent's requests, answered through a harness. Sweeps and the proxy both use this."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from papergraft.apis import Api, inner
from papergraft.apis.inner import (
    HEADERS,
    KEPT,
    LIMITS,
    MALFORMED,
    VERBATIM,
    Notes,
    RequestRefused,
    without,
)
from papergraft.config import ModelConfig
from papergraft.harness import Harness, Json, Message, Profile, Tool
from papergraft.harness.bundle import Bundle
from papergraft.harness.contracts import CORRECTOR
from papergraft.harness.messages import EXAMPLES_KEY
from papergraft.sandbox.hosts.harness import Model

log = logging.getLogger(__name__)


class Stepper(Protocol):
    """A harness, wherever it runs."""

    state: Any
    acted: tuple[str, ...]  # The modules that acted on the last step.

    def step(self, request: Json, model: Model) -> Json: ...

    def final_request(self, request: Json, model: Model) -> Json | None: ...


class InProcess:
    """For the baseline, and for harnesses that a person has merged."""

    def __init__(self, bundle: Bundle, profile: Profile) -> None:
        self._bundle, self._profile = bundle, profile
        self.state: Any = {}
        self.acted: tuple[str, ...] = ()

    def build(self) -> Harness:
        return Harness(self._bundle)

    def step(self, request: Json, model: Model) -> Json:
        result = self.build().step(request, model, self.state, self._profile)
        self.state, self.acted = result.state, result.acted
        return result.message

    def final_request(self, request: Json, model: Model) -> Json | None:
        final, self.state, self.acted = self.build().final_request(
            request, model, self.state, self._profile
        )
        return final


def can_stream(bundle: Bundle, profile: Profile, request: Json) -> bool:
    """Whether the model's reply is the step's. Only two slots, and a dialect, come after it."""
    if bundle.chain("tools") or bundle.chain("workflow"):
        return False
    return profile.dialect == "native" or not request.get("tools")


@dataclass(frozen=True)
class Asked:
    """One request of an agent's."""

    request: Json  # In the inner form.
    verbatim: Json | None  # In the provider's form, if that is the agent's and not the inner one.

    def sent_to(self, model: Model) -> Model:
        """While no module changes the request, the provider gets the agent's own body."""
        if self.verbatim is None:
            return model
        return lambda sent: model(
            {**sent, VERBATIM: self.verbatim} if sent == self.request else sent
        )


class Traffic:
    def __init__(self, model: ModelConfig, profile: Profile) -> None:
        self._model, self._profile = model, profile
        self.names = [model.name, *model.other_names]
        self._renamed: set[str] = set()

    def read(self, api: Api, body: Any, headers: Mapping[str, str]) -> Asked:
        """What an agent sent, with the task model's name and settings. Raises RequestRefused."""
        try:
            if body.get("stream"):
                body = without(body, "stream", "stream_options")
            request = api.read_request(body)
            notes = Notes.of(request)
            is_sound = all(map(_is_message, request["messages"]))
            is_sound &= all(isinstance(tool, dict) for tool in request.get("tools") or ())
        except MALFORMED:
            is_sound = False
        if not is_sound or not (request["messages"] or notes.unseen):
            raise RequestRefused(
                f"That is not a request of the {api.NAME} API. Send a JSON object whose messages "
                "each have a role and content."
            )
        is_same = self._model.api == api.NAME
        if notes.needs and not is_same:
            raise inner.no_equivalent(notes.needs[0], self._model.api)
        if is_same and (versions := inner.only(dict(headers), *inner.VERSION_HEADERS)):
            request[HEADERS] = versions
        if (name := request.get("model")) not in self._model.other_names:
            self._note_renaming(str(name)[:80])
            settings = {**self._model.request, "model": self._model.name}
            replaced = LIMITS if settings.keys() & set(LIMITS) else ()
            request = without(request, *replaced) | settings
            body = without(body, *replaced) | api.write_settings(settings) if is_same else body
        return Asked(request, body if is_same and api.NAME in KEPT else None)

    def is_step(self, request: Json) -> bool:
        """Whether a harness can take it: one reply from the task model, with function tools."""
        other = request["model"] != self._model.name or (request.get("n") or 1) != 1
        if other or request.get("functions") or request.get("audio") or Notes.of(request).unseen:
            return False
        try:
            for message in request["messages"]:
                Message.from_json(message)
            return all(Tool.from_json(tool).name for tool in request.get("tools") or ())
        except MALFORMED:
            return False

    def needs_loop(self, request: Json) -> bool:
        """Whether even the baseline must rewrite this step, for a model that has no tool calls."""
        examples = any(EXAMPLES_KEY in tool for tool in request.get("tools") or ())
        return self._profile.dialect != "native" or examples

    def _note_renaming(self, name: str) -> None:
        is_news = name not in (self._model.name, *self._renamed) and not self._model.local
        if is_news and len(self._renamed) < 10:
            self._renamed.add(name)
            log.warning(
                "The agent asked for the model %s, and gets %s. If it needs both, list the first "
                "in [models.task] other_names.",
                name,
                self._model.name,
            )


def through(harness: Stepper, request: Json, model: Model) -> Json:
    """One step as a chat completion. Its usage is that of all the task model's calls."""
    responses: list[Json] = []

    def recorded(asked: Json) -> Json:
        responses.append(model(asked))
        return responses.pop() if asked.get("model") == CORRECTOR else responses[-1]

    message = harness.step(request, recorded)
    # The agent may continue from the reply's id, so it must be that of the calls which it gets.
    alike = [
        each for each in responses if _call_ids(each["choices"][0]["message"]) == _call_ids(message)
    ]
    same = [each for each in alike if each["choices"][0]["message"] == message]
    source = (same or alike or [{}])[-1]
    if same:
        choice = source["choices"][0]
    else:
        ending = responses[-1]["choices"][0].get("finish_reason") if responses else None
        ending = ending if ending in ("length", "content_filter") else "stop"
        ending = "tool_calls" if message.get("tool_calls") else ending
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": ending}
    usage = dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens"), 0)
    for response in responses:
        _add(usage, response.get("usage") or {})
    head: Json = {"id": inner.new_id("chatcmpl"), "object": "chat.completion"}
    head |= {"created": int(time.time()), "model": request["model"]}
    return {**head, **source, "choices": [choice], "usage": usage}


def _call_ids(message: Json) -> list[Any]:
    return [call.get("id") for call in message.get("tool_calls") or ()]


def _add(total: Json, usage: Json) -> None:
    for name, value in usage.items():
        if isinstance(value, dict):
            _add(total.setdefault(name, {}), value)
        elif isinstance(value, int | float):
            total[name] = total.get(name, 0) + value


def _is_message(message: Any) -> bool:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        return False
    content = message.get("content") or ""
    return isinstance(content, str) or (
        isinstance(content, list)
        and all(isinstance(p, dict) and isinstance(p.get("text", ""), str) for p in content)
        and all("text" in part for part in content if part.get("type") == "text")
    )
