"""What a task gives the user's own commands: its columns, and its folders."""

import base64
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath
from urllib.request import urlopen

from papergraft.config import AgentCommand
from papergraft.errors import InputError
from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.helpers.text import column_name
from papergraft.project import Project
from papergraft.sandbox.environments import Task
from papergraft.sandbox.guests import placeholders
from papergraft.sandbox.hosts.agent import SAMPLE, AgentProcess, task_folder
from papergraft.sandbox.hosts.environment import grader_files
from papergraft.sandbox.isolation import access

MAX_BYTES = 200 * 2**20  # A working folder is in memory, with room for 256 MB.
GIVEN = "__given"  # A hash of all that the agent is given, beside its input.
TESTS = "__tests"  # A hash of the task's test files.
_ANSWERS = {"expected", "rubric"}


def with_workspaces(project: Project, agent: AgentCommand, tasks: list[Task]) -> list[Task]:
    """Tasks are told apart by what they give, and a changed folder makes its results stale."""
    environment, root = project.config.environment, project.root
    columns = {"id", "group", *(name for task in tasks for name in task.data if name[:2] != "__")}
    for_agent, env = columns - _ANSWERS, list(agent.env.values())
    named = _names(
        "[agent] command", agent.command, env, for_agent | {"episode", "base_url", "token"}
    )
    named += _names("[agent] setup", agent.setup or [], [], columns | {"episode"})
    _names("[agent] workspace", [], [agent.workspace or ""], for_agent)
    _names("[environment] test_files", [], [environment.test_files or ""], for_agent)
    if environment.test:
        env = list(environment.env.values())
        _names("[environment] test", environment.test, env, columns | {"episode"})
    elif unfilled := _known_in(environment.env.values(), columns | {"episode"}):
        raise InputError(
            f"[environment] env names {{{unfilled[0]}}}, which is filled in only for a test. A "
            'grader is given the task, and run["episode"].'
        )
    folders = _folders("[agent] workspace", root, agent.workspace, tasks)
    tests = _folders("[environment] test_files", root, environment.test_files, tasks)
    process = AgentProcess(project, agent)
    _require_apart(project, process, set(folders.values()), set(tests.values()))
    for kind in (folders, tests):
        for folder in dict.fromkeys(kind.values()):
            _require_sound(folder, process.named, is_tests=kind is tests)
    content = cache(_content)

    def marked(task: Task) -> Task:
        given = [task.data.get(name) for name in named if name in task.data and name != "input"]
        given += [content(folders[task.id])] if folders else []
        given += [task.data[SAMPLE]] if SAMPLE in task.data else []
        marks = {GIVEN: digest(given)} if given else {}
        marks |= {TESTS: content(tests[task.id])} if tests else {}
        return replace(task, data=task.data | marks)

    return list(map(marked, tasks))


def _names(setting: str, command: list[str], texts: list[str], known: set[str]) -> list[str]:
    """The placeholders that are used. Raises InputError for one that would not be filled in."""
    arguments = placeholders.arguments(command)
    scripts = [word for word in command if word not in arguments]
    if unfilled := _known_in(scripts, known):
        raise InputError(
            f"{setting} has {{{unfilled[0]}}} inside a script or a sentence, where a task's text "
            "could run as code. Give it an argument of its own, or a variable in env."
        )
    names = list(map(_spelt, placeholders.names_in([*arguments, *texts])))
    for name in (name for name in names if name not in known):
        why = "which would show the agent the answer" if name in _ANSWERS else "which no task has"
        where = f"{setting} or env" if command and texts else setting
        raise InputError(
            f"{where} names {{{name}}}, {why}. Use one of: {', '.join(sorted(known))}. For the "
            f"braces themselves, write {{{{{name}}}}}."
        )
    return names


def _known_in(texts: Iterable[str], known: set[str]) -> list[str]:
    return [name for name in placeholders.names_in(texts) if _spelt(name) in known]


def _spelt(name: str) -> str:
    """A column may be named as its heading is. The address is no column, and has one spelling."""
    return name.lower() if column_name(name) == "base_url" else column_name(name)


def _folders(setting: str, root: Path, template: str | None, tasks: list[Task]) -> dict[str, Path]:
    """By task id."""
    found = {task.id: task_folder(root, template, task) for task in tasks} if template else {}
    for name, folder in found.items():
        if not folder.is_dir():
            raise InputError(f"{setting} is {folder} for the task {name}. There is no such folder.")
        real = folder.resolve()
        if root not in real.parents or real.relative_to(root).parts[0] in (".git", ".papergraft"):
            raise InputError(
                f"{setting} is {real} for the task {name}. Name a folder inside the project, and "
                "check that the task's cell is not empty."
            )
    return {name: folder.resolve() for name, folder in found.items()}


