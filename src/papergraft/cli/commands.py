"""Each command's arguments."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from papergraft.cli import agent_commands, monthly_commands, research_commands, study_commands
from papergraft.cli.options import (
    AsJson,
    HarnessName,
    OptionalRoot,
    Papers,
    Root,
    Scale,
    Seed,
    Split,
    Sweep,
    group,
)
from papergraft.cli.research_commands import OneSlot, Since, Until

app = group()


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("papergraft"))
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Improve an LLM agent's harness from the literature, and propose only confirmed gains."""


@app.command()
def demo(
    folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("papergraft-demo"),
    papers: Papers = None,
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Make an example project and sweep it, with no key."""
    from papergraft.cli.sweeping import run_sweep
    from papergraft.flows.demo import make_project

    make_project(folder, seed or 0)
    run_sweep(folder, as_json, papers={"source": papers}, seed=seed)


app.command()(agent_commands.init)
app.command()(agent_commands.doctor)


@app.command()
def sweep(
    root: Root = Path(),
    papers: Papers = None,
    seed: Seed = None,
    since: Since = None,
    until: Until = None,
    reread: Annotated[bool, Option("--reread", help="Also consider papers seen before.")] = False,
    paper: Annotated[str | None, Option(metavar="PDF-OR-ID", help="Try only this paper.")] = None,
    slot: OneSlot = None,
    estimate: Annotated[bool, Option("--estimate", help="Only say what it would cost.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run a sweep, or resume the one that was interrupted."""
    from papergraft.cli.sweeping import run_estimate, run_sweep

    only = str(Path(paper).absolute()) if paper and Path(paper).is_file() else paper
    wanted = {"source": papers, "since": since, "until": until, "only": only, "slot": slot}
    reading = {**wanted, "remember": False if reread else None}
    if estimate:
        run_estimate(root, as_json, papers=reading)
    else:
        run_sweep(root, as_json, papers=reading, seed=seed)


@app.command()
def evaluate(
    harness: HarnessName = None,
    split: Annotated[Split, Option(help="Using confirm counts as a look at it.")] = Split.search,
    trials: Annotated[int, Option(min=1, max=1000, help="Episodes for each task.")] = 1,
    output: Annotated[Path | None, Option(help="Write each trial as JSONL, for compare.")] = None,
    export: Annotated[
        Path | None, Option(metavar="DIR", help="Write results in the benchmark's own format.")
    ] = None,
    root: Root = Path(),
    as_json: AsJson = False,
) -> None:
    """Score a harness on a split."""
    from papergraft.cli.scoring import run_evaluate

    run_evaluate(root, harness, split.value, trials, output, export, as_json)


@app.command()
def compare(
    base: Annotated[Path, Argument(help="CSV or JSONL: task_id, reward, and optionally group.")],
    new: Annotated[Path, Argument(help="The same tasks, under the new harness.")],
    alpha: Annotated[float, Option(min=0.0001, max=0.25, help="The one-sided level.")] = 0.05,
    min_gain: Annotated[float, Option(min=0, help="The gain to show, such as 0.05.")] = 0,
    guards: Annotated[
        list[str] | None, Option("--guard", metavar="TASK", help="It must keep passing.")
    ] = None,
    scale: Scale = (0, 1),
    as_json: AsJson = False,
) -> None:
    """Apply the gate to two files of rewards, a row per trial."""
    from papergraft.cli.comparing import run_compare

    run_compare(base, new, scale, alpha, min_gain, guards or [], as_json)


@app.command()
def check(
    file: Annotated[Path, Argument(help="A module's Python file.")],
    root: OptionalRoot = None,
    as_json: AsJson = False,
) -> None:
    """Run the checks on a module, in the sandbox."""
    from papergraft.cli.output import show
    from papergraft.flows.checks.file import check_file
    from papergraft.project import Project

    findings = check_file(file, Project.open_or_default(root))
    lines = [f"{file} failed the {finding.check} check: {finding.message}" for finding in findings]
    data = {"ok": not findings, "findings": [finding.model_dump() for finding in findings]}
    show(data, lines or [f"{file} passed every check."], as_json)
    raise typer.Exit(1 if findings else 0)


@app.command()
def status(root: Root = Path(), as_json: AsJson = False) -> None:
    """Show the project's sweeps and spend."""
    from papergraft.cli.records import run_status

    run_status(root, as_json)


@app.command()
def report(
    number: Sweep = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write the HTML one there.")] = None,
    root: Root = Path(),
    as_json: AsJson = False,
) -> None:
    """Print a finished sweep's report, in Markdown."""
    from papergraft.cli.records import run_report

    run_report(root, number, html, as_json)


app.command()(monthly_commands.serve)
app.command()(monthly_commands.propose)
app.command()(monthly_commands.recheck)
app.command()(agent_commands.proxy)
app.command()(research_commands.audit)
app.add_typer(research_commands.papers, name="papers")
app.command()(research_commands.implement)
app.command()(study_commands.pairs)
app.command()(study_commands.coevolve)
app.command()(study_commands.transfer)
app.add_typer(study_commands.steering, name="steering")
app.command()(study_commands.horizon)
app.command()(study_commands.in3)
