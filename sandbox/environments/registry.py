"""The built-in environments. To add one, give its folder an `ABOUT`, and list it here."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from papergraft import plugins
from papergraft.sandbox.environments import Task

# By name, the module that has its `ABOUT`.
BUILT_IN = {name: f"{__package__}.{name}" for name in ("desk", "tau2", "appworld")}
BUILT_IN |= plugins.ENVIRONMENTS.merged()


@dataclass(frozen=True)
class About:
    """All that the rest of Papergraft knows of an environment."""

    build: Callable[..., Any]  # It is given [environment.settings] as keyword arguments.
    read_data: Callable[[Sequence[Path]], list[Task]] | None = None  # For [environment] data.
    # A benchmark runs its makers' code in a Python of its own, may start programs, and can export.
    is_benchmark: bool = False
    simulator_has_tools: bool = False
    steps_setting: str = ""  # The setting, if any, that says how many steps an episode takes.


def about(use: str | None) -> About | None:
    """None for a user's own environment or file of tasks."""
    if use not in BUILT_IN:
        return None
    found: About = importlib.import_module(BUILT_IN[use]).ABOUT
    return found


def data_readers() -> list[str]:
    return [name for name in BUILT_IN if (found := about(name)) and found.read_data]
