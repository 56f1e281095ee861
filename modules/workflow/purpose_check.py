"""Withholds an opening call when the signs say that its tool cannot give what was asked for.

A sweep wrote this module, and its blueprint is beside it in the library, as purpose_check.md.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from papergraft.harness import (
    Abstention,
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
    is_negated,
)

CARD = Card(
    name="purpose_check",
    slot="workflow",
    origin="library",
    paper_id="",
    paper_title="",
    mechanism=(
        "An opening call is suspect when the thing asked for is missing from its tool's purpose, "
        "and the request is off its topic or a required value has no source. It is withheld "
        "outright if the request shares no word with any tool's purpose or the called tool's "
        "parameter names, and otherwise only if the model says that the purposes differ."
    ),
    departures=(
        "It follows no paper. Unlike the blueprint, it has no reconsideration call, withholds "
        "wholly unrelated calls on word matching alone (so a request made entirely of synonyms "
        "can be wrongly declined once), exempts open-ended tools, and keeps the tool's "
        "description out of the abstention."
    ),
    addresses=("wrong_tool", "invented_value"),
    settings={
        "max_focus_words": 3,
        "min_prefix": 4,
        "shared_letters": 5,
        "max_request_chars": 600,
        "min_description_words": 3,
        "description_chars": 300,
    },
    rebuilds=True,
)

# Prepositions, conjunctions, auxiliary verbs and relative pronouns: each ends the focus.
BOUNDARIES = frozenset(
    "of in on at to for from by with without about as into over under between near per during "
    "after before through within across via and or but if so than then because while is are was "
    "were be been am do does did has have had can could will would should may might must that "
    "which who whom whose where when".split()
)
VERBS = "get find calculate compute retrieve fetch show tell give provide need want".split()
IGNORED = BOUNDARIES | frozenset(
    "an the this these those it its me my we us our you your he his she her they them their "
    "what how why many much some any all each there out up also "
    "please best most specific given based current".split()
    + VERBS
    + [verb + ("es" if verb.endswith("ch") else "s") for verb in VERBS]
)
# A tool that serves any topic need share no word with a request.
OPEN_ENDED = frozenset(
    "search searches web internet browse browser knowledge documents question questions anything "
    "arbitrary code command commands shell sql script expression expressions calculator human "
    "delegate".split()
)
OPENER = re.compile(
    r"\b(?:what(?:\s+is|\s+are|['’]s)|who\s+is|which|how\s+(?:many|much|to|do\s+i|can\s+i)"
    r"|find|get|calculate|compute|show|list|(?:give|tell)\s+me)\b",
    re.I,
)
RELATIVE_TIME = re.compile(
    r"\b(?:today|tonight|tomorrow|yesterday|now|current|currently|latest|last|next|this|ago)\b",
    re.I,
)
ANY_NUMBER = re.compile(
    r"\d|\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
    r"|(?:thir|four|fif|six|seven|eigh|nine)teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty"
    r"|hundred|thousand|million|billion|dozen|half|quarter|once|twice|single|double|triple"
    r"|couple|pair|first|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth)s?\b",
    re.I,
)


def split(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())


def words(text: str) -> list[str]:
    return [word for word in split(text) if len(word) > 1 and word not in IGNORED]


def stem(word: str) -> str:
    for ending in ("ing", "ed", "es", "s"):
        if word.endswith(ending) and len(word) - len(ending) >= 3:
            word = word[: -len(ending)]
            break
    return word.removesuffix("e")


def matches(word: str, text: str, settings: Json) -> bool:
    """Whether the text holds the word, a form of it, or words that it abbreviates."""
    own, shared = stem(word), settings["shared_letters"]
    for other in map(stem, words(text)):
        short, long = sorted((own, other), key=len)
        if own[:shared] == other[:shared]:
            return True
        if len(short) >= settings["min_prefix"] and long.startswith(short):
            return True
    return any(word in "".join(w[0] for w in run) for run in (split(text), words(text)))


def overlaps(request: str, text: str, settings: Json) -> bool:
    return any(matches(word, text, settings) for word in words(request))


def strings(value: Any) -> list[str]:
    if isinstance(value, dict):
        return strings(list(value.values()))
    if isinstance(value, (list, tuple)):
        return [text for item in value for text in strings(item)]
    return [value] if isinstance(value, str) else []


def purpose(tool: Tool) -> str:
    return f"{tool.name} {tool.description or ''}"


def documentation(tool: Tool) -> str:
    texts = [purpose(tool)]
    for name, schema in tool.properties.items():
        texts += [name, *strings([schema.get("description"), schema.get("enum")])]
    return " ".join(texts)


def focus_of(request: str, limit: int) -> tuple[list[str], str]:
    """The content words of the thing asked for, and their span as written."""
    opener = OPENER.search(request)
    if not opener:
        return [], ""
    taken: list[re.Match[str]]
    rest, taken = request[opener.end() :], []
    for token in re.finditer(r"[^\W\d_]+(?:['’-][^\W\d_]+)*|\S", rest):
        if not token[0][0].isalpha() or (taken and token[0].lower() in BOUNDARIES):
            break
        if words(token[0]):
            taken.append(token)
            if len(taken) >= limit:
                break
    if not taken:
        return [], ""
    return [token[0] for token in taken], rest[taken[0].start() : taken[-1].end()]


def unmatched(focus: list[str], text: str, settings: Json) -> list[str]:
    return [item for item in focus if not overlaps(item, text, settings)]


def is_default(value: Any, schema: Json) -> bool:
    if "default" in schema and (value == schema["default"] or str(value) == str(schema["default"])):
        return True
    written = re.escape(str(value).removesuffix(".0"))
    pattern = rf"default(?:\s+value)?(?:\s+is|s?\s+to|:)?\s*['\"`]?{written}(?!\w|\.\d)"
    return bool(re.search(pattern, str(schema.get("description") or ""), re.I))


def pieces(text: str) -> set[str]:
    return {stem(word) for word in split(text)} | set(re.findall(r"\d+", text))


def unsourced(call: Call, tool: Tool, request: str, sources: str) -> list[str]:
    """The required parameters whose values came from nowhere."""
    names = []
    for name in tool.required:
        value, schema = call.arguments.get(name), tool.properties.get(name, {})
        if isinstance(value, bool) or {"enum", "const"} & set(schema) or is_default(value, schema):
            continue
        if isinstance(value, str):
            dated = re.search(r"\d", value) and RELATIVE_TIME.search(request)
            own = pieces(value)
            quoted = value.lower() in sources.lower().split()
            if own and not dated and not quoted and not own & pieces(sources):
                names.append(name)
        elif isinstance(value, (int, float)) and not ANY_NUMBER.search(sources):
            names.append(name)
    return names


def is_valid(call: Call, tools: Sequence[Tool]) -> bool:
    return call.malformed is None and not call_problems(converted(call, tools), tools)


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner = setup.inner
        self.settings = {**CARD.settings, **setup.settings}

    def decide(self, step: Step) -> Proposal:
        draft = self.inner.decide(step)
        tool = self.tool_to_check(step, draft)
        if tool is None:
            return draft
        focus, span = focus_of(step.task, self.settings["max_focus_words"])
        if not focus:
            return draft
        calls = [converted(call, step.offer.tools) for call in draft.calls]
        sources = "\n".join(message.text for message in step.prompt)
        each = [unsourced(call, tool, step.task, sources) for call in calls]
        invented = list(dict.fromkeys(n for names in each for n in names)) if all(each) else []
        if not self.is_suspect(step, tool, calls, focus, invented):
            return draft
        if not self.is_unrelated(step, tool, span) and not self.says_different(step, tool, span):
            return draft
        blocker = f'The available tool does not appear to provide what was asked for ("{span}").'
        if invented:
            blocker += f" It also needs {', '.join(invented)}, which the request does not give."
        return Proposal(str(Abstention(blocker)))

    def tool_to_check(self, step: Step, draft: Proposal) -> Tool | None:
        """The one tool that an opening draft calls, if the rules can read it and the request."""
        if not draft.calls or not step.allows_prose or step.has_attachments:
            return None
        if [m.role for m in step.messages if not m.is_policy] != ["user"]:
            return None
        request, offered = step.task, step.offer.tools
        if len(request) > self.settings["max_request_chars"]:
            return None
        if not is_english(request) or is_negated(request):
            return None
        if not all(is_valid(call, offered) for call in draft.calls):
            return None
        names = {converted(call, offered).name for call in draft.calls}
        tool = next((t for t in offered if {t.name} == names), None)
        if tool is None or not tool.description or not is_english(tool.description):
            return None
        if len(words(tool.description)) < self.settings["min_description_words"]:
            return None
        if OPEN_ENDED.intersection(split(purpose(tool))):
            return None
        schema = json.dumps(tool.parameters, default=str)
        if any(f'"{key}"' in schema for key in ("$ref", "allOf", "anyOf", "oneOf")):
            return None
        if not all(isinstance(part, dict) for part in tool.properties.values()):
            return None
        texts = [request, *(m.text for m in step.messages if m.is_policy)]
        return None if any(tool.name.lower() in text.lower() for text in texts) else tool

    def is_suspect(
        self, step: Step, tool: Tool, calls: list[Call], focus: list[str], invented: list[str]
    ) -> bool:
        """Whether two signs agree, and nothing makes the word matching doubtful."""
        settings, aim = self.settings, purpose(tool)
        values = strings([call.arguments for call in calls])
        others = [purpose(other) for other in step.offer.tools if other.name != tool.name]
        if any(not unmatched(focus, other, settings) for other in others):
            return False
        if any(re.fullmatch(r"[A-Z]{2,5}", value) and value not in step.task for value in values):
            return False
        focus_absent = unmatched(focus, aim, settings) == focus
        focus_gap = unmatched(focus, " ".join([documentation(tool), *values]), settings)
        off_topic = not overlaps(step.task, aim, settings)
        return bool((focus_absent and off_topic) or (focus_gap and invented))

    def is_unrelated(self, step: Step, tool: Tool, span: str) -> bool:
        """Whether nothing ties the request to any tool's purpose, these inputs or the policy."""
        texts = [*map(purpose, step.offer.tools), *tool.properties]
        if any(overlaps(step.task, text, self.settings) for text in texts):
            return False
        return not any(overlaps(span, m.text, self.settings) for m in step.messages if m.is_policy)

    def says_different(self, step: Step, tool: Tool, span: str) -> bool:
        """The model's verdict, asked with no tools, parameters or arguments in view."""
        described = tool.description[: self.settings["description_chars"]]
        messages = (
            Message("system", "You compare a request with a tool's purpose. Answer with one word."),
            Message(
                "user",
                f"Request: {step.task}\n"
                f"The request asks for: {span}\n"
                f"The tool does: {described}\n"
                "Is what the request asks for the same as what the tool does, or different? "
                'Answer "same" or "different".',
            ),
        )
        if step.calls_left < 1 or sum(len(m.text) for m in messages) > step.profile.context_chars:
            return False
        reply = step.ask(messages, offer=Offer(), temperature=0)
        said = set(re.findall(r"[a-z]+", reply.text.lower()))
        return (
            not reply.calls
            and "different" in said
            and "same" not in said
            and not is_negated(reply.text)
        )
