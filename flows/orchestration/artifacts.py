"""A sweep's Prefect artifacts. None holds text from a trace, and all text in them is inert."""

import logging
import re
from collections.abc import Callable, Sequence
from typing import Any

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from papergraft.flows.report import markdown as report
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stages.s3_topics.stage import Topics
from papergraft.flows.stages.s4_implement.records import Attempt
from papergraft.flows.stages.s4_implement.shortlist import Shortlist
from papergraft.flows.stages.s5_checks.stage import Checks
from papergraft.flows.stages.s6_crossover.records import Search
from papergraft.flows.stats.gate import points
from papergraft.flows.sweep.results import SweepResult
from papergraft.flows.traces.detectors import MODES
from papergraft.harness import Json
from papergraft.helpers.text import markdown

log = logging.getLogger(__name__)

PAPERS_LISTED = 5  # For each topic.
UNDER_WAY = "The verdict artifact will say what to do."


def _show(create: Callable[..., Any], content: Any, key: str, description: str) -> None:
    try:
        if content:
            create(content, key, description)
    except Exception as error:  # A server that is down must not stop paid work.
        log.warning("Prefect did not take the %s artifact (%s).", key, type(error).__name__)


def failure_modes(found: Audit) -> None:
    rows = [{"Sign": MODES[mode], "Failures": count} for mode, count in found.modes.items()]
    rows += [{"Sign": f"Diagnosed: {kind}", "Failures": n} for kind, n in found.kinds.items()]
    about = (
        f"The champion failed {found.failures}. `papergraft episodes --outcome failed` lists them."
    )
    _show(create_table_artifact, rows or [{"Sign": "None", "Failures": 0}], "failure-modes", about)


def topic_map(topics: Topics) -> None:
    """As text, since Prefect would print a picture's whole address."""
    lines = []
    for topic in topics.topics:
        lines += [f"\n**{topic.slot.capitalize()}: {markdown(topic.label)}**\n"]
        papers = sorted(topic.papers, key=lambda paper: not paper.chosen)[:PAPERS_LISTED]
        lines += [f"- {markdown(p.title[:200])}{' **(chosen)**' * p.chosen}" for p in papers]
        if more := len(topic.papers) - len(papers):
            lines.append(f"- And {more} more")
    _show(create_markdown_artifact, "\n".join(lines), "topic-map", f"{topics} {UNDER_WAY}")


def candidates(shortlist: Shortlist, checked: Checks, search: Search) -> None:
    rows = []
    tried = [(c.name, c.card.slot, c.origin, c.card.paper_title) for c in shortlist.candidates]
    edits = [(each.name, "edits", "research model", each.paper_title) for each in shortlist.edits]
    for name, slot, origin, paper in (*tried, *edits):
        findings = checked.findings[name]
        outcome = "in the finalist" if name in (search.finalist or ()) else "not chosen"
        outcome = "held back, to avoid a veto" if name in search.held_back else outcome
        outcome = "never acted" if name in search.never_acted else outcome
        outcome = f"failed the {findings[0].check} check" if findings else outcome
        outcome = (
            "rejected by a person" if findings and findings[0].check == "approval" else outcome
        )
        gain = search.gain_of(name)
        rows.append(
            {
                "Module": name,
                "Slot": slot,
                "Outcome": search.dropped.get(name, outcome),
                "Effect": "" if gain is None else points(gain),
                "From": origin,
                "Paper": paper[:200],
            }
        )
    _show(
        create_table_artifact,
        rows,
        "candidates",
        f"{search} Effects are in points, and unconfirmed. {UNDER_WAY}",
    )


def verdict(result: SweepResult) -> None:
    _show(create_markdown_artifact, report.verdict(result), "verdict", f"Sweep {result.sweep.id}")


def evaluation(summary: Json, split: str) -> None:
    """In words, and without what only a program would read."""
    counts = (
        f"{summary[name]} {name}"
        for name in ("solved", "failed", "crashed", "unscored")
        if summary.get(name)
    )
    rows = {
        "Modules": ", ".join(summary["modules"]) or "None",
        "Mean reward": "None" if summary["reward"] is None else f"{summary['reward']:.3f}",
        "Episodes": ", ".join(counts),
        **{f"Metric: {name}": f"{value:.3g}" for name, value in summary.get("metrics", {}).items()},
    }
    table = [{"Measure": name, "Value": value} for name, value in rows.items()]
    about = f"The {split} split. `papergraft episodes --outcome failed` lists the failures."
    _show(create_table_artifact, table, "evaluation", about)


def key_of(module: str) -> str:
    return f"module-{re.sub('[^a-z0-9]', '-', module.lower())}"


def sources(attempts: Sequence[Attempt]) -> None:
    """A failure to upload these is an error, as nobody can approve what they cannot read."""
    for attempt in attempts:
        fence = "`" * (3 + max(map(len, re.findall("`+", attempt.source)), default=0))
        notes = "".join(f"- {markdown(each)}\n" for each in [*attempt.concerns, *attempt.flags])
        text = f"{notes}\n{fence}python\n{attempt.source}\n{fence}"
        about = markdown(f"{attempt.name}, from {attempt.order.paper_title or 'traces alone'}")
        step = "Read it, then choose Resume in the run's menu to approve or reject it."
        create_markdown_artifact(text, key_of(attempt.name), f"{about}. {step}")
