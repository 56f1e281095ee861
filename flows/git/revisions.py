"""Running a git revision's own agent, prompts and model, without touching the work tree.

The tasks and whatever grades them stay the work tree's, so that all revisions meet one yardstick.
Files that git does not track, such as a virtual environment, are the work tree's too.
"""

import os
import shutil
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

from papergraft.config import CONFIG, Config
from papergraft.errors import InputError
from papergraft.flows.git.repository import Repository
from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.project import Project, parsed_config, validated
from papergraft.sandbox.hosts.environment import grader_files

# In [environment].
_GRADING = ("tasks", "data", "grader", "test", "test_files", "rubric", "recorded", "labels")
_LENDING = ("base_url", "api_key_env", "headers", "mounts", "pass_env", "network", "python", "mcp")
_FILE_MODES = {"100644": 0o644, "100755": 0o755}


def at_revision(project: Project, commit: str, keep_uncommitted: bool = False) -> Project:
    """With `keep_uncommitted`, it is what `git checkout` would leave: your own changes stay."""
    repository = Repository(project)
    since = repository.commit("HEAD") if keep_uncommitted else None
    root = project.root
    kept = [*yardstick(project), root / project.config.git.harness]
    changed = {
        path: mode
        for path, mode in repository.differences(commit, since).items()
        if not any(path.is_relative_to(os.path.normpath(each)) for each in kept)
    }
    config = project.config
    if root / CONFIG in changed and (text := repository.text(commit, CONFIG)):
        config = _with_our_yardstick(
            parsed_config(text.encode(), f"{CONFIG} at {commit[:8]}"), config
        )
        is_accepted = repository.holds("HEAD", commit) or repository.holds(
            repository.base(), commit
        )
        if not is_accepted and (wider := _access(config) - _access(project.config)):
            raise InputError(
                f"{commit[:8]} sets {min(wider)[0]} differently, and could send your keys or "
                "files elsewhere. Read its papergraft.toml. To run it, check it out."
            )
    if not changed:
        return project
    if project.config.runner:
        raise InputError(
            "A runner has no sandbox, so another revision's files are not run from here. Run "
            "`papergraft evaluate --output FILE` on each, and then `papergraft compare`."
        )
    files = _Files(repository, commit, changed)
    return replace(project, config=config, source=files.source, revision=digest([commit, since]))


def yardstick(project: Project) -> list[Path]:
    """The files of the tasks and of what grades them."""
    environment = project.config.environment
    names = [environment.tasks, environment.recorded, environment.labels, *grader_files(project)]
    return [Path(os.path.normpath(project.root / name)) for name in names if name]


def _with_our_yardstick(theirs: Config, ours: Config) -> Config:
    old, config = (each.model_dump(exclude_unset=True) for each in (theirs, ours))
    grading = {name: value for name, value in config["environment"].items() if name in _GRADING}
    rest = {name: value for name, value in old["environment"].items() if name not in _GRADING}
    config["environment"] = rest | grading
    config["models"] |= {role: old["models"].get(role) for role in ("task", "corrector")}
    config |= {"agent": old.get("agent"), "limits": old.get("limits", {})}
    config["roles"] = old.get("roles", {})
    return validated(config, "the revision's settings, which must suit today's tasks")


def _access(config: Config) -> set[tuple[str, str]]:
    """Each setting that lends keys, files or the network, with its value."""
    sections: Json = {"agent": config.agent, "environment": config.environment}
    sections |= {f"models.{role}": getattr(config.models, role) for role in ("task", "corrector")}
    sections |= {f"roles.{role}": model for role, model in config.roles.items()}
    found = set()
    for section, settings in sections.items():
        sent_out = ("files", "command") if getattr(settings, "network", False) else ()
        for name in (*_LENDING, *sent_out):
            if value := getattr(settings, name, None):
                found.add((f"[{section}] {name}", str(value)))
    return found


class _Files:
    """Copies of the files and folders in which a revision differs, made as they are needed."""

    def __init__(self, repository: Repository, commit: str, changed: dict[Path, str]) -> None:
        self._repository, self._commit, self._changed = repository, commit, changed
        self._folder = tempfile.TemporaryDirectory(prefix="papergraft-")
        self._copies: dict[Path, Path] = {}
        self._lock = threading.Lock()

    def source(self, path: Path) -> Path:
        with self._lock:
            if path not in self._copies:
                self._copies[path] = self._copy(path)
            return self._copies[path]

    def _copy(self, path: Path) -> Path:
        real = path if path in self._changed else path.resolve()
        if not (inside := [file for file in self._changed if file.is_relative_to(real)]):
            return path
        copy = Path(tempfile.mkdtemp(dir=self._folder.name)).resolve() / path.name
        if real.is_dir():
            shutil.copytree(real, copy, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        for file in inside:
            self._write(file, copy / file.relative_to(real))
        return copy

    def _write(self, file: Path, target: Path) -> None:
        mode = self._changed[file]
        is_removed = not int(mode)
        if not (is_removed or mode in _FILE_MODES) or target.parent != target.parent.resolve():
            raise InputError(
                f"{file} is a link or a submodule that differs at {self._commit[:8]}, so that "
                "revision cannot be run from here. Check it out."
            )
        if target.is_dir() and not target.is_symlink():
            shutil.rmtree(target)
        target.unlink(missing_ok=True)
        if not is_removed:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(self._repository.content(self._commit, file))
            target.chmod(_FILE_MODES[mode])
