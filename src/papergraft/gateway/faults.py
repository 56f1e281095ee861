"""Sorting a provider's errors by whose fault they are, and by whether another try can help."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from papergraft.apis.inner import RequestRefused
from papergraft.errors import OutageError

TOO_LONG = "context_length_exceeded"
TOO_SLOW = "too_slow"  # The code of a request that the provider did not finish in time.
_TOO_LONG = re.compile(r"context.(length|size|window)|prompt is too long", re.I)
_MODERATED = re.compile(r"moderat|flagged|content.(filter|policy|management)", re.I)
# Some servers answer a bad key, or an account that has run out, with 400 or 429.
_ACCOUNT = re.compile(
    r"api.key|credit bal|usage limit|spend\w* limit|insufficient.(quota|bal)", re.I
)
# For an error that comes with status 200, as in a stream, its type or code stands for a status.
_STATUSES = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}


class ModelOutage(OutageError):
    """The provider gave no usable reply. `status` is 0 if it gave none at all."""

    def __init__(self, what: str, status: int = 0, maybe_billed: bool = False) -> None:
        super().__init__(what)
        self.what, self.status = what, status
        self.maybe_billed = maybe_billed or status in (408, 504, 524)

    @property
    def may_pass(self) -> bool:
        return self.status in (0, 408, 409, 429) or self.status >= 500

    @property
    def could_be_the_request(self) -> bool:
        """Servers answer in these ways to some requests that they cannot handle."""
        is_error = self.status >= 500 and self.status not in (503, 529)  # Those mean overloaded.
        return is_error or self.status in (200, 403) or self.maybe_billed

    @property
    def suspect(self) -> str:
        """What the user should check."""
        if self.status in (401, 402, 403):
            return "key that api_key_env names, and its account"
        if self.status in (200, 404) or 300 <= self.status < 400:
            return "name, base_url and api"
        return "server and your quota" if self.status else "base_url, and that the server is up"


class TooSlow(ModelOutage):
    suspect = "server, or raise timeout_seconds"


class RateLimited(ModelOutage):
    """`seconds` is how long the server asked us to wait, if it did."""

    seconds: float | None = None


def fault_for(status: int, text: str, headers: Mapping[str, str]) -> Exception:
    """Returns a RequestRefused if the error in `text` is the request's own, or a ModelOutage."""
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = text
    said = (json.dumps(body, ensure_ascii=False) if isinstance(body, dict) else text)[:500]
    error = body.get("error", body) if isinstance(body, dict) else None
    code, kind = (error.get("code"), error.get("type")) if isinstance(error, dict) else (None, None)
    what = f"HTTP {status}, {said}"
    if status == 200:
        what = f"it sent an error in place of a reply: {said}"
        named = _STATUSES.get(str(code)) or _STATUSES.get(str(kind), 500)
        status = code if isinstance(code, int) and 400 <= code < 600 else named
    if (
        status in (400, 413, 422, 429)
        and _ACCOUNT.search(said)
        and "rate limit" not in said.lower()
    ):
        return ModelOutage(what, 402)
    if status != 429 and _TOO_LONG.search(said):
        return RequestRefused(said, code if isinstance(code, str) else TOO_LONG, 400, body)
    if status in (400, 413, 422) or (status == 403 and _MODERATED.search(said)):
        return RequestRefused(said, code, status, body)
    if status != 429:
        return ModelOutage(what, status)
    limited = RateLimited(what, status)
    limited.seconds = _retry_after(headers)
    return limited


def is_too_long(refusal: RequestRefused) -> bool:
    return _TOO_LONG.search(str(refusal)) is not None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0, float(headers[name]) * unit)
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
