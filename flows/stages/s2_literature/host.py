"""The host's side of the literature stage. Only the host can reach arXiv."""

from collections.abc import Collection, Sequence

from papergraft.errors import PapergraftError
from papergraft.flows.papers.pool import Paper
from papergraft.flows.prompting.research import Research
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.harness.contracts import SLOTS, Slot
from papergraft.helpers.workers import in_parallel

from .queries import vocabulary
from .stage import SEARCH_ARXIV, STAGE, Inputs, Literature


def run_literature(
    research: Research,
    audit: Audit | None,
    slots: Collection[Slot] = SLOTS,
    phrases: Sequence[str] = (),
) -> Literature:
    source = research.papers

    def search(asked: list[str]) -> list[list[Paper]]:
        if set(asked) - {*vocabulary(), *phrases}:
            raise PapergraftError("A search phrase was not one of our terms, and was not sent.")
        found = in_parallel("Searching arXiv", asked, source.arxiv().search, 1)
        return [[paper for paper in papers if paper.id not in source.seen] for papers in found]

    inputs = Inputs(
        slots={slot: research.slots[slot] for slot in slots},
        pool=source.pool,
        retrieve=research.project.config.papers.retrieve,
        modes=audit.modes if audit else {},
        gaps=audit.gaps if audit else [],
        phrases=list(phrases),
        voice=research.researcher,
    )
    return research.run(STAGE, inputs, SEARCH_ARXIV.answered_by(search))
