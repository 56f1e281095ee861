"""Keep the model's own mistakes out of its history, so that it does not imitate them."""

from collections.abc import Sequence
from dataclasses import replace

from papergraft.harness import Card, Context, Message, Setup, Step

CARD = Card(
    name="drop_failed_turns",
    slot="context",
    origin="library",
    paper_id="2509.09677",
    paper_title="The Illusion of Diminishing Returns: Measuring Long Horizon Execution in LLMs",
    mechanism="Hides earlier failed calls and their errors from the model, so that it does not "
    "repeat them. The latest failure stays, and so does any call that may have taken effect.",
    departures="The paper shows that a model repeats errors that it sees in its context, and "
    "tests a sliding window. Removing only the failed turns is our remedy, not the paper's.",
    addresses=("repeated_call", "rejected_call", "step_limit"),
    revision=2,
)


class Module:
    def __init__(self, setup: Setup[Context]) -> None:
        self.inner = setup.inner

    def compose(self, step: Step) -> Sequence[Message]:
        turns = [n for n, message in enumerate(step.messages) if message.role == "assistant"]
        latest = turns[-1] if turns else 0
        # The loop drops each call whose result is gone.
        kept = tuple(m for n, m in enumerate(step.messages) if n > latest or not m.refused)
        return self.inner.compose(replace(step, messages=kept))
