"""Checks calls for bad form and for optional values that nobody gave, and retries with feedback.

A sweep wrote this module, and its blueprint is beside it in the library, as argument_guardrails.md.
"""

import copy
import json
import re
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from papergraft.harness import (
    Abstention,
    Call,
    Card,
    Message,
    Offer,
    Proposal,
    Setup,
    Step,
    Tool,
    Tools,
    call_problems,
    converted,
    is_english,
    is_negated,
)

CARD = Card(
    name="argument_guardrails",
    slot="tools",
    origin="library",
    paper_id="2410.21784",
    paper_title="MARCO: Multi-Agent Real-time Chat Orchestration",
    mechanism=(
        "Guardrails check each call for bad format, unknown functions and optional values that are "
        "invented, copied or omitted. The model retries with the request's own wording in view and "
        "without the unsupported parameters, and a retry is kept only if less is wrong with it."
    ),
    departures=(
        "Only the guardrails and their retry loop are carried over. Beyond the blueprint, the "
        "retry's schema is shortened more often, a copied value is placed by the model's "
        "definition of it or else by its last copy, leftover times and counts are suggested, and a "
        "baseless call is withheld."
    ),
    addresses=("invented_value", "wrong_arguments", "wrong_tool"),
    settings={
        "retries": 2,
        "temperatures": [0.0, 0.3],
        "max_value_words": 4,
        "near": 0.75,
        "unexplained_words": 3,
    },
    rebuilds=True,
)

NUMBERS = {
    word: str(number)
    for number, word in enumerate(
        """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
        fifteen sixteen seventeen eighteen nineteen twenty""".split()
    )
}
STOP = frozenset(
    """a an the this that these those i me my we us our you your he him his she her it its they them
    their there about at by for from in into of off on onto to with and but or so as is am are was
    were be been being has have had do does did can could may might must shall should will would
    what when where which who why how s t d m ll re ve please want need like give tell show get find
    make check let some something any starting""".split()
)
TIMES = frozenset(
    """twenties thirties forties fifties sixties seventies eighties nineties monday tuesday wednesday
    thursday friday saturday sunday january february march april june july august september october
    november december now today tomorrow tonight yesterday noon midnight morning evening clock pm
    minutes hour hours day days week weeks month months year years""".split()
)
# Words that are no time by themselves, but belong to one that they stand beside.
TIME_PARTS = (
    r"next|last|coming|early|late|half|quarter|past|ago|night|afternoon|seconds?|first|third|\w+th"
)
TIME_CUE = r"\b(?:at|for|during|around|when)\s+"
LARGE = frozenset("thirty forty fifty sixty seventy eighty ninety hundred thousand million".split())
FORMATTED = frozenset("format code iso id identifier abbreviation".split())
TAKES_MOMENT = frozenset("when time".split())
TAKES_TIME = TAKES_MOMENT | frozenset("date day year".split())
TAKES_COUNT = frozenset("many number count quantity".split())
CONDITION = r"\b(?:if|unless|otherwise|instead|actually|rather|except|until|once)\b"
QUALIFIER = r"\b(?:in|of|on|at|for|from|with|by|that|which|located|situated|known)\b|(?<=\w\w)\."


def tokens(text: str) -> list[str]:
    return [NUMBERS.get(token, token) for token in re.findall(r"[^\W_]+", text.casefold())]


def stems(text: str) -> set[str]:
    return {token.removesuffix("s") for token in tokens(text) if token not in STOP}


def occurrences(part: list[str], whole: list[str]) -> int:
    return sum(whole[at : at + len(part)] == part for at in range(len(whole))) if part else 0


def temporal(text: str) -> bool:
    return any(
        t in TIMES or re.fullmatch(r"(?:19|20)\d\ds?|\d+(?:st|nd|rd|th|[ap]m)", t)
        for t in tokens(text)
    )


def quantified(text: str) -> bool:
    return temporal(text) or any(
        token in LARGE or re.search(r"\d", token) for token in tokens(text)
    )


