"""The graders. Each takes a task's row and what the agent did, as a user's function does."""

import json
import re
import subprocess
import unicodedata
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from papergraft.harness import Json, Message
from papergraft.sandbox.environments import Outcome, ask_model

Grader = Callable[[Json, Json], Any]

JUDGE_TRIES = 3
JUDGE_CHARS = 60_000
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*)(\.\d+)?")  # A code such as 007 is not a number.
_VERDICT = re.compile(r"verdict\W*(pass|fail)\W*\Z", re.I)


def outcome(graded: Any) -> Outcome:
    """From a truth value, a number, or a dict of `reward` and metrics."""
    values = dict(graded) if isinstance(graded, Mapping) else {"reward": graded}
    if not hasattr(reward := values.pop("reward", None), "__float__"):
        raise TypeError(f"a grader must give True, False or a number, not {graded!r:.80}")
    return Outcome(float(reward), values)


def nothing(task: Json, run: Json) -> bool:
    return False


def exact(task: Json, run: Json) -> bool:
    accepted = task["expected"] if isinstance(task["expected"], list) else [task["expected"]]
    written = (each if isinstance(each, str) else json.dumps(each) for each in accepted)
    return _essence(run["answer"]) in map(_essence, written)


def _essence(text: str) -> str | Decimal:
    words = unicodedata.normalize("NFKC", text).casefold().replace("\N{MINUS SIGN}", "-").split()
    plain = " ".join(words).removesuffix(".")
    return Decimal(plain) if _NUMBER.fullmatch(plain) else plain


def by_command(command: list[str]) -> Grader:
    def grade(task: Json, run: Json) -> Any:
        given = json.dumps({"task": task, "run": run})
        # Ours would hide its own packages from a Python.
        clean = ["env", "-u", "PYTHONPATH", "-u", "LD_ORIGIN_PATH", *command]
        done = subprocess.run(clean, input=given, capture_output=True, text=True, errors="replace")
        # A crash also exits with 1, so the status cannot stand for a failed task.
        if done.returncode:
            said = done.stderr.strip()[-400:]
            raise RuntimeError(f"the grader exited with status {done.returncode}: {said}")
        last = done.stdout.strip().rpartition("\n")[2]
        try:
            return json.loads(last.lower() if last.isalpha() else last)
        except ValueError:
            raise ValueError(
                f"the grader must end by printing a reward, not {last!r:.80}"
            ) from None

    return grade


def by_judge(rubric: str) -> Grader:
    def grade(task: Json, run: Json) -> bool:
        turns = map(Message.from_json, run["messages"])
        steps = "\n".join(" ".join([f"{m.role}:", m.text, *map(str, m.calls)]) for m in turns)
        case = {
            "request": task["input"],
            "expected": task.get("expected"),
            "rubric": task.get("rubric", rubric),
            "steps": steps[-JUDGE_CHARS:],
            "answer": run["answer"][:JUDGE_CHARS],
        }
        messages = [
            {"role": "system", "content": Path(__file__).with_name("judge.md").read_text()},
            {"role": "user", "content": json.dumps(case, indent=1, ensure_ascii=False)},
        ]
        for _ in range(JUDGE_TRIES):
            reply = ask_model("judge", {"messages": messages})["choices"][0]["message"]
            if verdict := _VERDICT.search(Message.from_json(reply).text):
                return verdict[1].lower() == "pass"
        raise ValueError(f"the judge gave no verdict in {JUDGE_TRIES} tries")

    return grade
