"""Reading an agent's requests, in any of the three APIs, for sweeps and for the proxy."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import quote

from papergraft.apis import APIS, MODEL, TOKEN_COUNTS, Api, inner, model_list
from papergraft.apis.inner import HEADERS, KEPT, LIMITS, MALFORMED, Notes, RequestRefused, without
from papergraft.harness import Json, Message, Tool
from papergraft.harness.bundle import MAIN_ROLE

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AgentRequest:
    request: Json  # In the inner form.
    verbatim: Json | None  # In the provider's form, if that is the agent's and not the inner one.
    is_step: bool  # Whether a harness can take it.
    role: str = MAIN_ROLE

    def outgoing(self, sent: Json) -> Json:
        """What to give the model for `sent`: the agent's own body, unless a module changed it."""
        is_unchanged = self.verbatim is not None and sent == self.request
        return {**sent, inner.VERBATIM: self.verbatim} if is_unchanged else sent


class ModelSettings(Protocol):
    """What a request needs to know of the model that answers it."""

    @property
    def name(self) -> str: ...
    @property
    def api(self) -> str: ...
    @property
    def request(self) -> Json: ...
    @property
    def local(self) -> bool: ...


class Traffic:
    def __init__(self, models: Mapping[str, ModelSettings]) -> None:
        """`models` are the agent's, by role."""
        self._models = models
        # An agent asks for a role by its model's name. Where two share a model, by the role's own.
        self._roles = {model.name: role for role, model in reversed([*models.items()])}
        self._roles |= {role: role for role in models if role != MAIN_ROLE}
        self._roles[models[MAIN_ROLE].name] = MAIN_ROLE
        self.names = list(dict.fromkeys([*(model.name for model in models.values()), *self._roles]))
        self._renamed: set[str] = set()

    def read(self, api: Api, body: Any, headers: Mapping[str, str]) -> AgentRequest:
        """What an agent sent, with its role's model and settings. Raises RequestRefused."""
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
        role = self._role(request.get("model"))
        model = self._models[role]
        is_same = model.api == api.NAME
        if notes.needs and not is_same:
            raise inner.no_equivalent(notes.needs[0], model.api)
        if versions := _versions(model, api, headers):
            request[HEADERS] = versions
        settings = {**model.request, "model": model.name}
        replaced = LIMITS if settings.keys() & set(LIMITS) else ()
        request = without(request, *replaced) | settings
        body = without(body, *replaced) | api.write_settings(settings) if is_same else body
        verbatim = body if is_same and api.NAME in KEPT else None
        return AgentRequest(request, verbatim, _is_step(request), role)

    def look_up(
        self, path: str, body: Any, headers: Mapping[str, str], ask: Callable[[str, Json], Json]
    ) -> Json:
        """The provider's count of a body's tokens, or its details of the model in `path`.

        Raises RequestRefused. No harness is involved.
        """
        api = TOKEN_COUNTS.get(path)
        if api and not isinstance(body, dict):
            raise RequestRefused("Send a JSON object.")
        asked = body.get("model") if api else path.removeprefix(MODEL)
        role = self._roles.get(str(asked), MAIN_ROLE)
        model = self._models[role]
        if api and api is not APIS[model.api]:
            raise inner.no_equivalent(path, model.api)
        named = {"model": model.name}
        request = {**named, HEADERS: _versions(model, api, headers) if api else {}}
        if api:
            route, sent = path.removeprefix("/v1"), {**without(body, "stream"), **named}
            return ask(role, {**request, inner.LOOKUP: route, inner.VERBATIM: sent})
        ours: Json = model_list([model.name])["data"][0]
        route = f"/models/{quote(model.name, safe='')}"
        try:
            return ours | ask(role, {**request, inner.LOOKUP: route, inner.VERBATIM: named})
        except RequestRefused:  # Many servers only list their models.
            return ours

    def _role(self, asked: object) -> str:
        """A name that no role has gets the task model."""
        if (name := str(asked)) in self._roles:
            return self._roles[name]
        task, name = self._models[MAIN_ROLE], name[:80]
        if name not in self._renamed and not task.local and len(self._renamed) < 10:
            self._renamed.add(name)
            log.warning(
                "The agent asked for the model %s, and gets %s. If it needs both, add the first "
                "under [roles]: see docs/guide/real-agents.md.",
                name,
                task.name,
            )
        return MAIN_ROLE


def _versions(model: ModelSettings, api: Api, headers: Mapping[str, str]) -> dict[str, str]:
    """The agent's headers that go on. An agent of any API may ask Anthropic for a beta."""
    betas = ("anthropic-beta",) if model.api == "messages" else ()
    names = inner.VERSION_HEADERS if model.api == api.NAME else betas
    given = inner.only(dict(headers), *names)
    return {name: value for name, value in given.items() if re.fullmatch("[ -~]+", value)}


def _is_step(request: Json) -> bool:
    """Whether it asks for one reply, with only function tools."""
    if (request.get("n") or 1) != 1 or request.get("functions") or request.get("audio"):
        return False
    try:
        for message in request["messages"]:
            Message.from_json(message)
        has_names = all(Tool.from_json(tool).name for tool in request.get("tools") or ())
    except MALFORMED:
        return False
    return has_names and not Notes.of(request).unseen


def _is_message(message: Any) -> bool:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        return False
    content = message.get("content") or ""
    return isinstance(content, str) or (
        isinstance(content, list)
        and all(isinstance(p, dict) and isinstance(p.get("text", ""), str) for p in content)
        and all("text" in part for part in content if part.get("type") == "text")
    )
