"""The user's git repository: reading the champion, and adding a branch beside it.

Only objects and new refs are written. The work tree, the index and existing branches never are.
"""

import logging
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import git

from papergraft.errors import InputError, PapergraftError, SetupError
from papergraft.flows.candidates.folders import folder_files
from papergraft.harness import HarnessError
from papergraft.harness.bundle import MANIFEST, Bundle, Edit, digest, read_bundle
from papergraft.helpers.children import run_within
from papergraft.project import Project
from papergraft.sandbox.edits.applying import edited_texts, file_text

log = logging.getLogger(__name__)

AUTHOR = git.Actor("Papergraft", "papergraft@localhost")
REMOTE_SECONDS = {"ls-remote": 120, "fetch": 120, "push": 900}  # A pre-push hook may run tests.
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_NOT_FOLDERS = {"160000": "git submodule", "120000": "symbolic link"}  # By git's file mode.


class Repository:
    def __init__(self, project: Project) -> None:
        self._config, self._root = project.config.git, project.root
        self._top = _top_of(project.root)
        folder = (project.root / self._config.harness).resolve()
        if not folder.is_relative_to(self._top):
            raise InputError("[git] harness must name a folder inside the repository.")
        self.folder = PurePosixPath(folder.relative_to(self._top))
        # Only git's own commands are used, as GitPython cannot read every kind of repository.
        self.git: Any = git.Git(self._top)

    def base(self) -> str:
        """The base branch's commit: the remote's, freshly fetched, if there is a remote."""
        branch, remote = self._config.base, self._config.remote
        local = self.commit(f"refs/heads/{branch}")
        if not self.remote_url(remote):
            if local is None:
                raise InputError(f"There is no branch {branch}. Commit to it, or set [git] base.")
            return local
        try:
            fetched = self.fetch(remote, branch)
        except PapergraftError as error:
            if "couldn't find remote ref" not in str(error):
                raise PapergraftError(
                    f'{error}\nTo use the local branch, set [git] remote = "".'
                ) from None
            default = self.reach("ls-remote", remote, "HEAD", options=["--symref"])
            head = re.match(r"ref: refs/heads/(\S+)", default)
            remedy = f'Set [git] base = "{head[1]}".' if head else "Push it, or set [git] base."
            raise InputError(f"{remote} has no branch {branch}. {remedy}") from None
        # A shallow or rewritten history may have no commit in common.
        span = f"{fetched}...{local}"
        if local and self.git.diff("--name-only", span, "--", self.folder, with_exceptions=False):
            log.warning(
                "Using %s/%s. Your %s has unpushed harness changes.", remote, branch, branch
            )
        return fetched

    def setting(self, name: str, *options: str) -> str:
        return str(self.git.config(*options, "--get", name, with_exceptions=False))

    def remote_url(self, remote: str) -> str:
        return self.setting(f"remote.{remote}.url")

    def fetch(self, remote: str, branch: str) -> str:
        tracking = f"refs/remotes/{remote}/{branch}"
        self.reach("fetch", remote, f"+refs/heads/{branch}:{tracking}", options=["--no-tags"])
        return str(self.commit(tracking))

    def reach(self, command: str, remote: str, ref: str, options: Iterable[str] = ()) -> str:
        """Run a git command that talks to a remote, and return what it prints."""
        words = ["git", "-C", str(self._top), command, *options, "--", remote, ref]
        variables = {"GIT_TERMINAL_PROMPT": "0", "LANGUAGE": "C", "LC_MESSAGES": "C"}
        try:
            done = run_within(REMOTE_SECONDS[command], words, {**os.environ, **variables})
        except PapergraftError as error:
            raise PapergraftError(f"`git {command}` with {remote} failed: {error}") from None
        if done.returncode:
            reason = reason_in(f"{done.stdout}\n{done.stderr}")
            raise PapergraftError(f"`git {command}` with {remote} failed: {reason}")
        return done.stdout

    def holds(self, commit: str, ancestor: str) -> bool:
        return not self.git.rev_list("-1", f"{commit}..{ancestor}")

    def changing(self, start: str, end: str, *paths: PurePosixPath) -> list[str]:
        """The base branch's commits after `start` that change one of the paths, in order."""
        span = f"{start}..{end}" if self.commit(start) else end
        return list(self.git.rev_list("--first-parent", "--reverse", span, "--", *paths).split())

    def harnesses(self, start: str, end: str) -> list[Bundle]:
        """Each that the base branch has had after `start`, in order."""
        found = []
        for commit in self.changing(start, end, self.folder):
            with suppress(HarnessError):  # This commit's harness is broken.
                found.append(self.harness(commit).as_written)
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

    def path_of(self, name: str) -> PurePosixPath:
        """A file of the project, from the top of the repository."""
        return PurePosixPath((self._root / name).relative_to(self._top))

    def text(self, commit: str, name: str) -> str | None:
        """A file of the project, as a checkout of the commit would write it."""
        if not self.git.ls_tree(commit, "--", self.path_of(name)):
            return None
        return self.content(commit, self._root / name).decode(errors="replace")

    def content(self, commit: str, file: Path) -> bytes:
        """Through the repository's filters, such as LFS."""
        name = file.relative_to(self._top)
        raw = {"stdout_as_string": False, "strip_newline_in_stdout": False}
        try:
            content = bytes(self.git.cat_file("--filters", f"{commit}:{name}", **raw))
        except git.GitCommandError as error:
            raise PapergraftError(f"git cannot read {name}: {reason_in(error.stderr)}") from None
        if content.startswith(_LFS_POINTER):
            raise SetupError(f"{name} is kept in Git LFS. Install that, and run `git lfs install`.")
        return content

    def differences(self, commit: str, since: str | None) -> dict[Path, str]:
        """The files in which a commit differs from another, or else from the work tree.

        Each has git's mode for it at the commit, which is all zeros if it is absent.
        """
        sides = [commit, since] if since else [commit]
        listed = self.git.diff("--raw", "--no-renames", "-z", *sides, "--")
        found = re.findall(r":(\d{6}) [^\0]*\0([^\0]*)\0", listed)
        return {self._top / name: mode for mode, name in found}

    def files_at(self, commit: str) -> set[Path]:
        """A submodule counts as one."""
        names = self.git.ls_tree("-r", "-z", "--name-only", commit).split("\0")
        return {self._top / name for name in names if name}

    def has_same(self, commit: str, name: str) -> bool:
        """Whether a file is the same at the commit and in the work tree."""
        path = self.path_of(name)
        return self.git.hash_object("--", path) in self.git.ls_tree(commit, "--", path)

    def changed_files(self, base: str, commit: str) -> set[str]:
        """Those that merging a commit would touch, outside the harness, from the project's top."""
        span = f"{base}...{commit}"
        names = self.git.diff("--name-only", "-z", span, with_exceptions=False).split("\0")
        others = (name for name in names if name and self.folder not in PurePosixPath(name).parents)
        return {os.path.relpath(self._top / name, self._root) for name in others}

    def version(self, commit: str, files: Iterable[str]) -> str:
        """A hash of the harness, and of these files of the project."""
        harness, texts = (
            self.harness(commit).as_written.id,
            [self.text(commit, name) for name in sorted(files)],
        )
        return digest([harness, texts]) if texts else harness

    def edits(self, base: str, commit: str, files: Mapping[str, str]) -> tuple[Edit, ...]:
        """What merging a commit would do to these files, whose texts are those on `base`."""
        fork = self.git.merge_base(base, commit, with_exceptions=False) or base
        found = []
        for name, ours in files.items():
            before, theirs = (self.text(each, name) or "" for each in (fork, commit))
            if before != theirs and (merged := self._merged(name, ours, before, theirs)) != ours:
                found.append(Edit(name, digest(ours), ours, merged))
        return tuple(found)

    def _merged(self, name: str, *texts: str) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            paths = [Path(scratch, str(number)) for number in range(len(texts))]
            for path, text in zip(paths, texts, strict=True):
                path.write_bytes(text.encode())
            try:
                self.git.merge_file(*paths)
            except git.GitCommandError:
                raise InputError(
                    f"The text that the branch edits in {name} has changed since. Rebase the "
                    "branch, or sweep again."
                ) from None
            return file_text(paths[0])

    def propose(self, name: str, base: str, bundle: Bundle, report: str, message: str) -> str:
        """Make a branch with one commit on `base`, and return its name.

        If the modules stay as they are, it holds nothing but the edits.
        """
        edited = edited_texts(self._root, bundle.edits)
        modules, champion = Bundle(bundle.entries), self.harness(base).as_written
        while existing := self.commit(f"refs/heads/{name}"):
            same_text = all(self.text(existing, file) == text for file, text in edited.items())
            if self.harness(existing).as_written.id == modules.id and same_text:
                return name  # We were interrupted just after making it.
            name += "-new"
        files = {self.path_of(file): text for file, text in edited.items()}
        old: set[str] = set()
        if modules.id != champion.id:
            if champion.entries:
                self._read(base, old)
            written = {**folder_files(bundle), "REPORT.md": report}
            files |= {self.folder / file: text for file, text in written.items()}
        tree = self._tree(base, {self.folder / file for file in old} - files.keys(), files)
        commit = self._commit_of(tree, base, message)
        try:
            self.git.update_ref(f"refs/heads/{name}", commit, "")
        except git.GitCommandError as error:
            raise PapergraftError(
                f"Could not make the branch {name}: {error.stderr.strip()}\n"
                "Fix that, then run the same command again: the result is kept."
            ) from None
        return name

    def require_signing(self, base: str) -> None:
        """If commits must be signed, find out now whether they can be."""
        if self._signs:
            self._commit_of(f"{base}^{{tree}}", base, "Try signing")

    @property
    def _signs(self) -> bool:
        return self.setting("commit.gpgsign", "--bool") == "true"

    def _commit_of(self, tree: str, parent: str, message: str) -> str:
        # A signature is checked against the committer, who must then be the user.
        roles = ["AUTHOR"] if self._signs else ["AUTHOR", "COMMITTER"]
        names = {f"GIT_{role}_NAME": str(AUTHOR.name) for role in roles}
        names |= {f"GIT_{role}_EMAIL": str(AUTHOR.email) for role in roles}
        options = ["-S"] if self._signs else []
        try:
            return str(self.git.commit_tree(*options, "-p", parent, "-m", message, tree, env=names))
        except git.GitCommandError as error:
            raise SetupError(
                f"git could not make a commit: {reason_in(error.stderr)}\n"
                "With commit.gpgsign, your identity and key must work without a prompt."
            ) from None

    def commit(self, ref: str) -> str | None:
        found = self.git.rev_parse(
            "--verify", "-q", "--end-of-options", f"{ref}^{{commit}}", with_exceptions=False
        )
        return str(found) or None

    def _read(self, commit: str, opened: set[str]) -> Bundle:
        def read(name: str) -> bytes:
            opened.add(name)
            if not self.git.ls_tree(commit, "--", self.folder / name):
                raise FileNotFoundError(name)
            return self.content(commit, self._top / self.folder / name)

        return read_bundle(read, f"{self.folder} at commit {commit[:8]}")

    def _tree(
        self, base: str, removed: set[PurePosixPath], files: Mapping[PurePosixPath, str]
    ) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            command = self.git
            with command.custom_environment(GIT_INDEX_FILE=f"{scratch}/index"):
                command.read_tree(base)
                for path in removed:
                    command.update_index("--force-remove", "--", path)
                for path, text in files.items():
                    Path(scratch, "file").write_bytes(text.encode())
                    # With its path, git converts it as `git add` would.
                    blob = command.hash_object("-w", f"--path={path}", f"{scratch}/file")
                    is_program = command.ls_tree(base, "--", path).startswith("100755")
                    entry = f"{'100755' if is_program else '100644'},{blob},{path}"
                    command.update_index("--add", "--cacheinfo", entry)
                return str(command.write_tree())


def _top_of(folder: Path) -> Path:
    try:
        return Path(git.Git(folder).rev_parse("--show-toplevel")).resolve()
    except git.GitCommandError as error:
        if remedy := re.search(r"git config --global --add safe\.directory .*[^'\n]", error.stderr):
            raise InputError(
                f"git will not read {folder}, as another user owns it. If you trust that user, "
                f"run: {remedy[0]}"
            ) from None
        raise InputError(
            f"{folder} is not in a git repository. Run `git init`, and commit."
        ) from None


def reason_in(output: str) -> str:
    """The end of what git and its hooks said. An address is left out, as it can hold a token."""
    said = re.sub(r"(?m)^(To .*|Done|hint:.*)$", "", output)
    return " ".join(re.sub(r"\w+://\S+", "[address]", said).split())[-600:] or "git gave no reason"
