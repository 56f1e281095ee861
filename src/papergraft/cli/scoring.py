"""The evaluate command."""

import json
from pathlib import Path

from papergraft.cli.output import show
from papergraft.errors import OutageError, PapergraftError
from papergraft.flows.evaluate import STATUSES, evaluate
from papergraft.flows.promote.metrics import LABELS
from papergraft.project import Project

SHOWN_APART = (*LABELS, "net_reward")


def run_evaluate(
    root: Path,
    harness: str | None,
    split: str,
    trials: int,
    output: Path | None,
    export: Path | None,
    as_json: bool,
) -> None:
    summary, results = evaluate(Project.open(root), harness, split, trials, export)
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
        *(f"{name}: {metrics[name]:.3g}" for name in metrics if name not in SHOWN_APART),
        *(f"Net of questions: {metrics[name]:.3f}" for name in metrics.keys() & {"net_reward"}),
        f"Input tokens: {usage['input_tokens'] - cached:,.0f} uncached, {cached:,.0f} cached.",
        "Episodes: " + ", ".join(f"{summary[status]} {status}" for status in STATUSES) + ".",
        *(f"The first error: {error}" for error in errors[:1]),
    ]
    if output:
        rows = (
            {"task_id": r.task, "group": r.group, "reward": r.reward, "status": r.status}
            | ({"reason": r.reason} if r.reason else {})
            for r in results
        )
        output.write_text("".join(json.dumps(row) + "\n" for row in rows))
        lines.append(f"Wrote each trial to {output}.")
    if export:
        lines.append(f"Wrote the benchmark's own files to {export}.")
    show(summary, lines, as_json)
    if not summary["solved"] and not summary["failed"]:
        raise PapergraftError(
            "Every scored episode crashed, so this says nothing about the agent. Check "
            "[models.task], [limits] and the harness."
        )
