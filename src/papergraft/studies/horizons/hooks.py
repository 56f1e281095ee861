"""This study's environment, in which its modules apply."""

from typing import Any

ENVIRONMENTS = {"horizon": f"{__package__}.environment"}


def applies(config: Any, tasks: Any) -> bool:
    return config.environment.use in ENVIRONMENTS
