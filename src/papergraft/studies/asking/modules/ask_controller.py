"""Ask the user only when a fitted controller expects the answer to be worth its cost."""

import math
import random
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from papergraft.harness import (
    Card,
    Episode,
    Json,
    Message,
    Offer,
    Proposal,
    Setup,
    Step,
    Tool,
    Training,
    Workflow,
    is_english,
    likeness,
    similarities,
    without_people,
)

CARD = Card(
    name="ask_controller",
    slot="workflow",
    origin="library",
    paper_id="2610.12655",
    paper_title="CLEAT: Learning Value-Guided Clarification for Interactive Agents",
    mechanism="Value-guided clarification: lists the information that may be missing, and asks "
    "about the best target if its residual value is positive. A controller is fitted to paired ask "
    "and pass rollouts from one history, with guided and coverage sampling. An answer is folded "
    "into the request, so that the model sees no question to imitate.",
    departures="This is the controller alone; `papergraft train` also trains the weights. It is "
    "linear in words, not in embeddings, and its estimates are pooled by whether the answer held "
    "news. The menu's prior is by rank, and tools' parameters join the list.",
    addresses=("guessed", "invented_value", "under_asking", "over_asking"),
    settings={"questions": 2, "targets": 6, "list_with_model": True, "batches": 4},
    refit=True,
    revision=3,
    rebuilds=True,
)

ROLLOUTS = 5  # For one history.
MAX_REQUESTS = 200
RIDGE, PASSES = 3.0, 40
OPEN = "anything else"
_ASKING = "Could you tell me the "
_LISTING = (
    "Before you act: which facts does the request leave out that only the user can give? Reply "
    'with a few words for each, on lines that start with "- ", or with "None".'
)


def menu(
    messages: Sequence[Message], tools: Sequence[Tool], ask: Callable[[Message], str], most: int
) -> list[str]:
    """The model's list, then the parameters of the likeliest tools, then an open question."""
    listed = re.findall(r"^- *(\w[\w ,'-]{1,60})$", ask(Message("user", _LISTING)), re.M)
    request = " ".join(message.text for message in messages if message.role == "user")
    scores = similarities(request, [f"{tool.name} {tool.description}" for tool in tools])
    likely = sorted(zip(scores, range(len(tools)), strict=True), reverse=True)[:2]
    needed = [name.replace("_", " ") for _, n in likely for name in tools[n].required]
    asked = {message.text for message in messages if message.role == "assistant"}
    offered = [
        *list(dict.fromkeys(t.strip().lower() for t in (*listed, *needed)))[: most - 1],
        OPEN,
    ]
    return [target for target in dict.fromkeys(offered) if question_about(target) not in asked]


def question_about(target: str) -> str:
    if target == OPEN:
        return "Is there anything else that I need to know?"
    return f"{_ASKING}{target.removeprefix('the ')}?"


def _is_ours(text: str) -> bool:
    return text == question_about(OPEN) or text.startswith(_ASKING)


def _folded(messages: Sequence[Message]) -> list[Message]:
    """Without our questions. Each answer joins the message that it clarifies."""
    kept: list[Message] = []
    for message in messages:
        kept.append(message)
        match kept[-3:]:
            case [Message("user") as request, Message("assistant", asked), Message("user", answer)]:
                if _is_ours(asked):
                    about = asked.removeprefix(_ASKING)[:-1] if _ASKING in asked else "note"
                    added = f"{request.text}\n{about.capitalize()}: {answer}"
                    text = answer if _restates(request.text, answer) else added
                    kept[-3:] = [replace(request, text=text)]
    return kept


def _restates(request: str, answer: str) -> bool:
    """Whether the answer is the request again, with a few words made exact."""
    words = request.split()
    edits = SequenceMatcher(None, words[:500], answer.split()[:500]).get_opcodes()
    lost = [words[start:end] for kind, start, end, _, _ in edits if kind == "replace"]
    return (
        len(words) <= 500
        and all(kind != "delete" for kind, *_ in edits)
        and all(len(run) <= 4 and not re.search(r"\d", " ".join(run)) for run in lost)
        and sum(map(len, lost)) <= len(words) - 2
    )


def _kind(word: str, before: str) -> str:
    if word.isdigit():
        return "<number>"
    return "<name>" if word.istitle() and before != "." else word.lower()


