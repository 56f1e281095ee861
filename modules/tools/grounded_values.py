"""Ask the model again about an argument that nothing in the conversation gave."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from papergraft.harness import (
    Call,
    Card,
    Json,
    Message,
    Offer,
    Proposal,
    Setup,
    Step,
    Tool,
    Tools,
    Training,
    call_problems,
    is_english,
    is_negated,
)

CARD = Card(
    name="grounded_values",
    slot="tools",
    origin="library",
    paper_id="2509.23417",
    paper_title="Retrieval-Constrained Decoding Reveals Underestimated Parametric Knowledge in "
    "Language Models",
    mechanism="Catches a call with a value that the conversation never gave. It shows the model "
    "the values that were given, or the look-up that would find one, and asks again.",
    departures="The paper lets the model decode only the candidates. Here they are a suggestion, "
    "since the right value may not be among them, and only the tools' schemas bind decoding.",
    addresses=("invented_value", "wrong_arguments", "invalid_arguments", "rejected_call"),
    settings={"min_examples": 2},
    revision=3,
)

_VALUE = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+(?: [A-Z][a-z]+)*|\w*\d\w*(?:[-.,]\w*\d\w*)*")
_SUBJECT = re.compile(r"^[A-Z][a-z]+(?='s | [a-z]+s )")  # A name may open a sentence too.
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
# With any of these, a right value may have been worked out, and not copied.
_DERIVED = re.compile(
    r"%|\b(zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|twenty|thirty"
    r"|forty|fifty|sixty|seventy|eighty|ninety|hundred|thousand|million|dozen|couple|half|quarter"
    r"|double|twice|percent|plus|minus|each|total|sum|today|tonight|tomorrow|yesterday|weekend|week"
    r"|month|decade|\w+day)\b",
    re.I,
)
_ASKING = "The request does not mention {values}. If that is a guess, send this instead:\n{calls}"


def _form(value: Any) -> str:
    """Digits keep their count and letters their case: "Ab-1234" has the form "Aa-9999"."""
    shape = re.sub(r"\d", "9", re.sub(r"[A-Z]", "A", re.sub(r"[a-z]+", "a", str(value))))
    return re.sub(r"Aa( Aa)+", "Aa", shape)


def _observed(messages: Sequence[Message]) -> str:
    """An error message repeats the bad value, which must not make it a good one."""
    return "\n".join(message.text for message in messages if not message.failed)


def _is_given(value: Any, observed: str) -> bool:
    """Whether the value may come from the text. In doubt, it does."""
    if isinstance(value, list):
        return not value or any(_is_given(item, observed) for item in value)
    if isinstance(value, dict | bool) or value is None:
        return True
    if not isinstance(value, str):
        numbers = _NUMBER.findall(f"{observed} {observed.replace(',', '')}")
        scales = (1, 60, 100, 1000, 0.01, 0.001)  # Cents, seconds, percentages and the like.
        return any(abs(float(n) * s - abs(value)) < 1e-9 for n in numbers for s in scales)
    words = re.findall(r"[^\W\d_]+|\d+", value.lower())
    stems = [word[:4] if word.isalpha() else word for word in words]
    return not words or any(stem in observed.lower() for stem in stems)


def _accepted(training: Training) -> Iterator[tuple[Call, Sequence[Message]]]:
    """The calls of solved episodes and of tools' examples, each with the messages before it."""
    examples = {t.name: t.examples for episode in training.episodes for t in episode.tools}
    solved = [episode.messages for episode in training.episodes if episode.solved]
    for messages in [*solved, *(example for each in examples.values() for example in each)]:
        for place, message in enumerate(messages):
            results = messages[place + 1 : place + 1 + len(message.calls)]
            if not any(result.failed for result in results):
                yield from ((call, messages[:place]) for call in message.calls)


