"""Show only the latest turns, and carry forward the state that older ones held."""

from collections.abc import Sequence
from dataclasses import replace

from papergraft.harness import Card, Context, Episode, Message, Setup, Step

CARD = Card(
    name="recent_window",
    slot="context",
    origin="library",
    paper_id="2509.09677",
    paper_title="The Illusion of Diminishing Returns: Measuring Long Horizon Execution in LLMs",
    mechanism="In a long conversation, shows the model only the opening and the latest turns, "
    "with a note of every earlier call and each tool's latest result.",
    departures="The paper's window relies on the last answer to hold all state. Carrying tools' "
    "results is ours, and so is moving the window in jumps, which spares the prompt cache.",
    addresses=("decay", "self_conditioning", "context_overflow"),
    settings={"horizon": 16, "max_turns": 8, "carried_chars": 2000},
    revision=2,
    rebuilds=True,
)


class Module:
    def __init__(self, setup: Setup[Context]) -> None:
        self.inner, self.settings = setup.inner, setup.settings
        self.most = max(2, min(self.settings["max_turns"], self.settings["horizon"] // 2))

    def compose(self, step: Step) -> Sequence[Message]:
        # What the first step was shown is the opening: policy, examples and request.
        messages = step.messages
        asked = next((n + 1 for n, m in enumerate(messages) if m.role == "user"), 0)
        fresh = not any(message.role == "tool" for message in messages)
        opening = step.state.setdefault("opening", len(messages) if fresh else asked)
        turns = [n for n in range(opening, len(messages)) if messages[n].role == "assistant"]
        if len(turns) <= self.most or step.has_attachments:
            return self.inner.compose(step)
        jump = self.most // 2
        start = turns[(len(turns) - self.most + jump - 1) // jump * jump]
        if messages[start - 1].role == "user" and start - 1 > turns[0]:
            # The opening's own reply stays, so that turns still alternate.
            opening, start = opening + (not messages[turns[0]].calls), start - 1
        dropped, recent = messages[opening:start], messages[start:]
        kept = (*messages[:opening], *self._carried(dropped, recent, bool(step.tools)), *recent)
        return self.inner.compose(replace(step, messages=kept))

    def _carried(
        self, dropped: Sequence[Message], recent: Sequence[Message], acts: bool
    ) -> list[Message]:
        exchanges = [e for e in Episode("", tuple(dropped), (), 0).exchanges if not e[1].refused]
        latest = {call.name: result for call, result in exchanges}
        room = self.settings["carried_chars"] // max(1, len(latest))
        lines = [
            f"{call} gave: {_shortened(result.text, room)}"
            if latest[call.name] is result
            else f"{call} was sent."
            for call, result in exchanges
        ]
        policy = [message for message in dropped if message.is_policy]
        asked = [message for message in dropped if message.role == "user"]
        # Where the agent acts, any turn of the user's may correct or forbid an action.
        if not acts:
            asked = [] if any(message.role == "user" for message in recent) else asked[-1:]
        sent = [Message("user", "\n".join(["From earlier turns:", *lines]))] if lines else []
        return [*policy, *asked, *sent]


def _shortened(text: str, room: int) -> str:
    """It ends between words, since half of an id would pass for another id."""
    return text if len(text) <= room else f"{text[:room].rpartition(' ')[0]} [...]"
