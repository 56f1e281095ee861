"""A sweep's HTML report: one file, with no scripts and no outside requests. It stays local."""

from pathlib import Path

import jinja2
from markupsafe import Markup

from papergraft.flows.audit.detectors import MODES
from papergraft.flows.history import STAGES, Story
from papergraft.flows.literature.pool import arxiv_id
from papergraft.flows.page import charts, facts
from papergraft.flows.page.topic_map import topic_map
from papergraft.flows.promote.report import ORIGINS, changes, headline
from papergraft.flows.promote.wording import (
    describe,
    measure,
    metric_rows,
    points,
    reasons,
    sided_rows,
)
from papergraft.ledger import Ledger


def render(ledger: Ledger, story: Story) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(points=points, reasons=reasons, sided_rows=sided_rows)
    environment.filters.update(describe=describe, measure=measure, arxiv_id=arxiv_id)
    environment.filters.update(metric_rows=metric_rows)
    drawings = [
        {
            "effects": Markup(charts.effects(chapter)),
            "search": Markup(charts.search(facts.rounds(ledger, story, number), chapter)),
            "topics": Markup(topic_map(chapter.topics)),
        }
        for number, chapter in enumerate(story.chapters, 1)
    ]
    months, spent = facts.months(ledger, story), ledger.spend_by_stage(story.sweep.id)
    return environment.get_template("page.html.jinja").render(
        **vars(story),
        story=story,
        headline=headline(story),
        changes=changes(story),
        modes=MODES,
        origins=ORIGINS,
        drawings=drawings,
        examples=facts.examples(ledger, story),
        stages={name: spent[name] for name in ("pairs", *STAGES) if name in spent},
        months=months,
        history=Markup(charts.history(months)),
    )
