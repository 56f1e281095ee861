"""A harness inside the user's own process, between an SDK's client and its provider.

This is the heart of an exported package, so it needs only the standard library. Each step is
answered as the proxy and a sweep answer it, but the modules run with no sandbox.
"""

import json
import logging
import re
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from papergraft import harness
from papergraft.apis import APIS, Api
from papergraft.apis.inner import BROKEN, MALFORMED, VERBATIM, RequestRefused, only, without
from papergraft.apis.messages import BINDING_BETA
from papergraft.apis.quirks import quirk_named_in
from papergraft.apis.writing_streams import EVENT_STREAM, WRITERS
from papergraft.errors import OutageError
from papergraft.harness import Json, Profile
from papergraft.harness.bundle import Bundle, read_folder
from papergraft.harness.continuity import keeps_state
from papergraft.harness.messages import EXAMPLES_KEY
from papergraft.sandbox.episodes.answering import Answering, InProcess
from papergraft.sandbox.episodes.conversations import Place, States
from papergraft.sandbox.episodes.traffic import Traffic

log = logging.getLogger(__name__)

MOST_QUIRKS = 4  # For one call.
_IMPORTED = re.compile(r"\bpapergraft(?=\.harness\b| import harness\b)")
_REFUSALS = (400, 413, 422)
_OF_THE_BODY = ("content-length", "content-encoding", "content-type", "transfer-encoding")
_BYPASSED = (
    "A request met no module, as it has n above 1, audio, stored history or a provider's own tool."
)

Client = TypeVar("Client")
Send = Callable[[Json, bool], Any]  # A body, and whether to stream, to the provider's response.


@dataclass(frozen=True)
class _Role:
    """One of the agent's models. It also stands for a loader, with nothing to start or stop."""

    name: str
    request: Json
    profile: Profile
    modules: Bundle
    api: str = "chat"
    local: bool = False

    def load(self, bundle: Bundle) -> InProcess:
        return InProcess(bundle, self.profile)

    def close(self) -> None:
        pass


class _Relayed(OutageError):
    """Ends a step with the provider's own response: a stream, or an error for the SDK to handle."""

    def __init__(self, response: Any) -> None:
        self.response = response


class Wrapper:
    def __init__(self, folder: Path) -> None:
        self._folder, self._states = folder, States()
        self._warned: set[str] = set()

    def warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            log.warning("%s", warning)

    @cached_property
    def _roles(self) -> dict[str, _Role]:
        # The modules import the harness by its usual name, and must get this copy of it.
        home, entries = (
            harness.__name__.rpartition(".")[0],
            read_folder(self._folder / "merged").entries,
        )
        bundle = Bundle(tuple(replace(e, source=_IMPORTED.sub(home, e.source)) for e in entries))
        roles = json.loads((self._folder / "export.json").read_bytes())["roles"]
        return {
            role: _Role(
                its["name"], its["request"], Profile(**its["profile"]), bundle.of_role(role)
            )
            for role, its in roles.items()
        }

    def wrap(self, client: Client, role: str | None = None) -> Client:
        """A copy of an OpenAI or Anthropic client, whose requests go through the harness.

        A request is for the role whose model it names, unless `role` is given. Any other passes.
        """
        roles = self._roles  # A copy that cannot be loaded fails here, and not in a request.
        if role is not None and role not in roles:
            raise ValueError(f"There is no role {role}. Use one of: {', '.join(roles)}.")
        if re.search("Bedrock|Vertex", type(client).__name__):  # Its requests would all pass.
            raise TypeError("Bedrock's and Vertex's own forms of request cannot be wrapped.")
        inner = getattr(client, "_client", None)
        if isinstance(wrapped := getattr(inner, "_transport", None), _Transport):
            inner = wrapped.inner  # Otherwise the harness would run twice.
        homes = (kind.__module__.partition(".")[0] for kind in type(inner).__mro__)
        if not (library := next((name for name in homes if name.startswith("httpx")), None)):
            raise TypeError("Give wrap a client such as OpenAI() or AsyncAnthropic().")
        http: Any = sys.modules[library]
        kind = http.AsyncClient if isinstance(inner, http.AsyncClient) else http.Client
        own = {name: getattr(inner, name) for name in ("headers", "params", "cookies")}
        outer = kind(transport=_Transport(self, http, inner, role), **own)
        copied: Client = client.copy(http_client=outer)  # type: ignore[attr-defined]
        return copied

    def role_of(self, body: Json, given: str | None) -> _Role | None:
        named = (role for role in self._roles.values() if role.name == body.get("model"))
        return self._roles.get(given or str(body.get("model"))) or next(named, None)

    def answer(self, role: _Role, api: Api, body: Json, send: Send, keep_name: bool) -> Json:
        """The body of the reply. Raises _Relayed or RequestRefused."""
        role = replace(role, api=api.NAME, name=str(body.get("model")) if keep_name else role.name)
        asked = Traffic({"task": role}).read(api, {**body, "model": role.name}, {})
        if role.modules.entries and not asked.is_step:
            self.warn_once(_BYPASSED)

        def respond(request: Json, streams: bool) -> Any:
            sent = request.get(VERBATIM) or api.write_request(request)
            for _ in range(MOST_QUIRKS):
                extra = only(body, "stream", "stream_options")
                response = send({**sent, **extra} if streams else sent, streams)
                if response.status_code not in _REFUSALS:
                    break
                if not (
                    quirk := quirk_named_in(response.text, api.NAME, sent, VERBATIM in request)
                ):
                    break
                sent = quirk.change(sent)
            if response.status_code in _REFUSALS:
                raise RequestRefused(response.text[:300], body=response)
            if streams or response.status_code != 200:
                raise _Relayed(response)
            with suppress(*MALFORMED):
                read = api.read_response(response.json())
                if read["choices"][0].get("finish_reason") != BROKEN:
                    return read
            raise _Relayed(response)  # The caller gets what a plain client would.

        answering = Answering(
            asked, role.modules, lambda sent: respond(sent, False), lambda _: None
        )
        # A stream that is passed on is never seen here, and state is filed under the reply.
        if not any(map(keeps_state, role.modules.entries)) and body.get("stream"):
            answering.live_model = lambda sent: respond(sent, True)
        elif asked.is_step and role.modules.entries:
            answering.place = Place(role.modules.id, asked.request["messages"])
        try:
            return api.write_response(answering.answer(role, self._states), body)
        finally:
            if answering.fault:
                log.warning("The harness failed, so this request passed: %.300s", answering.fault)


