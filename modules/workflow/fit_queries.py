"""Ask fixed questions about a doubtful call, and abstain if the answers reject it.

A sweep wrote this module, and its blueprint is beside it in the library, as fit_queries.md.
"""

import re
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
    Workflow,
    is_plain_request,
)

CARD = Card(
    name="fit_queries",
    slot="workflow",
    origin="library",
    paper_id="2503.03669",
    paper_title=(
        "Attentive Reasoning Queries: A Systematic Method for Optimizing Instruction-Following in "
        "Large Language Models"
    ),
    mechanism=(
        "When a drafted call shows a sign of irrelevance or of an invented value, the model "
        "answers up to two fixed queries that restate the relevance rule and the tool's purpose. "
        "The agent abstains after one rejection if the sign is strong (a sole, unrelated tool or "
        "a clearly guessed required value), and after two otherwise."
    ),
    departures=(
        "The queries follow a draft, run only on a word-matching trigger on the first turn, and "
        "are separate short completions whose rejections are counted in code. Unlike the "
        "blueprint, the request itself replaces the model's summary of the need, so no answer "
        "feeds a later query, and a guessed value found by code lowers the number of rejections "
        "needed."
    ),
    addresses=("wrong_tool", "invented_value"),
    settings={
        "max_request_chars": 400,
        "max_description_chars": 600,
        "min_ascii_share": 0.95,
    },
    rebuilds=True,
)

STOP = frozenset(
    """the any all some each every this that these those you your our his her him she its they
    them their mine there here about above after against among around before below between during
    for from into off onto out over per through under until upon via with within without and but
    nor yet also than then because while are was were been being can could did does had has have
    may might must shall should will would how what when where which who whom whose why please get
    find give tell show want need help calculate compute determine retrieve fetch return provide
    perform use using given based specific specified certain function tool""".split()
)
# Words from which a model may rightly work out a value in digits.
NUMERIC = frozenset(
    """zero one two three four five six seven eight nine ten eleven twelve fifteen twenty thirty
    forty fifty sixty seventy eighty ninety hundred thousand million half dozen first second third
    today tonight tomorrow yesterday now current currently latest recent last next this past ago
    noon midnight morning afternoon evening day week weekend month year monday tuesday wednesday
    thursday friday saturday sunday january february march april may june july august september
    october november december""".split()
)
TARGET = r"^\W*what(?:'s|’s| is| are) the ((?:[a-z-]+ ){1,3}?)(?:of|for|between)\b"
COMPOSITE = ("$ref", "allOf", "anyOf", "oneOf")
UNFIT = "The available tools do not appear to provide what this request asks for."
MISSING = "The closest tool needs a value for {name}, which the request does not appear to give."

FIT = """Do not answer the user's request. Check a tool against it.
Rule: a tool may be used only if its purpose gives what the user wants. A similar topic is not enough.
The tool's purpose: {description}
The user wants: {wanted}
Does this tool give what the user wants? Reply with one word: yes or no."""

CHOICE = """Do not answer the user's request. Decide what kind of tool it needs.
The user wants: {wanted}
This tool does only the following: {description}
Rule: a tool may be used only if its purpose gives what the user wants.
Does the request need this tool or a different tool? Reply with one word: this or different."""


def words(text: str) -> list[str]:
    """The content words of a text, without plural endings."""
    found = []
    for word in re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()):
        plural = len(word) > 3 and word.endswith("s") and not word.endswith("ss")
        stem = word[:-1] if plural else word
        if len(word) >= 3 and word not in STOP and stem not in STOP:
            found.append(stem)
    return found


def match(a: str, b: str) -> bool:
    short, long = sorted((a, b), key=len)
    return a == b or (len(short) >= 4 and long.startswith(short[:5]))


def shared(text: str, other: str) -> int:
    """How many distinct content words of `text` match one in `other`."""
    known = words(other)
    return sum(any(match(word, k) for k in known) for word in set(words(text)))


def purpose(tool: Tool) -> str:
    return f"{tool.name} {tool.description or ''}"


def is_composite(schema: Any) -> bool:
    if isinstance(schema, dict):
        return any(key in COMPOSITE or is_composite(value) for key, value in schema.items())
    return isinstance(schema, (list, tuple)) and any(is_composite(item) for item in schema)


def is_supported(value: str, source: str) -> bool:
    """Whether any part of a string value can be traced to the source text."""
    letters, digits = (re.findall(p, value.lower()) for p in (r"[^\W\d_]+", r"\d+"))
    if not (letters or digits) or (len(value) <= 4 and value.isupper()):
        return True
    known = set(re.findall(r"[^\W\d_]+", source.lower()))
    numbers = {run.lstrip("0") for run in re.findall(r"\d+", source)}
    return any(run.lstrip("0") in numbers for run in digits) or any(
        match(run, word) for run in letters for word in known
    )


