"""Solves again from a clean, structured input when a draft conflicts with the request or itself.

A sweep wrote this module, and its blueprint is beside it in the library, as quantity_check.md.
"""

import ast
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from typing import Any

from papergraft.harness import (
    Call,
    Card,
    Json,
    Message,
    Offer,
    Proposal,
    Setup,
    Step,
    Tool,
    Workflow,
    call_problems,
    converted,
    is_english,
)

CARD = Card(
    name="quantity_check",
    slot="workflow",
    origin="library",
    paper_id="2604.23263",
    paper_title="Small Language Model Helps Resolve Semantic Ambiguity of LLM Prompt",
    mechanism=(
        "Checks a draft for unused stated quantities, false equations, abandoned results and "
        "implausible answers, and then solves afresh up to three times, first from verbatim "
        "conditions with the overlooked ones quoted. It sends the first solution with no such "
        "fault or, failing that, one with true equations that uses the dropped quantities."
    ),
    departures=(
        "A draft comes first and code finds the risks. The model's own clarifications proved "
        "unreliable, so quotations from the request replace them and that call goes to a plain "
        "resample; the checks on the working and one retry for invalid calls are additions."
    ),
    addresses=("wrong_answer",),
    settings={
        "max_request_chars": 1200,
        "max_quantities": 12,
        "max_conflicts": 5,
        "retry_temperature": 0.4,
        "resample_temperature": 0.7,
        "confirmations": 2,
        "rounding_tolerance": 0.002,
        "max_expression_chars": 100,
        "short_reply_chars": 700,
        "reserved_chars": 1600,
    },
    rebuilds=True,
)

SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
).split()
TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth".split()
WORDS: dict[str, Any] = {
    **{word: value for value, word in enumerate(SMALL)},
    **{word: 20 + 10 * index for index, word in enumerate(TENS)},
    **{"twice": 2, "double": 2, "doubled": 2, "thrice": 3, "triple": 3, "tripled": 3},
    **{"half": Fraction(1, 2), "dozen": 12},
}
SCALES = {"hundred": 100, "thousand": 1000, "million": 1000000}
DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
COMPOUND = "(?:" + "|".join(TENS) + ")-(?:" + "|".join(SMALL[1:10]) + ")"
NUMBER = (
    rf"(?:(?P<digits>{DIGITS})(?:/(?P<under>{DIGITS}))?"
    rf"|\b(?P<word>{COMPOUND}|{'|'.join(WORDS)})\b)"
    r"(?P<scales>(?: (?:hundred|thousand|million)\b)*)"
)
SKIPPED = (
    r"^[ \t#*]*(?:step +\d+|\d+[.)](?=[ \t]))"  # List markers.
    r"|\b\d+(?:st|nd|rd|th)\b|\b\d{1,2}:\d\d\b|(?<=[a-z])\d+(?:\.\d+)?"
)
# A slash directly before a word, as in a rate's unit, is no division.
OPERATOR = r"[+*×÷]|/(?![A-Za-z])|\s[-x]\s"
SENTENCE_END = r"\n|(?<=[.?!])(?<!\bMr\.)(?<!\bMrs\.)(?<!\bMs\.)(?<!\bDr\.)\s+"
# Variables, and words that change the value of the arithmetic beside them.
UNCLEAR = r"\b(?:\d*[b-z]|half|twice|times|plus|minus|dozens?|percent|thousand|million)\b"
MEASURES = (
    r"(?i)\b(?:average|feet|inches|(?:second|minute|hour|day|week|month|year|mile|yard|pound"
    r"|ounce|gallon|cup|dollar|\w*meter|\w*liter|\w*gram)s)\b"
)
ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


@dataclass(frozen=True)
class Mention:
    """A number, with the text on each side of it. A fraction also has its two parts."""

    value: Fraction
    parts: tuple[Fraction, ...]
    before: str
    surface: str
    after: str

    @property
    def sentence(self) -> str:
        return self.before + self.surface + self.after

    @property
    def phrase(self) -> str:
        left = re.search(r"(?:\S+\s+){0,3}\S*$", self.before).group()  # type: ignore[union-attr]
        right = re.match(r"\S*(?:\s+\S+){0,3}", self.after).group()  # type: ignore[union-attr]
        return (left + self.surface + right).strip()


def sentences(text: str) -> list[str]:
    return [piece.strip() for piece in re.split(SENTENCE_END, text) if piece.strip()]


