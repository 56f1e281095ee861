"""When the prompt is too long, spend the budget on what bears on the request."""

import re
from collections.abc import Sequence
from dataclasses import replace

from papergraft.harness import Card, Context, Message, Setup, Step, similarities

CARD = Card(
    name="query_budget",
    slot="context",
    origin="library",
    paper_id="2407.15504",
    paper_title="Fundamental Limits of Prompt Compression: A Rate-Distortion Framework for "
    "Black-Box Language Models",
    mechanism="When a conversation is too long for the model, keeps the passages of each message "
    "that bear most on the request. The instructions, the user's words and every call stay "
    "whole.",
    departures="Scores passages by letter n-grams, where the paper trains a token classifier.",
    addresses=("context_overflow", "step_limit"),
    settings={"share": 0.8, "recency": 0.35},
    revision=2,
)

PASSAGE = 80
GAP = " [...] "
# A passage ends between words, since half of an id would pass for another id.
_PASSAGES = re.compile(rf".{{1,{PASSAGE}}}(?:[\s,;]|$)|[^\s,;]+|.", re.S)


class Module:
    def __init__(self, setup: Setup[Context]) -> None:
        self.inner, self.settings = setup.inner, setup.settings

    def compose(self, step: Step) -> Sequence[Message]:
        prompt = list(self.inner.compose(step))
        tools = sum(len(t.description) + len(str(t.parameters)) for t in step.offer.tools)
        budget = int(step.profile.context_chars * self.settings["share"]) - tools
        if sum(map(_size, prompt)) <= budget:
            return prompt

        scores = similarities(step.task, [message.text for message in prompt])
        weights = {
            n: 0.05 + scores[n] + self.settings["recency"] * n / len(prompt)
            for n, message in enumerate(prompt)
            if not message.is_policy and message.role != "user" and message.text
        }
        free = budget - sum(map(_size, prompt)) + sum(len(prompt[n].text) for n in weights)

        # No message is dropped, or the model might do again what it has done.
        # Short ones go first, so what they cannot use passes to the long ones.
        total = sum(weights.values())
        for n in sorted(weights, key=lambda n: len(prompt[n].text) / weights[n]):
            text = _excerpt(prompt[n].text, step.task, int(free * weights[n] / total))
            free, total = free - len(text), total - weights[n]
            prompt[n] = replace(prompt[n], text=text)
        return prompt


def _size(message: Message) -> int:
    return len(message.text) + sum(len(str(call)) for call in message.calls)


def _excerpt(text: str, query: str, room: int) -> str:
    if len(text) <= max(room, PASSAGE):
        return text
    passages = _PASSAGES.findall(text)
    scores = similarities(query, passages)
    kept, room = set(), room - len(GAP)
    for n in sorted(range(len(passages)), key=lambda n: -scores[n]):
        if len(passages[n]) + len(GAP) <= room:
            kept.add(n)
            room -= len(passages[n]) + len(GAP)
    pieces = (p if n in kept else GAP * (n == 0 or n - 1 in kept) for n, p in enumerate(passages))
    return "".join(pieces)
