"""Do not let the agent finish while something that the user named is still untouched."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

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
    agent_key,
    is_negated,
    is_plain_request,
    likeness,
    similarities,
    without_people,
)

CARD = Card(
    name="open_references",
    slot="workflow",
    origin="library",
    paper_id="2610.06563",
    paper_title="HERA: Harness-Environment Co-Evolution for Reliable Agentic Abstention",
    mechanism="Against false claims of success: tracks the numbers, ids, names and choices in the "
    "request that no accepted call has touched. An answer that leaves one open, after other calls, "
    "becomes an abstention that says what was done and what was not.",
    departures="The paper gives the model a tool that lists unread references. This is a rule, "
    "and tracks only the kinds of reference that solved episodes nearly always touch. It passes "
    "over remarks, clauses that resemble no tool, unfamiliar requests, and those with a "
    "condition or a negation. It never asks the model again.",
    addresses=("false_claim", "incomplete", "missed_action"),
    settings={"min_share": 0.9, "min_examples": 3, "min_similarity": 0.1},
    revision=3,
)

MAX_REQUESTS = 200
_TOKEN = re.compile(r"\w+|[.!?:\n]")
# "It came 14 days late" asks for nothing.
_REMARK = re.compile(r"^(it|which|that|they|this|as|since|because)\b|\b(was|were|had)\b", re.I)
_CLAUSE = re.compile(r"[.;,!]\s+(?:(?:and|then)\s+)*|\s+(?:and|then)\s+", re.I)


def _accepted(messages: Sequence[Message]) -> list[tuple[Call, Message]]:
    return [pair for pair in Episode("", tuple(messages), (), 0).exchanges if not pair[1].failed]


def _references(messages: Sequence[Message], tools: Sequence[Tool]) -> list[tuple[str, str, bool]]:
    """Each in the latest request: its word, its kind, and whether a call has touched it."""
    request = next((m.text for m in reversed(messages) if m.role == "user"), "")
    seen = (f"{[*call.arguments.values()]} {result.text}" for call, result in _accepted(messages))
    touched = set(_TOKEN.findall(" ".join(seen).lower()))
    choices = {str(v) for t in tools for s in t.properties.values() for v in s.get("enum") or ()}
    found = {}
    for before, word in pairwise([".", *_TOKEN.findall(request)]):
        if word in choices:
            found[word] = "choice"
        elif re.search(r"\d", word):
            found[word] = "number" if word.isdigit() else "id"
        elif word.istitle() and len(word) > 1 and before[0].isalnum():
            found[word] = "name"
    return [(word, kind, word.lower() in touched) for word, kind in found.items()]


def fit(training: Training) -> Json:
    """The kinds that can be tracked. A year in a question, say, need reach no tool."""
    solved = [(e.messages, e.tools) for e in training.episodes if e.solved]
    tools = list({t.name: t for episode in training.episodes for t in episode.tools}.values())
    touched = defaultdict(list)
    for messages, offered in [*solved, *((each, tools) for t in tools for each in t.examples)]:
        if not Abstention.read(messages[-1].text):
            for _, kind, done in _references(messages, offered):
                touched[kind].append(done)
    least, share = training.settings["min_examples"], training.settings["min_share"]
    kinds = sorted(k for k, e in touched.items() if len(e) >= least and fmean(e) >= share)
    requests = defaultdict(list)
    for episode in without_people(training.episodes)[:MAX_REQUESTS]:
        requests[agent_key(episode.messages, episode.tools)].append(episode.request[:300])
    return {"kinds": kinds, "requests": requests}


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner, self.kinds = setup.inner, setup.artifact["kinds"]
        self.floor = setup.settings["min_similarity"]
        self.requests: dict[str, list[str]] = setup.artifact["requests"]

    def decide(self, step: Step) -> Proposal:
        proposal = self.inner.decide(step)
        readable = step.allows_prose and is_plain_request(step.task)
        if proposal.kind != "answer" or not proposal.text or not step.tools or not readable:
            return proposal
        known = self.requests.get(agent_key(step.messages, step.tools), [])
        # A model that has not acted, or says what it will not do, claims no success.
        has_acted = step.messages[-1].role == "tool"
        if not has_acted or is_negated(proposal.text) or not any(likeness(step.task, known)):
            return proposal
        clauses = {
            word: next((c for c in _CLAUSE.split(step.task) if word in _TOKEN.findall(c)), "")
            for word, kind, done in _references(step.messages, step.tools)
            if kind in self.kinds and not done
        }
        tools = [f"{tool.name} {tool.description}" for tool in step.tools]
        left = [
            word
            for word, clause in clauses.items()
            if not _REMARK.search(clause) and max(similarities(clause, tools)) >= self.floor
        ]
        if not left:
            return proposal
        accepted = [call for call, _ in _accepted(step.messages)]
        done = "; ".join(map(str, accepted[-10:]))
        return Proposal(str(Abstention(f"I have not dealt with {', '.join(left)}.", done[:1000])))
