"""Knowing when to stop, after HERA (arXiv 2610.06563). See docs/studies/stopping.md."""

from typing import Any

from papergraft.plugins import Sign

SIGNS = {
    "missed_blocker": Sign(
        "Did not stop and name the blocker, on an impossible task",
        {
            "tools": ("precondition checking", "action verification"),
            "workflow": ("agent abstention", "infeasible tasks"),
        },
        shown_by=lambda metrics: metrics.get("abstain") == 0,
    )
}


def applies(config: Any, tasks: Any) -> bool:
    return any(task.feasible is not None for task in tasks)
