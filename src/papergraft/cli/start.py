"""The commands that most users need: from a first project to a report."""

import json
import logging
import os
import shlex
import textwrap
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from papergraft import plugins
from papergraft.cli import options
from papergraft.cli.options import open_project, show
from papergraft.cli.ship import require_published
from papergraft.errors import InputError, PapergraftError

_OF_STUDIES = [folder.name for folder in plugins.study_files("templates/*")]
if TYPE_CHECKING:
    from papergraft.project import Project

    Route = str
else:
    Route = Literal[
        *("agent", "logs", "inspect", "promptfoo", "harbor", "tools", "environment"),
        *("tau2", "appworld", *_OF_STUDIES),
    ]
_ROUTES = (
    "agent: a command that runs yours. logs: tasks drafted from --logs. "
    "inspect, promptfoo, harbor: your evals for that runner. With no route, any are found. "
    "tools: Python functions. environment: a class. "
    "tau2, appworld: that benchmark, which is installed too. Others: a study's --data."
)


log = logging.getLogger(__name__)


def demo(
    folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("papergraft-demo"),
    papers: options.Papers = None,
    seed: options.Seed = None,
    as_json: options.AsJson = False,
) -> None:
    """Make an example project and sweep it, with no key."""
    from papergraft.onboarding.projects import make_demo

    make_demo(folder, seed or 0)
    sweep_and_show(folder, as_json, papers={"source": papers}, seed=seed)


