"""One episode as the audit sees it, whether we ran it or read it from a log."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from papergraft.config import Record
from papergraft.harness import Episode, Json, Message, expected_reply
from papergraft.harness.bundle import MAIN_ROLE
from papergraft.harness.people import as_text
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.episodes.transcripts import ROLE_KEY, role_of

Status = Literal["solved", "failed", "crashed", "unscored"]


class Trace(Record):
    messages: list[Json]
    tools: list[Json] | None = None  # Many logs do not record them.
    reward: float | None
    crashed: bool = False
    error: str = ""
    reason: str = ""  # The grader's.
    out_of_steps: bool = False
    metrics: dict[str, float] = {}
    turns: list[bool] = []  # Whether each of the agent's messages was right, if that is known.
    expected: list[Json] = []  # Calls from the log's answer key, each a `name` and `arguments`.
    answer: str = ""  # The expected reply, in a task with no tools.
    solution: Any = None  # The task's expected answer, as its author wrote it.
    unsent: list[str] = []  # The model's replies to the modules, within one step.

    @classmethod
    def of(cls, result: Result, transcript: Json) -> "Trace":
        fields = {"reward", "error", "reason", "out_of_steps", "metrics", "turns"}
        ending = {**result.model_dump(include=fields), "crashed": result.status == "crashed"}
        return cls(**transcript, **ending)

    @property
    def status(self) -> Status:
        if self.reward is None:
            return "unscored"
        return "crashed" if self.crashed else "solved" if self.reward >= 1 else "failed"

    @property
    def has_roles(self) -> bool:
        return any(ROLE_KEY in message for message in self.messages)

    def role_at(self, step: int) -> str:
        return role_of(self.messages[step]) if self.messages else MAIN_ROLE

    def episode(self) -> Episode:
        data = {"messages": self.messages, "tools": self.tools or [], "reward": self.reward or 0}
        return Episode.from_json({"task": "", **data})

    def answered_by(self, expected: Any) -> "Trace":
        """With its task's expected answer as the answer key."""
        if expected is None:
            return self
        reply = expected_reply(replace(self.episode(), expected=expected))
        if reply is None:
            return self.model_copy(update={"solution": expected})
        calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls]
        key = {"expected": calls, "answer": reply.text, "solution": expected}
        return self.model_copy(update=key)


def excerpt(trace: Trace, telling: Sequence[int], chars: int) -> str:
    """The trace as numbered steps, without its policy.

    A long one keeps its request, its ending, and the `telling` steps with their neighbours, before
    anything else.
    """
    messages = dict(enumerate(trace.episode().messages))
    steps = [n for n, message in messages.items() if not message.is_policy]
    asked = [n for n in steps if messages[n].role == "user"]
    around = [n + shift for n in telling for shift in (0, 1, -1)]
    order = [*asked[:1], *steps[:-4:-1], *around, *asked, *reversed(steps)]
    kept: dict[int, str] = {}
    has_roles = trace.has_roles
    left, all_fit = chars, sum(len(_spoken(messages[n])) + 8 for n in steps) <= chars
    for n in (n for n in dict.fromkeys(order) if n in messages and n in steps):
        room = chars // (5 if n in asked[:1] else 16 if messages[n].role == "tool" else 12)
        room = chars if all_fit else max(room, chars // (len(steps) + 1))
        role = f"({trace.role_at(n)}) " if has_roles else ""
        if len(line := f"[{n}] {role}{shortened(_spoken(messages[n]), room)}") <= left:
            kept[n], left = line, left - len(line)
    lines: list[str] = []
    for place, n in enumerate(steps):
        if n in kept or not place or steps[place - 1] in kept:
            lines.append(kept.get(n, "[steps left out]"))
    if trace.unsent:
        said = " | ".join(shortened(reply, chars // 8) for reply in trace.unsent)
        lines.append(f"Within one step, the model's replies to the harness were: {said}")
    if trace.out_of_steps:
        lines.append("The episode ran out of steps or time.")
    if trace.error:
        lines.append(f"The episode ended with an error: {shortened(trace.error, 300)}")
    if trace.reason:
        lines.append(f"The grader said: {shortened(trace.reason, chars // 10)}")
    if trace.expected:
        calls = "; ".join(f"{call['name']}({call['arguments']})" for call in trace.expected)
        lines.append(f"The grader expected these calls: {shortened(calls, chars // 6)}")
    if trace.answer:
        lines.append(f"The expected answer was: {shortened(trace.answer, chars // 6)}")
    if trace.solution is not None and not (trace.expected or trace.answer):
        written = "no call" if trace.solution == [] else as_text(trace.solution)
        lines.append(f"The task expects: {shortened(written, chars // 6)}")
    return "\n".join(lines)


def shortened(text: str, chars: int) -> str:
    """Both ends of a long text, since errors and conclusions come last."""
    if len(text) <= chars:
        return text
    return f"{text[: chars * 2 // 3]} [cut] {text[-(chars // 3) :]}"


def _spoken(message: Message) -> str:
    return " ".join(filter(None, [f"{message.role}:", message.text, *map(str, message.calls)]))
