"""llama.cpp servers on loopback, which we start and stop."""

import secrets
import threading
from pathlib import Path

from papergraft.config import ModelConfig
from papergraft.errors import InputError
from papergraft.gateway.connection import Delivery
from papergraft.gateway.hosted import HostedModel, Tries
from papergraft.gateway.prompt_cache import PromptCache, folder_of_files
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
        self._clients: dict[str, HostedModel] = {}  # By the server's address.
        self._cache: PromptCache | None = None
        self._starting = threading.Lock()

    def complete(
        self, request: Json, delivery: Delivery | None = None, tries: Tries | None = None
    ) -> Json:
        with self._starting:
            if self._cache is None:
                self._cache = self._start()
        with self._cache.server_for(request) as address:
            return self._clients[address].complete(request, delivery, tries)

    def _start(self) -> PromptCache:
        key = secrets.token_hex()
        settings = {
            "weights": str(self._weights),
            "adapter": self._adapter and str(self._adapter),
            "key": key,
            "saved_prompts": folder_of_files(),
            "context_tokens": self._config.window,
            "threads": max(1, min(4, CORES // self._count)),
        }
        self._servers = self._servers or [
            Child("papergraft.gateway.llama_server", settings, self._logs / f"model-{n}.log", {})
            for n in range(self._count)
        ]
        for address in [server.address() for server in self._servers]:
            self._clients[address] = HostedModel(self._config, f"{address}/v1", key)
        return PromptCache(self._clients, key)

    def close(self) -> None:
        for server in self._servers:
            server.close()
        if self._cache:
            self._cache.close()
