"""Withholds calls that the request barely supports and that the model cannot back up.

A sweep wrote this module, and its blueprint is beside it in the library, as doubt_filter.md.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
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
    is_plain_request,
)

CARD = Card(
    name="doubt_filter",
    slot="workflow",
    origin="library",
    paper_id="2607.04034",
    paper_title=('The "I Don\'t Know" Filter: Enhancing Agentic Reliability in Function Calling'),
    mechanism=(
        "Scores a call's uncertainty from its support in the request, its stability under a "
        "reminder, and whether the model, shown no tools, names the same purpose and value. If the "
        "model withdraws the call or the score reaches a threshold, the agent replies without "
        "a call."
    ),
    departures=(
        "The filter has fixed weights, not trained ones, and probes only suspect calls on an "
        "opening English request. Questions with no tools in view replace the blueprint's fresh "
        "samples, which only repeated the call, and one disagreement is enough to remove a "
        "suspect call."
    ),
    addresses=("wrong_tool", "invented_value"),
    settings={"weak_overlap": 2, "purpose_overlap": 2, "threshold": 3},
    rebuilds=True,
)

STOP = frozenset(
    """the this that these those you your yours she her hers him his its our ours they them their
    mine myself there here about above across after against along among around before behind below
    between during for from into off onto out over per through under until upon via with within
    without and but nor yet because although while whether than then also are was were been being
    has have had having does did can could may might must shall should will would what when where
    which who whom whose why how many much most any all some each get gets find finds fetch fetches
    retrieve retrieves return returns calculate calculates compute computes provide provides give
    gives use uses given provided using based specific specified please want need user tool
    function""".split()
)
QUANTITIES = frozenset(
    """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety
    hundred thousand million half dozen once twice first second third now today tonight tomorrow
    yesterday current latest last next monday tuesday wednesday thursday friday saturday sunday
    january february march april may june july august september october november december""".split()
)
UNKNOWN = (
    "I don't know how to do this reliably with the available tools and the information given, "
    "so I have not called any tool."
)


def spaced(text: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", text).lower()


def words(text: str) -> set[str]:
    """The content words of a text, without a plural ending."""
    runs = re.findall(r"[^\W\d_]{3,}", spaced(text))
    return {w[:-1] if len(w) > 3 and w.endswith("s") else w for w in runs if w not in STOP}


def matches(a: str, b: str) -> bool:
    short, long = sorted((a, b), key=len)
    return a == b or (len(short) >= 4 and long.startswith(short[:5]))


def overlap(text: str, other: str) -> int:
    """How many words of `text` match a word of `other`."""
    known = words(other)
    return sum(any(matches(word, k) for k in known) for word in words(text))


def ungrounded(value: Any, schema: Json, source: str) -> bool:
    """Whether nothing in the conversation could have given this value."""
    if isinstance(value, bool) or not isinstance(value, (str, int, float)):
        return False
    if "enum" in schema or "const" in schema or value == schema.get("default"):
        return False
    if not isinstance(value, str) or re.search(r"\d", value):
        spoken = re.findall(r"[a-z]+", source.lower())
        return not re.search(r"\d", source) and QUANTITIES.isdisjoint(spoken)
    if re.fullmatch(r"[A-Z]{1,5}", value) or value.lower() in source.lower():
        return False
    return bool(words(value)) and overlap(value, source) == 0


def valid_calls(proposal: Proposal, tools: Sequence[Tool]) -> list[tuple[Call, Tool]]:
    """Pairs of converted call and tool, or none at all if any call is invalid."""
    named = {tool.name: tool for tool in tools}
    pairs = []
    for written in proposal.calls:
        if written.malformed is not None:
            return []
        call = converted(written, tools)
        if call.name not in named or call_problems(call, tools):
            return []
        pairs.append((call, named[call.name]))
    return pairs


def normal(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip().casefold()
    return float(value) if type(value) is int and abs(value) < 2**53 else value


def signature(pairs: list[tuple[Call, Tool]]) -> set[tuple[str, str]]:
    """The tools and required arguments of some calls, in no order."""
    return {
        (
            tool.name,
            json.dumps({k: normal(call.arguments.get(k)) for k in tool.required}, sort_keys=True),
        )
        for call, tool in pairs
    }


def eligible(step: Step) -> bool:
    """Only a plain, opening English request that may be answered in prose is filtered."""
    if not step.allows_prose or step.has_attachments or step.calls_left < 1:
        return False
    roles = [message.role for message in step.messages if not message.is_policy]
    return roles == ["user"] and is_plain_request(step.task) and len(words(step.task)) >= 2


def judgeable(tool: Tool, source: str) -> bool:
    """The tool's documentation can be read, and nobody asked for the tool by name."""
    description = tool.description or ""
    return (
        len(description.split()) >= 3
        and is_english(description)
        and not re.search(r'"(\$ref|allOf|anyOf|oneOf)":', json.dumps(tool.parameters))
        and all(isinstance(tool.properties.get(name), dict) for name in tool.required)
        and tool.name.lower() not in source.lower()
    )


