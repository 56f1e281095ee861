"""What a sweep needs from the network, and how it goes on without the rest.

Only a coding model turns papers into modules. Without one, papers only go into the brief.
"""

import logging

from papergraft.errors import SetupError
from papergraft.flows.papers.arxiv_transport import ArxivOutage
from papergraft.flows.prompting.research import Research
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stages.s2_literature.host import run_literature
from papergraft.flows.stages.s2_literature.stage import Literature
from papergraft.flows.stages.s3_topics.host import run_topics
from papergraft.flows.stages.s3_topics.stage import Topics
from papergraft.flows.sweep import stored
from papergraft.flows.sweep.inputs import SweepInputs
from papergraft.harness.contracts import SLOTS
from papergraft.ledger import Store
from papergraft.sandbox.hosts.embedder import encoder_files, has_encoder

log = logging.getLogger(__name__)


def require_needs(inputs: SweepInputs, store: Store) -> None:
    """Raise, before the audit is paid for, if writing modules needs what cannot be reached."""
    pool, writes = inputs.papers.pool, inputs.project.config.models.coding
    if writes and (pool is None or pool.papers) and not store.has(stored.TOPICS.name):
        try:
            encoder_files()
        except SetupError as error:
            raise SetupError(f"Choosing papers needs the embedding model. {error}") from None
    if writes and pool is None and not store.has(stored.LITERATURE.name):
        inputs.papers.arxiv().require_answering()


def literature_if_possible(research: Research, audit: Audit) -> Literature:
    try:
        is_aimed = audit.slots and research.project.config.search.strategy != "published"
        return run_literature(research, audit, audit.slots if is_aimed else SLOTS)
    except ArxivOutage as outage:
        if research.project.config.models.coding:
            raise
        log.warning("%s", outage.cause)
    notice = "arXiv did not answer, so this sweep has no papers."
    return Literature(pool=0, skipped=0, queries={}, hits={}, notice=notice)


def topics_if_possible(
    research: Research, papers: Literature, known: list[str], audit: Audit
) -> Topics:
    if research.project.config.models.coding or not papers.retrieved or has_encoder():
        return run_topics(research, papers, known, audit)
    notice = "The embedding model could not be downloaded, so this sweep has no papers."
    return Topics(topics=[], notice=notice)