def numbers(text: str) -> list[Mention]:
    flags = re.IGNORECASE | re.MULTILINE | re.ASCII
    masked = re.sub(SKIPPED, lambda match: " " * len(match.group()), text, flags=flags)
    found = []
    for match in re.finditer(NUMBER, masked, flags=flags):
        parts: tuple[Fraction, ...] = ()
        if match["word"]:
            value = Fraction(sum(WORDS[word] for word in match["word"].lower().split("-")))
            if value.denominator != 1:
                parts = (Fraction(value.numerator), Fraction(value.denominator))
        else:
            value = Fraction(match["digits"].replace(",", ""))
            under = Fraction((match["under"] or "0").replace(",", ""))
            if under:
                value, parts = value / under, (value, under)
        for scale in match["scales"].lower().split():
            value *= SCALES[scale]
        start, end = match.span()
        found.append(Mention(value, parts, text[:start], text[start:end], text[end:]))
    return found


def values(text: str) -> set[Fraction]:
    return {mention.value for mention in numbers(text)}


def is_year(mention: Mention) -> bool:
    shaped = re.fullmatch(r"19\d\d|20\d\d|2100", mention.surface)
    return bool(shaped and re.search(r"(?i)\bin\s+$", mention.before))


def stated(task: str) -> list[Mention]:
    """The risks: every quantity that the request gives."""
    mentions = [mention for sentence in sentences(task) for mention in numbers(sentence)]
    return [m for m in mentions if m.value not in (0, 1) and not is_year(m)]


def plain(reply: str) -> str:
    text = re.sub(r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}", r" (\1/\2)", reply)
    text = re.sub(r"\\(?:times|cdot)", "*", text.replace("**", ""))
    return text.replace("\\div", "/").replace("\\", "")


def is_calculation(sentence: str, mentions: list[Mention]) -> bool:
    """It has an equals, or an operator between two numbers. A fraction is only one number."""
    if re.search(r"(?i)=|\bequals\b", sentence):
        return True
    gaps = [right.before[len(left.before + left.surface) :] for left, right in pairwise(mentions)]
    return any(re.search(OPERATOR, gap) for gap in gaps)


def used(reply: str) -> set[Fraction]:
    """The values in the reply's calculations. Repeating a number in prose does not count."""
    found: set[Fraction] = set()
    for sentence in sentences(plain(reply)):
        mentions = numbers(sentence)
        if is_calculation(sentence, mentions):
            for mention in mentions:
                found.update((mention.value, *mention.parts))
    return found


def forms(mention: Mention) -> set[Fraction]:
    """The values by which a stated quantity can enter a calculation."""
    value = mention.value
    found = {value}
    if re.match(r"(?i)\s*(?:%|percent\b)", mention.after):
        found.update((value / 100, 1 + value / 100, 1 - value / 100, 100 / value))
    if mention.parts:
        found.update((mention.parts[1], 1 - value))
    if re.match(r"(?i)\s*cents\b", mention.after):
        found.add(value / 100)
    return found


def is_enumerated(mention: Mention, reply: str) -> bool:
    """Whether it is a small count of things that the reply works through one by one."""
    unit = re.match(r"(?i)\s+([a-z]{3,})s\b", mention.after)
    if not unit or mention.value.denominator != 1 or mention.value > len(ORDINALS):
        return False
    return all(
        re.search(rf"(?i)\b(?:{ordinal} {unit[1]}|{unit[1]} {number})\b", reply)
        for number, ordinal in enumerate(ORDINALS[: int(mention.value)], 1)
    )


def conflicts(task: str, reply: str) -> list[Mention]:
    missing: dict[Fraction, Mention]
    calculated, missing = used(reply), {}
    for mention in stated(task):
        if not forms(mention) & calculated and not is_enumerated(mention, reply):
            missing.setdefault(mention.value, mention)
    return list(missing.values())


def answer(task: str, reply: str) -> Any:
    written = [
        [m for m in numbers(sentence) if re.search(r"\d", m.surface)]
        for sentence in sentences(plain(reply))
    ]
    everything = [mention for group in written for mention in group]
    if not everything:
        return None
    given = values(task)
    last = ([m for m in written[-1] if m.value not in given] or everything)[-1]
    return -last.value if re.search(r"(?<![\w)])[-−][$€£]?$", last.before) else last.value