def features_of(messages: Sequence[Message], target: str, left: int) -> list[str]:
    """The history's, the target's, their product, and the questions that remain."""
    said = next((message.text for message in reversed(messages) if message.role == "user"), "")
    tokens = re.findall(r"\w+|[$€£.]", said)
    words = [_kind(word, before) for before, word in pairwise([".", *tokens[:200]])]
    history = {*words, *map(" ".join, pairwise(words))}
    history |= {f"<{words.count(kind)}> {kind}" for kind in ("<number>", "<name>")}
    about = [f"about {word}" for word in target.split()]
    product = [f"{target}: {word}" for word in sorted(history)]
    return ["<bias>", f"<{left} left>", *sorted(history), *about, *product]


def value_of(weights: Json, features: list[str]) -> float:
    return float(sum(weights.get(feature, 0) for feature in features))


def _regress(rows: list[tuple[list[str], float]]) -> Json:
    """Squared error with a ridge, by coordinate descent from zero."""
    having = defaultdict(list)
    for number, (features, _) in enumerate(rows):
        for feature in dict.fromkeys(features):
            having[feature].append(number)
    weights = {feature: 0.0 for feature, each in having.items() if len(each) > 1}
    errors = [value for _, value in rows]
    for _ in range(PASSES):
        for feature, weight in weights.items():
            each = having[feature]
            change = (sum(errors[n] for n in each) - RIDGE * weight) / (len(each) + RIDGE)
            weights[feature] += change
            for number in each:
                errors[number] -= change
    return {feature: round(weight, 4) for feature, weight in weights.items()}


class Estimate(NamedTuple):
    """What asking about one target was worth, from one history."""

    features: list[str]
    worth: float
    had_news: bool


def fitted(estimates: Sequence[Estimate], start: Json) -> Json:
    """Weights that stay at `start` where the estimates say nothing.

    Whether a rollout succeeds is mostly luck of the task, and a fit to that luck asks about clear
    requests. So if only answers with news pay, each estimate is replaced by the mean of its kind.
    """
    news, none = ([e.worth for e in estimates if e.had_news is kind] for kind in (True, False))
    worths = [each.worth for each in estimates]
    if news and none and fmean(none) <= 0 < fmean(news):
        gain, loss = fmean(news), -fmean(none)
        # The fit is less sure of news than it should be, so the full odds would have it always ask.
        means = {True: min(gain, math.sqrt(gain * loss)) if loss else gain, False: -loss}
        worths = [means[each.had_news] for each in estimates]
    paired = zip(estimates, worths, strict=True)
    changes = _regress([(e.features, worth - value_of(start, e.features)) for e, worth in paired])
    return start | {feature: start.get(feature, 0) + by for feature, by in changes.items()}


def estimate(
    at: int, target: str, left: int, asking: Sequence[Episode], passing: Sequence[Episode]
) -> Estimate:
    """From rollouts that share their first `at` messages."""
    worth = fmean(map(net_return, asking)) - fmean(map(net_return, passing))
    features = features_of(asking[0].messages[:at], target, left)
    return Estimate(features, worth, any(_had_news(episode, at) for episode in asking))


def _had_news(episode: Episode, at: int) -> bool:
    """Whether the answer held a new name or number, or a new word that a call then used."""
    said = " ".join(message.text for message in episode.messages[:at] if message.role == "user")
    answer = " ".join(message.text for message in episode.messages[at + 1 : at + 2])
    calls = [call for message in episode.messages[at:] for call in message.calls]
    used = _words(str([list(call.arguments.values()) for call in calls]))
    tokens = pairwise([".", *re.findall(r"\w+|\.", answer)])
    values = {word.lower() for before, word in tokens if _kind(word, before).startswith("<")}
    return bool((values | (used & _words(answer))) - _words(said) - {"i"})


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def chances(prior: Sequence[float], values: Sequence[float]) -> tuple[list[float], list[float]]:
    """Each target's chance of being the guided one, and its weight in the draw for coverage."""
    coverage = [0.8 * each / sum(prior) + 0.2 / len(prior) for each in prior]
    tilts = [math.exp(max(-6, min(6, 18 * (value - fmean(values))))) for value in values]
    tilted = [weight * tilt for weight, tilt in zip(coverage, tilts, strict=True)]
    return [each / sum(tilted) for each in tilted], coverage


