"""The command that lists and opens stored episodes."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, confirm

from papergraft.cli import options
from papergraft.cli.options import open_project, show
from papergraft.errors import InputError
from papergraft.sandbox.environments import Split

if TYPE_CHECKING:
    from papergraft.ledger import EpisodeRow, Ledger
    from papergraft.project import Project


def episodes(
    ids: Annotated[
        list[str] | None, Argument(metavar="[ID [ID]]", help="Open one, or compare two.")
    ] = None,
    task: Annotated[str, Option(metavar="ID", help="Only this task's.")] = "",
    harness: Annotated[
        str, Option(metavar="NAME", help='A module, a harness\'s id, or "baseline".')
    ] = "",
    sign: Annotated[str, Option(metavar="NAME", help="Such as unknown_tool.")] = "",
    outcome: Annotated[str, Option(metavar="NAME", help="solved, failed or crashed.")] = "",
    split: Annotated[Split | None, Option(help="Default: all but confirm.")] = None,
    sweep: Annotated[int | None, Option(min=1, max=10**9, help="Only this sweep's.")] = None,
    limit: Annotated[int, Option(min=1, max=10**9, help="The most to list.")] = 30,
    worse: Annotated[
        bool, Option("--worse", help="List search tasks that a sweep's finalist did worse on.")
    ] = False,
    whole: Annotated[bool, Option("--whole", help="Also show each whole request.")] = False,
    afresh: Annotated[
        bool, Option("--afresh", help="Run an episode again, or --task with the champion.")
    ] = False,
    browser: Annotated[bool, Option("--browser", help="Serve them as pages, on loopback.")] = False,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """List episodes, or open one to see what the model was really sent."""
    from papergraft.flows.viewer import terminal
    from papergraft.flows.viewer.episodes import (
        CONFIRM_NOTE,
        find_episode,
        list_episodes,
        open_episode,
    )
    from papergraft.ledger import EpisodeFilter

    project = open_project(root)
    ledger = project.ledger
    rows = [find_episode(ledger, name) for name in ids or ()]
    if len(rows) > 2:
        raise InputError("Give one id, or two to compare.")
    if not browser and any(row.split == "confirm" for row in rows):
        _agree(CONFIRM_NOTE)
    if afresh:
        rows.append(_run_afresh(project, rows, task, harness))
    if browser:
        _serve(project, rows, as_json)
    elif rows:
        opened = [open_episode(ledger, row) for row in rows]
        show({"episodes": [each.data() for each in opened]}, terminal.shown(opened, whole), as_json)
    elif worse:
        _list_worse(ledger, sweep, as_json)
    else:
        wanted = EpisodeFilter(
            task, harness, sign.lower(), outcome.lower(), split or "", sweep, limit
        )
        rows, total = list_episodes(ledger, wanted)
        data = {"episodes": [row.data() for row in rows], "total": total}
        show(data, terminal.listing(rows, total), as_json)


def _run_afresh(
    project: "Project", rows: list["EpisodeRow"], task: str, harness: str
) -> "EpisodeRow":
    from papergraft.flows.operations.rerun import run_again, run_task

    if len(rows) + bool(task) != 1:
        raise InputError("With --afresh, give one episode's id, or else --task.")
    if rows:
        return run_again(project, rows[0], _agree)
    return run_task(project, task, harness or None, _agree)


def _agree(note: str) -> None:
    """A person at a terminal is asked first. A script is only told."""
    print(note, file=sys.stderr)
    if sys.stdin and sys.stdin.isatty() and not confirm("Go on?", err=True):
        raise Exit(1)


def _list_worse(ledger: "Ledger", number: int | None, as_json: bool) -> None:
    from papergraft.flows.sweep.pairs import finalist_pairs
    from papergraft.flows.viewer import terminal
    from papergraft.flows.viewer.episodes import latest_sweep

    if (sweep := latest_sweep(ledger, number)) is None:
        raise InputError("No sweep has finished. Run `papergraft sweep`.")
    every = finalist_pairs(ledger, sweep)
    compared, pairs = len(every), [pair for pair in every if pair.is_worse]
    data = {"compared": compared, "worse": [[row.data() for row in pair] for pair in pairs]}
    show(data, terminal.worse_listing(pairs, compared, sweep), as_json)


def _serve(project: "Project", rows: list["EpisodeRow"], as_json: bool) -> None:
    from papergraft.flows.operations.rerun import run_again
    from papergraft.flows.viewer.server import Viewer

    viewer = Viewer(project.ledger, lambda row: run_again(project, row, lambda _: None))
    url = viewer.url + (f"open?ids={'+'.join(row.id for row in rows)}" if rows else "")
    show({"url": url}, [f"Open {url}", "Keep that address to yourself. Ctrl-C stops it."], as_json)
    sys.stdout.flush()
    with suppress(KeyboardInterrupt):
        viewer.serve()