def _require_apart(
    project: Project, agent: AgentProcess, workspaces: set[Path], tests: set[Path]
) -> None:
    """An episode must see neither the answers nor another task's folder."""
    config, root = project.config.environment, project.root
    lent = {path.resolve() for path in agent.mounts.values()}
    files = filter(None, [config.tasks, config.recorded, config.labels, *grader_files(project)])
    answers = {(root / name).resolve() for name in files} | tests

    def leaks() -> Iterator[tuple[Path, Path]]:
        for secret in answers | workspaces:
            above = [*secret.parents, secret] if secret in answers else secret.parents
            yield from ((secret, path) for path in above if path in workspaces or path in lent)
        yield from ((path, path) for path in lent & workspaces if len(workspaces) > 1)
        yield from ((path, path) for path in workspaces | lent if tests.intersection(path.parents))

    for secret, through in sorted(leaks())[:1]:
        raise InputError(
            f"The agent would see {secret}, through {through}. Keep the tasks, the tests and each "
            "task's folder outside the folders that it is given."
        )


def _require_sound(folder: Path, named: set[str], is_tests: bool) -> None:
    """Refuses a folder that would bring in keys, or would not be the same in a sandbox."""
    found = {path: path.lstat() for path in folder.rglob("*")}
    if sum(each.st_size for each in found.values()) > MAX_BYTES:
        raise InputError(
            f"{folder} holds over {MAX_BYTES >> 20} MB. Name its large parts in mounts instead."
        )
    access.refuse_keys("environment" if is_tests else "agent", found)
    for name in (name for name in sorted(named) if folder / name in found):
        raise InputError(
            f"A command names {name}, which is both in the project and in {folder}. Rename one."
        )
    for path, each in found.items():
        if os.geteuid() == 0 and not each.st_mode & stat.S_IROTH:
            raise InputError(f"Root's sandboxes cannot read {path}. Run `chmod o+rX` on it.")
        if is_tests and path.is_symlink() and not _stays_inside(path, folder):
            raise InputError(
                f"The link {path} leads out of its folder, so the tests would run without it. "
                "Copy what it leads to."
            )


def _stays_inside(link: Path, folder: Path) -> bool:
    return not link.readlink().is_absolute() and link.resolve().is_relative_to(folder)


def _content(folder: Path) -> str:
    paths = {str(path.relative_to(folder)): path for path in folder.rglob("*")}
    links = {name: os.readlink(path) for name, path in paths.items() if path.is_symlink()}
    programs = sorted(name for name, path in paths.items() if path.lstat().st_mode & stat.S_IXUSR)
    hashes = access.content_hashes({"": folder})
    hashes.pop("/.git/index", None)  # Even `git status` rewrites it.
    return digest([hashes, links, programs])


def sample_of(row: Json, home: Path, where: str) -> Json:
    """The `files` and `setup` of a sample in Inspect's format. `home` is its file's folder."""
    files, setup = row.get("files") or {}, row.get("setup") or ""
    is_inspects = "target" in row or "sandbox" in row or isinstance(row.get("files"), dict)
    if not (is_inspects and isinstance(files, dict) and isinstance(setup, str)):
        return {}
    if not all(isinstance(content, str) for content in files.values()):
        return {}
    written: dict[str, bytes] = {}
    for name, given in files.items():
        if name.startswith("/") or ":" in name or ".." in PurePosixPath(name).parts:
            raise InputError(
                f"{where} puts a file at {name}, outside the working folder. Run such a task in "
                "Inspect's own sandbox: see `papergraft init inspect`."
            )
        if given and os.path.isdir(folder := _within(home, given, where)):
            inside = (path for path in folder.rglob("*") if path.is_file())
            written |= {f"{name}/{path.relative_to(folder)}": path.read_bytes() for path in inside}
        else:
            written[name] = _bytes(given, home, where)
    sample: Json = {
        "files": {name: base64.b64encode(data).decode() for name, data in written.items()}
    }
    sample["setup"] = _bytes(setup, home, where).decode(errors="replace")
    return sample if written or setup else {}


def _bytes(given: str, home: Path, where: str) -> bytes:
    """Inspect takes a data URL, a file's path, or the text itself."""
    if given.startswith("data:"):
        try:
            with urlopen(given) as data:
                return bytes(data.read())
        except ValueError:
            raise InputError(f"{where} has a data: URL that cannot be read. Fix it.") from None
    path = _within(home, given, where)
    return path.read_bytes() if os.path.isfile(path) else given.encode(errors="replace")


def _within(home: Path, given: str, where: str) -> Path:
    path = home / given
    if given and os.path.exists(path) and home.resolve() not in path.resolve().parents:
        raise InputError(f"{where} names {given}, which is not inside {home}. Copy it there.")
    return path
