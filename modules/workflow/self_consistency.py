"""Sample the next action several times, and take the most common."""

import json
from collections import Counter

from papergraft.harness import Card, Proposal, Setup, Step, Workflow

CARD = Card(
    name="self_consistency",
    slot="workflow",
    origin="library",
    paper_id="2203.11171",
    paper_title="Self-Consistency Improves Chain of Thought Reasoning in Language Models",
    mechanism="Asks the model for an action several times, and takes the one that it gives most "
    "often.",
    departures="Votes on tool calls, not on final answers. Stops as soon as there is a majority, "
    "and a tie keeps the first proposal.",
    addresses=("wrong_tool", "invented_value"),
    settings={"votes": 3, "temperature": 0.7},
)


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner, self.settings = setup.inner, setup.settings

    def decide(self, step: Step) -> Proposal:
        first = self.inner.decide(step)
        if not first.calls:
            return first
        proposals, votes = {_ballot(first): first}, Counter([_ballot(first)])
        wanted = self.settings["votes"]
        while step.calls_left and votes.total() < wanted and max(votes.values()) <= wanted // 2:
            proposal = step.ask(temperature=self.settings["temperature"])
            proposals.setdefault(_ballot(proposal), proposal)
            votes[_ballot(proposal)] += 1
        return proposals[votes.most_common(1)[0][0]]


def _ballot(proposal: Proposal) -> str:
    return json.dumps([[call.name, call.arguments] for call in proposal.calls], sort_keys=True)
