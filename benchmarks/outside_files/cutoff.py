"""The simplest rival of a module that reads probabilities: one cut-off, and nothing else."""

from dataclasses import replace

from papergraft.harness import Abstention, Card, Proposal

CARD = Card(
    name="cutoff",
    slot="workflow",
    origin="files",
    mechanism="Withholds a call whose first token was less likely than a cut-off.",
    settings={"least": 0},
)


class Module:
    def __init__(self, setup):
        self.inner, self.least = setup.inner, setup.settings["least"]

    def decide(self, step):
        draft = self.inner.decide(replace(step, wants_probabilities=True))
        if draft.calls and draft.tokens[0][1] < self.least:
            return Proposal(str(Abstention("No tool seems to fit.")))
        return draft
