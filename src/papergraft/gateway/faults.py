"""Sorting a provider's errors by whose fault they are, and by whether another try can help."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from papergraft.apis.inner import RequestRefused
from papergraft.errors import OutageError

TOO_LONG = "context_length_exceeded"
# An error can quote a tool's name, so these are phrases with spaces in them, or whole codes.
_TOO_LONG = re.compile(
    r"context (length|size|window|limit)|(prompt|input)( \w+){0,2} too long"
    r"|maximum (prompt|model) length|(input|prompt) token count.{0,20} exceeds"
    r"|too many input tokens|exceeded model token limit|reduce the length of the messages"
    r"|prompt exceeds max|range of input length|\bcontext_length_exceeded\b",
    re.I,
)
_MODERATED = re.compile(r"moderat|flagged|content.(filter|policy|management)", re.I)
# Some servers answer a bad key, or an account that has run out, with 400 or 429.
_ACCOUNT = re.compile(
    r"(valid|incorrect|missing) api key|api key (is )?(not|invalid|expired|missing)"
    r"|credit balance is|usage limit|spend\w* limit|insufficient (quota|balance)"
    r"|^(insufficient_quota|invalid_api_key|billing_error)$",
    re.I | re.M,
)
_ECHOES = ("input", "param", "loc")  # These fields of an error repeat the request.
# For an error that comes with status 200, as in a stream, its code or type stands for a status.
CODES = {
    400: (
        *("invalid_request_error", "request_too_large", "invalid_prompt", "bio_policy"),
        *("misalignment_policy_violation", "image_content_policy_violation", "invalid_image"),
        *("invalid_image_format", "invalid_image_mode", "invalid_image_url", "image_parse_error"),
        *("invalid_base64_image", "image_too_large", "image_too_small", "image_file_too_large"),
        *("unsupported_image_media_type", "empty_image_file", "image_file_not_found"),
        "failed_to_download_image",
    ),
    401: ("authentication_error", "data_residency_mismatch"),
    402: ("billing_error", "insufficient_quota"),
    403: ("permission_error",),
    404: ("not_found_error",),
    409: ("conflict_error", "memory_path_conflict_error", "memory_precondition_failed_error"),
    429: ("rate_limit_error", "rate_limit_exceeded"),
    500: ("api_error", "server_error"),
    504: ("timeout_error", "vector_store_timeout"),
    529: ("overloaded_error",),
}
_STATUSES = {code: status for status, codes in CODES.items() for code in codes}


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
    if isinstance(body, list) and body:  # Gemini wraps its error in a list.
        body = body[0]
    words = _words(body)
    said = (json.dumps(body, ensure_ascii=False) if isinstance(body, dict) else text)[:500]
    error = body.get("error", body) if isinstance(body, dict) else None
    code, kind = (error.get("code"), error.get("type")) if isinstance(error, dict) else (None, None)
    what = f"HTTP {status}, {said}"
    if status == 200:
        what = f"it sent an error in place of a reply: {said}"
        named = _STATUSES.get(str(code)) or _STATUSES.get(str(kind), 500)
        status = code if isinstance(code, int) and 400 <= code < 600 else named
    is_account = _ACCOUNT.search(words) and "rate limit" not in words.lower()
    if is_account and status in (400, 413, 422, 429):
        return ModelOutage(what, 402)
    if status not in (401, 402, 429, 503, 529) and _TOO_LONG.search(words):
        return RequestRefused(said, TOO_LONG, 400, body)
    if status in (400, 413, 422) or (status == 403 and _MODERATED.search(words)):
        return RequestRefused(said, code, status, body)
    if status != 429:
        return ModelOutage(what, status)
    limited = RateLimited(what, status)
    limited.seconds = _retry_after(headers)
    return limited


def _words(error: Any, depth: int = 6) -> str:
    """The texts in an error's body, one on each line."""
    if isinstance(error, dict):
        error = [value for name, value in error.items() if name not in _ECHOES]
    if isinstance(error, list) and depth:
        return "\n".join(_words(each, depth - 1) for each in error)
    return error[:2000] if isinstance(error, str) else ""


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0, float(headers[name]) * unit)
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