def unsupported(call: Call, tool: Tool, source: str) -> list[str]:
    """The required free-text parameters whose values cannot be traced to the source."""
    names = []
    for name in tool.required:
        value, schema = call.arguments.get(name), tool.properties.get(name)
        if not isinstance(value, str) or not isinstance(schema, dict):
            continue
        if not schema.keys() & {"enum", "const", "default"} and not is_supported(value, source):
            names.append(name)
    return names


def is_guess(name: str, value: str, tool: Tool, source: str) -> bool:
    """Whether an unsupported value is also unlikely to be a rewording or a documented choice."""
    documented = str(tool.properties[name].get("description") or "")
    if "default" in documented.lower() or shared(name, source):
        return False
    if not any(char.isalpha() for char in value):
        said = set(re.findall(r"[a-z]+", source.lower()))
        return not re.search(r"\d", source) and not said & NUMERIC
    if not re.fullmatch(r"[a-z]{4,}", value):
        return False
    return not is_supported(value, f"{documented} {purpose(tool)}")


def is_off_target(task: str, tool: Tool) -> bool:
    found = re.match(TARGET, task, re.IGNORECASE)
    return bool(found and words(found[1]) and not shared(found[1], purpose(tool)))


def ask(step: Step, query: str) -> str:
    """The model's answer to one query, or an empty string if there is none to be had."""
    request = next(message for message in step.messages if not message.is_policy)
    if step.calls_left < 1 or len(query) + len(request.text) > step.profile.context_chars:
        return ""
    reply = step.ask((Message("system", query), request), offer=Offer(), temperature=0)
    return "" if reply.calls else (reply.text or "").strip().lower()


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner = setup.inner
        self.settings = {**CARD.settings, **setup.settings}

    def decide(self, step: Step) -> Proposal:
        draft = self.inner.decide(step)
        if len(draft.calls) != 1 or draft.calls[0].malformed is not None:
            return draft
        call = draft.calls[0]
        tool = next((tool for tool in step.tools if tool.name == call.name), None)
        source = "\n".join([step.task, *(m.text for m in step.messages if m.is_policy)])
        if tool is None or not self.reads_step(step) or not self.reads_tool(tool, source):
            return draft
        overlap = shared(step.task, purpose(tool))
        if any(shared(step.task, purpose(other)) > overlap for other in step.tools):
            return draft
        unrelated = overlap == 0
        untraced = unsupported(call, tool, source)
        if not (unrelated or untraced or is_off_target(step.task, tool)):
            return draft
        guessed = [n for n in untraced if is_guess(n, call.arguments[n], tool, source)]
        blocker = self.blocker(step, tool, unrelated, guessed)
        return Proposal(str(Abstention(blocker=blocker))) if blocker else draft

    def reads_step(self, step: Step) -> bool:
        """Whether this is a short, plain first request, with calls left for the queries."""
        return (
            step.allows_prose
            and not step.has_attachments
            and step.calls_left >= 2
            and [m.role for m in step.messages if not m.is_policy] == ["user"]
            and len(step.task) <= self.settings["max_request_chars"]
            and is_plain_request(step.task)
            and bool(words(step.task))
        )

    def reads_tool(self, tool: Tool, source: str) -> bool:
        """Whether the tool is simply documented, and nobody asked for it by name."""
        description = tool.description or ""
        is_ascii = [char.isascii() for char in description if char.isalpha()]
        return (
            bool(is_ascii)
            and len(description) <= self.settings["max_description_chars"]
            and sum(is_ascii) >= self.settings["min_ascii_share"] * len(is_ascii)
            and tool.name.lower() not in source.lower()
            and not is_composite(tool.parameters)
        )

    def blocker(self, step: Step, tool: Tool, unrelated: bool, guessed: list[str]) -> str | None:
        """Run the queries in order. Returns why the call is withheld, or None to send it."""
        facts = {"description": tool.description, "wanted": step.task}
        sole_and_unrelated = unrelated and len(step.tools) == 1

        fits = re.match(r"[\W\d_]*(yes|no)(?![^\W\d_])", ask(step, FIT.format(**facts)))
        if not fits or (fits[1] == "yes" and not sole_and_unrelated):
            return None
        if fits[1] == "no":
            if sole_and_unrelated:
                return UNFIT
            if guessed:
                name = re.sub(r"_+|(?<=[a-z])(?=[A-Z])", " ", guessed[0]).lower()
                return MISSING.format(name=name)

        answer = ask(step, CHOICE.format(**facts))
        return UNFIT if re.match(r"\W*(?:answer\W*:\W*)?(?:a )?different\b", answer) else None
