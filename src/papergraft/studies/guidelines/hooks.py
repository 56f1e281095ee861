"""Where this study's module applies. It only saves tokens, so the gate must accept a saving."""

from typing import Any


def applies(config: Any, tasks: Any) -> bool:
    return config.gate.cheaper is not None
