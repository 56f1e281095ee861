"""BFCL, GSM8K, TextWorld, SNIPS and CLINC150, each set up as the manual tells a user to.

BFCL is an environment, since its tools differ from task to task, and so is TextWorld, whose games
have state. The others are task files.
"""

import json
import random
import re
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_path
from uv import find_uv_bin

from papergraft.harness import Call, Json

CHECKER = "bfcl-eval==2026.3.23"
TEXTWORLD, GAMES = "textworld==1.8.0", 180
FILES = Path(__file__).with_name("outside_files")
_BFCL = {"use": "bfcl.py:Bfcl", "files": ["tasks.jsonl"], "mounts": ["checker"]}
INTENTS = {
    "AddToPlaylist": ("playlist", "add something to a playlist"),
    "BookRestaurant": ("restaurant", "book a table"),
    "GetWeather": ("weather", "get the weather"),
    "PlayMusic": ("music", "play music"),
    "RateBook": ("rating", "rate a book"),
    "SearchCreativeWork": ("search", "find a book, song, game or show"),
    "SearchScreeningEvent": ("cinema", "find movie times"),
}


class TaskSet(NamedTuple):
    rows: list[Json]  # Each has an id, an input and what is expected.
    environment: Json  # The section of papergraft.toml.
    sample: int  # How many of the rows a run takes.
    reply_tokens: int


def bfcl(data: Path) -> TaskSet:
    rows = _bfcl_rows(data, ("simple_python", "multiple"))
    return TaskSet(_without_repeats(rows), _BFCL, 180, 96)


def bfcl_mixed(data: Path) -> TaskSet:
    """Some requests need no call, and some need several."""
    rows = _bfcl_rows(data, ("simple_python", "multiple", "parallel", "irrelevance"))
    return TaskSet(_without_repeats(rows), _BFCL, 260, 256)


def bfcl_unseen(data: Path) -> TaskSet:
    """Without two draws: library modules were written on one, and tried out on the other."""
    tasks = bfcl_mixed(data)
    for _ in range(2):
        seen = {row["id"] for row in random.Random(0).sample(tasks.rows, tasks.sample)}
        tasks = tasks._replace(rows=[row for row in tasks.rows if row["id"] not in seen])
    return tasks


def _bfcl_rows(data: Path, categories: Sequence[str]) -> list[Json]:
    rows = []
    for category in categories:
        name = f"BFCL_v4_{category}.json"
        key = [] if category == "irrelevance" else _lines(data / "bfcl/possible_answer" / name)
        answers = {each["id"]: each["ground_truth"] for each in key}
        for task in _lines(data / "bfcl" / name):
            calls = [
                str(Call(function, _first_choice(options)))
                for answer in answers.get(task["id"], ())
                for function, options in answer.items()
            ]
            rows.append(
                {
                    "id": task["id"],
                    "input": task["question"][0][-1]["content"],
                    "expected": calls[0] if len(calls) == 1 else calls,
                    "tools": [
                        {"type": "function", "function": _json_schema(each)}
                        for each in task["function"]
                    ],
                    "functions": task["function"],
                    "answers": answers.get(task["id"], []),
                    "category": category,
                }
            )
    return rows


def gsm8k(data: Path) -> TaskSet:
    rows = [
        {
            "id": f"gsm8k-{number}",
            "input": problem["question"],
            "expected": problem["answer"].rpartition("####")[2].strip().replace(",", ""),
        }
        for number, problem in enumerate(_lines(data / "gsm8k/test.jsonl"))
    ]
    system = "Solve the problem step by step. End your reply with the final number."
    environment = {"tasks": "tasks.jsonl", "system": system, "grader": "last_number.py:grade"}
    return TaskSet(rows, environment, 260, 400)


@cache
def worked_solutions(data: Path) -> dict[str, str]:
    """GSM8K's own, without its calculator marks. A sweep is given only the final number."""
    return {
        problem["question"]: re.sub("<<.*?>>", "", problem["answer"]).replace("####", "Answer:")
        for problem in _lines(data / "gsm8k/test.jsonl")
    }


def textworld(_: Path) -> TaskSet:
    """Quests of three steps, from its makers' generator. Each game takes some seconds to build."""
    home = user_cache_path("papergraft") / TEXTWORLD.replace("==", "-")
    python, games, uv = home / "bin/python", home / "games", find_uv_bin()
    if not python.exists():
        subprocess.run([uv, "venv", "--quiet", "-p", sys.executable, home], check=True)
        subprocess.run([uv, "pip", "install", "--quiet", "-p", home, TEXTWORLD], check=True)
    if not (games / f"{GAMES - 1}.txt").exists():
        subprocess.run([python, FILES / "make_games.py", games, str(GAMES)], check=True)
    rows = [{"id": f"game-{n}", "input": (games / f"{n}.txt").read_text()} for n in range(GAMES)]
    environment = {"use": "games.py:Games", "files": ["tasks.jsonl"], "python": str(python)}
    environment |= {"mounts": [str(games)], "settings": {"games": str(games)}}
    return TaskSet(rows, environment, GAMES, 128)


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


def intents(data: Path) -> TaskSet:
    """SNIPS's seven intents alone. Its prompt was the best of four, on other requests."""
    rows = [{**row, "expected": INTENTS[row["expected"]["intent"]][0]} for row in snips(data).rows]
    listed = "".join(f"- {name}: {meaning}\n" for name, meaning in INTENTS.values())
    system = (
        f"You are a text classifier. Categories:\n{listed}"
        "Do not answer the request. Reply with only the name of its category."
    )
    return TaskSet(rows, {"tasks": "tasks.jsonl", "system": system}, 260, 6)


def assistant(data: Path) -> TaskSet:
    """SNIPS's requests as tool calls. A fifth are CLINC150's out-of-scope ones, which need none."""
    tools = json.loads((FILES / "assistant_tools.json").read_bytes())
    rows = []
    for row in snips(data).rows:
        slots = dict(row["expected"])
        tool = tools.get(slots.pop("intent"))
        # The other slots are conventions of labelling, such as "the" in "rate the book".
        if tool and slots.keys() <= tool["slots"].keys():
            arguments = {tool["slots"][slot][0]: value for slot, value in slots.items()}
            if set(tool["required"]) <= arguments.keys():
                call = {"name": tool["name"], "arguments": arguments}
                rows.append({**row, "expected": str(Call(**call)), "call": call})
    others = json.loads((data / "clinc150/data_full.json").read_bytes())["oos_test"]
    for number, (text, _) in enumerate(others[: len(rows) // 4]):
        rows.append({"id": f"other-{number}", "input": text, "expected": [], "call": None})
    files = ["tasks.jsonl", "assistant_tools.json"]
    return TaskSet(rows, {"use": "assistant.py:Assistant", "files": files}, 260, 128)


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
    "bfcl-mixed": bfcl_mixed,
    "bfcl-unseen": bfcl_unseen,
    "gsm8k": gsm8k,
    "textworld": textworld,
    "assistant": assistant,
    "snips": snips,
    "intents": intents,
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
