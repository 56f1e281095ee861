"""A sweep's Markdown report: from failure, to paper, to module, to measured gain."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2

from papergraft.flows import viewer
from papergraft.flows.candidates.editable import without_secrets
from papergraft.flows.papers.pool import arxiv_id
from papergraft.flows.report import wording
from papergraft.flows.report.changes import proposed_changes, unconfirmed_changes
from papergraft.flows.report.decision import (
    WEAKENED,
    Command,
    changes,
    decision_rows,
    weakened_rules,
)
from papergraft.flows.report.wording import describe
from papergraft.flows.stats.gate import points
from papergraft.flows.stats.metrics import label
from papergraft.flows.sweep.results import GenerationResult, SweepResult
from papergraft.flows.traces.detectors import MODES
from papergraft.harness import Json
from papergraft.helpers.text import counted, markdown, plain

ORIGINS = {
    "library": "the library",
    "files": "your files",
    "paper": "the literature",
    "traces": "traces alone",
}


class _Markdown(str):
    """Text that we wrote as Markdown. Every other value in the template is escaped."""


def render(result: SweepResult, local: bool) -> str:
    """Only the `local` report quotes errors and diagnoses, which can hold a trace's text."""
    return _filled("report.md.jinja", result, local=local)


def pull_body(result: SweepResult, warnings: list[str]) -> str:
    opening = {WEAKENED: rules} if (rules := weakened_rules(result)) else {}
    return _filled("pull.md.jinja", result, warnings=warnings, opening=opening)


def verdict(result: SweepResult) -> str:
    """The report's opening, with the way to the rest. Tables are left out, as Prefect cuts them."""
    opening = re.split(r"\n(?:\||## )", render(result, local=False))[0].rstrip()
    number = result.sweep.id
    if change := result.waiting:
        opening += (
            f"\n\nAn unconfirmed change is on {change.branch}. {change.evidence} {change.missing}"
        )
    return (
        f"{opening}\n\nFor the whole report, run `papergraft report {number}` in the project, or "
        f"open `.papergraft/sweep-{number}.html`.\n"
    )


def templates(**options: Any) -> jinja2.Environment:
    """With the words and figures that the Markdown and the HTML reports share."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).parent, Path(viewer.__file__).parent]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        **options,
    )
    rows = wording.metric_rows, wording.rate_rows, wording.sided_rows
    filters = (
        points,
        arxiv_id,
        describe,
        without_secrets,
        wording.caveats,
        wording.first_token,
        wording.measure,
        wording.reasons,
        wording.scope,
        *rows,
    )
    environment.filters.update({function.__name__: function for function in filters})
    environment.globals.update(modes=MODES, origins=ORIGINS, decision_rows=decision_rows)
    environment.globals.update(
        proposed_changes=proposed_changes, unconfirmed_changes=unconfirmed_changes
    )
    environment.globals.update(terms=wording.TERMS, counted=counted)
    return environment


def _escaped(value: object) -> str:
    if isinstance(value, Command):
        return f"{markdown(value.before)} `{value.command}`{value.after}"
    return value if isinstance(value, _Markdown) else markdown(value)


def _filled(name: str, result: SweepResult, **values: object) -> str:
    environment = templates(
        keep_trailing_newline=True,
        finalize=_escaped,
    )
    environment.filters.update(describe=lambda gate: _Markdown(describe(gate)), written=_Markdown)
    environment.globals.update(label=label, paper=_paper, by_origin=_by_origin, fenced=_fenced)
    words = {"changes": changes(result), "headline": headline(result)}
    return environment.get_template(name).render(result=result, **values, **words, **vars(result))


def headline(result: SweepResult) -> str:
    gate = result.decision.gate
    if not gate or not gate.promote:
        return "no confirmed change" if result.waiting else "no change"
    if gate.claim == "cheaper":
        return "as good, and cheaper"
    return f"a confirmed gain of {100 * gate.gain:.1f} points{wording.scope(gate)}"


def _by_origin(generation: GenerationResult) -> Iterator[Json]:
    effects, finalist = generation.crossover.effects, generation.crossover.finalist or ()
    for origin in ORIGINS:
        names = [c.name for c in generation.implement.candidates if c.origin == origin]
        attempts = [a for a in generation.implement.attempts if a.order.origin == origin]
        run = [name for name in names if name in effects and effects[name].episodes]
        if names or attempts:
            yield {
                "origin": origin,
                "tried": len(attempts or names),
                "passed": sum(not generation.checks.findings[name] for name in names),
                "chosen": sum(name in finalist for name in names),
                "best": max(run, key=lambda name: effects[name].gain, default=None),
                "tokens": sum(attempt.tokens for attempt in attempts),
                "cost": sum(attempt.cost for attempt in attempts),
            }


def _fenced(lines: Sequence[str]) -> _Markdown:
    """The fence is longer than any run of backticks in the text, so the text cannot end it."""
    text = "\n".join(map(plain, lines))
    fence = "`" * (3 + max(map(len, re.findall("`+", text)), default=0))
    return _Markdown(f"{fence}diff\n{text}\n{fence}")


def _paper(name: str, title: str) -> _Markdown:
    if found := arxiv_id(name):
        return _Markdown(f"[{markdown(title or found)}](https://arxiv.org/abs/{found})")
    return _Markdown(markdown(f"{title} ({name})" if name else title or "none named"))


def commit_message(result: SweepResult) -> str:
    assert result.decision.gate
    gate = result.decision.gate
    what = "the harness" if result.changes_modules else "the agent's text"
    subject = f"Improve {what} by {100 * gate.gain:.1f} points{wording.scope(gate)}"
    if gate.claim == "cheaper":
        subject = f"Make {what} cheaper"
    return f"{subject}\n\nThis {changes(result)}.\n\n{describe(gate)}\n"
