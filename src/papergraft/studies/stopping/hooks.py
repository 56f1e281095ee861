"""Where this study's modules apply."""

from typing import Any

from papergraft.sandbox.environments import Task


def applies(config: Any, tasks: list[Task]) -> bool:
    return any(task.feasible is not None for task in tasks)
