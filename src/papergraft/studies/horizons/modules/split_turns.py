"""Give a turn's instructions to the model one at a time, and send only its last answer."""

import re
from dataclasses import replace

from papergraft.harness import (
    Card,
    Message,
    Proposal,
    Setup,
    Step,
    Workflow,
    is_english,
    is_negated,
)

CARD = Card(
    name="split_turns",
    slot="workflow",
    origin="library",
    paper_id="2509.09677",
    paper_title="The Illusion of Diminishing Returns: Measuring Long Horizon Execution in LLMs",
    mechanism="Keeps each call within the model's single-turn capacity: in a conversation without "
    "tools, a turn of several short sentences becomes several turns. The model answers each and "
    "carries the state itself, and its history stays in that form.",
    departures="The paper measures single-turn capacity, and does not test splitting a turn.",
    addresses=("decay", "incomplete"),
    settings={"max_parts": 4, "max_chars": 200},
    revision=2,
    rebuilds=True,
)

_BREAK = re.compile(r"(?<=[.!;])\s+")


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner, self.settings = setup.inner, setup.settings

    def decide(self, step: Step) -> Proposal:
        readable = step.allows_prose and not step.has_attachments and is_english(step.task)
        if step.tools or step.messages[-1].role != "user" or not readable or is_negated(step.task):
            return self.inner.decide(step)
        between = step.state.setdefault("answers", {})  # For each turn, all answers but the last.
        view: list[Message] = []
        for place, message in enumerate(step.messages[:-1]):
            answers = between.get(str(place), [])
            parts = self._parts(message) if answers else [message]
            for part, answer in zip(parts, answers, strict=False):
                view += [part, Message("assistant", answer)]
            view.append(parts[-1])
        *first, last = self._parts(step.messages[-1])
        if len(first) >= step.calls_left:
            first, last = [], step.messages[-1]
        for part in first:
            # The modules beneath may ask more than once, and the last part needs a call too.
            if step.calls_left < 2:
                return self.inner.decide(step)
            answer = self.inner.decide(step.focus([*view, part])).text
            if is_negated(answer) and step.calls_left:
                return self.inner.decide(step)  # A refusal must not be lost with its part.
            view += [part, Message("assistant", answer)]
        if first:
            between[str(len(step.messages) - 1)] = [m.text for m in view[1 - 2 * len(first) :: 2]]
        return self.inner.decide(step.focus([*view, last]))

    def _parts(self, message: Message) -> list[Message]:
        parts = _BREAK.split(message.text.strip())
        short = all(len(part) <= self.settings["max_chars"] for part in parts)
        if short and 1 < len(parts) <= self.settings["max_parts"]:
            return [replace(message, text=part) for part in parts]
        return [message]
