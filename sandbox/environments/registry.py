"""The built-in environments. To add one, give its folder an `ABOUT`, and list it here."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from papergraft.sandbox.environments import Task

BUILT_IN = ("desk", "tau2", "appworld", "steering", "horizon", "in3")
_OF_STUDIES = {
    "steering": "papergraft.studies.steering.environment",
    "horizon": "papergraft.studies.horizons.environment",
    "in3": "papergraft.studies.asking.in3",
}


@dataclass(frozen=True)
class ErrorRate:
    """An environment's own metric. The gate vetoes a rise, and the audit counts it as a sign."""

    name: str
    label: str  # For tables.
    sign: str  # What the agent did, for the audit.


@dataclass(frozen=True)
class About:
    """All that the rest of Papergraft knows of an environment."""

    build: Callable[..., Any]  # It is given [environment.settings] as keyword arguments.
    error_rates: tuple[ErrorRate, ...] = ()
    read_data: Callable[[Sequence[Path]], list[Task]] | None = None  # For [environment] data.
    # A benchmark runs its makers' code in a Python of its own, may start programs, and can export.
    is_benchmark: bool = False
    simulator_has_tools: bool = False
    steps_setting: str = ""  # The setting, if any, that says how many steps an episode takes.


def about(use: str | None) -> About | None:
    """None for a user's own environment or file of tasks."""
    if use not in BUILT_IN:
        return None
    found: About = importlib.import_module(_OF_STUDIES.get(use, f"{__package__}.{use}")).ABOUT
    return found


def all_about() -> dict[str, About]:
    return {name: found for name in BUILT_IN if (found := about(name))}


def error_rates() -> list[ErrorRate]:
    return [rate for each in all_about().values() for rate in each.error_rates]