def time_within(run: str) -> str:
    """A stretch that holds a time, without the other words at its ends."""
    parts = run.split()
    inside = [
        at
        for at, part in enumerate(parts)
        if quantified(part)
        or any(
            re.fullmatch(TIME_PARTS, t)
            or (len(t) >= 3 and t not in STOP and any(w.startswith(t) for w in TIMES))
            for t in tokens(part)
        )
    ]
    return " ".join(parts[inside[0] : inside[-1] + 1]).strip(",;") if inside else run


def initials(text: str) -> str:
    return "".join(word[0] if word[0].isupper() else " " for word in re.findall(r"[^\W_]+", text))


def checkable(tool: Tool, name: str, value: Any, limit: int) -> bool:
    """Only a short, optional, plain string has to have a source."""
    schema = tool.properties.get(name)
    return (
        isinstance(schema, dict)
        and isinstance(value, str)
        and name not in tool.required
        and schema.get("type") == "string"
        and not any(key in schema for key in ("enum", "const", "format", "pattern"))
        and len(tokens(value)) <= limit
        and value != schema.get("default")
        and FORMATTED.isdisjoint(tokens(str(schema.get("description", ""))))
    )


def home_for(tool: Tool, kind: frozenset[str]) -> str | None:
    """The one plain parameter whose name or description has one of these words, or None."""
    homes = [
        name
        for name, schema in tool.properties.items()
        if checkable(tool, name, "", 1)
        and not kind.isdisjoint(tokens(f"{name} {schema.get('description', '')}"))
    ]
    return homes[0] if len(homes) == 1 else None


def spans(task: str, limit: int) -> list[str]:
    parts = task.split()
    return [
        " ".join(parts[at : at + size]).strip(",;?!")
        for at in range(len(parts))
        for size in range(1, int(limit) + 1)
    ]


def near_span(value: str, task: str, settings: dict[str, Any]) -> str:
    """The span of the task that is closest to the value, or "" if none is near."""
    found = spans(task, settings["max_value_words"])
    ratios = [SequenceMatcher(None, value.casefold(), span.casefold()).ratio() for span in found]
    return found[ratios.index(max(ratios))] if ratios and max(ratios) >= settings["near"] else ""


def leftovers(task: str, known: set[str]) -> list[str]:
    """The stretches of the task that the known words do not account for."""
    parts = task.split()
    spare = [bool(stems(part) - known) for part in parts]
    runs: list[list[str]] = [[]]
    for at, part in enumerate(parts):
        bridge = part.lower() in ("the", "of") and runs[-1] and any(spare[at + 1 : at + 2])
        if spare[at] or bridge:
            runs[-1].append(part)
        elif runs[-1]:
            runs.append([])
    return [" ".join(run).strip(",;?!.") for run in runs if run]


