"""The host's side of the research and coding models, for sweeps and commands alike."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial

from papergraft.apis.inner import only
from papergraft.config import Role
from papergraft.errors import InputError
from papergraft.flows.papers.source import PaperSource
from papergraft.flows.prompting import listing
from papergraft.flows.prompting.privacy import PrivateText
from papergraft.flows.prompting.questions import (
    FIND_PRIVATE,
    REDACT,
    RESEARCH,
    Chats,
    Voice,
    Written,
)
from papergraft.flows.prompting.templates import load_prompts, slot_notes
from papergraft.flows.traces.trace import Trace
from papergraft.gateway.gateway import Gateway
from papergraft.gateway.writer import Writer
from papergraft.harness import Json
from papergraft.harness.bundle import MAIN_ROLE, Bundle
from papergraft.harness.stand_ins import Personal
from papergraft.helpers.people import People
from papergraft.project import Project
from papergraft.sandbox.episodes.transcripts import ROLE_KEY
from papergraft.sandbox.hosts.embedder import embed
from papergraft.sandbox.hosts.stage import EMBED, In, Out, Stage, run_stage
from papergraft.sandbox.isolation.process import Services

log = logging.getLogger(__name__)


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
        traces: Callable[[], Iterable[Trace]] = tuple,
    ) -> None:
        """`texts` gives all that must stay private, and `traces` those that will be shown."""
        self.project, self.papers, self.champion = papers.project, papers, champion
        self.slots = slot_notes(champion)
        self._gateway, self._texts, self._traces = gateway, texts, traces
        self._prompts = project_prompts(self.project)
        self.researcher = self.voice("research") if self.project.config.models.research else None

    @cached_property
    def private(self) -> PrivateText:
        return PrivateText(self._texts(), self.people)

    @cached_property
    def people(self) -> People:
        return People([_as_episode(trace) for trace in self._traces()], self._listed)

    def without_people(self, traces: Sequence[Trace], reader: str = "") -> list[Trace]:
        """The only form in which a trace is shown to a writer."""
        hidden = self.people.hidden([_as_episode(trace) for trace in traces], reader)
        return [_as_trace(episode, trace) for episode, trace in zip(hidden, traces, strict=True)]

    def _listed(self, texts: list[str]) -> Sequence[Sequence[Personal] | None]:
        if not self.researcher:
            return [None] * len(texts)
        lists = self.run(listing.STAGE, listing.Inputs(texts=texts, voice=self.researcher)).values
        if None in lists:
            log.warning(
                "The research model could not list the people in %d of %d texts. In those, every "
                "uncommon word was replaced.",
                lists.count(None),
                len(lists),
            )
        return lists

    def in_words(self, role: Role = MAIN_ROLE) -> str:
        """A model of the agent's, for a writer. A private model's name is left out."""
        model = self.project.config.agent_models[role]
        profile, named = model.profile(1), model.published
        parts = [
            f"a very small one, of {named.size} parameters" if named else "a frozen chat model",
            f"with a context of {model.window:,} tokens",
            {
                "native": "with native tool calls",
                "text": "whose calls are written as text",
                "code": "whose actions are blocks of Python, each a call with one `code` argument",
            }[profile.dialect],
            f"on a server that {'can' if profile.grammar else 'cannot'} constrain decoding",
        ]
        if limit := model.request.get("max_tokens") or model.request.get("max_completion_tokens"):
            parts.append(f"and every reply is cut off at {limit} tokens")
        return ", ".join(parts)

    def voice(self, role: Role) -> Voice:
        profiles = (model.profile(1) for model in self.project.config.agent_models.values())
        return Voice(
            prompts=self._prompts,
            # At three characters a token, this leaves a third of the window for the reply.
            chars=self._gateway.config(role).window * 2,
            probabilities=any(profile.probabilities for profile in profiles),
        )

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
            | REDACT.answered_by(lambda text: self.private.redacted(text))
        )
        return run_stage(stage, inputs, {**common, **(services or {})}, (self.project.root,))


def _as_episode(trace: Trace) -> Json:
    # An answer key that was made from the solution is made from it again, once that is hidden.
    notes = {
        "reason",
        "error",
        "unsent",
        *(("expected", "answer") if trace.solution is None else ()),
    }
    said = {"messages": trace.messages, "tools": trace.tools, "expected": trace.solution}
    return {**said, "notes": trace.model_dump(include=notes)}


def _as_trace(episode: Json, trace: Trace) -> Trace:
    tools = None if trace.tools is None else episode["tools"]
    pairs = zip(episode["messages"], trace.messages, strict=True)
    messages = [hidden | only(real, ROLE_KEY) for hidden, real in pairs]
    said = {"messages": messages, "tools": tools, "expected": [], "answer": ""}
    return trace.model_copy(update=said | episode["notes"]).answered_by(episode["expected"])


def _no_model(chats: Chats) -> list[Written]:
    raise InputError("No research model is set. Add [models.research] to papergraft.toml.")
