"""Check each call against its schema before it is sent, and repair it."""

import json
from dataclasses import replace

from papergraft.harness import (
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
)

CARD = Card(
    name="call_repair",
    slot="tools",
    origin="library",
    paper_id="2504.01400",
    paper_title="ToolACE-R: Tool Learning with Adaptive Self-Refinement",
    mechanism="Checks each tool call before it is sent. It corrects a misspelt name or a wrong "
    "type where that is certain, and otherwise shows the model the tool's description and asks "
    "again.",
    departures="No training. The schema, not the model, decides whether a call needs refining. "
    "The conversions and the documentation macro are additions.",
    addresses=("unknown_tool", "invalid_arguments"),
    settings={"refinements": 1},
    revision=3,
)

MACRO = Tool(
    "describe_tool",
    "Read a tool's documentation.",
    {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]},
)


class Module:
    def __init__(self, setup: Setup[Tools]) -> None:
        self.inner = setup.inner
        self.refinements = setup.settings["refinements"]

    def offer(self, step: Step) -> Offer:
        offer = self.inner.offer(step)
        chosen = step.request.get("tool_choice") not in (None, "auto")
        if not offer.tools or chosen or not _owns_macro(step):
            return offer
        return replace(offer, tools=(MACRO, *offer.tools))

    def act(self, step: Step) -> Proposal:
        proposal = self._checked(step, step.proposal)
        for _ in range(self.refinements):
            if not step.calls_left or not any(call_problems(c, step.tools) for c in proposal.calls):
                break
            refined = self._checked(step, self._refine(step, proposal))
            if refined == proposal or not (refined.calls or refined.text.strip()):
                break
            proposal = refined
        calls = tuple(call for call in proposal.calls if not _is_lookup(call, step))
        if proposal.calls and not calls:
            return Proposal("I could not work out which tool to use.", intent="abstention")
        return replace(proposal, calls=calls)

    def _checked(self, step: Step, proposal: Proposal) -> Proposal:
        proposal = self.inner.act(replace(step, proposal=proposal))
        calls = (c if _is_lookup(c, step) else converted(c, step.tools) for c in proposal.calls)
        return replace(proposal, calls=tuple(calls))

    def _refine(self, step: Step, proposal: Proposal) -> Proposal:
        calls = tuple(replace(call, id=f"draft_{n}") for n, call in enumerate(proposal.calls))
        results = [Message("tool", _feedback(call, step), call_id=call.id) for call in calls]
        tools = tuple(tool for tool in step.offer.tools if tool != MACRO)
        turns = [*step.prompt, replace(proposal.message, calls=calls), *results]
        return step.ask(turns, offer=replace(step.offer, tools=tools))


def _owns_macro(step: Step) -> bool:
    return all(tool.name != MACRO.name for tool in step.tools)


def _is_lookup(call: Call, step: Step) -> bool:
    return call.name == MACRO.name and _owns_macro(step)


def _feedback(call: Call, step: Step) -> str:
    if _is_lookup(call, step):
        return _documentation(str(call.arguments.get("name")), step.tools)
    if problems := call_problems(call, step.tools):
        return f"Error: {'; '.join(problems)}. {_documentation(call.name, step.tools)}"
    return "Not run yet. Send this call again with the others."


def _documentation(name: str, tools: tuple[Tool, ...]) -> str:
    for tool in tools:
        if tool.name == name:
            schema = json.dumps(tool.parameters, ensure_ascii=False)
            return f"{name}: {tool.description} Parameters: {schema}"
    return f"The tools are: {', '.join(tool.name for tool in tools)}."
