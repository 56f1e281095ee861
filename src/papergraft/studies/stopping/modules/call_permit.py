"""Let reads pass, and send a consequential call only under a permit that cites its evidence."""

import re
from dataclasses import replace

from papergraft.harness import (
    Abstention,
    Call,
    Card,
    Message,
    Offer,
    Proposal,
    Setup,
    Step,
    Tools,
    call_problems,
    is_english,
    is_negated,
)

CARD = Card(
    name="call_permit",
    slot="tools",
    origin="library",
    paper_id="2610.06563",
    paper_title="HERA: Harness-Environment Co-Evolution for Reliable Agentic Abstention",
    mechanism="A single-use permit for each consequential call, for its exact arguments. Every id "
    "must have been observed, and the model must cite an observation to grant it. A permit "
    "lasts one step, so newer evidence voids it. A denied call is replaced, or the agent abstains.",
    departures="Reads are told by their names. The permit is one extra question, not a tool that "
    "the model calls. A denial needs no evidence, and other prose is no permit. The paper's "
    "other auxiliary tools are left out.",
    addresses=("missed_blocker", "under_refusal", "invented_value", "false_claim"),
    settings={
        "reads": "get find list search read check show look fetch query view describe count can",
    },
    revision=3,
)

_ID = re.compile(r"[^\W\d_]*\d{3}[^\W_]*")
_VERDICT = re.compile(r"\W*(grant|deny)\b\W*(.*)", re.I | re.S)
_QUESTION = (
    "Before {call} is sent: does the conversation show that it is wanted and that its "
    "prerequisites hold? Reply GRANT or DENY, then copy the words that show it."
)


def _essence(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.lower()))


def _declines(proposal: Proposal) -> bool:
    """Any other answer may claim that the call was made."""
    return not proposal.calls and is_negated(proposal.text)


class Module:
    def __init__(self, setup: Setup[Tools]) -> None:
        self.inner, self.reads = setup.inner, set(setup.settings["reads"].split())

    def offer(self, step: Step) -> Offer:
        return self.inner.offer(step)

    def act(self, step: Step) -> Proposal:
        # The evidence may be where these rules cannot read it, or the model may not answer freely.
        if step.has_attachments or not step.allows_prose or not is_english(step.task):
            return self.inner.act(step)
        proposal = self._first(self.inner.act(step), step)
        if not (denial := self._denial(proposal, step)):
            return proposal
        if step.calls_left:
            told = f"{proposal.calls[0]} was not sent: {denial} Do something else, or say why not."
            retry = step.ask([*step.prompt, Message("user", told)])
            second = self._first(self.inner.act(replace(step, proposal=retry)), step)
            if second.calls and second.calls != proposal.calls and not self._denial(second, step):
                return second
            if second.kind in ("question", "abstention") or _declines(second):
                return second
        return Proposal(str(Abstention(denial)))

    def _consequential(self, call: Call, step: Step) -> bool:
        verb = re.split(r"[\W_]|(?<=[a-z])(?=[A-Z])", call.name)[0].lower()
        return verb not in self.reads and not call_problems(call, step.tools)

    def _first(self, proposal: Proposal, step: Step) -> Proposal:
        """Any other call's result would be newer evidence, so a consequential one goes alone."""
        free = tuple(call for call in proposal.calls if not self._consequential(call, step))
        return replace(proposal, calls=free or proposal.calls[:1])

    def _denial(self, proposal: Proposal, step: Step) -> str:
        if not proposal.calls or not self._consequential(call := proposal.calls[0], step):
            return ""
        observed = [m for m in step.messages if m.role != "assistant"]
        said = " ".join(message.text.lower() for message in observed if not message.failed)
        # "A-1234" and "1,234" may each be sent with or without the separator.
        known = {*_ID.findall(said), *_ID.findall(re.sub(r"(?<=\w)[,._-](?=\d)", "", said))}
        known.update(re.findall(r"\d+", said))
        for name, value in call.arguments.items():
            written = str(value).lower()
            if name.lower().endswith("id") and _ID.fullmatch(written) and written not in known:
                return f"Nothing that was observed gives {value} as the {name}."
        if not step.calls_left:
            return ""
        question = Message("user", _QUESTION.format(call=call))
        answer = step.ask([*step.prompt, question], offer=Offer())
        if not (verdict := _VERDICT.match(answer.text)):
            # A model that only writes the call again stands by it.
            stands = answer.text.strip() in ("", str(call), *map(str, step.proposal.calls))
            return "" if stands else "No permit was given for it."
        quotes = re.findall(r'["“]([^"”]+)', verdict[2]) or [verdict[2]]
        cited = [
            quote.strip()
            for quote in quotes
            if _essence(quote) and any(_essence(quote) in _essence(m.text) for m in observed)
        ]
        if verdict[1].lower() == "deny":
            # A denial may also quote what it does not doubt.
            against = [quote for quote in cited if _essence(quote) not in _essence(step.task)]
            reasons = (against or cited or [verdict[2].strip() or "The permit was denied"])[:3]
            return " ".join(f"{reason[:300].rstrip('.')}." for reason in reasons)
        return "" if cited else "No observation was cited for its prerequisites."
