"""The five slots, the values that pass between them, and the error for a broken contract."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Literal, Protocol, TypeVar

from papergraft.harness.abstention import Abstention
from papergraft.harness.messages import Call, Json, Message, Tool
from papergraft.harness.terms import Terms

Slot = Literal["tools", "memory", "skills", "context", "workflow"]
SLOTS: tuple[Slot, ...] = ("tools", "memory", "skills", "context", "workflow")
Kind = Literal["action", "answer", "question", "abstention"]
Inner = TypeVar("Inner")
CORRECTOR = "papergraft-corrector"
# The mark must end a sentence, which those in a web address or an XML header do not.
_ASKING = re.compile(r"\?(?![\w>])|\N{FULLWIDTH QUESTION MARK}")


@dataclass(frozen=True)
class Profile:
    """What the model can take, and what one step may spend."""

    dialect: Literal["native", "text", "code"] = "native"
    grammar: bool = False  # The server accepts llama.cpp's `grammar` field.
    context_chars: int = 400_000
    max_calls: int = 6
    corrector: bool = False  # A stronger model answers requests for the model CORRECTOR.
    probabilities: bool = False  # The server takes `logprobs`.


@dataclass(frozen=True)
class Offer:
    """The tools that the model sees, and how its decoding is constrained.

    With `constraint` None, decoding is free. Otherwise only prose and well-formed calls to the
    offered tools can be decoded, and an entry narrows that tool's parameter schema. Where there are
    no tools, `answers` lists all that the model may reply, on a server that takes a grammar.
    """

    tools: tuple[Tool, ...] = ()
    constraint: Mapping[str, Json] | None = None
    answers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Evidence:
    """Recalled experience: a note, a past conversation to show as an example, or both."""

    text: str = ""
    turns: tuple[Message, ...] = ()
    score: float = 0.0
    source: str = ""


@dataclass(frozen=True)
class Skill:
    """A reusable procedure that suits the request."""

    name: str
    text: str
    score: float = 0.0


@dataclass(frozen=True)
class Proposal:
    """The next assistant message. `intent` labels one without calls; no grader reads it."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    intent: Literal["answer", "question", "abstention"] = "answer"
    _source: Json | None = field(default=None, compare=False, repr=False)
    # Each token that the model wrote, and how likely it was. See `Step.wants_probabilities`.
    tokens: tuple[tuple[str, float], ...] = field(default=(), compare=False, repr=False)

    @property
    def kind(self) -> Kind:
        if self.calls:
            return "action"
        if Abstention.read(self.text):
            return "abstention"
        asks = self.intent == "answer" and _ASKING.search(self.text)
        return "question" if asks else self.intent

    @property
    def message(self) -> Message:
        return Message("assistant", self.text, self.calls, _source=self._source)


class _Loop(Protocol):
    states: dict[str, Json]
    calls_left: int
    terms: Terms
    written: list[Call]
    changes: Any  # Where modules' changes are noted, if they are.
    acting: Any  # Where it is noted which modules act.

    def ask(
        self, messages: Sequence[Message], offer: Offer, sampling: Json, wants_probabilities: bool
    ) -> Proposal: ...
    def consult(self, messages: Sequence[Message]) -> str: ...
    def prepare(self, step: "Step") -> "Step": ...


@dataclass(frozen=True)
class Step:
    """All that a module knows. Each slot's result is filled in for the slots after it."""

    request: Json  # The caller's whole request, unknown fields included.
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...]
    profile: Profile
    _loop: _Loop = field(repr=False)
    state: Json = field(default_factory=dict)  # This module's own; change it in place.
    offer: Offer = field(default_factory=Offer)
    evidence: tuple[Evidence, ...] = ()
    skills: tuple[Skill, ...] = ()
    prompt: tuple[Message, ...] = ()
    proposal: Proposal = field(default_factory=Proposal)
    wants_probabilities: bool = False  # Replies then have `tokens`, if the server gives them.

    @property
    def task(self) -> str:
        """The latest thing that the user said."""
        return next((m.text for m in reversed(self.messages) if m.role == "user"), "")

    @property
    def calls_left(self) -> int:
        """How many more times this step may call the model."""
        return self._loop.calls_left

    @property
    def allows_prose(self) -> bool:
        """False where the caller demands a call or JSON, so that the model cannot answer freely."""
        return self._loop.terms.allows_prose

    @property
    def has_attachments(self) -> bool:
        """Whether the conversation holds a picture or a file, which no module can read."""
        return any(message.attachments for message in self.messages)

    def ask(
        self,
        messages: Sequence[Message] | None = None,
        *,
        offer: Offer | None = None,
        temperature: float | None = None,
    ) -> Proposal:
        """Call the model, by default with this step's prompt and offer."""
        return self._loop.ask(
            self.prompt if messages is None else messages,
            offer or self.offer,
            {} if temperature is None else {"temperature": temperature},
            self.wants_probabilities,
        )

    def consult(self, messages: Sequence[Message]) -> str:
        """Ask the corrector model, if `profile.corrector`. It counts as one of the step's calls."""
        return self._loop.consult(messages)

    def focus(self, messages: Sequence[Message]) -> "Step":
        """For workflows: this step, with the four earlier slots run on another conversation."""
        fresh = Step(
            self.request, tuple(messages), self.tools, self.profile, self._loop, self.state
        )
        return replace(self._loop.prepare(fresh), wants_probabilities=self.wants_probabilities)


