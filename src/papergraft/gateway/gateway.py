"""Model calls by role, with usage accounting and the reply cache."""

import hashlib
import logging
import os
import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from papergraft.apis import messages
from papergraft.apis.inner import LIMITS, LOOKUP, Notes, RequestRefused, without
from papergraft.config import ModelConfig, Role
from papergraft.errors import InputError, OutageError
from papergraft.gateway.connection import Delivery
from papergraft.gateway.hosted import HostedModel, Tries, probes
from papergraft.gateway.local import LocalModel, adapter_file
from papergraft.gateway.meter import Meter, charged
from papergraft.gateway.versions import Versions
from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.ledger import NO_SWEEP
from papergraft.project import Project

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reply:
    """A response, and what it cost when it was first made."""

    response: Json
    input_tokens: int
    output_tokens: int
    cost: float
    seconds: float
    cached_tokens: int  # Among the input tokens.
    lost_thinking: bool = False  # Whether the model had to do without some earlier thinking.


class Gateway:
    def __init__(self, project: Project, sweep: int) -> None:
        self._project, self._sweep, self._ledger = project, sweep, project.ledger
        self._models, self._of_episodes = project.config.all_models, project.config.episode_models
        self._of_agent = project.config.agent_models
        self._lock = threading.Lock()
        self._in_flight: WeakValueDictionary[str, Any] = WeakValueDictionary()
        self._endpoints: dict[Role, HostedModel | LocalModel] = {}
        self._refused: dict[str, Tries] = {}  # What each refused request has had so far.
        self._controls: dict[Role, str] = {}  # The name of each control in the ledger.
        self._has_new_control: set[Role] = set()
        self._versions, self._probing = Versions(project.ledger, sweep), threading.Lock()
        self._trusted_since: dict[Role, str] = {}
        self.meter = Meter(project.config.budget, project.ledger, sweep)
        self.stage = ""  # What spend is booked to.

    def connect(self, *roles: Role) -> None:
        """Find a missing key or file before any work is done."""
        for role in roles:
            self._endpoint(role)

    def conversation(self, role: Role, scope: Any) -> "Conversation":
        """Conversations share replies only within one `scope`: a phase, task and trial."""
        if role in self._of_episodes and role not in self._controls:
            self._controls[role] = f"control/{model_identity(self._project, self.config(role))}"
        return Conversation(self, role, scope)

    def identity(self, role: Role) -> str:
        """A hash of the model. Stored replies and episodes are reused while it is the same."""
        identity, since = model_identity(self._project, self.config(role)), self._since(role)
        return digest([identity, since]) if since else identity

    def newest_since(self) -> str:
        """The time before which no sweep ran on today's models."""
        return max(map(self._since, self._of_episodes))

    def _since(self, role: Role) -> str:
        """For a hosted model of episodes, the time from which stored results are trusted."""
        model = self.config(role)
        if model.local or role not in self._of_episodes:
            return ""
        with self._probing:
            if role not in self._trusted_since:
                if self._versions.follow(role, model_identity(self._project, model), model.name):
                    self._probe(role)
                self._trusted_since[role] = self._versions.since(role)
            return self._trusted_since[role]

    def _probe(self, role: Role) -> None:
        """Sends a tiny request, whose reply shows whether the provider has changed the model."""
        tries = Tries()
        with suppress(OutageError):
            for probe in probes(self.config(role)):
                with suppress(RequestRefused):
                    self.uncached(role, probe, tries)
                    return
        log.warning("The %s model did not answer, so it is taken to be unchanged.", role)

    def reply(self, role: Role, request: Json, key: str, scope: Any) -> Reply:
        """Returns the reply that is cached under `key`, or else asks the model and caches it."""
        with self._lock:
            turn = self._in_flight.setdefault(key, threading.Lock())
        with turn:
            if cached := self._ledger.cached(key):
                return Reply(**cached)
            # An episode may be played again, and our own code asks again with no limit or schema.
            # All of that counts against the same most.
            varied = () if role in self._of_agent else (*LIMITS, "response_format")
            subject = digest([role, scope, without(request, *varied)])
            tries = self._refused.pop(subject, None) or Tries()
            if self.config(role).base_url is None:
                request = {"seed": int(key[:7], 16), **request}
            try:
                reply = self.uncached(role, request, tries, self._controls.get(role))
            except RequestRefused:
                self._refused[subject] = tries
                raise
            self._ledger.add_cached(key, vars(reply))
            self._keep_as_control(role, request)
            return reply

    def uncached(
        self,
        role: Role,
        request: Json,
        tries: Tries | None = None,
        control: str | None = None,
        delivery: Delivery | None = None,
    ) -> Reply:
        """Asks the model, and books the spend. `control` names a control in the ledger."""
        config, delivery = self.config(role), delivery or Delivery()
        delivery.metered = partial(self.meter.call, config, self.stage, role)
        if control:
            delivery.find_control = partial(self._ledger.note, NO_SWEEP, control)
        response = self._endpoint(role).complete(request, delivery, tries)
        self._versions.hear(role, response)
        spend = charged(config, response.get("usage") or {})
        amounts = spend.input_tokens, spend.output_tokens, spend.cost
        changes = response.get(messages.KEY, {}).get("input_transformations") or ()
        lost = delivery.lost_thinking or any(c.get("type") == "thinking_dropped" for c in changes)
        return Reply(response, *amounts, delivery.seconds, spend.cached_tokens, lost)

    def look_up(self, role: Role, request: Json) -> Json:
        """Asks for a count of tokens or a model's details, which are free and are not cached."""
        return self._endpoint(role).complete(request)

    def close(self) -> None:
        for endpoint in self._endpoints.values():
            endpoint.close()
        self.meter.close()

    def config(self, role: Role) -> ModelConfig:
        if (config := self._models.get(role)) is None:
            raise InputError(f"No {role} model is set. Add [models.{role}] to papergraft.toml.")
        return config

    def _keep_as_control(self, role: Role, request: Json) -> None:
        """The first request that a command gets an answer to serves as the control from then on."""
        is_first = role in self._controls and role not in self._has_new_control
        # A history that the provider stores may be gone by the time that a control is needed.
        if is_first and not Notes.of(request).unseen:
            self._has_new_control.add(role)
            self._ledger.set_note(NO_SWEEP, self._controls[role], request)

    def _endpoint(self, role: Role) -> HostedModel | LocalModel:
        with self._lock:
            if role not in self._endpoints:
                self._endpoints[role] = open_endpoint(self._project, role, self.config(role))
            return self._endpoints[role]


