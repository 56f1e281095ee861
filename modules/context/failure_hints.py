"""Replace failed turns with a short hint, so that the model has no mistake to imitate."""

from collections.abc import Sequence
from dataclasses import replace

from papergraft.harness import Call, Card, Context, Episode, Message, Setup, Step

CARD = Card(
    name="failure_hints",
    slot="context",
    origin="library",
    paper_id="2509.09677",
    paper_title="The Illusion of Diminishing Returns: Measuring Long Horizon Execution in LLMs",
    mechanism="Replaces each refused call and its error with a one-line hint, so that the model "
    "does not repeat it. If a corrector model is set, it writes the hint.",
    departures="The paper measures self-conditioning, and tests neither hints nor a corrector.",
    addresses=("self_conditioning", "repeated_call", "rejected_call", "invalid_arguments"),
    settings={"hint_chars": 240, "corrections": 4},
    revision=2,
    rebuilds=True,
)

_CORRECTING = (
    "An agent's call failed. In one sentence, tell it what to do next. Do not repeat its mistake."
)


class Module:
    def __init__(self, setup: Setup[Context]) -> None:
        self.inner, self.settings = setup.inner, setup.settings

    def compose(self, step: Step) -> Sequence[Message]:
        calls = {id(result): call for call, result in Episode("", step.messages, (), 0).exchanges}
        kept: list[Message] = []
        waiting: list[str] = []
        for place, message in enumerate([*step.messages, Message("end")]):
            # A hint must not come between a turn's other results.
            if waiting and message.role != "tool":
                kept.append(Message("user", "\n".join(waiting)))
                waiting = []
            if message.refused and id(message) in calls:
                waiting.append(f"Hint: {self._hint(step, calls[id(message)], place)}")
            else:
                kept.append(message)
        # The loop drops each call whose result is gone.
        return self.inner.compose(replace(step, messages=tuple(kept[:-1])))

    def _hint(self, step: Step, call: Call, place: int) -> str:
        error, written = step.messages[place].text.strip(), step.state.setdefault("hints", {})
        key = f"{place} {call.name}"
        fresh = not any(message.role == "assistant" for message in step.messages[place:])
        allowed = step.profile.corrector and len(written) < self.settings["corrections"]
        if key not in written and fresh and allowed and step.calls_left > 1:
            tools = "\n".join(f"{t.name}: {t.description} {t.properties}" for t in step.tools)
            case = f"Request: {step.task}\nCall: {call}\nResult: {error[:2000]}\nTools:\n{tools}"
            written[key] = step.consult([Message("system", _CORRECTING), Message("user", case)])
        hint = written.get(key, "").strip() or f"{call.name} did not work. {error}"
        return " ".join(hint.split())[: self.settings["hint_chars"]]
