"""A loopback server that follows GitHub's documented pull request API, over a real bare remote."""

import json
import re
import subprocess
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlencode, urlsplit

from support.server import Loopback

TOKEN = "PLANTED-TOKEN"
PULLS = "/api/v3/repos/acme/agent/pulls"
ISSUES = PULLS.replace("pulls", "issues")


class GitHubServer(Loopback):
    """`faults` are answers to send first. A method's name there does the work, then sends a 502."""

    def __init__(self, remote=None):
        self.remote, self.pulls, self.faults, self.requests = remote, [], [], []
        self.filters, self.page_size, self.comments = True, 100, []
        self.owner, self.name = "acme", "agent"  # Of the remote, which is a fork if they differ.
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                outer.requests.append((self.command, self.path))
                if outer.faults and isinstance(outer.faults[0], tuple):
                    status, headers, body = outer.faults.pop(0)
                else:
                    status, headers, body = outer.answer(self, json.loads(data or "{}"))
                    if outer.faults[:1] == [self.command]:
                        status, body = 502, {"message": f"Server Error in {outer.faults.pop(0)}"}
                outer.send(self, status, headers, json.dumps(body).encode())

            do_POST = do_PATCH = do_PUT = do_GET

        super().__init__(Handler)
        self.settings = {"api_url": f"{self.url}/api/v3", "repository": "acme/agent"}

    def add(self, branch, **fields):
        number = len(self.pulls) + 1
        pull = {"number": number, "html_url": f"{self.url}/acme/agent/pull/{number}", "body": None}
        pull |= {"state": "open", "merged_at": None, **fields, "head": {"ref": branch}}
        self.pulls.append(pull)
        return pull

    def answer(self, request, fields):
        address = urlsplit(request.path)
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {}, {"message": "Bad credentials"}
        if len(fields.get("body", "")) > 65_536:
            return _invalid({"field": "body", "code": "custom", "message": "body is too long"})
        if (request.command, address.path) == ("GET", PULLS):
            return self._list({name: v[0] for name, v in parse_qs(address.query).items()})
        if (request.command, address.path) == ("POST", PULLS):
            return self._create(fields)
        if re.fullmatch(rf"{ISSUES}/\d+/comments", address.path):
            if request.command == "GET":
                return 200, {}, self.comments
            self.comments.append({"id": len(self.comments) + 1, **fields})
            return 201, {}, self.comments[-1]
        for comment in self.comments:
            if (request.command, address.path) == ("PATCH", f"{ISSUES}/comments/{comment['id']}"):
                comment.update(fields)
                return 200, {}, comment
        for pull in self.pulls:
            if (request.command, address.path) == ("PATCH", f"{PULLS}/{pull['number']}"):
                pull.update(fields)
                return 200, {}, pull
        return 404, {}, {"message": "Not Found"}

    def _list(self, query):
        found = [
            p for p in reversed(self.pulls) if query.get("state", "open") in ("all", p["state"])
        ]
        if self.filters:
            found = [
                pull for pull in found if query["head"] == f"{self.owner}:{pull['head']['ref']}"
            ]
        page, size = int(query.get("page", 1)), min(self.page_size, int(query.get("per_page", 30)))
        following = f'<{self.url}{PULLS}?{urlencode({**query, "page": page + 1})}>; rel="next"'
        headers = {"Link": following} if found[page * size :] else {}
        return 200, headers, found[(page - 1) * size : page * size]

    def _create(self, fields):
        owner, _, branch = fields.pop("head").rpartition(":")
        implied = f"{self.owner}/{'agent' if self.owner == 'acme' else self.name}"
        is_named = fields.pop("head_repo", implied) == f"{self.owner}/{self.name}"
        if (owner or "acme") != self.owner or not is_named:
            return _invalid({"field": "head", "code": "invalid"})
        look = ["git", "-C", self.remote, "rev-parse", "-q", "--verify", f"refs/heads/{branch}"]
        if self.remote and subprocess.run(look, capture_output=True).returncode:
            return _invalid({"field": "head", "code": "invalid"})
        if any(pull["head"]["ref"] == branch and pull["state"] == "open" for pull in self.pulls):
            message = f"A pull request already exists for acme:{branch}."
            return _invalid({"code": "custom", "message": message})
        return 201, {}, self.add(branch, **fields)


def _invalid(error):
    return (
        422,
        {},
        {"message": "Validation Failed", "errors": [{"resource": "PullRequest", **error}]},
    )
