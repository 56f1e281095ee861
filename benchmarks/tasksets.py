"""BFCL, SNIPS and CLINC150, each set up as the manual tells a user to.

BFCL is an environment, since its tools differ from task to task. The others are task files.
"""

import json
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_path
from uv import find_uv_bin

from papergraft.harness import Call, Json

CHECKER = "bfcl-eval==2026.3.23"


class TaskSet(NamedTuple):
    rows: list[Json]  # Each has an id, an input and what is expected.
    environment: Json  # The section of papergraft.toml.
    sample: int  # How many of the rows a run takes.
    reply_tokens: int


def bfcl(data: Path) -> TaskSet:
    rows = []
    for category in ("simple_python", "multiple"):
        name = f"BFCL_v4_{category}.json"
        answers = {a["id"]: a["ground_truth"] for a in _lines(data / "bfcl/possible_answer" / name)}
        for task in _lines(data / "bfcl" / name):
            [[(function, options)]] = (answer.items() for answer in answers[task["id"]])
            rows.append(
                {
                    "id": task["id"],
                    "input": task["question"][0][-1]["content"],
                    "expected": str(Call(function, _first_choice(options))),
                    "tools": [
                        {"type": "function", "function": _json_schema(each)}
                        for each in task["function"]
                    ],
                    "functions": task["function"],
                    "answers": answers[task["id"]],
                    "category": category,
                }
            )
    environment = {"use": "bfcl.py:Bfcl", "files": ["tasks.jsonl"], "mounts": ["checker"]}
    return TaskSet(_without_repeats(rows), environment, 180, 96)


def snips(data: Path) -> TaskSet:
    rows, slots = [], defaultdict(dict)
    for file in sorted(data.glob("snips/train_*.json")):
        # One file has a character that is not valid UTF-8.
        [(intent, utterances)] = json.loads(file.read_text("utf-8", "replace")).items()
        for number, utterance in enumerate(utterances):
            parts = utterance["data"]
            values = {part["entity"]: part["text"].strip() for part in parts if "entity" in part}
            text = "".join(part["text"] for part in parts).strip()
            expected = {"intent": intent, **values}
            rows.append({"id": f"{intent}-{number}", "input": text, "expected": expected})
            slots[intent].update(values)
    system = (
        "Extract the intent and slots of the request, as one JSON object. Give the intent under "
        "the key intent, and each slot under its own name. Copy each slot's value from the "
        "request, and leave out slots that it does not give. The intents and their slots are:\n"
    ) + "\n".join(f"{intent}: {', '.join(names)}" for intent, names in slots.items())
    environment = {"tasks": "tasks.jsonl", "system": system, "grader": "same_json.py:grade"}
    return TaskSet(_without_repeats(rows), environment, 300, 96)


def clinc150(data: Path) -> TaskSet:
    utterances = json.loads((data / "clinc150/data_full.json").read_bytes())["train"]
    rows = [
        {"id": f"clinc-{number}", "input": text, "expected": intent}
        for number, (text, intent) in enumerate(utterances)
    ]
    intents = ", ".join(sorted({intent for _, intent in utterances}))
    system = (
        "Name the intent of the user's request. "
        f"Reply with one of these and nothing else: {intents}."
    )
    return TaskSet(_without_repeats(rows), {"tasks": "tasks.jsonl", "system": system}, 300, 16)


TASK_SETS: dict[str, Callable[[Path], TaskSet]] = {
    "bfcl": bfcl,
    "snips": snips,
    "clinc150": clinc150,
}


def bfcl_checker() -> Path:
    """The makers' package, without the model clients that it depends on."""
    folder = user_cache_path("papergraft") / CHECKER.replace("==", "-")
    if not folder.exists():
        command = [find_uv_bin(), "pip", "install", "--quiet", "--no-deps", "--target", folder]
        subprocess.run([*command, CHECKER], check=True)
    return folder / "bfcl_eval"


def _lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def _without_repeats(rows: list[Json]) -> list[Json]:
    """A request that occurs twice could be learned in one split and tested in another."""
    times = Counter(row["input"].lower() for row in rows)
    return [row for row in rows if times[row["input"].lower()] == 1]


def _first_choice(answer: Any) -> Any:
    """BFCL lists each argument's right values. An empty string means that it may be left out."""
    if isinstance(answer, list):
        return [_first_choice(item) for item in answer]
    if isinstance(answer, dict):
        listed = {k: v if isinstance(v, list) else [v] for k, v in answer.items()}
        return {k: _first_choice(v[0]) for k, v in listed.items() if v and "" not in v}
    return answer


def _json_schema(written: Any) -> Any:
    """BFCL names types as Python does."""
    if not isinstance(written, dict):
        return written
    schema = {key: _json_schema(value) for key, value in written.items()}
    if schema.get("type") == "any":
        del schema["type"]
    elif isinstance(kind := schema.get("type"), str):
        schema["type"] = {"dict": "object", "float": "number", "tuple": "array"}.get(kind, kind)
    return schema
