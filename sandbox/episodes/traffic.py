"""An agent's chat completions, answered through a harness. Sweeps and the proxy both use this."""

import logging
import secrets
import time
from typing import Any, Protocol

from papergraft.config import ModelConfig
from papergraft.gateway.hosted import LIMITS, RequestRefused
from papergraft.harness import Harness, Json, Message, Profile, Tool
from papergraft.harness.bundle import Bundle
from papergraft.harness.contracts import CORRECTOR
from papergraft.harness.messages import EXAMPLES_KEY
from papergraft.sandbox.hosts.harness import Model

log = logging.getLogger(__name__)


class Stepper(Protocol):
    """A harness, wherever it runs."""

    state: Any

    def step(self, request: Json, model: Model) -> Json: ...


class InProcess:
    """For the baseline, and for harnesses that a person has merged."""

    def __init__(self, bundle: Bundle, profile: Profile) -> None:
        self._bundle, self._profile = bundle, profile
        self.state: Any = {}

    def build(self) -> Harness:
        return Harness(self._bundle)

    def step(self, request: Json, model: Model) -> Json:
        result = self.build().step(request, model, self.state, self._profile)
        self.state = result.state
        return result.message


class Traffic:
    def __init__(self, model: ModelConfig, profile: Profile) -> None:
        self._model, self._profile = model, profile
        self.names = [model.name, *model.other_names]
        self._renamed: set[str] = set()

    def request(self, body: Any) -> Json:
        """What an agent sent, as the request for one step. Raises RequestRefused."""
        messages = body.get("messages") if isinstance(body, dict) else None
        if not messages or not isinstance(messages, list) or not all(map(_is_message, messages)):
            raise RequestRefused("Send a JSON object whose messages each have a role and content.")
        request = {k: v for k, v in body.items() if k not in ("stream", "stream_options")}
        if (name := request.get("model")) in self._model.other_names:
            return request
        if name != self._model.name and not self._model.local:
            self._note_renaming(str(name)[:80])
        if self._model.request.keys() & set(LIMITS):
            request = {k: v for k, v in request.items() if k not in LIMITS}
        return {**request, **self._model.request, "model": self._model.name}

    def is_step(self, request: Json) -> bool:
        """Whether a harness can take it: one reply from the task model, with function tools."""
        other = request["model"] != self._model.name or (request.get("n") or 1) != 1
        if other or request.get("functions") or request.get("audio"):
            return False
        try:
            for message in request["messages"]:
                Message.from_json(message)
            return all(Tool.from_json(tool).name for tool in request.get("tools") or ())
        except (LookupError, TypeError, AttributeError):
            return False

    def plainly(self, request: Json, model: Model) -> Json:
        """The baseline's response. Where the server knows tools, neither side sees a change."""
        if self.is_step(request):
            examples = any(EXAMPLES_KEY in tool for tool in request.get("tools") or ())
            if self._profile.dialect != "native" or examples:
                return through(InProcess(Bundle(), self._profile), request, model)
        return model(request)

    def _note_renaming(self, name: str) -> None:
        if name not in self._renamed and len(self._renamed) < 10:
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
    last = responses[-1] if responses else {}
    choice = last.get("choices", [{}])[0]
    if choice.get("message") != message:
        cut = choice.get("finish_reason") in ("length", "content_filter")
        ending = choice["finish_reason"] if cut else "stop"
        ending = "tool_calls" if message.get("tool_calls") else ending
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": ending}
    usage = dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens"), 0)
    for response in responses:
        _add(usage, response.get("usage") or {})
    head: Json = {"id": f"chatcmpl-{secrets.token_hex(12)}", "object": "chat.completion"}
    head |= {"created": int(time.time()), "model": request["model"]}
    return {**head, **last, "choices": [choice], "usage": usage}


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
