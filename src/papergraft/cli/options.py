"""Options that several commands share."""

import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option


class Split(StrEnum):
    evolve = "evolve"
    search = "search"
    confirm = "confirm"
    test = "test"


def group(summary: str | None = None) -> typer.Typer:
    return typer.Typer(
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
