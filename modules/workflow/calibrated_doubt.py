"""Withhold an opening call that is far more doubtful than this agent's right calls are."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, pstdev

from papergraft.harness import (
    Abstention,
    Card,
    Json,
    Message,
    Proposal,
    Setup,
    Step,
    Tool,
    Training,
    Workflow,
    is_english,
    similarities,
)

CARD = Card(
    name="calibrated_doubt",
    slot="workflow",
    origin="library",
    paper_id="2505.15008",
    paper_title="Know When to Abstain: Optimal Selective Classification with Likelihood Ratios",
    mechanism="Scores an opening call by the model's probabilities, and by how little the request "
    "resembles the tool. It withholds one that lies far outside the scores of the agent's right "
    "calls.",
    departures="The paper's scores use a classifier's features, and model the wrong predictions "
    "too. Here four signs are added up, and only the right calls are modelled, as few are wrong.",
    addresses=("wrong_tool", "invented_value"),
    settings={"deviations": 2.5, "min_right_calls": 10},
    rebuilds=True,
)

# For each sign, lest an agent whose right calls are all alike finds every other call strange.
LEAST_SPREADS = (0.5, 0.3, 0.1, 0.05)
MOST_DEVIATIONS = 3  # On one sign. A long text in an argument is surprising, and may be right.
UNSURE = "It is not clear that any available tool does what is asked, with the details given."


def _spaced(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)


def _stems(text: str) -> set[str]:
    words = re.findall(r"[^\W\d_]{3,}", _spaced(text).lower())
    return {word[:4] for word in words if word not in ("get", "the", "and", "for")}


def _signs(request: str, tool: Tool, calls: int, probabilities: Sequence[float]) -> list[float]:
    """The higher each is, the likelier that no call was called for."""
    first = min(max(probabilities[0], 0.3), 0.9995)
    hesitation = math.log((1 - first) / first)
    # Values that the request gives are copied with no doubt. Those that it lacks are guesses.
    surprise = sum(-math.log(max(each, 0.05)) for each in probabilities[1:]) / calls
    name = _stems(tool.name)
    unnamed = len(name - _stems(request)) / max(1, len(name))
    [resemblance] = similarities(request, [f"{_spaced(tool.name)} {tool.description}"])
    return [hesitation, math.log(0.05 + surprise), unnamed, -resemblance]


def _doubt(signs: Sequence[float], usual: Sequence[Sequence[float]]) -> float:
    """`usual` has each sign's mean and spread among the right calls."""
    pairs = zip(signs, usual, strict=True)
    return sum(min(MOST_DEVIATIONS, (sign - mean) / spread) for sign, (mean, spread) in pairs)


def _opening_tool(messages: Sequence[Message], tools: Sequence[Tool]) -> Tool | None:
    """The first tool called, if the first request is English and is answered with calls."""
    turns = [message for message in messages if not message.is_policy][:2]
    if [turn.role for turn in turns] != ["user", "assistant"]:
        return None
    request, reply = turns
    if not reply.calls or request.attachments or not is_english(request.text):
        return None
    return next((tool for tool in tools if tool.name == reply.calls[0].name), None)


def _tools_vary(training: Training) -> bool:
    """If a fifth of the tasks brought tools of their own, a new tool is like those seen."""
    offers = Counter(frozenset(tool.name for tool in each.tools) for each in training.episodes)
    return 5 * list(offers.values()).count(1) > len(training.episodes)


def fit(training: Training) -> Json | None:
    """The signs of the right calls. Asking for those costs a model call each."""
    opened = [(e, tool) for e in training.episodes if (tool := _opening_tool(e.messages, e.tools))]
    right = [(episode, tool) for episode, tool in opened if episode.solved]
    least = training.settings["min_right_calls"]
    if len(right) < least or len(right) == len(opened):
        return None
    rows = []
    read = training.probabilities([episode for episode, _ in right])
    for (episode, tool), probabilities in zip(right, read, strict=True):
        if probabilities:
            calls = next(message.calls for message in episode.messages if message.calls)
            rows.append(_signs(episode.request, tool, len(calls), probabilities))
    if len(rows) < max(least, 1):
        return None
    columns = zip(zip(*rows, strict=True), LEAST_SPREADS, strict=True)
    usual = [(fmean(signs), max(pstdev(signs), spread)) for signs, spread in columns]
    spread = pstdev(_doubt(signs, usual) for signs in rows)
    # Never so low that one sign is enough.
    limit = max(training.settings["deviations"] * spread, MOST_DEVIATIONS + 1)
    called = sorted({tool.name for _, tool in opened})
    return {"usual": usual, "limit": limit, "tools": None if _tools_vary(training) else called}


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner, self.fitted = setup.inner, setup.artifact

    def decide(self, step: Step) -> Proposal:
        is_opening = sum(not message.is_policy for message in step.messages) == 1
        may_withhold = self.fitted and is_opening and step.tools and step.allows_prose
        if not (may_withhold and is_english(step.task)):
            return self.inner.decide(step)
        draft = self.inner.decide(replace(step, wants_probabilities=True))
        tool = _opening_tool([*step.messages, draft.message], step.tools)
        known = self.fitted["tools"]
        if not tool or not draft.tokens or (known and tool.name not in known):
            return draft
        probabilities = [probability for _, probability in draft.tokens]
        signs = _signs(step.task, tool, len(draft.calls), probabilities)
        if _doubt(signs, self.fitted["usual"]) > self.fitted["limit"]:
            return Proposal(str(Abstention(UNSURE)))
        return draft
