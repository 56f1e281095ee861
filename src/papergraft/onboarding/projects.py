"""Starting a project: the demo, or a working example for each way of bringing an agent."""

import csv
import io
import json
import logging
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import NamedTuple

import git
import tomli_w

from papergraft import plugins
from papergraft.config import BUILTIN_MODEL, CONFIG, FORMAT, AgentCommand, ModelConfig
from papergraft.errors import InputError
from papergraft.flows.candidates.folders import folder_files
from papergraft.flows.git.repository import AUTHOR
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle
from papergraft.helpers.private_files import LOGS_FOLDER
from papergraft.onboarding import benchmarks
from papergraft.onboarding.from_logs import draft
from papergraft.onboarding.runners import evals_in
from papergraft.project import load_config, validated
from papergraft.sandbox.environments.desk.tasks import generate
from papergraft.sandbox.environments.registry import about
from papergraft.sandbox.runners.process import RUNNERS

TEMPLATES = Path(__file__).with_name("templates")
STUDY_TEMPLATES = {folder.name: folder for folder in plugins.study_files("templates/*")}
_STARTER_MODEL = {"name": "granite-4.0-350m"}  # It calls tools natively, as hosted models do.
_PAPERS_MODEL = {
    "name": "gpt-5.4-mini",
    "base_url": "https://api.openai.com/v1",
    "api_key_env": "OPENAI_API_KEY",
}
_QUICK = """\
[search]
episodes = 240  # Remove this line to size the search by your tasks.

[gate]
trials = 1  # At temperature 0, a second trial would repeat the first.

"""


class Options(NamedTuple):
    model: Json
    source: str | None = None
    data: Path | None = None
    paper: bool = False
    logs: Sequence[Path] = ()
    command: str | None = None
    judge: str | None = None


def start_project(root: Path, route: str, given: Options) -> tuple[dict[str, bool], list[str]]:
    """Each file and whether it was written, and notes. A file that is already there is kept."""
    benchmark = route in ("tau2", "appworld")
    for flag, wrong in [
        ("--source is for tau2", given.source and route != "tau2"),
        (
            f"--data is for {' and '.join(['appworld', *STUDY_TEMPLATES])}",
            given.data and route not in ("appworld", *STUDY_TEMPLATES),
        ),
        ("--paper is for tau2 and appworld", given.paper and not benchmark),
        ("--logs and --judge are for logs", (given.logs or given.judge) and route != "logs"),
        (
            "--command is for agent, logs and the runners",
            given.command and route not in ("agent", "logs", *RUNNERS),
        ),
    ]:
        if wrong:
            raise InputError(f"{flag}. Leave it out.")
    if route == "logs":
        return _from_logs(root, given)
    if (root / CONFIG).exists():
        raise InputError(f"{root / CONFIG} already exists. Edit it, or name another folder.")
    model = _model(given.model, benchmark, given.paper)
    values: Json = {}
    if route in RUNNERS:
        return _for_runner(root, route, model, given.command)
    if route == "agent" and given.command:
        files = _write_files(root, "own_agent", model, False, {"command": _command(given.command)})
        return files, ["Put your tasks in tasks.csv. A sweep needs a few hundred."]
    if route == "agent" and (root / "agent.py").exists():
        raise InputError(
            f"{root / 'agent.py'} is yours, so say how to run it on one task. For example, add "
            "--command '.venv/bin/python agent.py {input}'."
        )
    if route == "tau2":
        values = benchmarks.install_tau2(root, given.source or "upstream")
    elif route == "appworld":
        values = benchmarks.install_appworld(root, given.data)
    elif (environment := about(route)) and environment.read_data:
        if not given.data:
            raise InputError("Name the data set's folder with --data.")
        environment.read_data([given.data])
        values = {"data": json.dumps(str(given.data.absolute()), ensure_ascii=False)}
    return _write_files(root, route, model, given.paper, values), []


def _for_runner(
    root: Path, name: str, model: Json, command: str | None
) -> tuple[dict[str, bool], list[str]]:
    evals = evals_in(root, name, command)
    sections = {"runner": {"name": name, "command": evals.command}, "models": {"task": model}}
    validated({"format": FORMAT, **sections, "environment": {"tasks": evals.tasks}}, "--command")
    values = {
        "runner": _toml(name),
        "judge": f"\n[models.judge]\n{_model_lines(model)}\n" if evals.needs_judge else "",
        **{
            n: json.dumps(getattr(evals, n), ensure_ascii=False)
            for n in ("tasks", "command", "files")
        },
    }
    notes = [f"{name} will run and score {evals.tasks}."]
    if evals.others:
        notes.append(f"For another, change [environment] tasks: {', '.join(evals.others[:10])}.")
    if evals.needs_judge:
        notes.append("Its scorer asks a model. Put the one that you trust in [models.judge].")
    return _write_files(root, "runner", model, False, values), notes


def _command(typed: str) -> str:
    try:
        return json.dumps(
            AgentCommand.model_validate({"command": typed}).command, ensure_ascii=False
        )
    except ValueError:
        raise InputError(
            "Write --command as in a shell, with any {input} as a word alone."
        ) from None