def drawn(
    targets: Sequence[str], prior: Sequence[float], values: Sequence[float], rng: random.Random
) -> list[str]:
    """The guided target twice, and one other for coverage."""
    guiding, coverage = chances(prior, values)
    [guided] = rng.choices(targets, guiding)
    rest = [weight * (target != guided) for weight, target in zip(coverage, targets, strict=True)]
    return [guided, guided, rng.choices(targets, rest)[0] if any(rest) else guided]


def net_return(episode: Episode) -> float:
    return episode.metrics.get("net_reward", episode.reward)


def next_turn(episode: Episode, after: int) -> int:
    """Where the agent next speaks, once the user has."""
    roles = [message.role for message in episode.messages]
    turns = range(after + 1, len(roles))
    return next((n for n in turns if roles[n - 1 : n + 1] == ["user", "assistant"]), 0)


def fit(training: Training) -> Json:
    settings, rng = training.settings, random.Random(0)
    count = training.forks_left // ROLLOUTS
    waiting = [
        (e, next_turn(e, 0), settings["questions"]) for e in training.episodes if next_turn(e, 0)
    ]
    rng.shuffle(waiting)
    size = math.ceil(min(count, len(waiting)) / settings["batches"])
    estimates: list[Estimate] = []
    weights: Json = {}
    while batch := waiting[: min(size, count)]:
        waiting, count, plans = waiting[len(batch) :], count - len(batch), []
        for episode, at, left in batch:
            history = episode.messages[:at]

            def ask(question: Message, history: tuple[Message, ...] = history) -> str:
                return training.ask([*history, question]) if settings["list_with_model"] else ""

            if targets := menu(history, episode.tools, ask, settings["targets"]):
                values = [value_of(weights, features_of(history, t, left)) for t in targets]
                by_rank = [1 / rank for rank in range(1, len(targets) + 1)]
                plans.append((episode, at, left, drawn(targets, by_rank, values, rng)))
        forks = [
            (episode, at, Message("assistant", question_about(target)) if target else None)
            for episode, at, _, targets in plans
            for target in ("", "", *targets)
        ]
        played = iter(training.fork(forks))
        for _, at, left, targets in plans:
            passing = [next(played), next(played)]
            asking = [(target, next(played)) for target in targets]
            for target in dict.fromkeys(targets):
                about_it = [each for asked, each in asking if asked == target]
                estimates.append(estimate(at, target, left, about_it, passing))
            # Some histories have had an answer already, so that it also learns when to stop.
            if left > 1 and (then := next_turn(asking[0][1], at)) and rng.random() < 0.25:
                waiting.insert(rng.randint(0, len(waiting)), (asking[0][1], then, left - 1))
        weights = fitted(estimates, {})
    requests = [e.request[:300] for e in without_people(training.episodes)[:MAX_REQUESTS]]
    return {"weights": weights, "estimates": len(estimates), "requests": requests}


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner, self.settings = setup.inner, setup.settings
        self.weights = setup.artifact["weights"] if setup.artifact else {}
        self.requests: list[str] = setup.artifact["requests"] if setup.artifact else []

    def decide(self, step: Step) -> Proposal:
        if step.has_attachments or not step.allows_prose:
            return self.inner.decide(step)
        asked = sum(m.role == "assistant" and _is_ours(m.text) for m in step.messages)
        left = self.settings["questions"] - asked
        consulted = step.messages[-1].role == "user" and not step.state.get("passed")
        if not (self.weights and left > 0 and consulted and is_english(step.task)):
            return self._pass(step)
        if not any(likeness(_folded(step.messages)[-1].text, self.requests)):
            return self._pass(step)

        def ask(question: Message) -> str:
            if not self.settings["list_with_model"] or step.calls_left < 2:
                return ""
            return step.ask([*step.messages, question], offer=Offer()).text

        targets = menu(step.messages, step.tools, ask, self.settings["targets"])
        values = [(value_of(self.weights, features_of(step.messages, t, left)), t) for t in targets]
        value, target = max(values, default=(0, ""))
        if value <= 0:
            step.state["passed"] = True
            return self._pass(step)
        return Proposal(question_about(target), intent="question")

    def _pass(self, step: Step) -> Proposal:
        folded = _folded(step.messages)
        return self.inner.decide(step.focus(folded) if len(folded) < len(step.messages) else step)
