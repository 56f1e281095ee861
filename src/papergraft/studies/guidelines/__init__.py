"""Showing part of a long policy, after arXiv 2503.03669. See docs/studies/guidelines.md."""

from typing import Any


def applies(config: Any, tasks: Any) -> bool:
    """Its module only saves tokens, so the gate must accept a saving."""
    return config.gate.cheaper is not None
