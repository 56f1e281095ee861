"""Finding the evals that a repository already has, for `init`."""

import os
import re
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

from papergraft.errors import InputError
from papergraft.sandbox.runners.process import RUNNERS

_HOMES = (".venv/bin", "venv/bin", "node_modules/.bin")
_ASKS_A_MODEL = re.compile(r"model[_-]graded|llm-rubric|factuality|g-eval|answer-relevance")
_IMPORT = re.compile(r"^[ \t]*(?:from ([\w.]+) )?import (.+)", re.M)
_TESTS = (".csv", ".jsonl", ".xlsx")


class Evals(NamedTuple):
    tasks: str
    command: list[str]
    files: list[str]
    needs_judge: bool
    others: list[str]


def runner_in(root: Path, command: str | None) -> str | None:
    """A command that names no runner is the user's own agent."""
    words = {Path(word).name for word in command.split()} if command else RUNNERS.keys()
    return next((name for name in RUNNERS if name in words and RUNNERS[name].find(root)), None)


def evals_in(root: Path, name: str, command: str | None) -> Evals:
    if not (found := RUNNERS[name].find(root)):
        raise InputError(f"Nothing in {root} is for {name}. Name the folder that has your evals.")
    installed = [f"{home}/{name}" for home in _HOMES if (root / home / name).exists()]
    if not (command or installed or shutil.which(name)):
        raise InputError(f"{name} is not installed. Install it, or give its path with --command.")
    top = (root / found[0].partition("@")[0]).resolve()
    texts = _with_mentioned(root.resolve(), top) if top.is_file() else {}
    # A file of tests is left out, so that adding a test does not make the others stale.
    read = (path for path in texts if path != top and path.suffix not in _TESTS)
    files = sorted(str(path.relative_to(root.resolve())) for path in read)
    words = shlex.split(command) if command else installed[:1] or [name]
    return Evals(found[0], words, files, any(map(_ASKS_A_MODEL.search, texts.values())), found[1:])


def _with_mentioned(root: Path, top: Path) -> dict[Path, str]:
    """The text of a file, and of each of the project's that it names or imports, and so on."""
    texts: dict[Path, str] = {}
    waiting = [top]
    while waiting:
        if (file := waiting.pop()) in texts:
            continue
        texts[file] = file.read_text("utf-8", "replace")
        for name in _names_in(texts[file]):
            paths = (
                Path(os.path.normpath(home / name)) for home in (file.parent, top.parent, root)
            )
            waiting += [path for path in paths if _is_own(root, path)]
    return texts


def _names_in(text: str) -> set[str]:
    names = {word.rstrip(".") for word in re.findall(r"[\w./-]+", text.replace("file://", " "))}
    names = {name for name in names if "." in name}
    for package, imported in _IMPORT.findall(text):
        for module in (package, *(f"{package}.{each}" for each in re.findall(r"[\w.]+", imported))):
            stem = module.strip(".").replace(".", "/")
            names |= {f"{stem}.py", f"{stem}/__init__.py"}
    return names


def _is_own(root: Path, path: Path) -> bool:
    """Not a hidden file, such as .env, nor an installed one."""
    if not (path.is_relative_to(root) and os.path.isfile(path)):
        return False
    return not any(
        name[0] == "." or name == "node_modules" for name in path.relative_to(root).parts
    )
