"""Sending one chat completion to an OpenAI-compatible endpoint, whatever its habits."""

import json
import random
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import openai
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from papergraft.config import ModelConfig
from papergraft.errors import OutageError
from papergraft.harness import Json, Message

LIMITS = ("max_tokens", "max_completion_tokens")
_REQUEST_FAULTS = (400, 413, 422)
_TOO_LONG = re.compile(r"context.(length|size|window)", re.I)
_PIECE = re.compile(r"[^\W_]+")


class RequestRefused(Exception):
    """The server will never take this request: the fault is the sender's, not an outage."""

    def __init__(self, message: str, code: Any = None) -> None:
        super().__init__(message)
        self.code = code  # Agents look for ones such as "context_length_exceeded".


class RateLimited(OutageError):
    """The server still said 429 after every retry."""


class _Passing(Exception):
    """An outage that another try may get past."""

    def __init__(self, outage: OutageError, headers: Mapping[str, str] | None = None) -> None:
        self.outage, self.headers = outage, headers or {}


def _pause(state: RetryCallState) -> float:
    """As long as the server asks, if that is at most a minute."""
    headers = getattr(state.outcome and state.outcome.exception(), "headers", {})
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) * unit) <= 60:
                return seconds
    return float(min(8, 2**state.attempt_number / 4) * random.uniform(0.75, 1))


class HostedModel:
    def __init__(self, config: ModelConfig, url: str, key: str | None) -> None:
        self._config, self._url, self._key = config, url, key
        self._limit_name: str | None = None  # Known once the server has refused the other.
        # The client insists on a key, and must not fall back on OPENAI_API_KEY.
        self._client = openai.OpenAI(
            base_url=url, api_key=key or "none", timeout=config.timeout_seconds, max_retries=0
        )

    def complete(self, request: Json) -> Json:
        sent = self._renamed(request, self._limit_name)
        try:
            response = self._send(sent)
        except RequestRefused as refusal:
            named = [name for name in LIMITS if name in sent and name in str(refusal)]
            if not named or not re.search(r"support|unknown|unrecog|extra", str(refusal), re.I):
                raise
            [other] = set(LIMITS) - {named[0]}
            response = self._send(self._renamed(request, other))
            self._limit_name = other
        if self._config.check_usage:
            self._require_whole_prompt(request, response)
        return response

    def close(self) -> None:
        self._client.close()

    def _renamed(self, request: Json, limit: str | None) -> Json:
        return {limit if limit and name in LIMITS else name: v for name, v in request.items()}

    def _send(self, request: Json) -> Json:
        """This is the only layer that retries. The client's own retries are off."""
        retrying = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, _Passing)),
            wait=_pause,
            stop=stop_after_attempt(self._config.retries + 1),
            reraise=True,
        )
        try:
            return retrying(lambda: self._read(self._post(request)))
        except _Passing as passing:
            raise passing.outage from None

    def _read(self, body: bytes) -> Json:
        """Some gateways report an error with status 200."""
        try:
            response = dict(json.loads(body))
            if not (error := response.get("error") or response["choices"][0].get("error")):
                return _normalised(response)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            found = f"the reply is not a chat completion: {body.decode(errors='replace')}"
            raise self._outage(found, "base_url") from None
        code = error.get("code") if isinstance(error, dict) else None
        if code in _REQUEST_FAULTS or _TOO_LONG.search(str(error)):
            raise RequestRefused(self._quoted(str(error)), code)
        outage = self._outage(f"it sent an error in place of a reply: {error}", _suspect(code))
        raise outage if code in (401, 402, 403, 404) else _Passing(outage)

    def _post(self, request: Json) -> bytes:
        if request.get("model") not in self._config.other_names:
            request = {**request, "model": self._config.name}
        body = json.dumps(request).encode()
        try:
            # The typed method is slower, as it converts what is already JSON.
            return self._client.post(
                "/chat/completions",
                content=body,
                cast_to=bytes,
                options={"security": {"bearer_auth": True}},  # Never OPENAI_ADMIN_KEY.
            )
        except openai.APIStatusError as error:
            status = error.status_code
            # Some servers answer a bad key, or an empty account, with 400.
            if status in _REQUEST_FAULTS and re.search(r"api.key|credit bal", error.message, re.I):
                status = 401
            if status in _REQUEST_FAULTS:
                raise RequestRefused(self._quoted(error.message), error.code) from None
            outage = self._outage(f"HTTP {status}, {error.message}", _suspect(status))
            outage = RateLimited(*outage.args) if status == 429 else outage
            may_pass = status in (408, 409, 429) or status >= 500
            raise _Passing(outage, error.response.headers) if may_pass else outage from None
        except openai.APIError as error:
            outage = self._outage(error.message, "base_url, and that the server is up")
            raise _Passing(outage) from None

    def _require_whole_prompt(self, request: Json, response: Json) -> None:
        """Some servers drop what does not fit, and answer anyway. No word is under a token."""
        usage = response.get("usage")
        counts = ("prompt_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        read = sum(n for name in counts if isinstance(n := (usage or {}).get(name), int))
        words = sum(len(_PIECE.findall(_said(message))) for message in request["messages"])
        if words > 500 and 0 < read < 0.8 * words:
            what = f"it read only {read:,} tokens of a prompt of {words:,} words"
            if words > self._config.window:
                raise RequestRefused(f"the prompt exceeds the context window: {what}")
            raise self._outage(
                f"{what}, so it seems to cut prompts short",
                "server's context size, and context_tokens. If it merely miscounts, set "
                "check_usage = false",
            )

    def _quoted(self, text: str) -> str:
        """Servers sometimes echo the key in an error."""
        return (text.replace(self._key, "[key]") if self._key else text)[:300]

    def _outage(self, what: str, check: str) -> OutageError:
        return OutageError(
            f"The model at {self._url} failed: {self._quoted(what).rstrip('.')}.\n"
            f"Check the {check}. Then run the same command again: finished work is kept."
        )


def _said(message: Json) -> str:
    return Message.from_json({**message, "tool_calls": None}).text


def _suspect(status: Any) -> str:
    if status in (401, 403):
        return "key that api_key_env names, and its account"
    return "name and base_url" if status == 404 else "server and your quota"


def _normalised(response: Json) -> Json:
    """Arguments sent as an object become text, since servers refuse the object in a history."""
    message = response["choices"][0]["message"]
    message.setdefault("role", "assistant")
    calls = [call for call in message.get("tool_calls") or () if call.get("type") != "custom"]
    for call in calls:
        if not isinstance(arguments := call["function"].get("arguments"), str):
            call["function"]["arguments"] = json.dumps(arguments or {})
    Message.from_json({**message, "tool_calls": calls})
    if not isinstance(response.get("usage"), dict):
        response["usage"] = None
    return response
