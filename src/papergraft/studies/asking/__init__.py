"""Knowing when to ask, after CLEAT (arXiv 2610.12655). See docs/studies/asking.md."""

from typing import Any

from papergraft.plugins import Sign

ENVIRONMENTS = {"in3": f"{__package__}.in3"}
_ASK_MORE = {"workflow": ("clarifying questions", "underspecified instructions")}
SIGNS = {
    "over_asking": Sign(
        "Asked about a request that was clear",
        {"workflow": ("clarifying questions", "value of information")},
        label="Asking about a clear task",
    ),
    "under_asking": Sign(
        "Did not ask about a request that was vague", _ASK_MORE, "Not asking about a vague task"
    ),
    "guessed": Sign(
        "Acted on a vague request without asking",
        _ASK_MORE,
        shown_by=lambda metrics: bool(metrics.get("vague")) and not metrics.get("questions"),
    ),
}


def applies(config: Any, tasks: Any) -> bool:
    return config.clarification is not None or config.environment.use in ENVIRONMENTS
