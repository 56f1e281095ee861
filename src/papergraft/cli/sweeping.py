"""The sweep and demo commands."""

import logging
import os
import shlex
from pathlib import Path
from typing import Any

from papergraft.cli.output import show
from papergraft.cli.reviewing import require_published, told
from papergraft.flows import history, launch
from papergraft.flows.brief import Brief
from papergraft.flows.planning import first_plan
from papergraft.flows.prefect_setup import run_from_terminal
from papergraft.flows.promote.report import changes
from papergraft.flows.promote.wording import describe, metric_rows, reasons, sided_rows
from papergraft.project import Project

log = logging.getLogger(__name__)


def run_estimate(root: Path, as_json: bool, **settings: Any) -> None:
    plan = first_plan(Brief.read(Project.open(root).changed(**settings)))
    show(plan.model_dump(exclude={"gate_share"}), [str(plan)], as_json)


def run_sweep(root: Path, as_json: bool, **settings: Any) -> None:
    project = Project.open(root).changed(**settings)
    try:
        done = launch.sweep(project, run_from_terminal)
    except KeyboardInterrupt:
        log.info("Interrupted. Finished work is kept: run the same command to resume.")
        raise SystemExit(130) from None
    if done.story.decision.wear:
        log.warning("%s", done.story.decision.wear)
    decision = done.story.decision
    rows = [*sided_rows(decision, done.story.origin.unseen), *metric_rows(decision)]
    lines = [f"{label:<42}{old:>6} -> {new:>6}" for label, old, new in rows]
    lines += [*_closing(done, root), "", f"Report: {os.path.relpath(done.page)}"]
    files = {"report": str(done.report), "html": str(done.page)}
    show({**history.summary(project.ledger, done.story.sweep), **files}, lines, as_json)
    require_published(done.publication)


def _closing(done: launch.Finished, root: Path) -> list[str]:
    """What changed, how sure we are, and what to do next."""
    story, gate = done.story, done.story.decision.gate
    if story.decision.repeats or story.decision.spared:
        return ["", f"No change. {story.decision}"]
    if gate is None:
        return [
            "",
            "No change: nothing beat the champion on the search split.",
            "Next: see the report's reading list, or add modules under [candidates] files.",
        ]
    if not gate.promote:
        return [
            "",
            f"No change: the finalist ({changes(story)}) did not pass the gate.",
            describe(gate),
            *reasons(gate),
            "Next: see what it would have changed, in the report."
            if gate.vetoes or gate.gain <= 0
            else "Next: add tasks, and sweep again.",
        ]
    git = ["git"] if root.resolve() == Path.cwd() else ["git", "-C", str(root)]
    base, branch, pull = story.origin.base_branch, str(story.branch), done.publication
    assert pull
    local = [
        f"Next: review the branch, and merge it into {base} to make it the champion.",
        f"  {shlex.join([*git, 'diff', f'{base}...{branch}'])}",
        f"  {shlex.join([*git, 'merge', branch])}",
        "Any .json artifacts on it can hold text from your tasks. Read them before you push.",
    ]
    return [
        "",
        f"{'Saving' if gate.claim == 'cheaper' else 'Gain'} confirmed: the new harness "
        f"{changes(story)}.",
        describe(gate),
        *reasons(gate),
        "",
        *told(pull),
        *(local if pull.fate == "open" and not pull.url else ()),
    ]
