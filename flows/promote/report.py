"""A sweep's Markdown report: from failure, to paper, to module, to measured gain."""

from collections.abc import Iterator
from pathlib import Path

import jinja2

from papergraft.flows.audit.detectors import MODES
from papergraft.flows.history import Chapter, Story
from papergraft.flows.literature.pool import arxiv_id
from papergraft.flows.promote.metrics import label
from papergraft.flows.promote.wording import (
    describe,
    measure,
    metric_rows,
    points,
    rate_rows,
    reasons,
    sided_rows,
)
from papergraft.harness import Json
from papergraft.markup import markdown

ORIGINS = {
    "library": "the library",
    "files": "your files",
    "paper": "the literature",
    "traces": "traces alone",
}


class _Markdown(str):
    """Text that we wrote as Markdown. Every other value in the template is escaped."""


def render(story: Story, local: bool) -> str:
    """Only the `local` report quotes errors and diagnoses, which can hold a trace's text."""
    return _filled("report.md.jinja", story, local=local)


def pull_body(story: Story, warnings: list[str]) -> str:
    return _filled("pull.md.jinja", story, warnings=warnings)


def _filled(name: str, story: Story, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: value if isinstance(value, _Markdown) else markdown(value),
    )
    environment.filters.update(points=points, reasons=reasons, rate_rows=rate_rows)
    environment.filters.update(measure=measure, sided_rows=sided_rows, metric_rows=metric_rows)
    environment.filters.update(describe=lambda gate: _Markdown(describe(gate)), written=_Markdown)
    environment.globals.update(
        label=label,
        modes=MODES,
        origins=ORIGINS,
        paper=_paper,
        by_origin=_by_origin,
    )
    template = environment.get_template(name)
    words = {"changes": changes(story), "headline": headline(story)}
    return template.render(story=story, **values, **words, **vars(story))


def headline(story: Story) -> str:
    gate = story.decision.gate
    if not gate or not gate.promote:
        return "no change"
    cheaper = gate.claim == "cheaper"
    return (
        "as good, and cheaper" if cheaper else f"a confirmed gain of {100 * gate.gain:.1f} points"
    )


def _by_origin(chapter: Chapter) -> Iterator[Json]:
    effects, finalist = chapter.crossover.effects, chapter.crossover.finalist or ()
    for origin in ORIGINS:
        names = [c.card.name for c in chapter.implement.candidates if c.origin == origin]
        attempts = [a for a in chapter.implement.attempts if a.order.origin == origin]
        run = [name for name in names if name in effects and effects[name].episodes]
        if names or attempts:
            yield {
                "origin": origin,
                "tried": len(attempts or names),
                "passed": sum(not chapter.checks.findings[name] for name in names),
                "chosen": sum(name in finalist for name in names),
                "best": max(run, key=lambda name: effects[name].gain, default=None),
                "tokens": sum(attempt.tokens for attempt in attempts),
                "cost": sum(attempt.cost for attempt in attempts),
            }


def _paper(name: str, title: str) -> _Markdown:
    if found := arxiv_id(name):
        return _Markdown(f"[{markdown(title or found)}](https://arxiv.org/abs/{found})")
    return _Markdown(markdown(f"{title} ({name})" if name else title or "none named"))


def changes(story: Story) -> str:
    """The finalist's difference from the champion, such as "adds a, b; removes c"."""
    added = [each.candidate.card.name for each in story.added]
    refitted = [name for name in added if name in story.removed]
    kinds = {
        "adds": [name for name in added if name not in refitted],
        "updates": refitted,
        "removes": [name for name in story.removed if name not in refitted],
    }
    return "; ".join(f"{verb} {', '.join(names)}" for verb, names in kinds.items() if names)


def commit_message(story: Story) -> str:
    assert story.decision.gate
    gate = story.decision.gate
    subject = f"Improve the harness by {100 * gate.gain:.1f} points"
    if gate.claim == "cheaper":
        subject = "Make the harness cheaper"
    return f"{subject}\n\nThis {changes(story)}.\n\n{describe(gate)}\n"
