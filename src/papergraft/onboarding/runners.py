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


class Evals(NamedTuple):
    tasks: str
    command: list[str]
    files: list[str]
    needs_judge: bool
    others: list[str]


def runner_in(root: Path) -> str | None:
    return next((name for name, runner in RUNNERS.items() if runner.find(root)), None)


def evals_in(root: Path, name: str, command: str | None) -> Evals:
    if not (found := RUNNERS[name].find(root)):
        raise InputError(f"Nothing in {root} is for {name}. Name the folder that has your evals.")
    installed = [f"{home}/{name}" for home in _HOMES if (root / home / name).exists()]
    if not (command or installed or shutil.which(name)):
        raise InputError(f"{name} is not installed. Install it, or give its path with --command.")
    file = root / found[0].partition("@")[0]
    text = file.read_text("utf-8", "replace") if file.is_file() else ""
    named = (file.parent / path for path in re.findall(r"file://([\w./-]+)", text))
    # A file of tests is left out, so that adding a test does not make the others stale.
    read = [p for p in named if p.is_file() and p.suffix not in (".csv", ".jsonl", ".xlsx")]
    files = sorted({os.path.relpath(path, root) for path in read})
    words = shlex.split(command) if command else installed[:1] or [name]
    return Evals(found[0], words, files, _ASKS_A_MODEL.search(text) is not None, found[1:])
