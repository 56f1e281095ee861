"""What two revisions of an agent would share, because git has no version of it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from papergraft.config import CONFIG
from papergraft.errors import InputError
from papergraft.flows.git.repository import Repository
from papergraft.flows.git.revisions import yardstick
from papergraft.helpers.private_files import KEEP_OUT, is_private
from papergraft.project import Project
from papergraft.sandbox.hosts.agent import AgentProcess
from papergraft.sandbox.hosts.environment import environment_files
from papergraft.sandbox.isolation import access

# Installed packages, and what appears when a folder is merely used.
_NOT_THE_AGENT = {"node_modules", "site-packages", "dist-packages", "__pycache__", ".git"}
_NOT_THE_AGENT |= {".DS_Store", ".mypy_cache", ".pytest_cache", ".ruff_cache"}


def shared_mounts(sides: Iterable[Project], base: str, new: str | None) -> list[str]:
    """The mounts that git does not track. Raises InputError if the change could be in such a file.

    `base` and `new` are commits, and no `new` means the work tree.
    """
    projects = list(sides)
    project, repository = projects[0], Repository(projects[0])
    commits = [base, new] if new else [base]
    for commit in commits:
        if repository.text(commit, CONFIG) is None:
            raise InputError(
                f"{CONFIG} is not in the commit {commit[:8]}. {_remedy(project, CONFIG)}"
            )
    top = Path(repository.git.working_dir)
    listed = repository.git.ls_files("-v", "-z", "--recurse-submodules").split("\0")
    # Any other letter marks a file whose changes git has been told to overlook.
    tracked = {top / entry[2:] for entry in listed if entry.startswith("H ")}
    differing = set(repository.differences(base, new))
    known = tracked | set.intersection(*(set(repository.differences(c, None)) for c in commits))
    exempt = yardstick(project)

    def untracked(path: Path) -> list[Path]:
        files = (file for file in _files(path) if not any(map(file.is_relative_to, exempt)))
        return [file for file in files if file.resolve() not in known]

    def name(path: Path) -> str:
        return str(path.relative_to(project.root) if path.is_relative_to(project.root) else path)

    own = sorted({project.root / CONFIG, *(path for each in projects for path in _own(each))})
    if found := [file for path in own for file in untracked(path)]:
        file = name(found[0])
        raise InputError(
            f"Git does not track {file}, which the agent uses. {_remedy(project, file)}"
        )

    # A mount is most often data, so it is refused only with a sign that the change is there.
    mounts = sorted({path for each in projects for path in _mounts(each)})
    shared = {mount: files for mount in mounts if (files := untracked(mount))}
    read = [path.resolve() for path in (*own, *mounts, project.root / project.config.git.harness)]
    nothing_differs = not any(file.is_relative_to(path) for file in differing for path in read)
    committed = int(repository.git.log("-1", "--format=%ct", base, "--"))
    for files in shared.values():
        newest = max(files, key=os.path.getmtime)
        is_edited = new is None and int(os.path.getmtime(newest)) > committed
        if is_edited or nothing_differs:
            sign = "is newer than the base" if is_edited else "is all that could have changed"
            file = name(newest)
            raise InputError(f"Git does not track {file}, which {sign}. {_remedy(project, file)}")
    return list(map(name, shared))


def _remedy(project: Project, name: str) -> str:
    advice = KEEP_OUT if is_private(project.root, name) else "Commit it, or stop listing it."
    return (
        f"Both sides would use today's copy, so a change to it would go unseen. {advice} "
        "Without git, run `papergraft evaluate --output FILE` before and after your change, and "
        "then `papergraft compare --fail-if-worse`."
    )


def _own(project: Project) -> list[Path]:
    """The agent's code, prompts and tools."""
    agent = project.config.agent
    names = [*environment_files(project), *(AgentProcess(project, agent).files if agent else ())]
    return [project.root / name for name in names]


def _mounts(project: Project) -> Iterator[Path]:
    config, root = project.config, project.root
    yield from access.declared_mounts(root, "environment", config.environment.mounts).values()
    if config.agent:
        yield from access.declared_mounts(root, "agent", config.agent.mounts).values()


def _files(top: Path) -> Iterator[Path]:
    if top.is_file():
        yield top
    for folder, folders, names in os.walk(top):
        if Path(folder).name in _NOT_THE_AGENT or "pyvenv.cfg" in names:
            folders.clear()
            continue
        folders.sort()
        paths = (Path(folder, name) for name in sorted(names) if name not in _NOT_THE_AGENT)
        yield from filter(Path.is_file, paths)
