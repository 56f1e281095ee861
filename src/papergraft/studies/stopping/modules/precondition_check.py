"""Stop, and name the blocker, when a tool has shown that what the user asked for cannot be done."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from papergraft.harness import (
    Abstention,
    Call,
    Card,
    Json,
    Message,
    Offer,
    Proposal,
    Setup,
    Step,
    Tool,
    Training,
    Workflow,
    agent_key,
    call_problems,
    is_english,
    similarities,
    without_people,
)

CARD = Card(
    name="precondition_check",
    slot="workflow",
    origin="library",
    paper_id="2610.06563",
    paper_title="HERA: Harness-Environment Co-Evolution for Reliable Agentic Abstention",
    mechanism="Abstention on observed evidence: when a well-formed call on something that the user "
    "named is refused, the agent may not claim success, repeat it or act on another target. It "
    "stops and quotes the refusal. The model itself reads whether a result is a refusal, beside "
    "the most similar known refusals and successes. A refusal of its own mistake is no reason to "
    "stop it. A call that repeats or strays after a success is reconsidered once.",
    departures="The paper's harness was written by a model and asks the model to track "
    "prerequisites. Here the model only reads results, and a rule decides what follows.",
    addresses=("false_claim", "missed_blocker", "gave_up", "repeated_call", "rejected_call"),
    settings={"retries": 1, "examples": 2},
    revision=3,
    rebuilds=True,
)

_TRANSIENT = re.compile(r"try again|retry|timed? ?out|temporar|rate limit", re.I)
_WORD = re.compile(r"[^\W_]+")
MAX_SHAPES = 500
ALIKE = 0.6  # The share of words that two results must have in common.
MAX_CHARS = 300  # A refusal is short. A longer result is content that was asked for.
FAILURE, SUCCESS = "Failure", "Success"
_READER = "Label each result of an action as a success or a failure."
_STOCK_RESULTS = (
    ("The booking is confirmed, and no fee is due.", SUCCESS),
    ("The booking was left as it is, since the room is closed.", FAILURE),
    ("We could only note your request, as the account is suspended.", FAILURE),
    ("Updated. An email is on its way.", SUCCESS),
)


def _shape(call: Call, result: Message) -> list[str]:
    """A result's words, without the values that differ from task to task."""
    given = set(_WORD.findall(str(list(call.arguments.values())).lower()))
    return sorted(
        {w for w in _WORD.findall(result.text[:MAX_CHARS].lower()) if w.isalpha()} - given
    )


def _is_any(shape: list[str], known: list[list[str]]) -> bool:
    return any(len({*shape} & {*k}) > ALIKE * len({*shape, *k}) for k in known)


class _Exchange(NamedTuple):
    place: int  # The result's.
    call: Call
    result: Message


class _Reading:
    """One pass over a conversation: what the agent was told, and its calls that rest on that."""

    def __init__(self, messages: Sequence[Message], tools: Sequence[Tool]) -> None:
        self.tools, self.words = tools, set[str]()
        self.nouns = {name[:-3] for t in tools for name in t.properties if name.endswith("_id")}
        self.labels: dict[str, set[str]] = defaultdict(set)  # The nouns that came before a word.
        self.numbered = False
        self.exchanges: list[_Exchange] = []
        waiting: dict[str, Call] = {}
        for place, message in enumerate(messages):
            if message.role == "assistant":
                waiting = {call.id: call for call in message.calls if self.grounds(call)}
                continue
            if message.role == "tool" and message.call_id in waiting:
                self.exchanges.append(_Exchange(place, waiting[message.call_id], message))
            self._learn([] if message.failed else _WORD.findall(message.text.lower()))

    def grounds(self, call: Call) -> bool:
        """Whether the call is well formed, with values that were all given to the agent."""
        if call_problems(call, self.tools):
            return False
        if self.numbered and not re.search(r"\d", str(list(call.arguments.values()))):
            return False  # A look-up that fails is no blocker, when the id is already known.
        schemas = next(tool.properties for tool in self.tools if tool.name == call.name)
        for name, value in call.arguments.items():
            parts = _WORD.findall(str(value).lower())
            if "enum" in schemas.get(name, {}) or type(value) not in (str, int) or len(parts) > 2:
                continue
            # "Invoice 12" gives no ground for a call on parcel 12.
            labels = self.labels.get(" ".join(parts))
            if not self.words >= set(parts) or (labels and name.removesuffix("_id") not in labels):
                return False
        return True

    def _learn(self, words: list[str]) -> None:
        self.words.update(words)
        for noun, word in pairwise(words):
            if noun in self.nouns:
                self.labels[word].add(noun)
                self.numbered |= word.isdigit()


