"""The proxy command."""

import logging
import os
import secrets
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import uvicorn

from papergraft.addresses import is_loopback, listen, url_of
from papergraft.cli.output import show
from papergraft.config import ModelConfig, Role
from papergraft.errors import InputError
from papergraft.flows.evaluate import find_harness
from papergraft.flows.implement import advisories
from papergraft.gateway.gateway import open_endpoint
from papergraft.project import Project
from papergraft.proxy.server import Server
from papergraft.proxy.service import Service
from papergraft.proxy.tracelog import TraceLog
from papergraft.sandbox.agent import Model, routed
from papergraft.sandbox.process import GuestFault

TOKEN = "PAPERGRAFT_PROXY_TOKEN"


def run_proxy(
    project: Project,
    harness: str | None,
    address: tuple[str, int],
    workers: int,
    log: Path | None,
    sandbox: bool,
    as_json: bool,
) -> None:
    bundle, listener = find_harness(project, harness), listen(*address)
    if advice := advisories.advice(bundle):
        logging.getLogger(__name__).warning("%s", advice)
    host, port = listener.getsockname()[:2]
    tokens = [token for token in map(str.strip, os.environ.get(TOKEN, "").split(",")) if token]
    if not tokens and not is_loopback(host):
        raise InputError(f"To listen on {host}, set {TOKEN} to a secret that callers will send.")
    made_up = None if tokens else secrets.token_urlsafe()
    # In production, a server that shortens a prompt is the owner's choice, not an outage.
    model = project.config.models.task.model_copy(update={"check_usage": False})
    with ExitStack() as stack:

        def opened(role: Role, config: ModelConfig) -> Model:
            return stack.enter_context(closing(open_endpoint(project, role, config))).complete

        helper = project.config.models.corrector
        both = routed(
            opened("task", model), opened("corrector", helper) if helper else None, helper
        )
        traces = TraceLog(log) if log else None
        service = Service(project, bundle, both, sandbox, traces)
        try:
            server = Server(service, tokens or [str(made_up)], workers)
        except GuestFault as fault:
            raise InputError(f"The harness did not load: {fault}\nFix it, or revert.") from None
        url = f"{url_of(host, port)}/v1"
        modules = [entry.card.name for entry in bundle.entries]
        lines = [
            f"Serving harness {bundle.id[:12]}: {', '.join(modules) or 'the baseline'}",
            "Point your agent at it. Ctrl-C stops it.",
            f"  export OPENAI_BASE_URL={url}",
            f"  export OPENAI_API_KEY={made_up or '$' + TOKEN}",
        ]
        show(
            {"url": url, "token": made_up, "harness": bundle.id, "modules": modules}, lines, as_json
        )
        sys.stdout.flush()
        config = uvicorn.Config(
            server, lifespan="off", ws="none", log_level="error", timeout_keep_alive=75
        )
        uvicorn.Server(config).run([listener])