def is_prose(reply: Proposal, tools: Sequence[Tool]) -> bool:
    text = (reply.text or "").strip()
    broken = ("{", "[", "<", *(tool.name + "(" for tool in tools))
    return not reply.calls and bool(text) and not text.startswith(broken)


def reminder(
    step: Step, pairs: list[tuple[Call, Tool]], doubts: list[tuple[bool, list[str]]]
) -> list[Message] | None:
    """The prompt with a note on what the called tools do, or None if that cannot be asked."""
    described = {tool.name: tool.description[:300] for _, tool in pairs}
    lines = [f"The tool {name} does only this: {text}" for name, text in described.items()][:3]
    missing = sorted({name for _, invented in doubts for name in invented})
    if all(unrelated for unrelated, _ in doubts):
        finding = "The request does not appear to ask for that."
    else:
        finding = f"The request does not appear to give a value for: {', '.join(missing)}."
    lines.append(
        f"{finding} A reply in plain words, with no tool call, is acceptable when no tool does "
        "what was asked. A call is right only if the tool does what was asked."
    )
    messages = list(step.prompt)
    users = [index for index, message in enumerate(messages) if message.role == "user"]
    if not users:
        return None
    last = messages[users[-1]]
    messages[users[-1]] = replace(last, text=last.text + "\n\n" + "\n".join(lines))
    fits = sum(len(message.text) for message in messages) <= step.profile.context_chars
    return messages if fits else None


def ask_blind(step: Step, question: str) -> str:
    """The model's answer about the request with no tools in view, or "" if there is none."""
    text = f'Request: "{step.task}"\n\n{question}'
    if step.calls_left < 1 or len(text) > step.profile.context_chars:
        return ""
    reply = step.ask([Message("user", text)], offer=Offer(), temperature=0)
    return reply.text.strip() if is_prose(reply, step.offer.tools) else ""


def other_purpose(step: Step, pairs: list[tuple[Call, Tool]], enough: int) -> bool:
    """The model's own account of what is needed fits none of the called tools."""
    answer = ask_blind(
        step,
        "Do not answer the request. In one short sentence, name its general topic and say what "
        "a function would have to do to handle it.",
    )
    if not overlap(step.task, answer):
        return False  # An answer that is not about the request is no evidence.
    need = " ".join(sorted(words(answer) - QUANTITIES))
    return not any(
        overlap(tool.name, need) or overlap(tool.description, need) >= enough for _, tool in pairs
    )


def other_value(step: Step, call: Call, name: str) -> bool:
    """Asked what the request gives for a parameter, the model does not arrive at its value."""
    answer = ask_blind(
        step,
        f"According to this request, what is the {spaced(name)}? Answer in a few words. "
        'If the request does not say, answer "not stated".',
    )
    value = str(call.arguments[name])
    if not answer or value.lower() in answer.lower() or overlap(value, answer):
        return False
    absent = is_negated(answer) or re.search(r"\b(?:none|unknown|unspecified)\b", answer.lower())
    return bool(absent or overlap(step.task, answer))


class Module:
    def __init__(self, setup: Setup[Workflow]) -> None:
        self.inner = setup.inner
        self.settings = {**CARD.settings, **setup.settings}

    def decide(self, step: Step) -> Proposal:
        draft = self.inner.decide(step)
        if not draft.calls or not eligible(step):
            return draft
        tools = step.offer.tools
        pairs = valid_calls(draft, tools)
        doubts: list[Any] = [self.doubt(step, call, tool) for call, tool in pairs]
        if not doubts or None in doubts:
            return draft

        # A point for weak support, which every suspect call has, and one for each further sign.
        base = min(1 + unrelated + bool(invented) for unrelated, invented in doubts)
        needed = max(1, self.settings["threshold"] - base)
        disagreements = 0
        messages = reminder(step, pairs, doubts)
        if messages is not None:
            reply = step.ask(messages, temperature=0)
            if is_prose(reply, tools):
                return reply  # The model has withdrawn the call.
            again = valid_calls(reply, tools)
            disagreements += bool(again) and signature(again) != signature(pairs)
        if disagreements < needed and all(unrelated for unrelated, _ in doubts):
            disagreements += other_purpose(step, pairs, self.settings["purpose_overlap"])
        if disagreements < needed and all(invented for _, invented in doubts):
            disagreements += other_value(step, pairs[0][0], doubts[0][1][0])
        return Proposal(str(Abstention(UNKNOWN))) if disagreements >= needed else draft

    def doubt(self, step: Step, call: Call, tool: Tool) -> tuple[bool, list[str]] | None:
        """For a suspect call, whether it is unrelated and its invented parameters. Else None."""
        source = "\n".join(message.text for message in step.messages)
        if not judgeable(tool, source):
            return None
        purpose = overlap(step.task, " ".join([tool.name, tool.description, *call.arguments]))
        unrelated = purpose == 0
        weak = overlap(step.task, tool.name) == 0 and purpose <= self.settings["weak_overlap"]
        invented = [
            name
            for name in tool.required
            if ungrounded(call.arguments.get(name), tool.properties[name], source)
        ]
        return (unrelated, invented) if unrelated or (weak and invented) else None
