"""The record of a research brief: each main failure, and what to do about it."""

from papergraft.config import Record
from papergraft.flows.stages.s3_topics.reading import Reading


class Failure(Record):
    kind: str  # One of the audit's fixed categories or signs, so that months can be compared.
    title: str
    lacks: str = ""  # What the research model says that the agent lacks.
    role: str = ""  # Only if the agent has several.
    count: int
    trend: str = ""
    episode: str = ""  # The id of one to open.
    first_step: str = ""  # What the research model would try first.
    papers: list[Reading] = []
    tried: list[str] = []  # What was tried for it with no paper.


class ResearchBrief(Record):
    episodes: int  # That were audited.
    failed: int
    is_diagnosed: bool  # Otherwise the failures are signs that a detector found.
    failures: list[Failure]