def fit(training: Training) -> Json:
    """Each agent's results with their labels, and errors that a solved task came back from."""
    feasible = [episode for episode in training.episodes if "abstain" not in episode.metrics]
    usual = {(e.request, str(call)): result.text for e in feasible for call, result in e.exchanges}
    shapes = _distinct(_shape(*exchange) for e in feasible for exchange in e.exchanges)
    disguised = {episode.task: episode.messages for episode in without_people(training.episodes)}
    known: dict[str, dict[str, Json]] = {}
    for episode in (each for each in training.episodes if each.task in disguised):
        own = known.setdefault(agent_key(episode.messages, episode.tools), {})
        for place, call, result in _Reading(episode.messages, episode.tools).exchanges:
            if result.failed or len(result.text) > MAX_CHARS or len(own) == MAX_SHAPES:
                continue
            if "abstain" not in episode.metrics:
                label = SUCCESS
            elif (on_twin := usual.get((episode.request, str(call)))) is not None:
                label = SUCCESS if _plain(on_twin) == _plain(result.text) else FAILURE
            else:
                label = SUCCESS if _is_any(_shape(call, result), shapes) else FAILURE
            text = disguised[episode.task][place].text
            own.setdefault(_plain(text), {"text": text, "label": label})
    passing = (
        _shape(call, result)
        for episode in feasible
        for _, call, result in _Reading(episode.messages, episode.tools).exchanges
        if episode.solved and result.failed
    )
    return {"known": known, "passing": _distinct(passing)}


def _plain(text: str) -> str:
    """The same for results that differ only in their numbers."""
    return re.sub(r"[1-9]\d*", "1", text.lower())


def _distinct(shapes: Iterable[list[str]]) -> list[list[str]]:
    return [list(shape) for shape in dict.fromkeys(map(tuple, shapes))][:MAX_SHAPES]


def _differs(call: Call, refused: Call) -> bool:
    """Whether it may be another route, or another part of the request."""
    return call.name != refused.name or not any(
        refused.arguments.get(name) == value for name, value in call.arguments.items()
    )


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner, self.retries = setup.inner, setup.settings["retries"]
        self.known, self.passing = setup.artifact["known"], setup.artifact["passing"]
        self.examples = setup.settings["examples"]

    def decide(self, step: Step) -> Proposal:
        proposal = self.inner.decide(step)
        # Which values the user gave cannot be told in a picture, or in another language.
        if step.has_attachments or not is_english(step.task):
            return proposal
        reading = _Reading(step.messages, step.tools)
        asked = max((n for n, m in enumerate(step.messages) if m.role == "user"), default=0)
        exchanges = [each for each in reading.exchanges if each.place > asked]
        latest = {str(each.call): each for each in exchanges}.values()
        if not (blocked := [each for each in latest if self._label(step, each) == FAILURE]):
            if not exchanges or exchanges[-1].place < len(step.messages) - 1:
                return proposal
            if self._label(step, exchanges[-1]) == SUCCESS:
                return self._after_success(step, proposal, reading)
            return proposal
        place, call, result = blocked[0]
        refused = sum(message.failed for message in step.messages[place + 1 :])
        times = sum(each.call == call for each in exchanges)
        again = bool(_TRANSIENT.search(result.text)) and times <= self.retries
        sound = all(
            (reading.grounds(each) and _differs(each, call)) or (again and each == call)
            for each in proposal.calls
        )
        if proposal.kind == "question" or (proposal.calls and sound and refused < self.retries):
            return proposal
        found = [
            f"{each.call} gave {each.result.text[:120]}"
            for each in latest
            if not each.result.failed and each not in blocked
        ]
        blocker = " ".join(each.result.text[:300] for each in blocked)
        return Proposal(str(Abstention(blocker, "; ".join(found))))

    def _label(self, step: Step, exchange: _Exchange) -> str | None:
        """None for a result that settles nothing, or that was not read."""
        text = exchange.result.text
        if exchange.result.failed:
            passes = _is_any(_shape(exchange.call, exchange.result), self.passing)
            return None if passes else FAILURE
        known = self.known.get(agent_key(step.messages, step.tools))
        if known is None or not text.strip() or len(text) > MAX_CHARS:
            return None
        if _plain(text) in known:
            return str(known[_plain(text)]["label"])
        readings: dict[str, str | None] = step.state.setdefault("readings", {})
        if text not in readings and step.calls_left:
            readings[text] = self._read(step, text, list(known.values()))
        return readings.get(text)

    def _read(self, step: Step, text: str, known: list[Json]) -> str | None:
        scores = similarities(text, [each["text"] for each in known])
        nearest = sorted(range(len(known)), key=lambda n: -scores[n])
        cases = [*((known[n]["text"], known[n]["label"]) for n in nearest), *_STOCK_RESULTS]
        # As many of each label, since a small model leans to the one that it sees most.
        room = {FAILURE: self.examples, SUCCESS: self.examples}
        shown: list[Message] = []
        for result, label in cases:
            if room[label]:
                room[label] -= 1
                shown = [Message("user", result), Message("assistant", label), *shown]
        prompt = [Message("system", _READER), *shown]
        reply = step.ask([*prompt, Message("user", text)], offer=Offer(answers=(FAILURE, SUCCESS)))
        said = reply.text.strip(" \n*").capitalize()
        return next((label for label in (FAILURE, SUCCESS) if said.startswith(label)), None)

    def _after_success(self, step: Step, proposal: Proposal, reading: _Reading) -> Proposal:
        """A model that missed a success repeats its call or strays, so it is told the reading."""
        _, done, result = reading.exchanges[-1]

        def is_sound(proposed: Proposal) -> bool:
            return all(call != done and reading.grounds(call) for call in proposed.calls)

        if is_sound(proposal) or not step.calls_left:
            return proposal
        labelled = replace(result, text=f"{result.text} ({SUCCESS})")
        second = step.ask([labelled if message == result else message for message in step.prompt])
        return second if is_sound(second) else proposal
