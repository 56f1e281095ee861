"""How an environment calls the host. The guest connects it before the environment loads."""

from typing import Any, Literal

from papergraft.harness import Json
from papergraft.sandbox.guests import Ask

_host: list[Ask] = []


def connect(host: Ask) -> None:
    _host[:] = [host]


def ask(service: str, body: Any) -> Any:
    if not _host:
        raise RuntimeError("Models can be asked only while Papergraft runs this environment.")
    return _host[0](service, body)


def ask_model(role: Literal["simulator", "judge"], request: Json) -> Json:
    """Send a chat-completion request to [models.simulator] or [models.judge], in an episode."""
    return dict(ask("model", {"role": role, "request": request}))