class _Transport:
    """For httpx, sync and async. What it sends goes through the client's own connection."""

    def __init__(self, wrapper: Wrapper, http: Any, inner: Any, role: str | None) -> None:
        self._wrapper, self._http, self.inner, self._role = wrapper, http, inner, role

    def handle_request(self, request: Any) -> Any:
        def send(outgoing: Any, streams: bool) -> Any:
            response = self.inner.send(outgoing, stream=True)
            if not streams or response.status_code != 200:
                response.read()
            return response

        step = self._step(request, send)
        return step() if step else self.inner.send(request, stream=True)

    async def handle_async_request(self, request: Any) -> Any:
        import asyncio  # Slow to load, and a sync client never needs it.

        loop, is_over = asyncio.get_running_loop(), threading.Event()
        calls: list[Future[Any]] = []

        async def sending(outgoing: Any, streams: bool) -> Any:
            response = await self.inner.send(outgoing, stream=True)
            if not streams or response.status_code != 200:
                await response.aread()
            return response

        def send(outgoing: Any, streams: bool) -> Any:
            if is_over.is_set():
                raise _Relayed(None)
            calls.append(asyncio.run_coroutine_threadsafe(sending(outgoing, streams), loop))
            return calls[-1].result()

        if not (step := self._step(request, send)):
            return await self.inner.send(request, stream=True)
        try:
            return await asyncio.wrap_future(_on_a_thread(step))
        finally:  # If the caller has given up, no further call is paid for.
            is_over.set()
            for call in calls:
                call.cancel()

    def _step(self, request: Any, send: Callable[[Any, bool], Any]) -> Callable[[], Any] | None:
        """What answers the request, if it is one for a harness."""
        path = request.url.path
        api = next((api for api in APIS.values() if path.endswith(api.PATH)), None)
        if api is None or request.method != "POST" or "/threads/" in path:
            return None
        body = json.loads(request.content)
        if not (role := self._wrapper.role_of(body, self._role)):
            name = body.get("model")
            self._wrapper.warn_once(f"No role has the model {name}, so it meets no module.")
            return None
        is_plain = role.profile.dialect == "native" and EXAMPLES_KEY.encode() not in request.content
        if is_plain and not (role.modules.entries or role.request) and body["model"] == role.name:
            return None  # The baseline would send it on as it is.

        return lambda: self._reply(role, api, body, request, send)

    def _reply(
        self, role: _Role, api: Api, body: Json, request: Any, send: Callable[[Any, bool], Any]
    ) -> Any:
        headers: dict[str, str] = {}  # The provider's latest, with its request id and rate limits.

        def post(sent: Json, streams: bool) -> Any:
            try:
                response = send(self._like(request, sent), streams)
            except self._http.TransportError as error:  # The provider's, and no module's.
                raise _Relayed(error) from None
            headers.update(without(dict(response.headers), *_OF_THE_BODY))
            return response

        try:
            reply = self._wrapper.answer(role, api, body, post, keep_name=self._role is not None)
        except RequestRefused as refusal:
            if not isinstance(refusal.body, self._http.Response):
                return self._http.Response(400, json=api.error(400, str(refusal)))
            return refusal.body
        except _Relayed as relayed:
            if isinstance(relayed.response, Exception):
                raise relayed.response from None
            return relayed.response
        if not body.get("stream"):
            return self._http.Response(200, json=reply, headers=headers)
        events = WRITERS[api.NAME](body).finish(reply)
        headers["content-type"] = EVENT_STREAM
        return self._http.Response(200, content=events, headers=headers)

    def _like(self, request: Any, body: Json) -> Any:
        headers = request.headers.copy()
        del headers["content-length"]
        if isinstance(body.get("thinking"), dict) and "block_binding" in body["thinking"]:
            headers["anthropic-beta"] = ",".join(
                filter(None, [headers.get("anthropic-beta"), BINDING_BETA])
            )
        content = json.dumps(body).encode()
        return self._http.Request(
            "POST", request.url, headers=headers, content=content, extensions=request.extensions
        )

    def close(self) -> None:
        self.inner.close()

    async def aclose(self) -> None:
        await self.inner.aclose()


def _on_a_thread(work: Callable[[], Any]) -> Future[Any]:
    """One of its own, since a pool would limit how many requests can be in flight."""
    done = Future[Any]()

    def run() -> None:
        if done.set_running_or_notify_cancel():
            try:
                done.set_result(work())
            except BaseException as error:
                done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return done
