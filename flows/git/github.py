"""Pull requests through GitHub's REST API. It has no way to merge or close one."""

import os
import re
import time
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

import requests
from tenacity import RetryCallState, retry, retry_if_exception, stop_after_attempt

from papergraft.config import GitHub as Settings
from papergraft.config import Record
from papergraft.errors import PapergraftError

ATTEMPTS, MAX_WAIT, MAX_PAGES = 4, 120, 20
_REMOTE = re.compile(
    r"(?:\w+://)?(?:[^/]*@)?([^/:]+)(?::\d+(?=/))?[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?"
)


class Location(NamedTuple):
    host: str
    repository: str  # As owner/name.

    @classmethod
    def of(cls, url: str) -> "Location | None":
        found = _REMOTE.fullmatch(url)
        return cls(found[1].lower(), found[2]) if found else None

    @property
    def is_public(self) -> bool:
        return self.host in ("github.com", "ssh.github.com")


class Pull(Record):
    number: int
    url: str
    state: Literal["open", "merged", "declined"]
    body: str


class HostError(PapergraftError):
    pass


class _Exists(HostError):
    pass


class _Passing(HostError):
    """A fault that may pass, perhaps after a time that GitHub has named."""

    def __init__(self, fault: str, seconds: float | None = None) -> None:
        super().__init__(f"GitHub failed: {fault}.")
        self.seconds, self.is_short = seconds, (seconds or 0) <= MAX_WAIT


def _pause(state: RetryCallState) -> float:
    named = getattr(state.outcome and state.outcome.exception(), "seconds", None)
    return float(2**state.attempt_number / 4 if named is None else named)


class GitHub:
    def __init__(self, api: str, repository: str, token: str, source: str = "") -> None:
        """The branches are in the repository `source`, if that is a fork."""
        self._pulls = f"{api.rstrip('/')}/repos/{repository}/pulls"
        self._issues = f"{api.rstrip('/')}/repos/{repository}/issues"
        self._owner, self._token = (source or repository).partition("/")[0], token
        # Where one organisation owns both, the owner's name does not tell the fork from the base.
        is_fork = source.lower() not in ("", repository.lower())
        is_sibling = is_fork and repository.lower().startswith(f"{self._owner.lower()}/")
        self._fork = {"head_repo": source} if is_sibling else {}

    @classmethod
    def of(
        cls, settings: Settings, base: Location | None, pushed: Location | None
    ) -> "GitHub | str":
        """Given the base branch's remote and the one pushed to. Or else why there is no host."""
        public = base and base.is_public
        api = settings.api_url or ("https://api.github.com" if public else None)
        repository = settings.repository or (base and base.repository)
        if not api or not repository:
            return "The remote is not on github.com. For Enterprise, set [github] api_url."
        if not (token := os.environ.get(settings.token_env, "").strip()):
            return "The variable that [github] token_env names is not set."
        # A mirror's address says nothing about who owns the branches.
        if pushed and (pushed.is_public or pushed.host == urlsplit(api).hostname):
            return cls(api, repository, token, pushed.repository)
        return cls(api, repository, token)

    def find(self, branch: str) -> Pull | None:
        """The branch's open pull request, or else its latest."""
        query = {"state": "all", "head": f"{self._owner}:{branch}", "per_page": "100"}
        # GitHub ignores a filter that it cannot parse.
        pulls = [
            pull for ref, pull in map(_read, self._listed(self._pulls, query)) if ref == branch
        ]
        return max(pulls, key=lambda pull: (pull.state == "open", pull.number), default=None)

    def open(self, branch: str, base: str, title: str, body: str) -> Pull:
        fields = {"head": f"{self._owner}:{branch}", "base": base, "title": title, "body": body}
        try:
            return _read(self._call("POST", self._pulls, json=fields | self._fork)[0])[1]
        except _Exists:  # An earlier try may have opened it, and its reply been lost.
            if pull := self.find(branch):
                return pull
            raise

    def update(self, pull: Pull, body: str) -> None:
        self._call("PATCH", f"{self._pulls}/{pull.number}", json={"body": body})

    def comment(self, pull: Pull, mark: str, text: str) -> None:
        """Add the comment that starts with `mark`, or bring it up to date."""
        url, body = f"{self._issues}/{pull.number}/comments", f"{mark}\n{text}"
        for each in self._listed(url, {"per_page": "100"}):
            if (each.get("body") or "").startswith(mark):
                self._call(
                    "PATCH", f"{self._issues}/comments/{int(each['id'])}", json={"body": body}
                )
                return
        self._call("POST", url, json={"body": body})

    def _listed(self, url: str, query: dict[str, str] | None) -> Iterator[Any]:
        for _ in range(MAX_PAGES):
            page, links = self._call("GET", url, params=query)
            yield from page if isinstance(page, list) else [page]
            if "next" not in links:
                return
            url, query = links["next"]["url"], None
            if urlsplit(url)[:2] != urlsplit(self._pulls)[:2]:
                raise HostError("GitHub's next page is on another host. Check [github] api_url.")
        raise HostError(f"GitHub listed over {MAX_PAGES} pages for one branch. Check [github].")

    @retry(
        retry=retry_if_exception(lambda error: isinstance(error, _Passing) and error.is_short),
        wait=_pause,
        stop=stop_after_attempt(ATTEMPTS),
        reraise=True,
    )
    def _call(self, method: str, url: str, **options: Any) -> tuple[Any, Any]:
        try:
            reply = requests.request(method, url, auth=self._sign, timeout=60, **options)
            if reply.ok:
                return reply.json(), reply.links
        except requests.RequestException as error:
            kind = type(error).__name__
            raise _Passing(f"it gave no usable reply ({kind}). Check [github] api_url") from None
        said = " ".join(reply.text.replace(self._token, "[token]").split())[:400]
        fault = f"HTTP {reply.status_code}, {said}"
        if (seconds := _rate_wait(reply)) is not None:
            raise _Passing(f"its rate limit holds for {seconds:.0f} s more", seconds)
        if reply.status_code >= 500:
            raise _Passing(fault)
        if reply.status_code != 422:
            fault += "\nThe token needs to read and write this repository's pull requests"
        elif "already exists" in said:
            raise _Exists(f"GitHub says that the pull request exists, but lists none: {said}")
        raise HostError(f"GitHub failed: {fault}.")

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """As `auth`, since ~/.netrc would override a plain header."""
        request.headers["Authorization"] = f"Bearer {self._token}"
        request.headers["Accept"] = "application/vnd.github+json"
        request.headers["X-GitHub-Api-Version"] = "2022-11-28"
        request.headers["User-Agent"] = "papergraft"
        return request


def _rate_wait(reply: requests.Response) -> float | None:
    after, reset = (reply.headers.get(name, "") for name in ("Retry-After", "X-RateLimit-Reset"))
    if reply.status_code not in (403, 429):
        return None
    if after.isdigit():
        return int(after)
    if reply.headers.get("X-RateLimit-Remaining") == "0" and reset.isdigit():
        return max(1, int(reset) - time.time())
    return 60 if reply.status_code == 429 or "rate limit" in reply.text.lower() else None


def _read(data: Any) -> tuple[str, Pull]:
    """Its branch, and the pull request."""
    try:
        closed = "merged" if data["merged_at"] else "declined"
        state = "open" if data["state"] == "open" else closed
        fields = {"number": data["number"], "url": data["html_url"], "body": data["body"] or ""}
        return data["head"]["ref"], Pull.model_validate({**fields, "state": state})
    except (LookupError, TypeError, ValueError):
        raise HostError("The reply is not GitHub's. Check [github] api_url.") from None