class Check:
    """What the guardrails find in one call."""

    tool: Any
    stated: dict[str, Any]
    wording: dict[str, str]
    checked: set[str]
    invented: list[str]
    copied: list[tuple[str, list[str], list[str]]]
    unexplained: list[str]
    spare: list[str]
    cued: list[str]

    def __init__(self, written: Call, step: Step, settings: dict[str, Any]) -> None:
        tools = step.offer.tools
        self.task = step.task
        self.call = written if written.malformed is not None else converted(written, tools)
        self.tool = next((tool for tool in tools if tool.name == self.call.name), None)
        self.stated, self.wording, self.checked = {}, {}, set()
        self.invented, self.copied, self.surplus = [], [], 0
        self.unexplained, self.spare, self.cued = [], [], []
        if written.malformed is not None:
            self.problems = ["its arguments were not valid JSON"]
        elif self.tool is None:
            self.problems = [
                "no such tool exists. The tools are " + ", ".join(t.name for t in tools)
            ]
        else:
            self.problems = list(call_problems(self.call, tools))
        if (
            not self.problems
            and not step.has_attachments
            and is_english(step.task)
            and not is_negated(step.task)
            and not re.search(CONDITION, step.task, re.I)
            and not re.search(r'"(\$ref|allOf|anyOf|oneOf)":', json.dumps(self.tool.parameters))
        ):
            self.ground(step, settings)
        self.faults = 10 * bool(self.problems) + 2 * (len(self.invented) + self.surplus)
        self.cost = self.faults + len(self.wording) + len(self.spare) + len(self.cued)

    def ground(self, step: Step, settings: dict[str, Any]) -> None:
        text = "\n".join(message.text for message in step.messages)
        task, source, limit = step.task, tokens(text), settings["max_value_words"]
        arguments = self.call.arguments
        self.stated = {
            name: value
            for name, value in arguments.items()
            if type(value) in (str, int, float) and occurrences(tokens(str(value)), source)
        }
        self.checked = {
            name for name, value in arguments.items() if checkable(self.tool, name, value, limit)
        }
        uses: dict[tuple[str, ...], list[str]] = {}
        for name, value in self.stated.items():
            if name in self.checked:
                uses.setdefault(tuple(tokens(value)), []).append(name)
                same = [span for span in spans(task, limit) if tokens(span) == tokens(value)]
                if same and value.casefold() not in text.casefold():
                    self.wording[name] = same[0].rstrip(".")
        known = stems(
            " ".join([*map(str, self.stated.values()), self.tool.name, self.tool.description])
        )
        for name, value in arguments.items():
            if name in self.checked and name not in self.stated:
                self.trace(name, value, settings, known, uses, source)
        for part, names in uses.items():
            count = occurrences(list(part), source)
            if len(names) > count:
                # Fields are filled in order, and a value is repeated until it reaches its own.
                kept = [name for name in arguments if name in names][-count:]
                self.copied.append((self.stated[names[0]], names, kept))
                self.surplus += len(names) - count
        self.unexplained = leftovers(task, known | stems(" ".join(self.wording.values())))
        for run in self.unexplained:
            if quantified(run) or re.search(
                r"[A-Z]", run[1:] if task.lstrip().startswith(run) else run
            ):
                self.spare.append(run)
            elif run.isalpha() and not run.endswith(("self", "selves", "ing")):
                if re.search(rf"{TIME_CUE}{re.escape(run)}\b", task, re.I):
                    self.cued.append(run)

    def trace(
        self,
        name: str,
        value: str,
        settings: dict[str, Any],
        known: set[str],
        uses: dict[tuple[str, ...], list[str]],
        source: list[str],
    ) -> None:
        """Finds where a value that is not stated came from, or marks it as invented."""
        letters = "".join(re.findall(r"[^\W\d_]", value)).upper()
        twin = [names for names in uses.values() if initials(self.stated[names[0]]) == letters]
        runs = [
            time_within(run) if temporal(run) and temporal(value) else run
            for run in leftovers(self.task, known)
            if stems(run) & stems(value) or (re.search(r"\d", value) and quantified(run))
        ]
        if not tokens(value):
            self.invented.append(name)
        elif len(letters) >= 2 and twin:
            twin[0].append(name)  # It abbreviates a value that is already used.
        elif span := near_span(value, self.task, settings) or (runs[0] if len(runs) == 1 else ""):
            self.wording[name] = span
        elif not (
            runs
            or (set(tokens(value)) - STOP) & set(source)
            or (len(letters) >= 2 and letters in initials(self.task))
        ):
            self.invented.append(name)

    def is_free(self, name: str) -> bool:
        return checkable(self.tool, name, "", 1) and (
            name not in self.call.arguments or name in self.invented
        )

    def place(self, definition: str) -> None:
        """Moves the first copied value to the parameter that is the head noun of its definition."""
        value, names, _ = self.copied[0]
        rest = re.split(r"\b(?:is|was|are)\b", definition.lower(), maxsplit=1)[-1]
        head = tokens(re.split(QUALIFIER, rest, maxsplit=1)[0])
        for name in self.tool.properties:
            label = tokens(name)
            if label and head[-len(label) :] == label and (name in names or self.is_free(name)):
                self.copied[0] = (value, names, [name])
                return

    def supported(self, lone: bool) -> tuple[dict[str, Any], dict[str, str], list[str]]:
        """The request's values by parameter, those that the call omits, and unplaced leftovers."""
        values = {**self.stated, **self.wording}
        for value, names, kept in self.copied:
            values = {p: v for p, v in values.items() if p not in names} | dict.fromkeys(
                kept, value
            )
        omitted, unplaced = {}, []
        for run in self.spare if lone else ():
            kind = (
                TAKES_TIME
                if temporal(run)
                else TAKES_COUNT
                if "".join(tokens(run)).isdigit()
                else frozenset()
            )
            home, text = home_for(self.tool, kind), time_within(run) if kind == TAKES_TIME else run
            if home and home not in values and self.is_free(home):
                if self.faults or text.lower() not in (
                    "now",
                    "today",
                ):  # The present may go unsaid.
                    values[home] = omitted[home] = text
                continue
            if home in values and kind == TAKES_TIME:
                a, b, link = (
                    re.escape(text),
                    re.escape(str(values[home])),
                    r"\s+(?:(?:from|of|at|on)\s+)?",
                )
                whole = re.search(rf"(?:\ban?\s+)?{a}{link}{b}|{b}{link}{a}", self.task, re.I)
                if whole:
                    values[home] = omitted[home] = whole[
                        0
                    ]  # The stated time is part of a longer one.
                    continue
            unplaced.append(run)
        if lone and self.faults and values and len(self.cued) == 1:
            home = home_for(self.tool, TAKES_MOMENT)
            if home and home not in values and self.is_free(home):
                values[home] = self.cued[0]  # Weak evidence: suggested, but never retried for.
        order = {name: at for at, name in enumerate(self.tool.properties)}
        return (
            dict(sorted(values.items(), key=lambda item: order.get(item[0], len(order)))),
            omitted,
            unplaced,
        )

    def feedback(self, lone: bool, left_out: set[str], allows_prose: bool) -> list[str]:
        """Lines about the faults, which never repeat an invented value."""
        lines = [f"Check of the arguments for {self.call.name}:"]
        if self.problems:
            return [*lines, f"The call was not valid: {'; '.join(self.problems)}."]
        values, _, unplaced = self.supported(lone)
        if values:
            stated = [f"{p}={json.dumps(v, ensure_ascii=False)}" for p, v in values.items()]
            lines.append(f"The request states: {', '.join(stated)}")
        lines += [f'The request also says "{run}".' for run in unplaced[:2]]
        doubted = [*self.invented, *(name for _, names, _ in self.copied for name in names)]
        if missing := [name for name in doubted if name not in left_out and name not in values]:
            lines.append(
                f"No stated value was found for: {', '.join(missing)}. "
                "These are optional, and the call is complete without them."
            )
        if allows_prose and not self.stated and not self.wording:
            lines.append("A reply in plain words is right if no tool does what was asked.")
        return lines