def evaluate(tree: ast.expr) -> Any:
    if isinstance(tree, ast.Constant):
        return Fraction(str(tree.value))
    if isinstance(tree, ast.BinOp) and type(tree.op) in ARITHMETIC:
        return ARITHMETIC[type(tree.op)](evaluate(tree.left), evaluate(tree.right))
    raise ValueError("not arithmetic")


def left_value(text: str, settings: Json) -> Any:
    """The exact value of the arithmetic before an equals sign, or None if it is unclear."""
    text = re.split(r":|,\s", text.lower())[-1].replace("'s", "")
    text = re.sub(r"×|(?<=\s)x(?=\s+[$(]?\d)", "*", text).replace("÷", " / ")
    if re.search(UNCLEAR, text):
        return None
    text = re.sub(r"^\s*[-*]\s|[$€£]|(?<=\d),(?=\d{3})", "", text)
    text = re.sub(r"/?[a-z]+(?:['’-][a-z]+)*", " ", text)
    text = " ".join(re.sub(r"\(\s*\)", " ", text).split())
    if len(text) > settings["max_expression_chars"] or text.count("/") > 1:
        return None
    if not re.fullmatch(r"[0-9.+*/() -]+", text):
        return None
    try:
        tree = ast.parse(text, mode="eval").body
        return evaluate(tree) if isinstance(tree, ast.BinOp) else None
    except (SyntaxError, ValueError, ZeroDivisionError):
        return None


def chains(reply: str) -> list[str]:
    """The sentences with digits. An equation that goes on under the same label becomes one."""
    lines: list[str] = []
    for line in sentences(plain(reply)):
        label, equals, rest = line.partition("=")
        earlier, was_equation, _ = (lines[-1] if lines else "").partition("=")
        if equals and was_equation and label.strip() in ("", earlier.strip()):
            lines[-1] += f" ={rest}"
        else:
            lines.append(line)
    return [line for line in lines if re.search(r"\d", line)]


def step_faults(reply: str, settings: Json) -> set[str]:
    """Holds "false" for a false equation, and "abandoned" for a result that is never used."""
    lines, found = chains(reply), set()
    for index, line in enumerate(lines):
        sides = line.split("=")
        for position, (left, right) in enumerate(pairwise(sides)):
            match = re.match(rf"\s*[$€£]?({DIGITS})", right)
            if not match or re.search(r"[\d%+*]|illion|thousand", right[match.end() :]):
                continue
            exact = left_value(left, settings)
            if exact is None:
                continue
            result = Fraction(match[1].replace(",", ""))
            allowed = Fraction(1, 10 ** len(match[1].partition(".")[2]))
            if result.denominator != 1:
                allowed = max(allowed, result * Fraction(str(settings["rounding_tolerance"])))
            if abs(abs(exact) - result) >= allowed and result not in (exact * 100, exact / 100):
                found.add("false")
            later = used("\n".join(lines[index + 1 :]))
            carried = later | values(lines[-1]) | values(" ".join(sides[position + 2 :]))
            if later and result.denominator == 1 and result not in carried:
                found.add("abandoned")
    return found


def flaws(task: str, reply: str, settings: Json) -> set[str]:
    """The visible faults of the working and its answer, apart from unused quantities."""
    found, value = step_faults(reply, settings), answer(task, reply)
    question = sentences(task)[-1]
    counts = "how many" in question.lower() and not re.search(MEASURES, question)
    if value < 0 or (counts and value.denominator != 1):
        found.add("implausible")
    return found


def finished(reply: str, short_chars: int) -> bool:
    # A line with only closing markup is not a sentence.
    pieces = [piece for piece in sentences(reply) if re.search(r"\w", piece)]
    if not pieces or not re.search(r"\d", pieces[-1]) or pieces[-1].endswith("?"):
        return False
    text = reply.strip()
    labelled = re.search(r"(?i)answer|####", text.splitlines()[-1])
    return text[-1] in ".!}])*$" or len(text) < short_chars or bool(labelled)


def layout(task: str, focus: Sequence[str] = ()) -> str:
    """The clean input: verbatim conditions, any overlooked ones again, and the question last."""
    conditions = sentences(task)
    question = conditions.pop() if conditions and conditions[-1].endswith("?") else ""
    lines = []
    if conditions:
        lines += ["The request states these conditions:", *(f"- {c}" for c in conditions)]
    if focus:
        quoted = "; ".join(f'"{item}"' for item in dict.fromkeys(focus))
        lines.append(f"Also among the stated facts: {quoted}")
    if question:
        lines.append(f"Question: {question}")
    return "\n".join(lines)


