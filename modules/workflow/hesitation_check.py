"""Withholds a call when word signs and the model's own hesitation say that the tool does not fit.

A sweep wrote this module, and its blueprint is beside it in the library, as hesitation_check.md.
"""

import json
import re
from dataclasses import replace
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
    is_english,
)

CARD = Card(
    name="hesitation_check",
    slot="workflow",
    origin="library",
    paper_id="",
    paper_title="",
    mechanism=(
        "Abstains when every call is off its tool's purpose, shows two of three signs (missing target, "
        "invented input, hesitant first token), or was begun in deep doubt. Where the evidence includes "
        "a mismatch of words, the model's tool-blind paraphrase of the need can rescue the call."
    ),
    departures=(
        "Unlike the blueprint, there is no informed re-ask, since the model only repeated its call. "
        "First-token hesitation counts as evidence instead, alone if it is deep, and the paraphrase "
        "is asked for only when there is a mismatch of words."
    ),
    addresses=("wrong_tool", "invented_value"),
    settings={
        "hesitation": 0.95,
        "deep_hesitation": 0.75,
        "max_request_chars": 600,
        "max_need_words": 12,
        "max_target_tokens": 5,
    },
    rebuilds=True,
)

ARTICLES = frozenset(("a", "an", "the"))
NUMBER_WORDS = frozenset(
    """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty
    ninety hundred thousand million billion dozen half quarter once twice single double couple
    pair first second third fourth fifth sixth seventh eighth ninth tenth""".split()
)
STOP = (
    ARTICLES
    | NUMBER_WORDS
    | frozenset(
        """me my mine we us our you your he him his she her it its they them their this that these
    those there here am is are was were be been being do does did have has had can could may might
    must shall should will would ll ve re of in on at to for from with without by about as into
    onto over under between among through during before after up down out off per via within and
    or but nor so if then than because while also not no what which who whom whose when where why
    how all any some each every both either many much more most few less least several other
    another such very just only new best using""".split()
    )
)
# Generic request words, which are dropped in their inflected forms too.
GENERIC = """please help need want know tell give show get find fetch retrieve return calculate
    compute determine provide perform use based given specific specified certain particular user
    query request tool function information data value result""".split()
GENERAL_PURPOSE = frozenset(
    "web internet arbitrary anything execute shell sql expression knowledge delegate handoff".split()
)
RELATIVE_TIME = frozenset("today tomorrow yesterday now current last next this".split())
TARGET_ENDS = frozenset(
    "of in for from to with at on between that which if when given is are".split()
)
CUE = r"\b(?:what is|what are|what['’]s|who is|how many|how to|calculate|compute|determine|find)\b"
CLOCK = r"\d{1,2}:\d{2}(?::\d{2}(?:\.\d+)?)?(?:Z|[+-]\d{2}:?\d{2})?"
ISO_MOMENT = r"\d{4}-\d{2}-\d{2}(?:[T ]" + CLOCK + ")?|" + CLOCK
NEED_PROMPT = (
    "Name the subject of the quoted request and the kind of result it asks for, "
    "in at most eight words. Do not answer the request."
)
NO_TOOL = "None of the available tools is described as providing what this request asks for."
UNSURE = "It is not clear that any available tool provides what this request asks for."


def tokens(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())


def stem(word: str) -> str:
    if word.endswith("ies"):
        return word[:-3] + "y"
    for ending in ("ing", "ed", "es", "s", "e"):
        if word.endswith(ending) and len(word) - len(ending) >= 3:
            return word[: -len(ending)]
    return word


GENERIC_STEMS = frozenset(stem(word) for word in GENERIC)


def words(text: str) -> list[str]:
    return [
        token
        for token in tokens(text)
        if token.isalpha()
        and len(token) >= 2
        and token not in STOP
        and stem(token) not in GENERIC_STEMS
    ]


def match(a: str, b: str) -> bool:
    short, long = sorted((stem(a), stem(b)), key=len)
    if short == long or (len(short) >= 5 and short[:5] == long[:5]):
        return True
    return len(short) >= 4 and (long.startswith(short) or long.endswith(short))


def overlap(these: list[str], those: list[str]) -> bool:
    return any(match(a, b) for a in these for b in those)


def heading(tool: Tool) -> str:
    """What a tool says it is for: its name and description, never its parameters."""
    return f"{tool.name} {tool.description or ''}"


def on_purpose(asked: list[str], request: str, tool: Tool) -> bool:
    """Whether any of these request words matches the tool's purpose, by stem or as an acronym."""
    if overlap(asked, words(heading(tool))):
        return True
    initials = "".join(token[0] for token in tokens(heading(tool)))
    acronyms = [word.lower() for word in re.findall(r"\b[A-Z]{2,5}\b", request)]
    return any(word in asked and word in initials for word in acronyms)


def can_judge(tool: Tool) -> bool:
    description = tool.description or ""
    if len(words(description)) < 2 or not is_english(description):
        return False
    if not isinstance(tool.parameters, dict):
        return False
    if re.search(r'"(?:\$ref|allOf|anyOf|oneOf)"', json.dumps(tool.parameters, default=str)):
        return False
    properties, required = (
        tool.parameters.get("properties", {}),
        tool.parameters.get("required", []),
    )
    if not isinstance(properties, dict) or not isinstance(required, (list, tuple)):
        return False
    if not all(isinstance(schema, dict) for schema in properties.values()):
        return False
    return GENERAL_PURPOSE.isdisjoint(tokens(heading(tool)))


