"""Split a long policy into guidelines, and show only those that are active at this step."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from papergraft.harness import Card, Context, Message, Offer, Setup, Step, is_english, similarities

CARD = Card(
    name="guideline_matching",
    slot="context",
    origin="library",
    paper_id="2503.03669",
    paper_title="Attentive Reasoning Queries: A Systematic Method for Optimizing "
    "Instruction-Following in Large Language Models",
    mechanism="Parlant-style guideline matching: a long policy becomes condition-action "
    "guidelines, and each step shows the standing rules, the prohibitions and those whose "
    "condition fits the conversation, with the guidelines that they refer to.",
    departures="Parlant's guidelines are written by hand and judged by a model in batches. Ours "
    "are the policy's own sections, ranked by words. With `judge`, one call also rates them all.",
    addresses=("decay", "context_overflow", "missed_action"),
    settings={"min_chars": 4000, "share": 0.48, "judge": False},
    revision=2,
)

_HEADING = re.compile(r"^(#{1,6}) +(.+)$", re.M)
_CONDITION = re.compile(r"\b(?:if|when|unless|after|before)\b[^.\n]*", re.I)
_ORDER = re.compile(r"\b(must|should|never|always|allowed|need to|do not|guide|escalate)\b", re.I)
_PROHIBITION = re.compile(r"\b(never|must not|do not|don't|not allowed|forbidden)\b", re.I)
_RATING = (
    "Rate from 1 to 10 whether each condition holds now, or must be checked next. Reply with a "
    'line such as "3: 8" for each.\n'
)
ACTIVE = 6  # Parlant's threshold.


@dataclass(frozen=True)
class Guideline:
    path: tuple[str, ...]  # Its headings, the outermost first.
    text: str  # The action, in the policy's own words.

    @property
    def condition(self) -> str:
        return "; ".join([" > ".join(self.path), *_CONDITION.findall(self.text)])


def guidelines(policy: str) -> list[Guideline]:
    """One for each section. A policy with no headings has one for each paragraph."""
    headings = list(_HEADING.finditer(policy))
    if len(headings) < 3:
        return [Guideline((), f"{part}\n\n") for part in policy.split("\n\n")]
    found = [Guideline((), policy[: headings[0].start()])]
    path: dict[int, str] = {}
    for heading, end in zip(headings, [*(h.start() for h in headings[1:]), None], strict=True):
        level = len(heading[1])
        path = {**{n: title for n, title in path.items() if n < level}, level: heading[2].strip()}
        found.append(Guideline(tuple(path.values()), policy[heading.start() : end]))
    return found


class Module:
    def __init__(self, setup: Setup[Context]) -> None:
        self.inner, self.settings = setup.inner, setup.settings

    def compose(self, step: Step) -> Sequence[Message]:
        messages = tuple(
            replace(message, text=self._active(message.text, step))
            if message.is_policy and len(message.text) >= self.settings["min_chars"]
            else message
            for message in step.messages
        )
        return self.inner.compose(replace(step, messages=messages))

    def _active(self, policy: str, step: Step) -> str:
        talk = [message for message in step.messages if not message.is_policy]
        asked = " ".join(message.text for message in talk if message.role == "user")
        if step.has_attachments or not is_english(policy) or (asked and not is_english(asked)):
            return policy
        found = guidelines(policy)
        scores = self._scores(found, talk)
        for number in self._judged(found, step, talk):
            scores[number] += 10
        # The opening holds the standing rules, and text that was appended is at the end.
        chosen = {0, 1, len(found) - 1} & set(range(len(found)))
        # Words may not show that a prohibition applies, and breaking one cannot be undone.
        chosen |= {number for number, each in enumerate(found) if _PROHIBITION.search(each.text)}
        left = self.settings["share"] * len(policy) - sum(len(found[n].text) for n in chosen)
        for number in sorted(set(range(len(found))) - chosen, key=lambda n: (-scores[n], n)):
            if len(found[number].text) <= left:
                chosen.add(number)
                left -= len(found[number].text)
        return "".join(found[number].text for number in sorted(chosen))

    def _scores(self, found: list[Guideline], talk: list[Message]) -> list[float]:
        asked = " ".join(message.text for message in talk if message.role == "user")[-4000:]
        lately = " ".join(f"{m.text[:500]} {' '.join(c.name for c in m.calls)}" for m in talk[-4:])
        conditions = [each.condition for each in found]
        fits = [
            whole + now / 2
            for whole, now in zip(
                similarities(asked, conditions), similarities(lately, conditions), strict=True
            )
        ]
        # A guideline that names a section depends on all of that section.
        scores = list(fits)
        for each, fit in zip(found, fits, strict=True):
            for title in re.findall(r'"([^"\n]{10,})"', each.text):
                for number, other in enumerate(found):
                    if title in other.path:
                        scores[number] = max(scores[number], 0.8 * fit)
        # A section that orders nothing is only background.
        return [
            score + bool(_ORDER.search(each.text) and _CONDITION.search(each.text))
            for score, each in zip(scores, found, strict=True)
        ]

    def _judged(self, found: list[Guideline], step: Step, talk: list[Message]) -> list[int]:
        if not self.settings["judge"] or step.calls_left < 2 or not step.allows_prose:
            return []
        listing = "\n".join(f"{n}: {each.condition[:300]}" for n, each in enumerate(found))
        rated = step.ask([*talk, Message("user", _RATING + listing)], offer=Offer()).text
        pairs = re.findall(r"^\W*(\d{1,4})\W+(\d{1,2})\b", rated, re.M)
        return [int(n) for n, score in pairs if int(n) < len(found) and int(score) >= ACTIVE]
