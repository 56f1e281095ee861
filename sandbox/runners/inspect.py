"""Inspect's tasks. Each sample is one task of ours."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

from papergraft.harness import Json, Message
from papergraft.harness.bundle import digest
from papergraft.sandbox.environments import Task
from papergraft.sandbox.runners import (
    JUDGE,
    NEEDS_JUDGE,
    RUNNERS_OWN,
    Launch,
    Setting,
    Unscored,
    own_files,
    runners_task,
)

PROVIDER = "openai-api/papergraft"  # It reads PAPERGRAFT_BASE_URL and PAPERGRAFT_API_KEY.
# As Inspect's own metrics count them: correct, incorrect, partial and no answer.
GRADES = {"c": 1.0, "i": 0.0, "p": 0.5, "n": 0.0, "yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}
_TASK = re.compile(r"^@task\b(?:\(.*?\))?\s+def (\w+)", re.M | re.S)


def find(root: Path) -> list[str]:
    texts = {file: (root / file).read_text("utf-8", "replace") for file in own_files(root, "*.py")}
    ours = {file: text for file, text in texts.items() if "inspect_ai" in text}
    return [f"{file}@{name}" for file, text in ours.items() for name in _TASK.findall(text)]


def tasks(setting: Setting, run: Callable[[Launch], None]) -> list[Task]:
    script, output = Path(__file__).with_name("inspect_samples.py.txt"), setting.folder / "tasks"
    run(
        Launch(
            [*_python_of(setting.program), "-P", script, output, setting.tasks, *setting.options]
        )
    )
    samples = json.loads(output.read_bytes())
    return [_task(sample, number) for number, sample in enumerate(samples, 1)]


def _python_of(program: Path) -> list[str | Path]:
    """The one beside it, or else the one in its first line, as after `pip install --user`."""
    if (beside := program.resolve().with_name("python")).exists():
        return [beside]
    first_line = program.read_text("utf-8", "replace").partition("\n")[0]
    return list(first_line.removeprefix("#!").split())


def _task(sample: Json, number: int) -> Task:
    given = asked = sample["input"]
    if not isinstance(asked, str):
        given = [{**message, "id": None} for message in asked]  # Those ids are random.
        turns = [Message.from_json({"role": m["role"], "content": m["content"]}) for m in asked]
        asked = "\n".join(turn.text for turn in turns if turn.role == "user")
    asked = "\n".join([asked, *sample.get("choices", ())])
    # Inspect numbers the samples that have no id, so only their content names them for good.
    content = digest({**sample, "id": None, "input": given})
    own = {"id": sample.get("id", number), "hash": content}
    group = (sample.get("metadata") or {}).get("group")
    return runners_task(sample.get("id"), asked, sample.get("target"), own, group)


def launch(setting: Setting, task: Task) -> Launch:
    judge = ["--model-role", f"grader={PROVIDER}/{JUDGE}"] if setting.has_judge else []
    command: list[Any] = [
        *(setting.program, "eval", setting.tasks, *setting.options, *judge),
        *("--model", f"{PROVIDER}/{setting.model}", "-M", "strict_tools=false"),
        f"--sample-id={task.data[RUNNERS_OWN]['id']}",
        *("--epochs", "1", "--max-retries", "0", "--retry-on-error", "0"),
        *("--log-dir", setting.folder / "logs", "--log-format", "json", "--display", "none"),
    ]
    env = {"PAPERGRAFT_BASE_URL": f"{setting.address}/v1", "PAPERGRAFT_API_KEY": setting.token}
    return Launch(command, env | {"INSPECT_CACHE_DIR": str(setting.folder / "cache")})


def outcome(setting: Setting) -> Json:
    logs = [json.loads(file.read_bytes()) for file in setting.folder.glob("logs/*_*.json")]
    if len(samples := [sample for log in logs for sample in log.get("samples") or ()]) != 1:
        errors = " ".join(log["error"]["message"] for log in logs if log.get("error"))
        raise Unscored(f"its log has {len(samples)} samples, where one was asked for. {errors}")
    [sample] = samples
    if sample.get("error") or not sample.get("scores"):
        raise Unscored(sample.get("error", {}).get("message", "its sample has no score"))
    if _scorer_asked_the_agent(sample["events"]):
        raise Unscored(f"{NEEDS_JUDGE} Have the scorer use the model role grader.")
    score = next(iter(sample["scores"].values()))  # The first is the one that Inspect leads with.
    return {"reward": _reward(score["value"]), "reason": score.get("explanation") or ""}


def _scorer_asked_the_agent(events: list[Json]) -> bool:
    """The scorers' span comes last, so every event after its start is theirs."""
    starts = (n for n, e in enumerate(events) if e["event"] == "span_begin" and _is_scorers(e))
    models = [e["model"] for e in events[next(starts, len(events)) :] if e["event"] == "model"]
    return any(name.startswith(PROVIDER) and not name.endswith(JUDGE) for name in models)


def _is_scorers(span: Json) -> bool:
    return "scorers" in (span.get("type"), span.get("name"))


def _reward(value: Any) -> float:
    if isinstance(value, dict) and value:
        return (
            _reward(value["reward"]) if "reward" in value else fmean(map(_reward, value.values()))
        )
    try:
        return GRADES[grade] if (grade := str(value).lower()) in GRADES else float(value)
    except (TypeError, ValueError):
        raise Unscored(f"its score, {value!r:.60}, is not a grade or a number") from None
