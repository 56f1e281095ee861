"""Split a request into its parts, and give them to the model one at a time."""

import re
from dataclasses import replace

from papergraft.harness import (
    Card,
    Message,
    Proposal,
    Setup,
    Step,
    Tool,
    Workflow,
    is_negated,
    is_plain_request,
    similarities,
)

CARD = Card(
    name="decompose",
    slot="workflow",
    origin="library",
    paper_id="2205.10625",
    paper_title="Least-to-Most Prompting Enables Complex Reasoning in Large Language Models",
    mechanism="Splits a request that asks for several things into parts, and has the model do "
    "them one at a time.",
    departures="Splits by rule, at English conjunctions and sentence ends, where the paper asks "
    "the model. A clause is a part only if it resembles a tool and names a value. A request with a "
    "condition, a negation or a correction stays whole.",
    addresses=("incomplete", "invalid_arguments"),
    settings={"min_similarity": 0.15, "max_parts": 5},
    revision=3,
    rebuilds=True,
)

_BREAK = re.compile(
    r"((?:[.;!?,]\s+|\s+(?=(?:and|then|but)\s))(?:(?:and|then|but|also)\s+)*)", re.I
)
_DEPENDENT = re.compile(r"(it|which|that|who|they|as|since|because|so)\b", re.I)
_VALUE = re.compile(r"\d|\s[A-Z][a-z]")


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner, self.settings = setup.inner, setup.settings

    def decide(self, step: Step) -> Proposal:
        readable = step.allows_prose and not step.has_attachments and is_plain_request(step.task)
        parts = self._parts(step.task, step.tools) if readable else []
        if not 1 < len(parts) <= self.settings["max_parts"]:
            return self.inner.decide(step)
        asked = max(n for n, message in enumerate(step.messages) if message.role == "user")
        if step.state.get("asked") != asked:
            if any(message.calls for message in step.messages[asked:]):
                # Which parts are done is unknown, so the model sees the whole request.
                return self.inner.decide(step)
            step.state.update(asked=asked, finished=[])
        finished = step.state["finished"]  # For each part: where it ended, and what was said.
        request = step.messages[asked]
        while True:
            view, start = list(step.messages[:asked]), asked + 1
            for part, (end, said) in zip(parts, finished, strict=False):
                view += [replace(request, text=part), *step.messages[start:end]]
                view.append(Message("assistant", said))
                start = end
            view += [replace(request, text=parts[len(finished)]), *step.messages[start:]]
            proposal = self.inner.decide(step.focus(view))
            done = [c for m in step.messages[asked:start] for c in m.calls]
            if any(call in done for call in proposal.calls) and step.calls_left:
                step.state.clear()  # It would do an earlier part again.
                return self.inner.decide(step)
            if proposal.kind != "answer":
                return proposal
            if len(finished) + 1 == len(parts) or not step.calls_left:
                answers = [*(said for _, said in finished), proposal.text]
                return replace(proposal, text="\n".join(dict.fromkeys(answers)))
            acted = any(m.role == "tool" and not m.failed for m in step.messages[start:])
            if not acted or is_negated(proposal.text):
                step.state.clear()  # The model declined this part, which may bear on the rest.
                return self.inner.decide(step)
            finished.append([len(step.messages), proposal.text])

    def _parts(self, request: str, tools: tuple[Tool, ...]) -> list[str]:
        descriptions = [f"{tool.name} {tool.description}" for tool in tools]

        def stands_alone(clause: str) -> bool:
            likeness = max(similarities(clause, descriptions), default=0.0)
            return likeness >= self.settings["min_similarity"] and bool(_VALUE.search(clause))

        first, *rest = _BREAK.split(request)
        parts = [first]
        for joint, clause in zip(rest[::2], rest[1::2], strict=True):
            if stands_alone(parts[-1]) and stands_alone(clause) and not _DEPENDENT.match(clause):
                parts.append(clause)
            else:
                parts[-1] += joint + clause
        # A closing remark, such as "Do all this on Friday", may bear on every part.
        if any(len(remark.split()) > 3 for remark in re.split(r"[.;!?]\s+", parts[-1])[1:]):
            return [request]
        return [f"{part[:1].upper()}{part[1:].rstrip('.')}." for part in parts]