def define_copied(step: Step, check: Check) -> None:
    """Asks what a copied value is. No options are listed, as the model would pick by position."""
    value, _, kept = check.copied[0]
    if len(kept) == 1 and not value.isupper() and not quantified(value):
        question = Message("user", f"What is {value}? Answer in one short sentence.")
        check.place(step.ask([question], offer=Offer(), temperature=0).text)


def unsupported(step: Step, check: Check, again: set[str]) -> set[str]:
    """The optional parameters of a lone call for which the request has nothing."""
    if not check.stated and not check.wording:
        return set()
    values, _, unplaced = check.supported(True)
    names = again | {name for _, shared, _ in check.copied for name in shared}
    if not unplaced:
        names |= {name for name in check.tool.properties if check.is_free(name)}
    policy = tokens(" ".join(message.text for message in step.messages if message.is_policy))
    return {name for name in names - set(values) if not occurrences(tokens(name), policy)}


def without(schema: dict[str, Any], names: set[str]) -> dict[str, Any]:
    schema = copy.deepcopy(schema)
    for name in names:
        schema.get("properties", {}).pop(name, None)
    return schema


def shortened(offer: Offer, name: str, left_out: set[str]) -> Offer:
    """The offer, with some optional parameters of one tool left out."""
    if not left_out:
        return offer
    tools = tuple(
        replace(tool, parameters=without(tool.parameters, left_out)) if tool.name == name else tool
        for tool in offer.tools
    )
    constraint = offer.constraint
    if constraint and name in constraint:
        constraint = {**constraint, name: without(constraint[name], left_out)}
    return replace(offer, tools=tools, constraint=constraint)


