"""What the steering, transfer, horizon and in3 commands share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from papergraft.config import BUILTIN_MODEL, CONFIG, EnvironmentConfig
from papergraft.errors import InputError
from papergraft.flows.evaluate import find_harness
from papergraft.harness.bundle import Bundle, read_folder
from papergraft.project import Project


def subject(root: Path | None, harness: str | None) -> tuple[Project, Bundle]:
    """The project's model and champion. Outside a project, the built-in model and the baseline."""
    project = Project.open_or_default(root)
    if root or Path(CONFIG).exists():
        return project, find_harness(project, harness)
    bundle = read_folder(harness) if harness else Bundle()
    return project.changed(models={"task": BUILTIN_MODEL}), bundle


def within(project: Project, **environment: Any) -> Project:
    """The project's models and limits, in a built-in environment."""
    default = type(project.config).model_fields
    reset = {name: default[name].default for name in ("agent", "abstention", "clarification")}
    update = {"environment": EnvironmentConfig(**environment), **reset}
    return replace(project, config=project.config.model_copy(update=update))


def on_data(project: Project, use: str, data: Sequence[Path]) -> Project:
    if data:
        return within(project, use=use, data=[str(path.absolute()) for path in data])
    if project.config.environment.use != use:
        raise InputError("Name the data set's folder with --data.")
    return project


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        yield "  ".join([first.ljust(widths[0]), *cells])
