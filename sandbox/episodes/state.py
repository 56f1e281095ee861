"""One episode, while it is played."""

import secrets
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from papergraft.config import Config, Role
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle
from papergraft.sandbox.environments import Task
from papergraft.sandbox.episodes.steps import StepLog
from papergraft.sandbox.hosts.environment import EnvironmentProcess
from papergraft.sandbox.hosts.harness import Model, routed


@dataclass
class EpisodeState:
    """An episode so far. It is filled in as it goes, so a crash keeps what came before."""

    harness: Bundle
    task: Task
    environment: EnvironmentProcess
    models: Mapping[Role, Model]
    steps: int  # The most allowed.
    resume_from: Json | None = None  # For the session's `resume`.
    # New for every try, so that a service never meets what an earlier try left behind.
    id: str = field(default_factory=partial(secrets.token_hex, 8))
    transcript: Json = field(default_factory=lambda: {"messages": [], "tools": []})
    outcome: Json = field(default_factory=dict)
    module_seconds: float = 0.0
    counts: Counter[str] = field(default_factory=Counter)  # By the proxy's names for them.
    out_of_steps: bool = False
    record: Any = None
    snapshots: Json = field(default_factory=dict)  # By the number of messages so far.
    calls: Counter[Role] = field(default_factory=Counter)
    steps_taken: int = 0
    # Those that the proxy could stream, each as a role and a position among that role's calls.
    live_calls: list[tuple[Role, int]] = field(default_factory=list)
    log: StepLog = field(default_factory=StepLog)

    def model_for(self, role: Role, config: Config) -> Model:
        """What this role's modules may call: its model, and the corrector. Both are logged."""

        def counted(request: Json) -> Json:
            response = self.models[role](request)
            self.calls[role] += 1
            return response

        corrector = self.models.get("corrector")
        corrector = corrector and self.log.watching("corrector", corrector)
        return routed(self.log.watching(role, counted), corrector, config.models.corrector)

    def count_step(self, role: Role, is_live: bool) -> None:
        self.steps_taken += 1
        if is_live and self.calls[role]:
            self.live_calls.append((role, self.calls[role] - 1))
