"""The user's git repository: reading the champion, and adding a branch beside it.

Only objects and new refs are written. The work tree, the index and existing branches never are.
"""

import logging
import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any

import git
from gitdb import IStream

from papergraft.errors import InputError, PapergraftError
from papergraft.flows.candidates.folders import folder_files
from papergraft.flows.git.github import GitHub
from papergraft.harness import HarnessError
from papergraft.harness.bundle import MANIFEST, Bundle, read_bundle
from papergraft.project import Project

log = logging.getLogger(__name__)

AUTHOR = git.Actor("Papergraft", "papergraft@localhost")
FETCH_SECONDS = 120
_NOT_FOLDERS = {"160000": "git submodule", "120000": "symbolic link"}  # By git's file mode.


class Repository:
    def __init__(self, project: Project) -> None:
        self._config = project.config.git
        try:
            self._repo = git.Repo(project.root, search_parent_directories=True)
            folder = (project.root / self._config.harness).resolve()
            self.folder = PurePosixPath(folder.relative_to(Path(self._repo.working_dir).resolve()))
        except git.InvalidGitRepositoryError:
            raise InputError(
                f"{project.root} is not in a git repository. Run `git init`, and commit."
            ) from None
        except ValueError:
            raise InputError("[git] harness must name a folder inside the repository.") from None
        self.git: Any = self._repo.git

    def base(self) -> str:
        """The base branch's commit: the remote's, freshly fetched, if there is a remote."""
        branch, remote = self._config.base, self._config.remote
        local = self.commit(f"refs/heads/{branch}")
        if not self.remote_url():
            if local is None:
                raise InputError(f"There is no branch {branch}. Commit to it, or set [git] base.")
            return local
        fetched = self.fetch(branch)
        if local and self.git.diff("--name-only", f"{fetched}...{local}", "--", self.folder):
            log.warning(
                "Using %s/%s. Your %s has unpushed harness changes.", remote, branch, branch
            )
        return fetched

    def remote_url(self) -> str:
        name = f"remote.{self._config.remote}.url"
        return str(self.git.config("--get", name, with_exceptions=False))

    def fetch(self, branch: str) -> str:
        remote = self._config.remote
        tracking = f"refs/remotes/{remote}/{branch}"
        try:
            self.git.fetch(
                "--no-tags",
                "--",
                remote,
                f"+refs/heads/{branch}:{tracking}",
                kill_after_timeout=FETCH_SECONDS,
                env={"GIT_TERMINAL_PROMPT": "0"},
            )
        except git.GitCommandError:
            # git's own message can hold a token that is part of the remote's address.
            raise PapergraftError(
                f"Could not fetch {branch} from {remote}; `git fetch {remote} {branch}` says why. "
                'To use the local branch, set [git] remote = "".'
            ) from None
        return str(self.commit(tracking))

    def holds(self, commit: str, ancestor: str) -> bool:
        return not self.git.rev_list("-1", f"{commit}..{ancestor}")

    def harnesses(self, start: str, end: str) -> list[Bundle]:
        """Each that the base branch has had after `start`, in order."""
        span = f"{start}..{end}" if self.commit(start) else end
        found = []
        for commit in self.git.rev_list(
            "--first-parent", "--reverse", span, "--", self.folder
        ).split():
            with suppress(HarnessError):  # This commit's harness is broken.
                found.append(self.harness(commit))
        return found

    def new_artifacts(self, start: str, end: str) -> list[str]:
        """Those in any commit after `start`, as a push would send them all."""
        options = ("--format=", "--name-only", "--diff-filter=d", "-z", f"{start}..{end}")
        names = self.git.log(*options, "--", self.folder).split("\0")
        return sorted({name.strip() for name in names if name.endswith(".json")})

    def harness(self, commit: str) -> Bundle:
        """The harness at a commit. With no harness folder, it is the baseline."""
        if self.git.ls_tree(commit, "--", self.folder / MANIFEST):
            return self._read(commit, set())
        for folder in [self.folder, *self.folder.parents[:-1]]:
            if kind := _NOT_FOLDERS.get(self.git.ls_tree(commit, "--", folder)[:6]):
                raise InputError(
                    f"At commit {commit[:8]}, {folder} is a {kind}, so its harness cannot be read "
                    "or changed from here. Commit the files themselves, or set [git] harness."
                )
        return Bundle()

    def propose(self, name: str, base: str, bundle: Bundle, report: str, message: str) -> str:
        """Make a branch with one commit on `base`, and return its name."""
        while existing := self.commit(f"refs/heads/{name}"):
            if self.harness(existing).id == bundle.id:
                return name  # We were interrupted just after making it.
            name += "-new"
        old: set[str] = set()
        if self.harness(base).entries:
            self._read(base, old)
        files = {**folder_files(bundle), "REPORT.md": report}
        commit = git.Commit.create_from_tree(
            self._repo,
            self._tree(base, old - files.keys(), files),
            message,
            [self._repo.commit(base)],
            author=AUTHOR,
            committer=AUTHOR,
        )
        try:
            self.git.update_ref(f"refs/heads/{name}", commit.hexsha, "")
        except git.GitCommandError as error:
            raise PapergraftError(
                f"Could not make the branch {name}: {error.stderr.strip()}\n"
                "Fix that, then run the same command again: the result is kept."
            ) from None
        return name

    def commit(self, ref: str) -> str | None:
        found = self.git.rev_parse(
            "--verify", "-q", "--end-of-options", f"{ref}^{{commit}}", with_exceptions=False
        )
        return str(found) or None

    def _read(self, commit: str, opened: set[str]) -> Bundle:
        tree = self._repo.commit(commit).tree

        def read(name: str) -> bytes:
            opened.add(name)
            return bytes(tree[str(self.folder / name)].data_stream.read())

        return read_bundle(read, f"{self.folder} at commit {commit[:8]}")

    def _tree(self, base: str, removed: set[str], files: Mapping[str, str]) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            command = self.git
            with command.custom_environment(GIT_INDEX_FILE=f"{scratch}/index"):
                command.read_tree(base)
                for name in removed:
                    command.update_index("--force-remove", "--", self.folder / name)
                for name, text in files.items():
                    data = text.encode()
                    blob = self._repo.odb.store(IStream(b"blob", len(data), BytesIO(data)))
                    entry = f"100644,{blob.binsha.hex()},{self.folder / name}"
                    command.update_index("--add", "--cacheinfo", entry)
                return str(command.write_tree())


