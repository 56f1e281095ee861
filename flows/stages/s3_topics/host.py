"""The host's side of the topics stage."""

from collections.abc import Iterable

from papergraft.flows.prompting.research import Research
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stages.s2_literature.stage import Literature

from .stage import STAGE, Inputs, Topics


def run_topics(
    research: Research, papers: Literature, known: Iterable[str] = (), audit: Audit | None = None
) -> Topics:
    """`known` are the papers that already have a module."""
    as_published = research.project.config.search.strategy == "published"
    inputs = Inputs(
        hits=papers.hits,
        choose=research.project.config.papers.choose,
        slots=research.slots,
        known=sorted({*known, *(entry.card.paper_id for entry in research.champion.entries)}),
        voice=research.researcher,
        gaps=audit.main_gaps if audit and not as_published else [],
        model=research.in_words(),
    )
    return research.run(STAGE, inputs)
