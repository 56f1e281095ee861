"""The host's side of the research and coding models, for sweeps and commands alike."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial

from papergraft.config import Role
from papergraft.errors import InputError
from papergraft.flows.papers.source import PaperSource
from papergraft.flows.prompting.privacy import PrivateText
from papergraft.flows.prompting.questions import (
    FIND_PRIVATE,
    REDACT_NAMES,
    REDACT_WORDS,
    RESEARCH,
    Chats,
    Voice,
    Written,
)
from papergraft.flows.prompting.templates import load_prompts, slot_notes
from papergraft.gateway.gateway import Gateway
from papergraft.gateway.writer import Writer
from papergraft.harness.bundle import Bundle
from papergraft.project import Project
from papergraft.sandbox.hosts.embedder import embed
from papergraft.sandbox.hosts.stage import EMBED, In, Out, Stage, run_stage
from papergraft.sandbox.isolation.process import Services


def project_prompts(project: Project) -> dict[str, str]:
    folder = project.config.prompts
    return load_prompts(project.root / folder if folder else None)


def answering(writer: Writer) -> Callable[[Chats], list[Written]]:
    def answer(chats: Chats) -> list[Written]:
        for chat in chats.forget:
            writer.forget(chat)
        return [Written(**reply) for reply in writer.replies(chats.send)]

    return answer


class Research:
    def __init__(
        self,
        papers: PaperSource,
        gateway: Gateway,
        champion: Bundle,
        texts: Callable[[], Iterable[str]],
    ) -> None:
        """`texts` gives all the text of the user's traces, which must stay private."""
        self.project, self.papers, self.champion = papers.project, papers, champion
        self.slots = slot_notes(champion)
        self._gateway, self._texts = gateway, texts
        self._prompts = project_prompts(self.project)
        self.researcher = self.voice("research") if self.project.config.models.research else None

    @cached_property
    def private(self) -> PrivateText:
        return PrivateText(self._texts())

    def voice(self, role: Role) -> Voice:
        # At three characters a token, this leaves a third of the window for the reply.
        return Voice(prompts=self._prompts, chars=self._gateway.config(role).window * 2)

    def writer(self, role: Role) -> Writer:
        return Writer(self._gateway, self.project.ledger, role, self._gateway.config(role))

    def run(self, stage: Stage[In, Out], inputs: In, services: Services | None = None) -> Out:
        """Run a stage with its own services, and whichever of the common ones it lists."""
        common = (
            RESEARCH.answered_by(
                answering(self.writer("research")) if self.researcher else _no_model
            )
            | EMBED.answered_by(partial(embed, ledger=self.project.ledger))
            | FIND_PRIVATE.answered_by(lambda text: self.private.found(text))
            | REDACT_WORDS.answered_by(lambda text: self.private.redacted(text))
            | REDACT_NAMES.answered_by(lambda text: self.private.redacted(text, strict=False))
        )
        return run_stage(stage, inputs, {**common, **(services or {})}, (self.project.root,))


def _no_model(chats: Chats) -> list[Written]:
    raise InputError("No research model is set. Add [models.research] to papergraft.toml.")
