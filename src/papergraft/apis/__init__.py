"""The three APIs that agents and providers speak. This package needs only the standard library.

Chat completions is the inner form, which modules are written against. The file of each API reads
its requests and replies into that form, and writes them from it.
"""

from collections.abc import Callable
from typing import Any, Protocol

from papergraft.apis import chat, messages, responses
from papergraft.harness import Json


class Api(Protocol):
    """What each API's file defines."""

    NAME: str
    PATH: str

    def read_request(self, body: Json) -> Json: ...

    def write_request(self, request: Json) -> Json: ...

    def write_settings(self, request: Json) -> Json:
        """The fields of a request apart from its conversation and tools."""

    def read_response(self, body: Json) -> Json: ...

    def write_response(self, response: Json, asked: Json) -> Json:
        """`asked` is the body that the caller sent."""

    def error(self, status: int, message: str, code: Any = None) -> Json: ...


APIS: dict[str, Api] = {"chat": chat, "responses": responses, "messages": messages}
ROUTES = {f"/v1{api.PATH}": api for api in APIS.values()}
MODELS = "/v1/models"
MODEL = f"{MODELS}/"  # A model's name follows.
TOKEN_COUNTS: dict[str, Api] = {
    "/v1/messages/count_tokens": messages,
    "/v1/responses/input_tokens": responses,
}


def model_list(names: list[str]) -> Json:
    """With the fields that OpenAI's clients read, and those that Anthropic's do."""
    fixed = {"object": "model", "created": 0, "owned_by": "papergraft", "type": "model"}
    fixed |= {"created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"}
    data = [{"id": name, "display_name": name, **fixed} for name in names]
    return {"object": "list", "data": data, "has_more": False}


def unknown_route(path: str) -> Json:
    api: Api = messages if "/messages" in path else chat
    return api.error(
        404,
        f"Papergraft does not serve {path[:100]}. It serves POST to {', '.join(ROUTES)}, and GET "
        f"{MODELS}. Check your client's base URL, and send other calls straight to your provider.",
        "unsupported_route",
    )


def keys_in(header: Callable[[str], str | None]) -> list[str]:
    """The keys that a request shows, in OpenAI's way and in Anthropic's."""
    scheme, _, bearer = (header("authorization") or "").partition(" ")
    return list(filter(None, [bearer if scheme.lower() == "bearer" else "", header("x-api-key")]))


def client_variables(address: str, key: str) -> dict[str, str]:
    """What points each SDK at a server of ours. Anthropic's adds /v1 by itself."""
    return {
        **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{address}/v1"),
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"), address),
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), key),
    }
