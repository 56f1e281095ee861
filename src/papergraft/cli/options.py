"""Options that several commands share, and printing their results."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from papergraft.harness.contracts import Slot
from papergraft.helpers.text import plain
from papergraft.sandbox.environments import Split

if TYPE_CHECKING:
    from papergraft.project import Project


def group(name: str, summary: str, kind: type[TyperGroup] = TyperGroup) -> typer.Typer:
    return typer.Typer(
        name=name,
        cls=kind,
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


def _source(typed: str | None) -> str | None:
    """A path on the command line starts from the current folder, not the project's."""
    if typed is None or typed.lower() in ("arxiv", "catalogue"):
        return typed and typed.lower()
    return str(Path(typed).absolute())


def _scale(typed: tuple[float, float]) -> tuple[float, float]:
    if not 0 < abs(typed[1] - typed[0]) < math.inf:
        raise typer.BadParameter("give two different numbers, the worst reward first.")
    return typed


_PROJECT = Option("--project", "-C", help="The folder that holds papergraft.toml.")
_SOURCES = '"arxiv", "catalogue", a JSONL file, or a folder of PDFs and notes.'

AsJson = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
Root = Annotated[Path, _PROJECT]
OptionalRoot = Annotated[Path | None, _PROJECT]
Papers = Annotated[
    str | None, Option("--papers", metavar="SOURCE", help=_SOURCES, callback=_source)
]
Seed = Annotated[int | None, Option(metavar="N", help="Use this seed, not the project's.")]
Scale = Annotated[
    tuple[float, float],
    Option(metavar="WORST BEST", help="The scale that rewards are on.", callback=_scale),
]
HarnessName = Annotated[
    str | None, Argument(help="A harness folder or a git revision. Default: the champion.")
]
Sweep = Annotated[int | None, Argument(metavar="[SWEEP]", help="Default: the latest.")]
OneSlot = Annotated[Slot | None, Option("--slot", help="Only this slot.")]
Since = Annotated[str | None, Option(metavar="YYYY-MM-DD", help="First submitted on or after.")]
Until = Annotated[str | None, Option(metavar="YYYY-MM-DD", help="First submitted on or before.")]
NoModel = Annotated[bool, Option("--no-model", help="Do not use the project's models.")]
Estimate = Annotated[bool, Option("--estimate", help="Play a few episodes, and give the plan.")]
Afresh = Annotated[bool, Option("--afresh", help="Run it again, and reuse no stored episode.")]
OneSplit = Annotated[Split, Option(help="Using confirm counts as a look at it.")]
Trials = Annotated[int, Option(min=1, max=1000, help="Episodes for each task.")]


def open_project(root: Path | None, **settings: Any) -> "Project":
    """With no `root`, the current folder's project, or else default settings and no models."""
    from papergraft.project import Project

    project = Project.open_or_default(root)
    return project.changed(**settings) if settings else project


def show(data: dict[str, Any], lines: Iterable[str], as_json: bool) -> None:
    print(json.dumps(data) if as_json else plain("\n".join(lines)))