def init(
    route: Annotated[Route | None, Argument(help=_ROUTES, case_sensitive=False)] = None,
    root: Annotated[Path, Argument(metavar="[DIR]")] = Path(),
    model_name: Annotated[
        str | None, Option("--model", metavar="NAME", help="Default: the built-in one.")
    ] = None,
    base_url: Annotated[str | None, Option(metavar="URL", help="The model's endpoint.")] = None,
    key_env: Annotated[
        str | None, Option(metavar="NAME", help="The variable that holds its key.")
    ] = None,
    logs: Annotated[
        list[Path] | None, Option("--logs", metavar="PATH", help="For logs: a file or a folder.")
    ] = None,
    command: Annotated[str | None, Option(help="What runs your agent, or the runner.")] = None,
    judge: Annotated[
        str | None, Option(metavar="NAME", help="For logs: a judge at the same endpoint.")
    ] = None,
    source: Annotated[
        str | None, Option(help='For tau2: "upstream" (the default), "nvidia", or a checkout.')
    ] = None,
    data: Annotated[
        Path | None, Option(help="A study's data folder, or appworld's if you have it.")
    ] = None,
    paper: Annotated[bool, Option("--paper", help="Use the paper's experiment settings.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Start a working project."""
    from papergraft.flows.candidates.editable import suggestion
    from papergraft.onboarding.projects import Options, start_project
    from papergraft.onboarding.runners import runner_in

    endpoint = {"name": model_name, "base_url": base_url, "api_key_env": key_env}
    model = {name: value for name, value in endpoint.items() if value}
    given = Options(model, source, data, paper, logs or [], command, judge)
    route = route or runner_in(root, command) or "agent"
    files, notes = start_project(root, route, given)
    with suppress(PapergraftError):  # The project is not complete yet, as `doctor` will say.
        notes += filter(None, [suggestion(open_project(root))])
    there = "" if root == Path() else f" -C {shlex.quote(str(root))}"
    lines = [
        *(f"{'Wrote' if new else 'Kept your'} {root / name}" for name, new in files.items()),
        *notes,
        "",
        "Next:",
        f"  papergraft doctor{there}",
        f"  papergraft sweep{there}",
    ]
    written = [name for name, new in files.items() if new]
    kept = sorted(files.keys() - set(written))
    show({"written": written, "kept": kept, "notes": notes}, lines, as_json)


def doctor(
    tasks: Annotated[int, Option(min=1, help="The most tasks to try doing nothing on.")] = 200,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Check a project, spending next to nothing."""
    from papergraft.onboarding.doctor import Doctor

    examiner, checks = Doctor(open_project(root), tasks), []
    for check in examiner.checks():
        checks.append(check)
        if not as_json:
            message = textwrap.indent(check.message, " " * 26).lstrip()
            show({}, [f"{check.level:<9}{check.name:<17}{message}"], False)
    ok = all(check.level != "failed" for check in checks)
    data = {
        "ok": ok,
        "checks": [check.model_dump() for check in checks],
        "judge": examiner.judge,
        "free_tasks": examiner.free_tasks,
        "plan": examiner.plan and examiner.plan.model_dump(exclude={"gate_share"}),
    }
    closing = "Ready for `papergraft sweep`." if ok else "Fix what failed, and run this again."
    if ok and examiner.plan and not examiner.plan.searches:
        closing = "`papergraft sweep` can run, but cannot confirm a gain until you have more tasks."
    show(data, ["", closing], as_json)
    raise Exit(0 if ok else 1)


def sweep(
    root: options.Root = Path(),
    papers: options.Papers = None,
    seed: options.Seed = None,
    since: options.Since = None,
    until: options.Until = None,
    reread: Annotated[bool, Option("--reread", help="Also consider papers seen before.")] = False,
    paper: Annotated[str | None, Option(metavar="PDF-OR-ID", help="Try only this paper.")] = None,
    slot: options.OneSlot = None,
    estimate: options.Estimate = False,
    as_json: options.AsJson = False,
) -> None:
    """Run a sweep, or resume the one that was interrupted."""
    if paper is not None and not (paper := paper.strip()):
        raise InputError("Name a paper: its arXiv id, or the path of its PDF.")
    only = str(Path(paper).absolute()) if paper and Path(paper).is_file() else paper
    wanted = {"source": papers, "since": since, "until": until, "only": only, "slot": slot}
    reading = {**wanted, "remember": False if reread else None}
    if estimate:
        show_estimate(root, as_json, papers=reading)
    else:
        sweep_and_show(root, as_json, papers=reading, seed=seed)


def show_estimate(root: Path, as_json: bool, **settings: Any) -> None:
    from papergraft.flows.orchestration.startup import batch_runner
    from papergraft.flows.sweep.inputs import SweepInputs
    from papergraft.flows.sweep.plan import first_plan
    from papergraft.ledger import NO_SWEEP

    project = open_project(root, **settings)
    inputs = SweepInputs.read(project)
    with batch_runner(project, NO_SWEEP) as runner:
        plan = first_plan(inputs, runner)
    show(plan.model_dump(exclude={"gate_share"}), [str(plan)], as_json)


def sweep_and_show(root: Path, as_json: bool, **settings: Any) -> None:
    from papergraft.cli import listings
    from papergraft.flows.operations.sweep import run_sweep
    from papergraft.flows.orchestration.startup import run_from_terminal
    from papergraft.flows.report.wording import caveats, metric_rows, sided_rows
    from papergraft.flows.sweep.results import summary

    project = open_project(root, **settings)
    try:
        done = run_sweep(project, run_from_terminal)
    except KeyboardInterrupt:
        log.info("Interrupted. Finished work is kept: run the same command to resume.")
        raise SystemExit(130) from None
    if done.result.decision.wear:
        log.warning("%s", done.result.decision.wear)
    decision = done.result.decision
    for caveat in caveats(decision):
        log.warning("%s", caveat)
    rows = [*sided_rows(decision, done.result.origin.unseen), *metric_rows(decision)]
    lines = [f"{label:<42}{old:>6} -> {new:>6}" for label, old, new in rows]
    lines += done.result.unconfirmed.news if done.result.unconfirmed else []
    lines += [*listings.closing(done, root), "", f"Report: {os.path.relpath(done.page)}"]
    files = {"report": str(done.report), "html": str(done.page)}
    show({**summary(project.ledger, done.result.sweep), **files}, lines, as_json)
    require_published(done.publication)


def status(
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the canary, as SVG.")] = None,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Show the project's sweeps, spend and canary."""
    from papergraft.cli import listings
    from papergraft.flows.stages.s7_promote.stage import Decision
    from papergraft.flows.sweep.results import summary
    from papergraft.flows.sweep.reviews import WAITING
    from papergraft.ledger import NO_SWEEP

    project = open_project(root)
    ledger = project.ledger
    sweeps = [summary(ledger, row) for row in ledger.sweeps()]
    for sweep in sweeps:
        # A run that is cancelled or killed cannot take its own note back.
        if sweep["paused"] == WAITING and not (sweep["state"] == "unfinished" and project.is_busy):
            sweep["paused"] = None
    spend = ledger.spend()
    lines = [
        f"Sweep {s['sweep']}, {s['started'][:10]}, {s['episodes']} episodes: {listings.outcome(s)}"
        for s in sweeps
    ] or ["No sweeps yet. Start one with `papergraft sweep`."]
    if uses := [sweep["confirm_uses"] for sweep in sweeps if sweep["confirm_uses"]]:
        wear = Decision(uses=uses[-1]).wear
        lines.append(f"Uses of the confirm split, at the last sweep: {uses[-1]}. {wear}".strip())
    lines.append(
        f"Spent in all: {spend.calls:,} model calls, {spend.input_tokens:,} input and "
        f"{spend.output_tokens:,} output tokens, costing {spend.cost:.2f}."
    )
    if ledger.note(NO_SWEEP, "exports"):
        from papergraft.flows.operations.export import stale_exports

        lines += stale_exports(project)
    canaries, said = _canary_status(project, plot)
    data = {"sweeps": sweeps, "spend": asdict(spend), "canaries": canaries}
    show({**data, "canary": canaries[-1] if canaries else None}, lines + said, as_json)


def _canary_status(project: "Project", plot: Path | None) -> tuple[list[dict[str, Any]], list[str]]:
    from papergraft.proxy.canary_store import CanaryStore

    with CanaryStore.of(project) as store:
        if not (store and store.trials()):
            if plot:
                raise InputError(
                    "There is no canary to draw. Start one with `papergraft proxy --canary`."
                )
            return [], []
        from papergraft.flows.canary.standing import lines, read_standing

        canaries, said = [], []
        for each in (ids := store.canaries()):
            trial, is_running = (
                read_standing(store, each, project.config.gate),
                store.is_running(each),
            )
            data = {"name": trial.about.name, "share": trial.share, "running": is_running}
            canaries.append(
                {**data, "rolled_back": trial.lost or None, **trial.standing.model_dump()}
            )
            headline, *details = lines(trial, is_running)
            said += ["", headline, *(details if is_running or each == ids[-1] else ())]
        readings = store.readings(ids[-1])
    if plot:
        from papergraft.flows.report.charts import canary

        plot.write_text(canary(readings or [(0, 0, -1, 1)]), "utf-8")
        said.append(f"Wrote {plot}")
    return canaries, said


def report(
    number: options.Sweep = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write the HTML one there.")] = None,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Print a finished sweep's report, in Markdown."""
    from papergraft.flows.report.markdown import render
    from papergraft.flows.sweep.results import read_result, summary

    ledger = open_project(root).ledger
    rows = [r for r in ledger.sweeps() if r.state == "finished" and number in (None, r.id)]
    if not rows:
        which = (
            "No sweep has finished" if number is None else f"There is no finished sweep {number}"
        )
        raise InputError(
            f"{which}. `papergraft status` lists them, and `papergraft sweep` runs one."
        )
    result = read_result(ledger, rows[-1])
    text = render(result, local=True)
    if html:
        from papergraft.flows.report.page import render_page

        html.write_text(render_page(ledger, result), "utf-8", errors="replace")
    if as_json:
        print(json.dumps({**summary(ledger, rows[-1]), "markdown": text}))
    else:
        print(f"Wrote {html}" if html else text.rstrip())
