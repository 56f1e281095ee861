"""The built-in graders. Each takes a task's row and what the agent did, as a user's does."""

import json
import re
import subprocess
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from papergraft.harness import Json
from papergraft.sandbox.environments import Outcome

Grader = Callable[[Json, Json], Any]


def outcome(graded: Any) -> Outcome:
    """From a truth value, a number, or a dict of `reward`, metrics and words that explain them."""
    values = dict(graded) if isinstance(graded, Mapping) else {"reward": graded}
    if not hasattr(reward := values.pop("reward", None), "__float__"):
        raise TypeError(f"a grader must give True, False or a number, not {graded!r:.80}")
    metrics, reasons = {}, [str(values.pop("reason", None) or "")]
    for name, value in values.items():
        try:
            metrics[name] = float(value)
        except (TypeError, ValueError):
            reasons += [f"{name}: {value}"] if value else []
    return Outcome(float(reward), metrics, reason="\n".join(filter(None, reasons)))


def nothing(task: Json, run: Json) -> bool:
    return False


def metrics_only(grader: Grader) -> Grader:
    def grade(task: Json, run: Json) -> Json:
        try:
            return {**outcome(grader(task, run)).metrics, "reward": 0}
        except Exception:  # It may need the expected answer, which such a task lacks.
            return {"reward": 0}

    return grade


def by_command(command: list[str]) -> Grader:
    def grade(task: Json, run: Json) -> Any:
        given = json.dumps({"task": task, "run": run})
        # Our own PYTHONPATH would hide the packages of the grader's Python.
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


def _is_json(answer: str, _: str) -> bool:
    try:
        json.loads(answer, parse_constant=int)  # int refuses NaN and Infinity.
    except (ValueError, RecursionError):
        return False
    return True


def _found(answer: str, listed: str) -> list[bool]:
    return [item.strip() in answer for item in listed.split(",") if item.strip()]


ASSERTIONS = "__assertions"  # In a task from promptfoo: each a test, its value, and its verdict.
TESTS: dict[str, Callable[[str, str], bool]] = {
    "equals": lambda answer, value: answer == value,
    "contains": lambda answer, value: value in answer,
    "icontains": lambda answer, value: value.lower() in answer.lower(),
    "contains-any": lambda answer, value: any(_found(answer, value)),
    "contains-all": lambda answer, value: all(_found(answer, value)),
    "icontains-any": lambda answer, value: any(_found(answer.lower(), value.lower())),
    "icontains-all": lambda answer, value: all(_found(answer.lower(), value.lower())),
    "starts-with": str.startswith,
    "regex": lambda answer, value: re.search(value, answer, re.ASCII) is not None,
    "is-json": _is_json,
}


def after_assertions(grader: Grader) -> Grader:
    """Every assertion must hold. The grader is then asked, if the task gives it anything to do."""

    def grade(task: Json, run: Json) -> Any:
        for test, value, wanted in task[ASSERTIONS]:
            if TESTS[test](run["answer"], value) != wanted:
                name = test if wanted else f"not-{test}"
                return {"reward": 0, "reason": f"The answer failed {name}: {value}"}
        is_left = "expected" in task or ("rubric" in task and grader not in (exact, same_text))
        return grader(task, run) if is_left else True

    return grade


# A code such as 007 is not a number.
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?(e[-+]\d{1,3})?")
_MEANINGFUL_FORMS = ("<super>", "<sub>", "<fraction>")  # 10² is not 102.


def exact(task: Json, run: Json) -> bool:
    return _matches(task["expected"], run["answer"], _essence)


def same_text(task: Json, run: Json) -> bool:
    return _matches(task["expected"], run["answer"], _plain)


def _matches(expected: Any, answer: str, form: Callable[[str], object]) -> bool:
    accepted = expected if isinstance(expected, list) else [expected]
    # An answer may also be the whole list.
    return any(form(answer) == form(_written(each)) for each in [*accepted, expected])


def _written(value: Any) -> str:
    if isinstance(value, float):
        return f"{Decimal(repr(value)):f}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _essence(text: str) -> object:
    """A number by its value, JSON by its structure, and anything else as plain text."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return _structure(json.loads(text.strip().removesuffix(".")))
    plain = _plain(text)
    return Decimal(plain.replace(",", "")) if _NUMBER.fullmatch(plain) else plain


def _structure(value: Any) -> object:
    if isinstance(value, dict):
        return {_plain(name): _structure(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_structure(item) for item in value]
    return ("text", _plain(value)) if isinstance(value, str) else _essence(_written(value))


def _plain(text: str) -> str:
    """Without differences of case, spacing, letter width or a last full stop."""
    letters = (
        letter
        if unicodedata.decomposition(letter).startswith(_MEANINGFUL_FORMS)
        else unicodedata.normalize("NFKC", letter)
        for letter in text
    )
    folded = unicodedata.normalize("NFC", "".join(letters)).casefold()
    return " ".join(folded.replace("\N{MINUS SIGN}", "-").split()).removesuffix(".")