def problems(calls: Sequence[Call], tools: Sequence[Tool]) -> list[str]:
    found = []
    for call in calls:
        if call.malformed is not None:
            found.append(f"the arguments of {call.name} could not be parsed")
        else:
            found.extend(call_problems(converted(call, tools), tools))
    return found


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner = setup.inner
        self.settings = {**CARD.settings, **(setup.settings or {})}

    def decide(self, step: Step) -> Proposal:
        draft = self.inner.decide(step)
        if (
            step.calls_left < 1
            or step.has_attachments
            or not step.messages
            or step.messages[-1].role != "user"
            or len(step.task) > self.settings["max_request_chars"]
            or not is_english(step.task)
        ):
            return draft
        if draft.calls:
            return self._retry_calls(step, draft)
        try:
            if not self._is_worked_problem(step, draft):
                return draft
            risks = conflicts(step.task, draft.text)
            if len(risks) > self.settings["max_conflicts"]:
                return draft
            if risks or flaws(step.task, draft.text, self.settings):
                return self._solve_again(step, draft, risks)
            return draft
        except ValueError:  # A number that cannot be parsed.
            return draft

    def _is_worked_problem(self, step: Step, draft: Proposal) -> object:
        return (
            step.allows_prose
            and not step.tools
            and not step.offer.tools
            and re.search(r"(?i)\?|\b(?:calculate|compute|find|determine)\b", step.task)
            and 2 <= len(stated(step.task)) <= self.settings["max_quantities"]
            and used(draft.text)
            and answer(step.task, draft.text) is not None
        )

    def _solve_again(self, step: Step, draft: Proposal, risks: list[Mention]) -> Proposal:
        task, settings = step.task, self.settings
        by_phrase = self._with_note(step, layout(task, [risk.phrase for risk in risks]))
        by_sentence = self._with_note(step, layout(task, [risk.sentence for risk in risks]))
        attempts = (
            (by_phrase, None),
            (by_sentence, settings["retry_temperature"]),
            (step.prompt, settings["resample_temperature"]),
        )
        old, fallback, confirmed = answer(task, draft.text), None, 0
        for prompt, temperature in attempts:
            if prompt is None or step.calls_left < 1:
                continue
            candidate = step.ask(prompt, offer=Offer(), temperature=temperature)
            new = self._plausible_answer(task, candidate, old)
            if new is None:
                continue
            covers = not conflicts(task, candidate.text)
            found = flaws(task, candidate.text, settings)
            sound = covers and not found
            if new == old:
                confirmed += 1
                if sound or confirmed >= settings["confirmations"]:
                    return draft
            elif sound:
                return candidate
            elif covers and risks and "false" not in found and fallback is None:
                fallback = candidate
        return draft if fallback is None or confirmed else fallback

    def _plausible_answer(self, task: str, candidate: Proposal, old: Fraction) -> Any:
        """The candidate's answer, or None if it is unfinished or less plausible than the draft's."""
        if candidate.calls or not finished(candidate.text, self.settings["short_reply_chars"]):
            return None
        new = answer(task, candidate.text)
        if new is None:
            return None
        turned_negative = new < 0 <= old
        turned_ragged = old.denominator == 1 and (new * 100).denominator != 1
        return None if turned_negative or turned_ragged else new

    def _retry_calls(self, step: Step, draft: Proposal) -> Proposal:
        tools = step.offer.tools
        found = problems(draft.calls, tools)
        if not found:
            return draft
        fact = "An unsent draft call did not fit its schema: " + "; ".join(found)
        prompt = self._with_note(step, f"{layout(step.task)}\n{fact}")
        if prompt is None:
            return draft
        reply = step.ask(prompt, offer=step.offer)
        if not reply.calls:  # Prose withdraws the call.
            return reply if reply.text.strip() else draft
        if problems(reply.calls, tools):
            return draft
        return replace(reply, calls=tuple(converted(call, tools) for call in reply.calls))

    def _with_note(self, step: Step, note: str) -> tuple[Message, ...] | None:
        """The prompt with the note after its last user message, or None if it does not fit."""
        prompt = list(step.prompt)
        users = [index for index, message in enumerate(prompt) if message.role == "user"]
        if not users:
            return None
        last = prompt[users[-1]]
        prompt[users[-1]] = replace(last, text=f"{last.text}\n\n{note}")
        room = step.profile.context_chars - self.settings["reserved_chars"]
        return tuple(prompt) if sum(len(message.text) for message in prompt) <= room else None