def model_identity(project: Project, config: ModelConfig) -> str:
    """All of a model's configuration that can change its replies."""
    identity = config.model_dump(
        include={"name", "other_names", "base_url", "request", "context_tokens"}
    )
    identity |= config.model_dump(include={"api", "headers"}, exclude_defaults=True)
    if config.local and (file := project.root / config.name).is_file():
        identity["file"] = [file.stat().st_size, file.stat().st_mtime_ns]
    if adapter := adapter_file(project, config):
        identity["adapter"] = hashlib.sha256(adapter.read_bytes()).hexdigest()
    return digest(identity)


def open_endpoint(project: Project, role: Role, config: ModelConfig) -> HostedModel | LocalModel:
    if config.base_url is None:
        return LocalModel(config, project)
    key = os.environ.get(config.api_key_env or "", "").strip()
    section = project.config.section_of(role)
    if config.api_key_env and not key:
        raise InputError(
            f"The variable that {section}.api_key_env names is not set. "
            "Export it. The setting holds the variable's name, never the key."
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key for {section} has a character that no key has. Set it again.")
    return HostedModel(config, config.base_url, key or None)


class Conversation:
    """One episode's calls. Asking the same thing twice gets two real samples."""

    def __init__(self, gateway: Gateway, role: Role, scope: Any) -> None:
        self._gateway, self._role = gateway, role
        self._model, self._scope = gateway.identity(role), scope
        self._local = gateway.config(role).local
        self._asked: Counter[str] = Counter()
        self._replies: list[Reply] = []
        self.keys: list[str] = []

    def complete(self, request: Json) -> Json:
        if LOOKUP in request:
            return self._gateway.look_up(self._role, request)
        asked = digest(request)
        self._asked[asked] += 1
        # A local model at temperature 0 would only work out the same reply again.
        repeats = self._local and request.get("temperature") == 0
        scope, occurrence = (None, 1) if repeats else (self._scope, self._asked[asked])
        key = digest([[self._model, scope], asked, occurrence])
        self._replies.append(self._gateway.reply(self._role, request, key, scope))
        self.keys.append(key)
        return self._replies[-1].response

    def seconds(self, calls: Iterable[int]) -> float:
        """What the calls at these positions took."""
        return sum(self._replies[number].seconds for number in calls)

    def usage_of(self, call: int) -> Json:
        names = ("input_tokens", "output_tokens", "seconds")
        return {name: getattr(self._replies[call], name) for name in names}

    def usage(self) -> dict[str, float]:
        """Totals over its calls. Cached replies count in full, though they add no spend."""
        names = ("input_tokens", "cached_tokens", "output_tokens", "cost", "seconds")
        totals = {name: sum(getattr(reply, name) for reply in self._replies) for name in names}
        turns = [reply.response["choices"][0]["message"] for reply in self._replies]
        if thinking_calls := sum(map(messages.has_thinking, turns)):
            totals["thinking_calls"] = thinking_calls
        if lost := sum(reply.lost_thinking for reply in self._replies):
            totals["lost_thinking_calls"] = lost
        return {"calls": len(self._replies), **totals}
