"""A paper's repository: fetched shallow and size-capped, then read from git's objects.

Nothing is checked out, so no hook, filter, link or submodule can act, and nothing is run.
"""

import os
import re
import resource
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import urlsplit

import git

from papergraft.errors import OutageError
from papergraft.flows.papers.reading.document import Repository
from papergraft.helpers.children import run_within

MAX_BYTES = 100 * 2**20
FILE_BYTES = 200_000
LISTED, SECONDS = 400, 120

_READABLE = re.compile(r"\.(py|md|txt|ya?ml|toml|j2|jinja2?|prompt|[jt]s|go|rs|java)$", re.I)
_LICENCES = {
    "AGPL": "GNU AFFERO GENERAL PUBLIC",
    "LGPL": "GNU LESSER GENERAL PUBLIC",
    "GPL": "GNU GENERAL PUBLIC",
    "Apache-2.0": r"Apache License,? Version 2\.0",
    "MPL-2.0": "Mozilla Public License",
    "Creative Commons, non-commercial": "NonCommercial",
    "Creative Commons": "Creative Commons",
    "MIT": "Permission is hereby granted, free of charge",
    "BSD": "Redistribution and use in source and binary forms",
}
# The user's own git settings could add credentials, or send the request elsewhere.
_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
_PASSED = re.compile(r"PATH|(https?|no|all)_proxy|(GIT_)?SSL_\w+", re.I)
_LIMITED = (
    "import os, resource as r, sys; r.setrlimit({}, ({},) * 2); os.execvp('git', sys.argv[1:])"
)


def official(links: Sequence[str], hosts: Sequence[str]) -> str | None:
    """The first link to a repository on an allowed host, with nothing but its owner and name."""
    for link in links:
        found = re.match(r"(?:https?://)?(?:www\.)?([^/]+)/(\w[\w.-]*)/(\w[\w.-]*)", link, re.A)
        if found and (host := found[1].lower()) in map(str.lower, hosts):
            scheme = "http" if urlsplit(f"//{host}").hostname == "127.0.0.1" else "https"
            return f"{scheme}://{host}/{found[2]}/{found[3].rstrip('.').removesuffix('.git')}"
    return None


class Fetched:
    def __init__(self, url: str, folder: str, problem: str) -> None:
        self._blobs: dict[str, str] = {}
        self.about = Repository(url=url, problem=problem)
        if problem:
            return
        with git.Repo(folder) as repo:
            self._git = repo.git
            if not repo.head.is_valid():
                self.about = Repository(url=url, problem="it is empty")
                return
            commit = repo.head.commit.hexsha
        rows = re.findall(
            r"100\d{3} blob (\w+) +(\d+)\t([^\0]+)", self._git.ls_tree("-rlz", "HEAD")
        )
        small = [row for row in rows if 0 < int(row[1]) <= FILE_BYTES and row[2].isprintable()]
        self._blobs = {path: name for name, _, path in small}
        readable = sorted((path.count("/"), path, int(size)) for _, size, path in small)
        files = [(path, size) for _, path, size in readable if _READABLE.search(path)]
        self.about = Repository(
            url=url, commit=commit, licence=self._licence(), files=dict(files[:LISTED])
        )

    def read(self, path: str) -> str:
        if path not in self._blobs:
            return ""
        data = self._git.cat_file("blob", self._blobs[path], stdout_as_string=False)
        return str(data.decode(errors="replace"))

    def _licence(self) -> str:
        for path in self._blobs:
            if re.fullmatch(r"(un)?licen[sc]e[^/]*|copying[^/]*", path, re.I):
                text = " ".join(self.read(path)[:1500].split())
                known = (name for name, sign in _LICENCES.items() if re.search(sign, text))
                return next(known, "not recognised: read its licence file")
        return "none stated, so all rights are reserved"


@contextmanager
def fetched(url: str) -> Iterator[Fetched]:
    with tempfile.TemporaryDirectory() as folder:
        said = _clone(url, folder)
        if said and re.search(r"returned error: 30\d", said):
            # GitLab redirects to this address. We ask for it ourselves, since git would follow a
            # redirect to any host.
            said = _clone(f"{url}.git", folder)
        if said is None:
            problem = ""
        elif re.search("index-pack|too large|timed out", said):
            problem = f"it is over the limit of {MAX_BYTES >> 20} MB or {SECONDS} s"
        else:
            problem = "it could not be fetched: it may be private, moved or gone"
        yield Fetched(url, folder, problem)


def _clone(url: str, folder: str) -> str | None:
    """What git said, if it failed."""
    # The fetch is kept as one pack file, so a limit on file size caps the download.
    settings = ["http.followRedirects=false", "fetch.unpackLimit=1", "pack.threads=1"]
    command = [sys.executable, "-Ic", _LIMITED.format(resource.RLIMIT_FSIZE, MAX_BYTES), "git"]
    command += [argument for setting in settings for argument in ("-c", setting)]
    command += ["clone", "-q", "--bare", "--depth=1", "--no-tags", "--template=", url, folder]
    passed = {name: value for name, value in os.environ.items() if _PASSED.fullmatch(name)}
    env = {**passed, **_GIT, "GIT_ALLOW_PROTOCOL": urlsplit(url).scheme}
    try:
        done = run_within(SECONDS, command, env)
    except OutageError:
        return "timed out"
    return done.stderr if done.returncode else None
