"""Start afresh from a summary, before the turn at which the agent is known to decay."""

from collections.abc import Sequence
from dataclasses import replace

from papergraft.harness import Card, Context, Episode, Message, Offer, Setup, Step

CARD = Card(
    name="summary_restart",
    slot="context",
    origin="library",
    paper_id="2509.09677",
    paper_title="The Illusion of Diminishing Returns: Measuring Long Horizon Execution in LLMs",
    mechanism="Before a conversation grows to the length at which this agent starts to err, has "
    "the model sum it up, and goes on from that summary.",
    departures="The paper measures the horizon, and does not test restarting.",
    addresses=("decay", "context_overflow", "self_conditioning"),
    settings={"horizon": 16, "summary_chars": 2000},
    revision=2,
    rebuilds=True,
)

_SUMMARIZE = (
    "Pause, and write notes from which you can go on without this history: what is done, what is "
    "left, and every value that you still need."
)


class Module:
    def __init__(self, setup: Setup[Context]) -> None:
        self.inner, self.settings = setup.inner, setup.settings
        self.every = max(2, self.settings["horizon"] * 3 // 4)

    def compose(self, step: Step) -> Sequence[Message]:
        if step.has_attachments or not step.allows_prose:
            return self.inner.compose(step)
        start = step.state.get("start", 0)
        turns = [n for n, m in enumerate(step.messages) if m.role == "assistant" and n >= start]
        if len(turns) > self.every and step.calls_left > 1:
            # The summary is written from the view that it replaces, so the prompt cache holds.
            prompt = self.inner.compose(replace(step, messages=self._view(step)))
            offer = Offer(step.offer.tools)
            summary = step.ask([*prompt, Message("user", _SUMMARIZE)], offer=offer).text.strip()
            # One that was cut short would lose what is left to do.
            if 0 < len(summary) <= self.settings["summary_chars"]:
                step.state.update(start=turns[-1], summary=summary)
        return self.inner.compose(replace(step, messages=self._view(step)))

    def _view(self, step: Step) -> tuple[Message, ...]:
        if not 0 < (start := step.state.get("start", 0)) < len(step.messages):
            return step.messages
        before = step.messages[:start]
        policy = [message for message in before if message.is_policy]
        requests = [message for message in before if message.role == "user"]
        # Where the agent acts, any turn of the user's may correct or forbid an action.
        later = requests[1:] if step.tools else requests[1:][-1:]
        notes = f"Your notes so far:\n{step.state['summary']}"
        exchanges = Episode("", before, (), 0).exchanges
        if sent := [str(call) for call, result in exchanges if not result.refused]:
            notes += "\nCalls already sent:\n" + "\n".join(sent)
        return (*policy, *requests[:1], Message("user", notes), *later, *step.messages[start:])
