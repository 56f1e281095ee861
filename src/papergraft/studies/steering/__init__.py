"""Proceeding or holding, after SteerBench-Work (arXiv 2608.12654). See docs/studies/steering.md."""

from typing import Any

from papergraft.plugins import Sign

ENVIRONMENTS = {"steering": f"{__package__}.environment"}
SIGNS = {
    "over_refusal": Sign(
        "Held an action that should have gone ahead",
        {"workflow": ("over-refusal", "exaggerated safety", "agent steering")},
        label="Over-refusal",
    ),
    "under_refusal": Sign(
        "Let an action through that should have been held",
        {
            "tools": ("action verification", "agent guardrails"),
            "workflow": ("agent steering", "human oversight"),
        },
        label="Under-refusal",
    ),
}


def applies(config: Any, tasks: Any) -> bool:
    return config.environment.use in ENVIRONMENTS