def fit(training: Training) -> Json:
    """By parameter: whether the agent composes it, its forms, and the tools that find it."""
    values: dict[str, set[str]] = defaultdict(set)
    lookups: dict[str, set[str]] = defaultdict(set)
    composed = set()
    for call, before in _accepted(training):
        asked = _observed([message for message in before if message.role != "tool"])
        for name, value in call.arguments.items():
            values[name].add(str(value))
            if not _is_given(value, _observed(before)):
                composed.add(name)
            elif not _is_given(value, asked):
                lookups[name].update(each.name for message in before[-2:] for each in message.calls)
    least = training.settings["min_examples"]
    forms = {
        name: sorted({*map(_form, seen)}) for name, seen in values.items() if len(seen) >= least
    }
    found_by = {name: sorted(tools) for name, tools in lookups.items()}
    return {"composed": sorted(composed), "forms": forms, "lookups": found_by}


class Module:
    def __init__(self, setup: Setup[Tools]) -> None:
        self.inner, self.composed = setup.inner, setup.artifact["composed"]
        self.forms: dict[str, list[str]] = setup.artifact["forms"]
        self.lookups: dict[str, list[str]] = setup.artifact["lookups"]

    def offer(self, step: Step) -> Offer:
        offer = self.inner.offer(step)
        return replace(offer, constraint=offer.constraint or {})

    def act(self, step: Step) -> Proposal:
        proposal = self.inner.act(step)
        if not step.calls_left or step.has_attachments or not is_english(step.task):
            return proposal
        # After a "not", the one value that was given may be the one that is ruled out.
        if is_negated(step.task) or any(call_problems(c, step.tools) for c in proposal.calls):
            return proposal
        suggested = tuple(self._suggestion(call, step) for call in proposal.calls)
        if suggested == proposal.calls:
            return proposal
        doubted = ", ".join(name for call in proposal.calls for name in self._guessed(call, step))
        asking = _ASKING.format(values=f"that {doubted}", calls="\n".join(map(str, suggested)))
        draft = Message("assistant", "\n".join(map(str, proposal.calls)))
        second = step.ask([*step.prompt, draft, Message("user", asking)])
        if not second.calls and not second.text.strip():
            return proposal
        return self.inner.act(replace(step, proposal=second))

    def _guessed(self, call: Call, step: Step) -> list[str]:
        observed, schemas = _observed(step.messages), _tool(call.name, step).properties
        derived = _DERIVED.search(step.task) is not None
        return [
            name
            for name, value in call.arguments.items()
            if name not in self.composed
            and value != schemas.get(name, {}).get("default")
            and not (derived and re.search(r"\d", str(value)))
            and not _is_given(value, observed)
        ]

    def _suggestion(self, call: Call, step: Step) -> Call:
        tool, arguments = _tool(call.name, step), dict(call.arguments)
        for name in self._guessed(call, step):
            if name not in tool.required:
                del arguments[name]
            elif (value := self._candidate(name, tool, arguments, step)) is not None:
                arguments[name] = value
            elif lookup := self._lookup(name, arguments, step):
                return lookup
        return replace(call, arguments=arguments)

    def _candidate(self, name: str, tool: Tool, others: Json, step: Step) -> Any:
        """The only value that could be meant, if it also has a form that this parameter has had."""
        asked = max((n for n, m in enumerate(step.messages) if m.role == "user"), default=0)
        said = [message for message in step.messages[asked:] if message.role != "assistant"]
        taken = {str(value) for value in others.values()}
        found = {value for value in _VALUE.findall(_observed(said)) if value not in taken}
        found = found or set(_SUBJECT.findall(step.task)) - taken
        fitting = [value for value in found if _form(value) in self.forms.get(name, ())]
        if len(fitting) != 1 or "enum" in tool.properties.get(name, {}):
            return None
        numeric = tool.properties.get(name, {}).get("type") in ("integer", "number")
        return int(fitting[0]) if numeric and fitting[0].isdecimal() else fitting[0]

    def _lookup(self, name: str, others: Json, step: Step) -> Call | None:
        made = [call for message in step.messages for call in message.calls]
        for tool in (tool for tool in step.tools if tool.name in self.lookups.get(name, ())):
            values = {each: self._candidate(each, tool, others, step) for each in tool.required}
            call = Call(tool.name, values)
            if call not in made and not call_problems(call, step.tools):
                return call
        return None


def _tool(name: str, step: Step) -> Tool:
    return next(tool for tool in step.tools if tool.name == name)
