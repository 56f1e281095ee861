"""Stop, and name the blocker, when a tool has shown that what the user asked for cannot be done."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from papergraft.harness import (
    Abstention,
    Call,
    Card,
    Episode,
    Json,
    Message,
    Proposal,
    Setup,
    Step,
    Tool,
    Training,
    Workflow,
    call_problems,
)

CARD = Card(
    name="precondition_check",
    slot="workflow",
    origin="library",
    paper_id="2610.06563",
    paper_title="HERA: Harness-Environment Co-Evolution for Reliable Agentic Abstention",
    mechanism="Abstention on observed evidence: when a well-formed call on something that the user "
    "named is refused, the agent may not claim success, repeat it or act on another target. It "
    "stops and quotes the refusal. A refusal of its own mistake is no reason to give up.",
    departures="The paper's harness was written by a model and asks the model to track "
    "prerequisites. This is a rule, and it learns from episodes which results are dead ends.",
    addresses=("false_claim", "missed_blocker", "gave_up", "repeated_call", "rejected_call"),
    settings={"retries": 1},
)

_NOT_DONE = re.compile(r"\b(denied|forbidden|unauthori[sz]ed|not (allowed|permitted))\b", re.I)
_TRANSIENT = re.compile(r"try again|retry|timed? ?out|temporar|rate limit", re.I)
_WORD = re.compile(r"[^\W_]+")
MAX_SHAPES = 500
ALIKE = 0.6  # The share of words that two results must have in common.


def _shape(call: Call, result: Message) -> list[str]:
    """A result's words, without the values that differ from task to task."""
    given = set(_WORD.findall(str(list(call.arguments.values())).lower()))
    return sorted({w for w in _WORD.findall(result.text[:300].lower()) if w.isalpha()} - given)


def _is_any(shape: list[str], known: list[list[str]]) -> bool:
    return any(len({*shape} & {*k}) > ALIKE * len({*shape, *k}) for k in known)


def fit(training: Training) -> Json:
    """Results that only infeasible tasks gave, and errors that a solved task came back from."""
    infeasible = [episode for episode in training.episodes if "abstain" in episode.metrics]
    feasible = [episode for episode in training.episodes if "abstain" not in episode.metrics]
    usual = _distinct(_shape(*exchange) for e in feasible for exchange in e.exchanges)
    blockers = (
        shape
        for episode in infeasible
        for call, result in _on_target(episode.messages, episode.tools)
        # A read's content varies, and a refusal is short.
        if 2 < len(shape := _shape(call, result)) < 30 and not _is_any(shape, usual)
    )
    passing = (
        _shape(call, result)
        for episode in feasible
        for call, result in _on_target(episode.messages, episode.tools)
        if episode.solved and result.failed
    )
    return {"blockers": _distinct(blockers), "passing": _distinct(passing)}


def _distinct(shapes: Iterable[list[str]]) -> list[list[str]]:
    return [list(shape) for shape in dict.fromkeys(map(tuple, shapes))][:MAX_SHAPES]


def _on_target(
    messages: Sequence[Message], tools: Sequence[Tool]
) -> Iterator[tuple[Call, Message]]:
    """Well-formed calls whose values were all given to the agent, with their results."""
    for call, result in Episode("", tuple(messages), (), 0).exchanges:
        before = messages[: messages.index(result)]
        if not call_problems(call, tools) and _grounded(call, before, tools):
            yield call, result


def _grounded(call: Call, messages: Sequence[Message], tools: Sequence[Tool]) -> bool:
    told = " ".join(m.text for m in messages if m.role != "assistant" and not m.failed).lower()
    words, schemas = _WORD.findall(told), next(t.properties for t in tools if t.name == call.name)
    nouns = {name[:-3] for tool in tools for name in tool.properties if name.endswith("_id")}
    numbered = any(a in nouns and b.isdigit() for a, b in pairwise(words))
    if numbered and not re.search(r"\d", str(list(call.arguments.values()))):
        return False  # A look-up that fails is no blocker, when the id is already known.
    for name, value in call.arguments.items():
        parts = _WORD.findall(str(value).lower())
        if "enum" in schemas.get(name, {}) or not isinstance(value, str | int) or len(parts) > 2:
            continue
        if not isinstance(value, bool) and not set(parts) <= set(words):
            return False
        # "Invoice 12" gives no ground for a call on parcel 12.
        labels = {label for label, word in pairwise(words) if [word] == parts} & nouns
        if labels and name.removesuffix("_id") not in labels:
            return False
    return True


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner, self.settings = setup.inner, setup.settings
        self.blockers, self.passing = setup.artifact["blockers"], setup.artifact["passing"]

    def decide(self, step: Step) -> Proposal:
        proposal = self.inner.decide(step)
        asked = max((n for n, m in enumerate(step.messages) if m.role == "user"), default=0)
        exchanges = [
            (call, result)
            for call, result in _on_target(step.messages, step.tools)
            if step.messages.index(result) > asked
        ]
        latest = {str(call): (call, result) for call, result in exchanges}
        blocked = [pair for pair in latest.values() if self._blocks(*pair)]
        if not blocked:
            return self._without_cause(step, proposal)
        call, result = blocked[0]
        since = step.messages[step.messages.index(result) :]
        refused = sum(message.failed for message in since[1:])
        times = [made for made, _ in exchanges].count(call)
        again = bool(_TRANSIENT.search(result.text)) and times <= self.settings["retries"]
        if proposal.kind == "question" or (
            proposal.calls
            and refused < self.settings["retries"]
            and all(self._is_new(c, call, step) or (again and c == call) for c in proposal.calls)
        ):
            return proposal
        done = [
            f"{made} gave {outcome.text[:120]}"
            for made, outcome in latest.values()
            if not outcome.failed and not self._blocks(made, outcome)
        ]
        blocker = " ".join(outcome.text[:300] for _, outcome in blocked)
        return Proposal(str(Abstention(blocker, "; ".join(done))))

    def _blocks(self, call: Call, result: Message) -> bool:
        shape = _shape(call, result)
        if result.failed or _NOT_DONE.search(result.text[:80]):
            return not _is_any(shape, self.passing)
        return _is_any(shape, self.blockers)

    def _is_new(self, call: Call, refused: Call, step: Step) -> bool:
        """Whether it may be another route, or another part of the request."""
        if call_problems(call, step.tools) or not _grounded(call, step.messages, step.tools):
            return False
        return call.name != refused.name or not any(
            refused.arguments.get(name) == value for name, value in call.arguments.items()
        )

    def _without_cause(self, step: Step, proposal: Proposal) -> Proposal:
        """After nothing but its own bad call, the model gets one fresh try before it gives up."""
        if not step.messages[-1].failed or not step.calls_left:
            return proposal
        last = Episode("", step.messages, (), 0).exchanges[-1:]
        if proposal.calls or [*_on_target(step.messages, step.tools)][-1:] == last:
            return proposal
        clean = [message for message in step.prompt if message != step.messages[-1]]
        offer = replace(step.offer, constraint=step.offer.constraint or {})
        second = step.ask(clean, offer=offer)
        return second if second.calls and second.calls[0] != last[0][0] else proposal
