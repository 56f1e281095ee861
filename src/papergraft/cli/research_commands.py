"""The arguments of the audit, papers and implement commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from papergraft.cli.options import AsJson, OptionalRoot, Papers, Root, Scale, group

if TYPE_CHECKING:
    from papergraft.project import Project

papers = group("Search, cluster and read papers.")

Slot = Literal["tools", "memory", "skills", "context", "workflow"]
Phrases = Annotated[
    list[str] | None, Argument(metavar="[PHRASE]...", help="Default: each slot's own phrases.")
]
OneSlot = Annotated[Slot | None, Option("--slot", help="Only this slot.")]
Logs = Annotated[
    list[Path] | None, Option("--logs", metavar="PATH", help="Aim at the failures in these logs.")
]
Since = Annotated[str | None, Option(metavar="YYYY-MM-DD", help="First submitted on or after.")]
Until = Annotated[str | None, Option(metavar="YYYY-MM-DD", help="First submitted on or before.")]
NoModel = Annotated[bool, Option("--no-model", help="Do not use the project's research model.")]


def _project(root: Path | None, no_model: bool = False, **settings: str | None) -> "Project":
    from papergraft.project import Project

    project = Project.open_or_default(root).changed(papers=settings)
    return project.without_models() if no_model else project


def audit(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Log files, or their folders.")],
    scale: Scale = (0, 1),
    no_model: NoModel = False,
    root: OptionalRoot = None,
    as_json: AsJson = False,
) -> None:
    """Find how an agent fails, from logs that you already have.

    Reads tau-bench and tau2-bench results, Harbor ATIF files and jobs, and JSONL of
    messages as OpenAI, Anthropic or OpenTelemetry write them.
    """
    from papergraft.cli.researching import run_audit

    run_audit(_project(root, no_model), paths, scale, as_json)


def _searching(name: str, summary: str) -> None:
    @papers.command(name, help=summary)
    def command(
        phrases: Phrases = None,
        slot: OneSlot = None,
        logs: Logs = None,
        scale: Scale = (0, 1),
        source: Papers = None,
        since: Since = None,
        until: Until = None,
        no_model: NoModel = False,
        root: OptionalRoot = None,
        as_json: AsJson = False,
    ) -> None:
        from papergraft.cli.researching import run_search

        project = _project(root, no_model, source=source, since=since, until=until)
        run_search(project, phrases or [], slot, logs or [], scale, name == "topics", as_json)


_searching("search", "List the papers that a sweep would retrieve, or that hold your phrases.")
_searching("topics", "Search, then group the papers into topics and choose from each.")


@papers.command()
def read(
    paper: Annotated[str, Argument(metavar="PDF-OR-ID")],
    source: Papers = None,
    root: OptionalRoot = None,
    as_json: AsJson = False,
) -> None:
    """Print a paper's sections, without its references."""
    from papergraft.cli.researching import run_read

    run_read(_project(root, source=source), paper, as_json)


def implement(
    slot: Annotated[Slot, Option(help="The slot to write it for.")],
    paper: Annotated[
        str | None,
        Argument(help="A PDF, a Markdown note or an id. With none, --logs alone is used."),
    ] = None,
    logs: Logs = None,
    scale: Scale = (0, 1),
    output: Annotated[Path, Option(metavar="DIR", help="Where to save it.")] = Path("candidates"),
    source: Papers = None,
    root: Root = Path(),
    as_json: AsJson = False,
) -> None:
    """Turn one paper into one checked and reviewed module."""
    from papergraft.cli.researching import run_implement

    project = _project(root, source=source)
    if not run_implement(project, paper, slot, logs or [], scale, output, as_json):
        raise Exit(1)
