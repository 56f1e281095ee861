"""The contract between Papergraft and the world that an agent acts in. Public."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from papergraft.harness import Call, Json, Message, Proposal, Tool
from papergraft.sandbox.environments.host_calls import ask_model

__all__ = [
    "Environment",
    "Mutable",
    "Mutation",
    "Opening",
    "Outcome",
    "Session",
    "Task",
    "ask_model",
]

Split = Literal["evolve", "search", "confirm", "test"]
# In the name of a tool that passes the task to a person.
HANDOFF = re.compile(r"(transfer|escalat|hand.?o).*(human|person|operator)", re.I)


@dataclass(frozen=True)
class Task:
    """One graded task. `data` is JSON for the environment alone, and may hold the answer. Only
    `data["expected"]` is shown, and only for evolve tasks: to the audit, and to a module's `fit`.

    Tasks that are variants of one another share a `group`. Groups are never split up, and the
    gate counts each as one piece of evidence. `split` overrides the choice made by hashing.

    Where `feasible` is False, the right ending is to abstain and mention any phrase of `blocker`.
    A mutant's `twin` is the id of the task that it was made from.
    """

    id: str
    data: Json = field(default_factory=dict)
    group: str | None = None
    split: Split | None = None
    feasible: bool | None = None
    blocker: tuple[str, ...] = ()
    twin: str = ""


@dataclass(frozen=True)
class Opening:
    """What the agent is first shown."""

    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    tool_instructions: str = ""  # For your own agent, which gets the tools and not the messages.


@dataclass(frozen=True)
class Outcome:
    """A reward from 0 to 1, where 1 is solved, and any named metrics.

    `turns` says whether each of the agent's messages was right, where that can be known. `reason`
    says why, for a person and for the audit.
    """

    reward: float
    metrics: Mapping[str, float] = field(default_factory=dict)
    turns: Sequence[bool] = ()
    reason: str = ""


@dataclass(frozen=True)
class Mutation:
    """A `change` that takes away something needed. Its `control` takes something that is not.

    A tool result shows one of the `blocker` phrases, and a right abstention mentions one. One that
    is composed of several kinds joins their names with a plus, as in `outage+json`.
    """

    kind: str
    change: Json
    control: Json
    blocker: tuple[str, ...]

    @property
    def kinds(self) -> list[str]:
        return self.kind.split("+")


class Session(Protocol):
    """One episode's world."""

    def opening(self) -> Opening:
        """The policy, the user's request and the tools."""

    def respond(self, message: Message) -> Sequence[Message]:
        """A result for each call in the agent's message, or the user's reply. None ends it."""

    def grade(self) -> Outcome:
        """Judge the episode, which may have been ended by the step limit."""


class Environment(Protocol):
    """Built with `[environment.settings]` as keyword arguments. One serves many episodes."""

    def tasks(self) -> Iterable[Task]:
        """Every task, the same each time."""

    def start(self, task: Task) -> Session:
        """A fresh world that shares nothing with earlier ones."""


class Mutable(Protocol):
    """What an environment may also have, so that infeasible twins can be made of its tasks."""

    def solution(self, task: Task) -> Sequence[Call]:
        """Calls that solve the task."""

    def mutations(self, task: Task) -> Iterable[Mutation]:
        """Changes that may make it impossible. Each is certified before it is used."""

    def mutate(self, task: Task, change: Json) -> tuple[Task, Json]:
        """The task with other `data`, and the change that would undo this one."""


def is_question(message: Message) -> bool:
    return message.role == "assistant" and Proposal(message.text, message.calls).kind == "question"
