"""Reading an agent's requests, in any of the three APIs, for sweeps and for the proxy."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from papergraft.apis import APIS, MODEL, TOKEN_COUNTS, Api, inner, model_list
from papergraft.apis.inner import HEADERS, KEPT, LIMITS, MALFORMED, Notes, RequestRefused, without
from papergraft.config import ModelConfig
from papergraft.harness import Json, Message, Tool

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AgentRequest:
    request: Json  # In the inner form.
    verbatim: Json | None  # In the provider's form, if that is the agent's and not the inner one.
    is_step: bool  # Whether a harness can take it.

    def outgoing(self, sent: Json) -> Json:
        """What to give the model for `sent`: the agent's own body, unless a module changed it."""
        is_unchanged = self.verbatim is not None and sent == self.request
        return {**sent, inner.VERBATIM: self.verbatim} if is_unchanged else sent


class Traffic:
    def __init__(self, model: ModelConfig) -> None:
        self._model = model
        self.names = [model.name, *model.other_names]
        self._renamed: set[str] = set()

    def read(self, api: Api, body: Any, headers: Mapping[str, str]) -> AgentRequest:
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
        if versions := self._versions(api, headers):
            request[HEADERS] = versions
        if (name := request.get("model")) not in self._model.other_names:
            self._note_renaming(str(name)[:80])
            settings = {**self._model.request, "model": self._model.name}
            replaced = LIMITS if settings.keys() & set(LIMITS) else ()
            request = without(request, *replaced) | settings
            body = without(body, *replaced) | api.write_settings(settings) if is_same else body
        return AgentRequest(
            request, body if is_same and api.NAME in KEPT else None, self._is_step(request)
        )

    def look_up(
        self, path: str, body: Any, headers: Mapping[str, str], ask: Callable[[Json], Json]
    ) -> Json:
        """The provider's count of a body's tokens, or its details of the model in `path`.

        Raises RequestRefused. No harness is involved.
        """
        api = TOKEN_COUNTS.get(path)
        if api and api is not APIS[self._model.api]:
            raise inner.no_equivalent(path, self._model.api)
        if api and not isinstance(body, dict):
            raise RequestRefused("Send a JSON object.")
        asked = body.get("model") if api else path.removeprefix(MODEL)
        name = asked if asked in self._model.other_names else self._model.name
        versions = self._versions(api, headers) if api else {}
        request = {"model": name, HEADERS: versions}
        if api:
            route, sent = path.removeprefix("/v1"), {**without(body, "stream"), "model": name}
            return ask({**request, inner.LOOKUP: route, inner.VERBATIM: sent})
        ours: Json = model_list([name])["data"][0]
        route = f"/models/{quote(name, safe='')}"
        try:
            return ours | ask({**request, inner.LOOKUP: route, inner.VERBATIM: {"model": name}})
        except RequestRefused:  # Many servers only list their models.
            return ours

    def _versions(self, api: Api, headers: Mapping[str, str]) -> dict[str, str]:
        """The agent's headers that go on. An agent of any API may ask Anthropic for a beta."""
        betas = ("anthropic-beta",) if self._model.api == "messages" else ()
        names = inner.VERSION_HEADERS if self._model.api == api.NAME else betas
        given = inner.only(dict(headers), *names)
        return {name: value for name, value in given.items() if re.fullmatch("[ -~]+", value)}

    def _is_step(self, request: Json) -> bool:
        """Whether it asks for one reply from the task model, with only function tools."""
        other = request["model"] != self._model.name or (request.get("n") or 1) != 1
        if other or request.get("functions") or request.get("audio") or Notes.of(request).unseen:
            return False
        try:
            for message in request["messages"]:
                Message.from_json(message)
            return all(Tool.from_json(tool).name for tool in request.get("tools") or ())
        except MALFORMED:
            return False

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


def _is_message(message: Any) -> bool:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        return False
    content = message.get("content") or ""
    return isinstance(content, str) or (
        isinstance(content, list)
        and all(isinstance(p, dict) and isinstance(p.get("text", ""), str) for p in content)
        and all("text" in part for part in content if part.get("type") == "text")
    )
