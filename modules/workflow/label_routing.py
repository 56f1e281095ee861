"""Route a request to one of the labels that the policy lists, with the likeliest as examples."""

import re
from collections import defaultdict
from dataclasses import replace

from papergraft.harness import (
    Card,
    Json,
    Message,
    Proposal,
    Setup,
    Step,
    Training,
    Workflow,
    agent_key,
    is_negated,
    likeness,
    respelled,
    similarities,
    without_people,
)

CARD = Card(
    name="label_routing",
    slot="workflow",
    origin="library",
    paper_id="2309.07900",
    paper_title="Ambiguity-Aware In-Context Learning with Large Language Models",
    mechanism="For an agent that picks a label: shows the model an example of each of the "
    "likeliest labels, and asks again if its reply is nearly but not quite a label.",
    departures="Labels are ranked by letter n-grams, not by the model's own probabilities. A label "
    "with no example stands for itself by its name. The second ask is ours.",
    addresses=("wrong_form", "wrong_answer"),
    settings={"labels": 3, "examples_per_label": 20, "min_tasks": 5},
    revision=2,
)

MAX_LABEL_CHARS = 60
_SEPARATOR = re.compile(r"""[,;:|\n"'`()\[\]*=]|\.(?:\s|$)|\s[-/]\s|^\s*(?:-|\d+\.)\s""", re.M)


def fit(training: Training) -> Json:
    """For each agent whose expected answers are all short, each answer's requests."""
    requests: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    labelled = [e for e in training.episodes if e.expected is not None and not e.tools]
    answers = {episode.task: str(episode.expected).strip() for episode in labelled}
    unlisted = set()
    for episode in without_people(labelled):
        key, label = agent_key(episode.messages, ()), answers[episode.task]
        requests[key][label].append(episode.request[:300])
        if label.lower() not in map(str.lower, _listed(_policy(episode.messages), [label])):
            unlisted.add(key)
    most, least = training.settings["examples_per_label"], training.settings["min_tasks"]
    return {
        key: {label: each[:most] for label, each in by_label.items()}
        for key, by_label in requests.items()
        if key not in unlisted and sum(map(len, by_label.values())) >= least
    }


def _policy(messages: tuple[Message, ...]) -> str:
    return "\n".join(message.text for message in messages if message.is_policy)


def _listed(policy: str, known: list[str]) -> list[str]:
    """The items of the policy's lists that look like the known labels, and those labels."""
    pieces = [piece.strip() for piece in _SEPARATOR.split(policy)]
    pieces += [part for piece in pieces for part in re.split(r"(?:^| )(?:or|and) ", piece)]
    longest = max(len(label.split()) for label in known)
    words = longest + 2 if longest > 1 else 1
    items = [p for p in pieces if 0 < len(p.split()) <= words and len(p) <= MAX_LABEL_CHARS]
    named = [label for label in known if len(label) <= MAX_LABEL_CHARS and _has(policy, label)]
    return list(dict.fromkeys([*named, *items]))


def _has(text: str, phrase: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text, re.I) is not None


def _name(label: str) -> str:
    return re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", label).lower()


def _is_attempt(reply: str, labels: list[str]) -> bool:
    """Whether the reply is a label that came out wrong. Any other may be a refusal to choose."""
    words = _name(reply).split()
    pairs = zip(labels, likeness(_name(reply), [*map(_name, labels)]), strict=True)
    near = any(score and len(words) <= len(_name(label).split()) + 1 for label, score in pairs)
    return near and not is_negated(_name(reply))


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner, self.count = setup.inner, setup.settings["labels"]
        self.requests: dict[str, dict[str, list[str]]] = setup.artifact or {}

    def decide(self, step: Step) -> Proposal:
        requests = self.requests.get(agent_key(step.messages, step.tools))
        if not requests or not step.allows_prose or step.prompt[-1].role != "user":
            return self.inner.decide(step)
        policy = _policy(step.messages)
        labels = _listed(policy, list(requests))
        shown = self._examples(step.task, {label: requests.get(label, []) for label in labels})
        if not shown:
            return self.inner.decide(step)
        opening = next(message for message in step.messages if not message.is_policy)
        start = max((n for n, m in enumerate(step.prompt) if m is opening), default=-1)
        step = replace(step, prompt=(*step.prompt[:start], *shown, *step.prompt[start:]))
        proposal = self.inner.decide(step)
        if not proposal.text.strip() or proposal.kind != "answer":
            return proposal
        label = respelled(proposal.text.strip().removesuffix("."), labels)
        if label in labels:
            return replace(proposal, text=label)
        # The policy may name a further reply outside its list, such as one for "none of these".
        if _has(policy, label) or not step.calls_left or not step.profile.grammar:
            return proposal
        if not _is_attempt(label, labels):
            return proposal
        return step.ask(offer=replace(step.offer, answers=tuple(labels)))

    def _examples(self, request: str, requests: dict[str, list[str]]) -> list[Message]:
        """Only of the labels that have a request, or a name, like this request."""
        known = [
            (label, text) for label, each in requests.items() for text in [*each, _name(label)]
        ]
        scores = likeness(request, [text for _, text in known])
        nearest = {
            label: text for score, (label, text) in sorted(zip(scores, known, strict=True)) if score
        }
        documents = [" ".join([_name(label), *each]) for label, each in requests.items()]
        ranked = sorted(zip(similarities(request, documents), requests, strict=True))
        likely = [label for _, label in ranked if label in nearest]
        return [
            turn
            for label in likely[max(0, len(likely) - self.count) :]
            for turn in (Message("user", nearest[label]), Message("assistant", label))
        ]
