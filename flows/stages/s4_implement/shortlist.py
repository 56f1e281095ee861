"""Match modules to topics and failures."""

import numpy as np
from pydantic import ConfigDict

from papergraft.config import Record
from papergraft.flows.stages.s3_topics.stage import Topic
from papergraft.harness import Card
from papergraft.harness.bundle import MAIN_ROLE, in_role
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import EMBED, Stage

from .records import Attempt, WrittenEdit

MIN_COSINE = 0.5


class Offered(Record):
    card: Card
    origin: str
    role: str = MAIN_ROLE

    @property
    def name(self) -> str:
        return in_role(self.card.name, self.role)


class Inputs(Record):
    offered: list[Offered]
    topics: list[Topic]
    modes: dict[str, int]
    attempts: list[Attempt] = []
    can_embed: bool = True  # If not, a module is matched only to the topic of its own paper.


class Candidate(Offered):
    topic: str | None  # A topic is context. The module's credit goes to the paper on its card.
    modes: list[str]  # The audited failures that it addresses.


class Shortlist(Record):
    model_config = ConfigDict(extra="ignore")  # Stored ones may also list bare titles to read.

    candidates: list[Candidate]  # Those with a topic first, then by failures addressed.
    attempts: list[Attempt] = []  # Every module that a model was asked to write.
    edits: list[WrittenEdit] = []

    @property
    def names(self) -> list[str]:
        return [candidate.name for candidate in self.candidates]

    @property
    def exposed(self) -> list[str]:
        """Modules whose writer may have seen tasks: a person's, and those of earlier sweeps."""
        by_people = [each.name for each in self.candidates if each.origin == "files"]
        return by_people + [each.name for each in self.attempts if each.carried_from]

    def __str__(self) -> str:
        edits = f" Edits: {len(self.edits)}." if self.edits else ""
        return f"Candidates: {len(self.candidates)}.{edits}"


def run(inputs: Inputs, ask: Ask) -> Shortlist:
    cards = [offered.card for offered in inputs.offered]
    compared = cards if inputs.topics and inputs.can_embed else []
    texts = [f"{card.paper_title}. {card.mechanism}" for card in compared]
    vectors = dict(zip((card.name for card in cards), EMBED.ask(ask, texts), strict=False))
    candidates = [
        Candidate(
            card=offered.card,
            origin=offered.origin,
            role=offered.role,
            topic=_topic(offered.card, vectors.get(offered.card.name, []), inputs.topics),
            modes=[mode for mode in inputs.modes if mode in offered.card.addresses],
        )
        for offered in inputs.offered
    ]
    candidates.sort(key=lambda c: (not c.topic, -sum(map(inputs.modes.__getitem__, c.modes))))
    return Shortlist(candidates=candidates, attempts=inputs.attempts)


def _topic(card: Card, vector: list[float], topics: list[Topic]) -> str | None:
    """The topic that holds the module's own paper, or else the nearest in its slot."""
    topics = [topic for topic in topics if topic.slot == card.slot]
    for topic in topics:
        if any(paper.id == card.paper_id for paper in topic.papers):
            return topic.label
    near = [(float(np.dot(vector, topic.centre)), topic.label) for topic in topics if vector]
    cosine, label = max(near, default=(0.0, ""))
    return label if cosine >= MIN_COSINE else None


STAGE = Stage("shortlist", run, Inputs, Shortlist, (EMBED,))