class Remote:
    def __init__(self, project: Project, repository: Repository) -> None:
        self._repository, self.name = repository, project.config.git.remote
        self.url = repository.remote_url()
        self.host = (
            GitHub.of(project.config.github, self.url) if self.url else "There is no remote."
        )

    def tip(self, branch: str) -> str | None:
        """Its commit on the remote, freshly fetched."""
        if not self.url or not self._run("ls-remote", "--", self.name, f"refs/heads/{branch}"):
            return None
        return self._repository.fetch(branch)

    def latest(self, branch: str) -> str | None:
        """The remote's commit, unless the local branch has commits that it lacks."""
        ours, theirs = self._repository.commit(f"refs/heads/{branch}"), self.tip(branch)
        return theirs if theirs and (not ours or self._repository.holds(theirs, ours)) else ours

    def push(self, branch: str, commit: str) -> None:
        self._run("push", "--porcelain", "--", self.name, f"{commit}:refs/heads/{branch}")

    def _run(self, command: str, *arguments: str) -> str:
        options = {"kill_after_timeout": FETCH_SECONDS, "env": {"GIT_TERMINAL_PROMPT": "0"}}
        try:
            return str(getattr(self._repository.git, command)(*arguments, **options))
        except git.GitCommandError as error:
            # A remote's address can hold a token.
            said = re.sub(r"\w+://\S+", "[address]", f"{error.stdout} {error.stderr}")
            lines = re.findall(r"(?:\[(?:remote )?rejected\]|remote:|fatal:).*", said)
            reason = " ".join(" ".join(lines).split())[:400] or "git gave no reason"
            raise PapergraftError(f"`git {command}` to {self.name} failed: {reason}") from None
