"""Replace old tool results with a placeholder, and keep the actions that led to them."""

from collections.abc import Sequence
from dataclasses import replace

from papergraft.harness import Card, Context, Message, Setup, Step

CARD = Card(
    name="mask_observations",
    slot="context",
    origin="library",
    paper_id="2508.21433",
    paper_title="The Complexity Trap: Simple Observation Masking Is as Efficient as LLM "
    "Summarization for Agent Context Management",
    mechanism="Shortens the prompt by replacing older tool results with one line each. The "
    "agent's own words and calls stay.",
    departures="Short results stay, and masking advances several results at a time, so that the "
    "prompt cache is broken less often.",
    addresses=("decay", "context_overflow", "step_limit"),
    settings={"keep": 10, "every": 5, "min_chars": 200},
    revision=2,
)


class Module:
    def __init__(self, setup: Setup[Context]) -> None:
        self.inner, self.settings = setup.inner, setup.settings

    def compose(self, step: Step) -> Sequence[Message]:
        results = [n for n, message in enumerate(step.messages) if message.role == "tool"]
        latest = max((n for n, m in enumerate(step.messages) if m.role == "assistant"), default=0)
        over, every = max(0, len(results) - self.settings["keep"]), max(1, self.settings["every"])
        # However many results came at once, the model reads each of them once.
        old = {n for n in results[: over // every * every] if n < latest}
        messages = tuple(
            replace(message, text=f"[An old result of {len(message.text)} characters is omitted.]")
            if n in old and len(message.text) >= self.settings["min_chars"]
            else message
            for n, message in enumerate(step.messages)
        )
        return self.inner.compose(replace(step, messages=messages))
