"""The commands that score a harness, compare two sets of results, and audit logs."""

import csv
import json
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from papergraft.cli import options
from papergraft.cli.options import open_project, show
from papergraft.cli.papers import audit_logs, researching
from papergraft.errors import InputError, OutageError, PapergraftError
from papergraft.sandbox.environments import Split


def evaluate(
    harness: options.HarnessName = None,
    split: options.OneSplit = "search",
    trials: options.Trials = 1,
    output: Annotated[
        Path | None, Option(help="Write each trial, for compare: CSV if it ends in .csv, or JSONL.")
    ] = None,
    export: Annotated[
        Path | None, Option(metavar="DIR", help="Write results in the benchmark's own format.")
    ] = None,
    afresh: options.Afresh = False,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Score a harness on a split."""
    from papergraft.flows.operations.evaluate import STATUSES, score_harness
    from papergraft.flows.stats.metrics import LABELS

    project = open_project(root)
    summary, results = score_harness(project, harness, split, trials, export, afresh=afresh)
    errors = [result.error for result in results if result.error]
    if summary["reward"] is None:
        raise OutageError(f"The environment failed in every episode: {errors[0]}\nFix it first.")
    metrics, usage = summary["metrics"], summary["usage"]
    cached = usage.get("cached_tokens", 0)
    scored, tasks = summary["scored_tasks"], summary["tasks"]
    share = f"{scored} of {tasks}" if scored < tasks else tasks
    lines = [
        f"Harness {summary['harness'][:12]}: {', '.join(summary['modules']) or 'the baseline'}",
        f"Mean reward {summary['reward']:.3f} on {share} {split} tasks.",
        f"Completed: {summary['task_completion']:.1%} of tasks, "
        f"{summary['scenario_completion'] or 0:.1%} of scenarios. "
        + ", ".join(f"pass^{k} {share:.1%}" for k, share in summary["pass_k"].items()),
        *(f"{LABELS[name]}: {metrics[name]:.1%}" for name in LABELS if name in metrics),
        *(
            f"{name}: {metrics[name]:.3g}"
            for name in metrics
            if name not in (*LABELS, "net_reward")
        ),
        *(f"Net of questions: {metrics[name]:.3f}" for name in metrics.keys() & {"net_reward"}),
        f"Input tokens: {usage['input_tokens'] - cached:,.0f} uncached, {cached:,.0f} cached.",
        "Episodes: " + ", ".join(f"{summary[status]} {status}" for status in STATUSES) + ".",
        *(f"The first error: {error}" for error in errors[:1]),
    ]
    if summary["reused"]:
        lines.append(
            f"Reused {summary['reused']} of {summary['episodes']} episodes from an earlier run. "
            "Their tokens were spent then. To run them again, add --afresh."
        )
    if output:
        rows = [
            {"task_id": r.task, "group": r.group, "reward": r.reward, "status": r.status}
            | ({"reason": r.reason} if r.reason else {})
            for r in results
        ]
        write_trials(output, rows)
        lines.append(f"Wrote each trial to {output}.")
    if export:
        lines.append(f"Wrote the benchmark's own files to {export}.")
    show(summary, lines, as_json)
    if not summary["solved"] and not summary["failed"]:
        raise PapergraftError(
            "Every scored episode crashed, so this says nothing about the agent. Check "
            "[models.task], [limits] and the harness."
        )


def write_trials(path: Path, rows: list[dict[str, Any]]) -> None:
    if path.suffix.lower() != ".csv":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return
    # Excel takes a file for UTF-8 only if it starts with the mark.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        columns = ("task_id", "group", "reward", "status", "reason")
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(columns)
        writer.writerows([_inert(row.get(name)) for name in columns] for row in rows)


def _inert(cell: Any) -> Any:
    """A tab stops a spreadsheet from taking text for a formula, a date or another number.

    Unlike the usual apostrophe, it is padding to `compare`, so ids still match.
    """
    if not isinstance(cell, str) or re.fullmatch(r"0|[1-9]\d{0,9}", cell):
        return cell
    return f"\t{cell}" if re.match(r"\s*[-=+@.\d]", cell) else cell


def compare(
    base: Annotated[Path, Argument(help="CSV or JSONL: task_id, reward, and optionally group.")],
    new: Annotated[Path, Argument(help="The same tasks, under the new harness.")],
    alpha: Annotated[float, Option(min=0.0001, max=0.25, help="The one-sided level.")] = 0.05,
    min_gain: Annotated[float, Option(min=0, help="The gain to show, such as 0.05.")] = 0,
    guarded: Annotated[
        list[str] | None, Option("--guard", metavar="TASK", help="It must keep passing.")
    ] = None,
    scale: options.Scale = (0, 1),
    fail_if_worse: Annotated[
        bool, Option("--fail-if-worse", help="Exit with 1 on a confirmed loss or a failed guard.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Apply the gate to two files of rewards, a row per trial."""
    from papergraft.flows.report.wording import describe, rate_rows, reasons
    from papergraft.flows.stages.s7_promote.rules import broken_guards
    from papergraft.flows.stats.gate import compare_trials
    from papergraft.flows.stats.regression import could_fail, loss_p_value
    from papergraft.flows.stats.trials import read_trials

    guards = guarded or []
    before, after = read_trials(base, scale), read_trials(new, scale)
    gate = compare_trials(before, after, alpha, min_gain)
    if unknown := sorted(set(guards) - {trial.task for trial in before}):
        raise InputError(f"--guard names {unknown[0]}, which is in neither file. Fix the id.")
    if broken := list(broken_guards([trial for trial in before if trial.task in guards], after)):
        gate = gate.model_copy(update={"promote": False, "vetoes": [*gate.vetoes, *broken]})
    refusal = "No change: vetoed." if gate.vetoes else "No change: no confirmed gain."
    is_loss = loss_p_value(before, after) < alpha
    if is_worse := is_loss or bool(broken):
        refusal = "Worse: the loss is confirmed." if is_loss else "Worse: a guard failed."
    lines = ["Promote: the gain is confirmed." if gate.promote else refusal, describe(gate)]
    lines += [f"{label}: {old} to {now}." for label, old, now in rate_rows(gate)]
    show({**gate.model_dump(), "is_worse": is_worse}, [*lines, *reasons(gate)], as_json)
    if fail_if_worse and not (is_worse or gate.promote or could_fail(before, alpha)):
        raise PapergraftError(
            f"{base} has so few solved tasks that no loss could be confirmed. Add tasks."
        )
    raise Exit(int(fail_if_worse and is_worse))


def regress(
    base: Annotated[str | None, Argument(help="A git revision. Default: the base branch.")] = None,
    new: Annotated[str | None, Argument(help="A git revision. Default: the work tree.")] = None,
    split: Annotated[Split, Option(help="Any but confirm.")] = "search",
    trials: Annotated[
        int | None, Option(min=1, max=1000, help="Episodes for each task. Default: 3.")
    ] = None,
    markdown: Annotated[Path | None, Option(metavar="FILE", help="Write a summary.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Check your own change. Exits with 1 if the agent got worse."""
    from papergraft.flows.operations.regress import compare_revisions

    for file in filter(None, [markdown, junit]):
        file.parent.mkdir(parents=True, exist_ok=True)
    comparison = compare_revisions(open_project(root), (base, new), split, trials)
    show(comparison.data(), comparison.lines(), as_json)
    if markdown:
        markdown.write_text(comparison.markdown(), "utf-8")
    if junit:
        junit.write_bytes(comparison.junit())
    raise Exit(0 if comparison.found.ok else 1)


def audit(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Log files, or their folders.")],
    scale: options.Scale = (0, 1),
    no_model: options.NoModel = False,
    root: options.OptionalRoot = None,
    as_json: options.AsJson = False,
) -> None:
    """Find how an agent fails, from logs that you already have.

    Reads OpenTelemetry, Langfuse, Inspect, OpenAI, Anthropic, pydantic-ai, Claude Code,
    Codex, Harbor, tau-bench and tau2-bench, and the proxy's log.
    """
    from papergraft.cli import listings
    from papergraft.flows.operations.judge_logs import JudgedTraces
    from papergraft.flows.traces.logs import read_logs

    project = open_project(root).without_models() if no_model else open_project(root)
    logs = read_logs(paths, scale)
    logs.traces = judged = JudgedTraces(project, logs.traces)
    with researching(project, logs) as research:
        found = audit_logs(research, logs)
    names = list(logs.traces)
    data = {
        **found.model_dump(),
        "examples": {m: {"episode": names[n], "step": at} for m, (n, at) in found.examples.items()},
        "diagnoses": [{**d.model_dump(), "episode": names[d.episode]} for d in found.diagnoses],
        "judged": {n: {"passed": p, "reason": why} for n, (p, why) in judged.verdicts.items()},
        "skipped": logs.skipped,
    }
    first, *rest = listings.audit(found, names, logs.skipped)
    show(data, filter(None, [first, judged.note, *rest]), as_json)
