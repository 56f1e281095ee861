"""The host's side of the topics stage."""

from collections.abc import Iterable

from papergraft.flows.prompting.research import Research
from papergraft.flows.stages.s2_literature.stage import Literature

from .stage import STAGE, Inputs, Topics


def run_topics(research: Research, papers: Literature, known: Iterable[str] = ()) -> Topics:
    """`known` are the papers that already have a module."""
    inputs = Inputs(
        hits=papers.hits,
        choose=research.project.config.papers.choose,
        slots=research.slots,
        known=sorted({*known, *(entry.card.paper_id for entry in research.champion.entries)}),
        voice=research.researcher,
    )
    return research.run(STAGE, inputs)