def target_words(request: str, limit: int) -> list[str]:
    """The content words that name what the request asks for."""
    found = []
    for cue in re.finditer(CUE, request, re.IGNORECASE):
        span = tokens(re.split(r"[.?!;:\n]", request[cue.end() :])[0])
        while span and span[0] in ARTICLES:
            span = span[1:]
        for token in span[:limit]:
            if token in TARGET_ENDS:
                break
            found += words(token)
    return list(dict.fromkeys(found))


def is_invented(value: Any, source: str) -> bool:
    known = tokens(source)
    has_digit = any(token.isdigit() for token in known)
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        return not has_digit and NUMBER_WORDS.isdisjoint(known)
    if not isinstance(value, str):
        return False
    if len(value) <= 3 or (len(value) <= 5 and value.isupper()) or re.fullmatch(ISO_MOMENT, value):
        return False
    if re.search(r"\d", value) and (has_digit or not RELATIVE_TIME.isdisjoint(known)):
        return False
    return bool(tokens(value)) and not overlap(tokens(value), known)


def invented_inputs(call: Call, tool: Tool, source: str) -> list[str]:
    return [
        name
        for name, schema in tool.properties.items()
        if name in tool.required
        and "enum" not in schema
        and "default" not in schema
        and "default" not in str(schema.get("description", "")).lower()
        and is_invented(call.arguments.get(name), source)
    ]


def deliverable(tool: Tool, asked: list[str]) -> list[str]:
    """The tool's purpose, without the words that merely echo the request or its inputs."""
    purpose = words(heading(tool))
    echoes = asked + words(" ".join(tool.properties))
    return [word for word in purpose if not overlap([word], echoes)] or purpose


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner = setup.inner
        self.settings = {**CARD.settings, **(setup.settings or {})}

    def decide(self, step: Step) -> Proposal:
        step = replace(step, wants_probabilities=True)
        first = self.inner.decide(step)
        tools = {tool.name: tool for tool in step.offer.tools}
        source = "\n".join([step.task, *(m.text for m in step.messages if m.is_policy)])
        if not self._applies(step, first, tools, source):
            return first

        request, asked = step.task, words(step.task)
        called = {call.name for call in first.calls}
        # If another tool is on topic, the call may be a preparatory step or just the wrong choice.
        if any(
            on_purpose(asked, request, tool) for name, tool in tools.items() if name not in called
        ):
            return first

        # The first token is the choice to call only if no text came before the call.
        has_opening = first.tokens and not (first.text or "").strip()
        confidence = first.tokens[0][1] if has_opening else 1.0
        hesitant = confidence < self.settings["hesitation"]
        in_doubt = confidence < self.settings["deep_hesitation"]

        target = target_words(request, self.settings["max_target_tokens"])
        mismatch, unstated = False, []
        for call in first.calls:
            tool = tools[call.name]
            off_purpose = not on_purpose(asked, request, tool)
            missing = bool(target) and not on_purpose(target, request, tool)
            invented = invented_inputs(call, tool, source)
            if not (off_purpose or in_doubt or sum((missing, bool(invented), hesitant)) >= 2):
                return first
            mismatch = mismatch or off_purpose or missing
            unstated += invented

        if mismatch:
            # It may be a mere difference of vocabulary, which a paraphrase would bridge.
            need = self._blind_need(step)
            if not need or any(overlap(need, deliverable(tools[name], asked)) for name in called):
                return first
            return Proposal(str(Abstention(NO_TOOL)))
        blocker = UNSURE
        if unstated:
            blocker += (
                f" The closest one also needs a value for: {', '.join(dict.fromkeys(unstated))}."
            )
        return Proposal(str(Abstention(blocker)))

    def _applies(self, step: Step, first: Proposal, tools: dict[str, Tool], source: str) -> bool:
        """Only well-formed calls to readable tools, on an opening English request, are judged."""
        if not first.calls or not step.allows_prose or step.has_attachments or step.calls_left < 1:
            return False
        if [m.role for m in step.messages if not m.is_policy] != ["user"]:
            return False
        request = step.task
        if len(request) > self.settings["max_request_chars"]:
            return False
        if not is_english(request) or len(words(request)) < 2:
            return False
        return all(
            call.malformed is None
            and isinstance(call.arguments, dict)
            and call.name in tools
            and not re.search(rf"(?<!\w){re.escape(call.name)}(?!\w)", source, re.IGNORECASE)
            and can_judge(tools[call.name])
            for call in first.calls
        )

    def _blind_need(self, step: Step) -> list[str]:
        """The model's words for the need, written without sight of the tools or the call."""
        if step.calls_left < 1:
            return []
        messages = (
            Message("system", NEED_PROMPT),
            Message("user", f'Request: "{step.task}"\nSubject and kind of result:'),
        )
        reply = step.ask(messages, offer=Offer(), temperature=0.0)
        if reply.calls:
            return []
        return words(reply.text or "")[: self.settings["max_need_words"]]
