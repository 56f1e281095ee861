"""Starting a project: a working example for each way of bringing an agent."""

import csv
import io
import json
import sys
import textwrap
import tomllib
from pathlib import Path
from string import Template
from typing import Any

import git

from papergraft.config import CONFIG, ModelConfig
from papergraft.errors import InputError
from papergraft.flows.repository import AUTHOR
from papergraft.harness import Json
from papergraft.sandbox.environments.desk.tasks import generate

TEMPLATES = Path(__file__).parent
_FOR_A_FRESH_START = ("call_examples", "worked_examples", "label_routing", "field_draft")
_QUICK = """\
[search]
episodes = 440  # Remove this line to size the search by your tasks.

[gate]
trials = 1  # At temperature 0, a second trial would repeat the first.

"""


def require_new(root: Path) -> None:
    if (root / CONFIG).exists():
        raise InputError(f"{root / CONFIG} already exists. Edit it, or name another folder.")


def scaffold(root: Path, route: str, model: Json, paper: bool, values: Json) -> dict[str, bool]:
    """Each file, and whether it was written. One that is already there is kept."""
    folder = TEMPLATES / route
    files = {path.stem: path.read_text() for path in sorted(folder.glob("*.txt"))}
    if route in ("agent", "tools"):
        files["tasks.csv"] = _example_tasks()
    root.mkdir(parents=True, exist_ok=True)
    repo, base = _repository(root)
    fields = {
        "model": "\n".join(f"{name} = {_inline(value)}" for name, value in model.items()),
        "python": _inline(sys.executable),
        "base": _inline(base),
        "sizes": _sizes(route) if ModelConfig(**model).size else "",
        **values,
    }
    config = (folder / ("paper.toml" if paper else "config.toml")).read_text()
    files[CONFIG] = Template(config).substitute(fields)
    written = {name: not (root / name).exists() for name in files}
    new = [name for name in files if written[name]]
    for name in new:
        (root / name).write_text(files[name])
    if repo:
        repo.index.add(new)
        repo.index.commit(
            "Start a Papergraft project", author=AUTHOR, committer=AUTHOR, skip_hooks=True
        )
    return written


def _sizes(route: str) -> str:
    """The examples have the demo's tasks. They get its candidates, and those for a fresh start."""
    if route == "steering":
        return _QUICK
    demo = tomllib.loads((TEMPLATES.with_name("demo") / CONFIG).read_text())
    names = [*demo["candidates"]["library"], *_FOR_A_FRESH_START]
    listed = textwrap.fill(json.dumps(names), 90, subsequent_indent="    ")
    note = "# Remove this list to try every module, such as those for long histories."
    return f"{_QUICK}[candidates]\n{note}\nlibrary = {listed}\n\n"


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{name} = {_inline(each)}" for name, each in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def _repository(root: Path) -> tuple[git.Repo | None, str]:
    """A new repository if there was none, and the branch to hold the champion."""
    try:
        repo = git.Repo(root, search_parent_directories=True)
    except git.InvalidGitRepositoryError:
        return git.Repo.init(root, initial_branch="main"), "main"
    usual = [head.name for head in repo.heads if head.name in ("main", "master")]
    return None, (usual or ["main" if repo.head.is_detached else repo.active_branch.name])[0]


def _example_tasks() -> str:
    """The service desk's tasks that need no look-up."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["id", "input", "expected"])
    for task in generate(0, 1, None):
        request, solution = task.data["request"], task.data["solution"]
        given = [value for _, values in solution for name, value in values.items() if "_id" in name]
        if all(str(value) in request for value in given):
            actions = (" ".join(map(str, [name, *values.values()])) for name, values in solution)
            writer.writerow([task.group, request, "; ".join(actions)])
    return text.getvalue()
