"""A short conversation with tools, through a harness, to see what the real provider refuses."""

from contextlib import closing
from dataclasses import dataclass, field

from papergraft.apis import APIS
from papergraft.apis.inner import RequestRefused
from papergraft.config import Role
from papergraft.gateway.connection import Delivery
from papergraft.gateway.gateway import Gateway
from papergraft.harness import Json, Message, Tool
from papergraft.harness.bundle import MAIN_ROLE, Bundle
from papergraft.project import Project
from papergraft.sandbox.episodes.answering import Answering
from papergraft.sandbox.episodes.conversations import Place, States
from papergraft.sandbox.episodes.loading import Loader
from papergraft.sandbox.episodes.traffic import Traffic
from papergraft.sandbox.hosts.harness import routed

MOST_STEPS = 5
_LINE = {"type": "object", "properties": {"line": {"type": "string"}}, "required": ["line"]}
_TOOLS = [Tool("ping", "Check a line.", _LINE).to_json()]
_POLICY = "You check lines with the ping tool, and answer in a few words."
_QUESTIONS = ("Ping the line north.", "Thanks. Now ping the line south.")


@dataclass
class ProviderTry:
    """One conversation, answered as the proxy would. Its calls count as spend."""

    project: Project
    gateway: Gateway
    bundle: Bundle
    streams: bool
    problems: list[str] = field(default_factory=list)  # Refusals, and the modules' own faults.
    results: int = 0  # Of tools, that the provider took.
    has_streamed: bool = False
    is_held: bool = False
    lost_thinking: bool = False

    def play(self) -> None:
        """Raises OutageError if the provider is down."""
        history, questions = [Message("system", _POLICY).to_json()], list(_QUESTIONS)
        with closing(Loader(self.project)) as loader, closing(States()) as states:
            for number in range(1, MOST_STEPS + 1):
                if history[-1]["role"] != "tool":
                    if not questions:
                        return
                    history.append(Message("user", questions.pop(0)).to_json())
                if not (reply := self._step(number, history, loader, states)):
                    return
                self.results += history[-1]["role"] == "tool"
                calls = Message.from_json(reply).calls
                history += [reply, *(Message("tool", "Up.", call_id=c.id).to_json() for c in calls)]

    def _step(
        self, number: int, history: list[Json], loader: Loader, states: States
    ) -> Json | None:
        """Returns the reply, or None if even the baseline's request was refused."""
        models = self.project.config.models
        body = {"model": models.task.name, "messages": [*history], "tools": _TOOLS}
        model = routed(
            lambda request: self._ask("task", request, Delivery()),
            lambda request: self._ask("corrector", request, Delivery()),
            models.corrector,
        )
        asked = Traffic({MAIN_ROLE: models.task}).read(APIS["chat"], body, {})
        answering = Answering(
            asked, self.bundle.of_role(MAIN_ROLE), model, self._count, place=Place("", history)
        )
        answering.live_model = self._ask_live if self.streams else None
        where = f"Step {number}, {'streamed' if self.streams else 'not streamed'}"
        try:
            reply: Json = answering.answer(loader, states)["choices"][0]["message"]
        except RequestRefused as refusal:
            self.problems.append(f"{where}: the provider refused it, with no module: {refusal}")
            return None
        if isinstance(answering.fault, RequestRefused):
            self.problems.append(
                f"{where}: the provider refused the modules' request: {answering.fault}"
            )
        elif answering.fault:
            self.problems.append(f"{where}: the modules failed, as {answering.fault}")
        return reply

    def _count(self, counter: str) -> None:
        self.is_held |= counter == "held_streams"

    def _ask_live(self, request: Json) -> Json:
        is_chat = self.project.config.models.task.api == "chat"
        delivery = Delivery(
            listen=lambda *_: None, stream_options=is_chat and {"include_usage": True}
        )
        return self._ask("task", request, delivery)

    def _ask(self, role: Role, request: Json, delivery: Delivery) -> Json:
        reply = self.gateway.uncached(role, request, delivery=delivery)
        self.has_streamed |= delivery.heard
        self.lost_thinking |= reply.lost_thinking
        return reply.response
