"""Harbor's tasks: a folder of folders, each with a task.toml."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.sandbox.environments import Task
from papergraft.sandbox.isolation.access import content_hashes
from papergraft.sandbox.runners import (
    OUT_OF_STEPS,
    RUNNERS_OWN,
    Launch,
    Setting,
    Unscored,
    own_files,
    runners_task,
)

AGENT = "terminus-2"  # It calls its model from this machine. One in a container could not reach us.
REASON_CHARS = 3000


def find(root: Path) -> list[str]:
    return list(dict.fromkeys(str(file.parent.parent) for file in own_files(root, "task.toml")))


def tasks(setting: Setting, run: Callable[[Launch], None]) -> list[Task]:
    found = []
    for folder in sorted(
        file.parent for file in (setting.root / setting.tasks).glob("*/task.toml")
    ):
        steps = sorted([*folder.glob("instruction.md"), *folder.glob("steps/*/instruction.md")])
        asked = "\n".join(file.read_text("utf-8-sig", "replace") for file in steps)
        own = {"folder": folder.name, "hash": digest(content_hashes({"": folder}))}
        found.append(runners_task(folder.name, asked.strip(), None, own))
    return found


def launch(setting: Setting, task: Task) -> Launch:
    has_agent = any(word.partition("=")[0] in ("-a", "--agent") for word in setting.options)
    command: list[Any] = [
        *(setting.program, "run", *setting.options, *([] if has_agent else ["--agent", AGENT])),
        *("--path", setting.root / setting.tasks / task.data[RUNNERS_OWN]["folder"]),
        *("--model", f"openai/{setting.model}", "--base-url", f"{setting.address}/v1"),
        # A key of its own leaves OPENAI_API_KEY alone, which a verifier may need.
        *("--api-key-name", "PAPERGRAFT_API_KEY", "--jobs-dir", setting.folder),
        *("--job-name", "job", "--n-attempts", "1", "--max-retries", "0", "--quiet"),
    ]
    quiet = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    return Launch(command, {"PAPERGRAFT_API_KEY": setting.token, **quiet})


def outcome(setting: Setting) -> Json:
    if len(files := list(setting.folder.glob("job/*/result.json"))) != 1:
        raise Unscored(f"it ran {len(files)} trials, where one was asked for")
    result = json.loads(files[0].read_bytes())
    rewards = (result.get("verifier_result") or {}).get("rewards") or {}
    fault = result.get("exception_info") or {}
    # Harbor also verifies after a crash. Only running out of time or steps is the agent's own.
    ran_out = fault.get("exception_type") == "AgentTimeoutError" or OUT_OF_STEPS in str(fault)
    if not rewards or (fault and not ran_out):
        raise Unscored(
            f"{fault.get('exception_type', 'no reward')}: {fault.get('exception_message')}"
        )
    outputs = files[0].parent.glob("verifier/test-stdout.txt")
    said = "".join(file.read_text("utf-8", "replace") for file in outputs)
    return {"reward": rewards.get("reward", min(rewards.values())), "reason": said[-REASON_CHARS:]}