class Tools(Protocol):
    def offer(self, step: Step) -> Offer:
        """Choose the tools to show, and any constraint on decoding."""

    def act(self, step: Step) -> Proposal:
        """Validate or repair `step.proposal`, and resolve calls to this module's own tools."""


class Memory(Protocol):
    def recall(self, step: Step) -> Sequence[Evidence]:
        """Experience that bears on this step, the most relevant last."""


class Skills(Protocol):
    def match(self, step: Step) -> Sequence[Skill]:
        """Procedures that suit this step."""


class Context(Protocol):
    def compose(self, step: Step) -> Sequence[Message]:
        """The model's input, within `step.profile.context_chars`."""


class Workflow(Protocol):
    def decide(self, step: Step) -> Proposal:
        """Call the model, once or more, and propose the next message."""


@dataclass(frozen=True)
class Setup(Generic[Inner]):
    """What a module is built from. `inner` is the entry beneath it, to wrap or ignore."""

    inner: Inner
    settings: Json
    artifact: Any = None


@dataclass(frozen=True)
class Episode:
    """A finished run on one evolve task. `task` is an opaque id, and `expected` its answer."""

    task: str
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...]
    reward: float
    metrics: Mapping[str, float] = field(default_factory=dict)
    expected: Any = None
    is_anonymous: bool = False  # Whether stand-ins have taken the place of its people.

    @classmethod
    def from_json(cls, data: Json) -> "Episode":
        messages = tuple(map(Message.from_json, data["messages"]))
        tools = tuple(map(Tool.from_json, data["tools"]))
        known = {
            name: data[name] for name in ("metrics", "expected", "is_anonymous") if name in data
        }
        return cls(data["task"], messages, tools, data["reward"], **known)

    @property
    def solved(self) -> bool:
        return self.reward >= 1

    @property
    def request(self) -> str:
        """The first thing that the user said."""
        return next((m.text for m in self.messages if m.role == "user"), "")

    @property
    def exchanges(self) -> list[tuple[Call, Message]]:
        """Each call with its result, in order."""
        waiting: dict[str, Call] = {}
        pairs = []
        for message in self.messages:
            waiting.update((call.id, call) for call in message.calls)
            if message.role == "tool" and message.call_id in waiting:
                pairs.append((waiting.pop(message.call_id), message))
        return pairs


Branch = tuple[Episode, int, Message | None]


@dataclass(frozen=True)
class Training:
    """What a module's `fit` is given. The services are budgeted; going over ends the fit.

    `fork` plays each branch: an episode's first so many messages, then this message of the agent's
    if there is one, and then the harness, with this module in it but given no artifact.

    `probabilities` asks the model again for each episode's first reply, and gives the probability
    of each of its tokens. There are none if the model gives none, or now replies otherwise.
    """

    episodes: tuple[Episode, ...]
    settings: Json
    rollout: Callable[[str], Episode]  # Runs the harness again on one episode's task.
    embed: Callable[[Sequence[str]], list[list[float]]]
    fork: Callable[[Sequence[Branch]], list[Episode]] = lambda _: []
    ask: Callable[[Sequence[Message]], str] = lambda _: ""  # The task model, with no tools.
    forks_left: int = 0  # At the start. Each allows one `ask` too.
    probabilities: Callable[[Sequence[Episode]], list[list[float]]] = lambda each: [[]] * len(each)


class HarnessError(Exception):
    """A harness folder is malformed, or a module broke its contract or a rule of the loop."""
