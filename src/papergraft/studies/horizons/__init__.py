"""How long a model lasts, after arXiv 2509.09677. See docs/studies/horizons.md."""

from typing import Any

ENVIRONMENTS = {"horizon": f"{__package__}.environment"}


def applies(config: Any, tasks: Any) -> bool:
    return config.environment.use in ENVIRONMENTS
