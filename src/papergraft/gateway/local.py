"""llama.cpp servers on loopback, which we start and stop."""

import queue
import secrets
import threading
from pathlib import Path

from papergraft.config import ModelConfig
from papergraft.errors import InputError
from papergraft.gateway.connection import Delivery
from papergraft.gateway.hosted import HostedModel, Tries
from papergraft.gateway.weights import local_weights
from papergraft.harness import Json
from papergraft.helpers.children import Child
from papergraft.helpers.workers import CORES
from papergraft.project import Project


def adapter_file(project: Project, config: ModelConfig) -> Path | None:
    if not config.adapter:
        return None
    if not (file := project.source(project.root / config.adapter)).is_file():
        raise InputError(f"There is no adapter at {config.adapter}. Fix the model's adapter.")
    return file


class LocalModel:
    """Starts a server for each core on first use, which is faster than one on all cores."""

    def __init__(self, config: ModelConfig, project: Project) -> None:
        self._config, self._logs = config, project.state
        self._count, self._adapter = min(project.workers, CORES), adapter_file(project, config)
        named = config.published
        self._weights = local_weights(named) if named else project.root / config.name
        if not self._weights.is_file():
            raise InputError(f"There is no model file at {self._weights}. Fix the model's name.")
        self._servers: list[Child] = []
        # The last server used still has the conversation in its prompt cache.
        self._idle: queue.LifoQueue[HostedModel] = queue.LifoQueue()
        self._starting = threading.Lock()
        self._started = False

    def complete(
        self, request: Json, delivery: Delivery | None = None, tries: Tries | None = None
    ) -> Json:
        with self._starting:
            if not self._started:
                self._start()
        server = self._idle.get()
        try:
            return server.complete(request, delivery, tries)
        finally:
            self._idle.put(server)

    def _start(self) -> None:
        key = secrets.token_hex()
        settings = {
            "weights": str(self._weights),
            "adapter": self._adapter and str(self._adapter),
            "key": key,
            "context_tokens": self._config.window,
            "threads": max(1, min(4, CORES // self._count)),
        }
        self._servers = self._servers or [
            Child("papergraft.gateway.llama_server", settings, self._logs / f"model-{n}.log", {})
            for n in range(self._count)
        ]
        for address in [server.address() for server in self._servers]:
            self._idle.put(HostedModel(self._config, f"{address}/v1", key))
        self._started = True

    def close(self) -> None:
        for server in self._servers:
            server.close()
