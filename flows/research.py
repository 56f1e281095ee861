"""The trusted side of the audit, literature and topics stages, for sweeps and commands alike."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

from papergraft.config import Role
from papergraft.flows.asking import Voice
from papergraft.flows.audit import stage as audit
from papergraft.flows.audit.outlines import outline
from papergraft.flows.audit.traces import Status, Trace
from papergraft.flows.literature import stage as literature
from papergraft.flows.literature.shelf import Shelf
from papergraft.flows.privacy import PrivateText
from papergraft.flows.prompts import load_prompts
from papergraft.flows.slots import slot_notes
from papergraft.flows.topics import stage as topics
from papergraft.gateway.gateway import Gateway
from papergraft.gateway.writer import Writer
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle
from papergraft.harness.contracts import SLOTS, Slot
from papergraft.masking import masked
from papergraft.project import Project
from papergraft.sandbox.embeddings import embed
from papergraft.sandbox.stages import In, Out, Stage, run_stage
from papergraft.workers import in_parallel

SHOWN_FAILURES = 8


def project_prompts(project: Project) -> dict[str, str]:
    folder = project.config.prompts
    return load_prompts(project.root / folder if folder else None)


class Research:
    def __init__(
        self, shelf: Shelf, gateway: Gateway, champion: Bundle, texts: Callable[[], Iterable[str]]
    ) -> None:
        """`texts` gives all the text of the user's traces, which must stay private."""
        self.project, self.shelf, self.champion = shelf.project, shelf, champion
        self.slots = slot_notes(champion)
        self._gateway, self._texts, self._config = gateway, texts, self.project.config
        self._prompts = project_prompts(self.project)
        self._voice = self.voice("research") if self._config.models.research else None

    @cached_property
    def private(self) -> PrivateText:
        return PrivateText(self._texts())

    def voice(self, role: Role) -> Voice:
        # At three characters a token, this leaves a third of the window for the reply.
        return Voice(prompts=self._prompts, chars=self._gateway.config(role).window * 2)

    def writer(self, role: Role) -> Writer:
        return Writer(self._gateway, self.project.ledger, role, self._gateway.config(role))

    def run_audit(self, statuses: list[Status], trace: Callable[[int], Trace]) -> audit.Audit:
        inputs = audit.Inputs(
            statuses=statuses, voice=self._voice, most=self._config.audit.failures
        )
        return self.run(
            audit.STAGE,
            inputs,
            trace=lambda number: trace(number).model_dump(),
            masked=lambda number: masked(trace(number).model_dump()),
        )

    def run_literature(
        self,
        found: audit.Audit | None,
        slots: Collection[Slot] = SLOTS,
        phrases: Sequence[str] = (),
    ) -> literature.Literature:
        def search(asked: list[str]) -> list[list[Json]]:
            arxiv = self.shelf.arxiv(self.private)
            results = in_parallel("Searching arXiv", asked, arxiv.search, 1)
            seen = self.shelf.seen
            return [
                [p.model_dump(mode="json") for p in each if p.id not in seen] for each in results
            ]

        inputs = literature.Inputs(
            slots={slot: self.slots[slot] for slot in slots},
            pool=self.shelf.pool,
            retrieve=self._config.papers.retrieve,
            modes=found.modes if found else {},
            gaps=found.gaps if found else [],
            phrases=list(phrases),
            voice=self._voice,
        )
        return self.run(literature.STAGE, inputs, arxiv=search)

    def run_topics(self, papers: literature.Literature, known: Iterable[str] = ()) -> topics.Topics:
        inputs = topics.Inputs(
            hits=papers.hits,
            choose=self._config.papers.choose,
            slots=self.slots,
            known=sorted({*known, *(entry.card.paper_id for entry in self.champion.entries)}),
            voice=self._voice,
        )
        return self.run(topics.STAGE, inputs, embed=partial(embed, ledger=self.project.ledger))

    def run(self, stage: Stage[In, Out], inputs: In, **services: Callable[[Any], Any]) -> Out:
        services["research"] = self.writer("research").serve if self._voice else lambda _: None
        services["private"] = lambda request: self.private.serve(request)
        return run_stage(stage, inputs, services, (self.project.root,))


def typical_failures(found: audit.Audit, trace: Callable[[int], Trace]) -> list[str]:
    """Outlines of failures that differ: one for each category, then one for each sign."""
    by_category = {each.category: each.episode for each in found.diagnoses if each.blame == "agent"}
    numbers = [*by_category.values(), *(number for number, _ in found.examples.values())]
    return [outline(trace(number)) for number in list(dict.fromkeys(numbers))[:SHOWN_FAILURES]]