def _from_logs(root: Path, given: Options) -> tuple[dict[str, bool], list[str]]:
    """In a project that was drafted before, this only adds fresh tasks."""
    if not given.logs:
        raise InputError("Name your agent's logs with --logs.")
    is_new = not (root / CONFIG).exists()
    if not is_new and load_config(root).environment.tasks != f"{LOGS_FOLDER}/tasks.jsonl":
        raise InputError(f"{root / CONFIG} has tasks of its own. Name another folder.")
    if is_new and not given.model:
        raise InputError("Name your agent's model with --model, --base-url and --key-env.")
    model = _model(given.model, benchmark=True, paper=False) if is_new else {}
    command = _command(given.command) if given.command else ""
    drafted = draft(root, given.logs)
    splits = Counter(task.split for task in drafted.added)
    counts = ", ".join(f"{splits[name]} {name}" for name in ("evolve", "search", "confirm"))
    notes = [f"Added {len(drafted.added)} tasks to {root / LOGS_FOLDER}: {counts}.", *drafted.notes]
    if not is_new:
        return {}, notes
    own = [
        f'{key} = "{LOGS_FOLDER}/{file}"\n'
        for key, file, is_there in [
            ("system_file", "system.md", drafted.has_system),
            ("tools", "tools.json", drafted.has_tools),
        ]
        if is_there
    ]
    agent = f"[agent]\ncommand = {command}\nconversation = {_toml(drafted.is_conversation)}\n\n"
    values = {
        "judge": _model_lines({**model, "name": given.judge or model["name"]}),
        "agent": agent if command else "",
        "loop": "" if command else "".join(own),
        "steps": max(6, 2 * drafted.most_steps),
    }
    notes.append(
        f"Read them, and label some episodes in {LOGS_FOLDER}/labels.csv to measure the judge. "
        "That folder holds your users' words, so git ignores it."
    )
    return _write_files(root, "logs", model, False, values), notes


def _model(given: Json, benchmark: bool, paper: bool) -> Json:
    if not given and benchmark and not paper:
        raise InputError(
            "This benchmark is beyond the local models. Name yours with --model, --base-url and "
            "--key-env, or take the paper's with --paper."
        )
    if given and "name" not in given:
        raise InputError("Also give the model's name, with --model.")
    model = given or (_PAPERS_MODEL if paper else _STARTER_MODEL)
    trial = {"format": FORMAT, "models": {"task": model}, "environment": {"tasks": "none"}}
    named = validated(trial, "--model and --base-url").models.task.published
    if named and not benchmark:
        # A native call is JSON, which takes more tokens than one in the text dialect.
        longer = {"request": {"temperature": 0, "max_tokens": 256}} if named.calls_tools else {}
        return {**BUILTIN_MODEL, **longer, **model}
    return model


def _write_files(root: Path, route: str, model: Json, paper: bool, values: Json) -> dict[str, bool]:
    folder = STUDY_TEMPLATES.get(route, TEMPLATES / route)
    files = {path.stem: path.read_text() for path in sorted(folder.glob("*.txt"))}
    if route in ("agent", "tools"):
        files["tasks.csv"] = _example_tasks()
    root.mkdir(parents=True, exist_ok=True)
    repo, base = _repository(root)
    fields = {
        "model": _model_lines(model),
        "python": _toml(sys.executable),
        "base": _toml(base),
        "sizes": _QUICK if ModelConfig(**model).published else "",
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


def _toml(value: object) -> str:
    return tomli_w.dumps({"value": value}).removeprefix("value = ").strip()


def _model_lines(model: Json) -> str:
    """The keys of one [models.*] table. Its request is inline, so that more keys can follow."""
    lines = [f"{name} = {_toml(value)}" for name, value in model.items() if name != "request"]
    if fields := [f"{name} = {_toml(value)}" for name, value in model.get("request", {}).items()]:
        lines.append(f"request = {{ {', '.join(fields)} }}")
    return "\n".join(lines)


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


log = logging.getLogger(__name__)


def make_demo(root: Path, seed: int) -> None:
    """Create it in a git repository of its own, unless it is already there."""
    template = (TEMPLATES / "demo.toml").read_text()
    if root.is_dir() and any(root.iterdir()):
        if (root / CONFIG).is_file() and template.encode()[:40] in (root / CONFIG).read_bytes():
            return
        raise InputError(f"{root} is not empty, and is not a demo project. Name another folder.")
    files = {f"harness/{name}": text for name, text in folder_files(Bundle()).items()}
    files[CONFIG] = template.replace("seed = 0", f"seed = {seed}")
    (root / "harness").mkdir(parents=True)
    for name, text in files.items():
        (root / name).write_text(text)
    repo = git.Repo.init(root, initial_branch="main")
    repo.index.add(list(files))
    message = "Start from the baseline harness"
    repo.index.commit(message, author=AUTHOR, committer=AUTHOR, skip_hooks=True)
    log.info("Made an example project in %s", root)
