"""What graders share. Each takes a task's row and what the agent did, as a user's does."""

import json
import subprocess
from collections.abc import Callable, Mapping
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