def faithful(drafted: list[Check], checks: list[Check]) -> bool:
    """A retry keeps the draft's tools, its stated values and its unchecked arguments."""
    if any(check.problems for check in drafted):
        return True
    if [check.call.name for check in checks] != [check.call.name for check in drafted]:
        return False
    for old, new in zip(drafted, checks):
        before, after = old.call.arguments, new.call.arguments
        kept = [tokens(str(value)) for value in after.values()]
        if not all(
            any(occurrences(tokens(str(v)), value) for value in kept) for v in old.stated.values()
        ):
            return False
        longer = {name for name in new.stated if checkable(new.tool, name, "", 1)}
        unchecked = (set(before) - old.checked) | (set(after) - new.checked - longer)
        if any(before.get(name) != after.get(name) for name in unchecked):
            return False
    return True


def baseless(step: Step, draft: Check, best: Check, settings: dict[str, Any]) -> bool:
    """The tool has no word in common with the request, and the values do not tie it to it."""
    if not draft.invented or stems(step.task) & stems(
        f"{draft.tool.name} {draft.tool.description}"
    ):
        return False
    if len(draft.invented) == len(draft.call.arguments) and not best.stated:
        return True
    task = step.task.strip()
    return (  # A general question, with no name or number, of which the call explains little.
        bool(re.match(r"(?:what|who|why|how|where|which)\b", task, re.I))
        and not quantified(task)
        and not re.search(r"\s[A-Z]\w", task)
        and len(stems(" ".join(draft.unexplained))) >= settings["unexplained_words"]
    )


def noted_prompt(step: Step, note: str) -> list[Message] | None:
    """The prompt with the note at its end, or None if that would not fit."""
    messages = list(step.prompt)
    if messages and messages[-1].role == "user":
        messages[-1] = replace(messages[-1], text=f"{messages[-1].text}\n\n{note}")
    else:
        messages.append(Message("user", note))
    return messages if sum(len(m.text) for m in messages) <= step.profile.context_chars else None


class Module:
    def __init__(self, setup: Setup[Tools]) -> None:
        self.inner = setup.inner
        self.settings = {**CARD.settings, **setup.settings}

    def offer(self, step: Step) -> Offer:
        return self.inner.offer(step)

    def act(self, step: Step) -> Proposal:
        best = self.inner.act(step)
        if not best.calls or step.calls_left < 1:
            return best
        drafted = checks = [Check(call, step, self.settings) for call in best.calls]
        first = drafted[0]
        roles = [message.role for message in step.messages if not message.is_policy]
        lone = roles == ["user"] and len(drafted) == 1 and not first.problems
        if lone and first.copied and step.calls_left >= 2:
            define_copied(step, first)
        omitted = first.supported(True)[1] if lone else {}
        again: set[str]
        again, retried = set(), False
        for temperature in self.settings["temperatures"][: min(2, int(self.settings["retries"]))]:
            sent = checks[0].call.arguments
            absent = {
                p: v
                for p, v in omitted.items()
                if not occurrences(tokens(v), tokens(str(sent.get(p, ""))))
            }
            if step.calls_left < 1 or not (absent or any(check.faults for check in checks)):
                break
            left_out = unsupported(step, first, again) if lone else set()
            faulty = drafted if lone else [check for check in checks if check.faults]
            lines = [
                line
                for check in faulty
                for line in check.feedback(lone, left_out, step.allows_prose)
            ]
            if retried:
                lines += [f'The {p} is stated too, and is "{v}".' for p, v in absent.items()]
            messages = noted_prompt(step, "\n".join(lines))
            if messages is None:
                break
            offer = shortened(step.offer, first.call.name, left_out)
            reply = step.ask(messages, offer=offer, temperature=temperature)
            if not reply.calls and reply.text.strip():
                return reply if step.allows_prose else best  # The call is withdrawn.
            new = [Check(call, step, self.settings) for call in reply.calls]
            if not new or any(check.problems for check in new):
                continue
            retried = True
            again |= {
                name
                for check in new
                if check.call.name == first.call.name
                for name in check.invented
            }
            if sum(check.cost for check in new) < sum(check.cost for check in checks) and faithful(
                drafted, new
            ):
                best, checks = replace(reply, calls=tuple(check.call for check in new)), new
        if (
            lone
            and retried
            and step.allows_prose
            and baseless(step, first, checks[0], self.settings)
        ):
            return Proposal(
                str(Abstention("I found no available tool that does what this request asks."))
            )
        return best
