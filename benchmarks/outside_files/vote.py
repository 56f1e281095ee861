"""The simplest rival on word problems: the most common final number among five replies."""

import re
from collections import Counter

from papergraft.harness import Card

CARD = Card(
    name="vote",
    slot="workflow",
    origin="files",
    mechanism="Samples four more replies, and sends one with the most common last number.",
)
VOTES, TEMPERATURE = 5, 0.7


def last_number(reply):
    numbers = re.findall(r"-?\d[\d,]*(?:\.\d+)?", reply.text)
    return float(numbers[-1].replace(",", "")) if numbers else None


class Module:
    def __init__(self, setup):
        self.inner = setup.inner

    def decide(self, step):
        replies = [self.inner.decide(step)]
        votes = Counter(map(last_number, replies))
        while len(replies) < VOTES and max(votes.values()) <= VOTES // 2:
            replies.append(step.ask(temperature=TEMPERATURE))
            votes[last_number(replies[-1])] += 1
        # A tie keeps the earliest, and the first reply is the plain agent's.
        return max(replies, key=lambda reply: votes[last_number(reply)])
