"""Have the model answer fixed questions that restate what matters, just before it decides."""

import json
from dataclasses import replace

from papergraft.harness import Card, Message, Offer, Proposal, Setup, Step, Workflow

CARD = Card(
    name="attentive_queries",
    slot="workflow",
    origin="library",
    paper_id="2503.03669",
    paper_title="Attentive Reasoning Queries: A Systematic Method for Optimizing "
    "Instruction-Following in Large Language Models",
    mechanism="Structured reasoning: the model fills a JSON object of ordered questions that "
    "restate the request, the rules that apply and the facts so far. It then acts with those "
    "answers last in view.",
    departures="The paper writes questions for each use, and takes the decision from the same "
    "reply. These are general, can be set, and take a call of their own.",
    addresses=("decay", "missed_action", "wrong_arguments", "incomplete"),
    settings={
        "queries": {
            "request": "What does the user want now?",
            "rules": "Which of your instructions apply at this point? Quote them.",
            "known": "What have results established, and what is done already?",
            "missing": "What is still unknown or unchecked?",
            "next": "So what is the one next step?",
        },
        "answer_chars": 500,
    },
)


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner, self.settings = setup.inner, setup.settings

    def decide(self, step: Step) -> Proposal:
        if step.calls_left < 2 or not step.allows_prose or not (answers := self._answers(step)):
            return self.inner.decide(step)
        thought = Message("assistant", json.dumps(answers, ensure_ascii=False))
        prompt = (*step.prompt, self._question(), thought, Message("user", "Now take that step."))
        return self.inner.decide(replace(step, prompt=prompt))

    def _question(self) -> Message:
        queries = json.dumps(self.settings["queries"], indent=1)
        return Message(
            "user", f"Do not act yet. Reply with this JSON, answered in order:\n{queries}"
        )

    def _answers(self, step: Step) -> dict[str, str]:
        text = step.ask([*step.prompt, self._question()], offer=Offer(step.offer.tools)).text
        try:
            found = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
        except (ValueError, RecursionError):
            return {}
        most = self.settings["answer_chars"]
        return {name: str(found[name])[:most] for name in self.settings["queries"] if name in found}
