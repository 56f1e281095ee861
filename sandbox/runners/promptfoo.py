"""promptfoo's configs. Each test is one task of ours, and is solved if promptfoo passes it."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

from papergraft.apis import client_variables
from papergraft.errors import InputError
from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.harness.people import as_text
from papergraft.sandbox.environments import Task
from papergraft.sandbox.runners import (
    RUNNERS_OWN,
    Launch,
    Setting,
    Unscored,
    own_files,
    runners_task,
)

HOOK = Path(__file__).with_name("promptfoo_hook.cjs").resolve()
ERROR = 2  # A result's `failureReason`, if it is not that an assertion failed.
_SWITCHED_OFF = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION", "ADAPTIVE_SCHEDULER")


def find(root: Path) -> list[str]:
    return [str(file) for file in own_files(root, "promptfooconfig*.*")]


def tasks(setting: Setting, run: Callable[[Launch], None]) -> list[Task]:
    # It wants a key even though it will call nothing.
    run(_launch(setting, dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "none")))
    suite = json.loads((setting.folder / "tasks").read_bytes())
    for kind in ("providers", "prompts"):
        if len(suite[kind]) != 1:
            raise InputError(
                f"{setting.tasks} has {len(suite[kind])} {kind}, and an agent has one. Choose it "
                f'by adding "--filter-{kind}" and its name to [runner] command.'
            )
    if suite["scenarios"]:
        raise InputError(f"{setting.tasks} has scenarios. Write them out as tests.")
    shared = [suite["prompts"], suite.get("defaultTest")]
    return [_task(test, number, shared) for number, test in enumerate(suite["tests"])]


def _task(test: Json, number: int, shared: object) -> Task:
    variables = test.get("vars") or {}
    asked = as_text(next(iter(variables.values())) if len(variables) == 1 else variables)
    exact = [each.get("value") for each in test.get("assert", ()) if each.get("type") == "equals"]
    is_plain = exact and not any(mark in as_text(exact[0]) for mark in ("{{", "file://"))
    metadata = test.get("metadata") or {}
    name = metadata.get("id") or digest([variables, test.get("assert")])[:12]
    own = {"number": number, "hash": digest([test, shared])}
    return runners_task(name, asked, exact[0] if is_plain else None, own, metadata.get("group"))


def launch(setting: Setting, task: Task) -> Launch:
    env = client_variables(setting.address, setting.token)
    return _launch(setting, env | {"PAPERGRAFT_TEST": str(task.data[RUNNERS_OWN]["number"])})


def _launch(setting: Setting, env: dict[str, str]) -> Launch:
    command: list[Any] = [
        *(setting.program, "eval", "--config", setting.tasks, *setting.options),
        *("--extension", f"file://{HOOK}:beforeAll", "--output", setting.folder / "result.jsonl"),
        # With --no-write the output would be empty. Its database goes in the episode's folder.
        *("--no-cache", "--no-share", "--no-table", "--no-progress-bar"),
        *("--repeat", "1", "--max-concurrency", "1"),
    ]
    env |= {f"PROMPTFOO_DISABLE_{name}": "1" for name in _SWITCHED_OFF}
    env |= dict.fromkeys(("PROMPTFOO_CONFIG_DIR", "PAPERGRAFT_FOLDER"), str(setting.folder))
    env["NODE_OPTIONS"] = f"{os.environ.get('NODE_OPTIONS', '')} --require {json.dumps(str(HOOK))}"
    return Launch(command, env, lambda: not (setting.folder / "answering").exists())


def outcome(setting: Setting) -> Json:
    """A test whose variable is a list has a result for each of its items."""
    lines = (setting.folder / "result.jsonl").read_bytes().splitlines()
    if not (results := list(map(json.loads, lines))):
        raise Unscored("it ran no test")
    gradings = [result.get("gradingResult") or {} for result in results]
    for result in (each for each in results if each.get("failureReason") == ERROR):
        raise Unscored(str(result.get("error")))
    for part in (part for grading in gradings for part in grading.get("componentResults", ())):
        if (part.get("metadata") or {}).get("graderError"):
            raise Unscored(f"its grader failed: {part.get('reason')}")
    reasons = dict.fromkeys(grading.get("reason", "") for grading in gradings)
    return {"reward": fmean(result["success"] for result in results), "reason": "\n".join(reasons)}
