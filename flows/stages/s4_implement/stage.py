"""Writing one module: a blueprint, then code that is repaired until it passes checks and review.

The checks run in other sandboxes, which no coder can reach.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from papergraft.flows.prompting.questions import (
    CODING,
    FIND_PRIVATE,
    REDACT,
    RESEARCH,
    Asker,
    Invalid,
    Unusable,
    Written,
    exchange,
)
from papergraft.flows.stages.s4_implement import blueprint as design
from papergraft.flows.stages.s5_checks.source import addressing
from papergraft.flows.stages.s5_checks.stage import Finding
from papergraft.flows.traces.detectors import MODES
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Stage

from .records import CHECK, HAS_BUDGET, READ_FILE, RUN_CODER, Attempt, CoderJob, Materials

_BLOCK = re.compile(r"^(`{3,})(?:py\w*)?[ \t]*\n(.*?)^\1[ \t]*$", re.S | re.M | re.I)


def run(materials: Materials, ask: Ask) -> Attempt:
    found: dict[str, Any] = {"tries": []}
    try:
        status, reason = _write(materials, ask, found)
    except Unusable as fault:
        status, reason = "failed", str(fault)
        if found.get("source"):
            found["tries"].append([Finding(check="review", message=reason)])
    return Attempt.model_validate(
        {"order": materials.order, "status": status, "reason": reason, **found}
    )


def _write(materials: Materials, ask: Ask, found: dict[str, Any]) -> tuple[str, str]:
    """The status and its reason. The rest goes into `found`, so that a failure keeps it."""
    researcher, paper = Asker(materials.research, ask), materials.paper
    redact = partial(REDACT.ask, ask)
    code = {path: READ_FILE.ask(ask, path) for path in design.choose_files(researcher, materials)}
    texts = [paper.title, paper.essentials(10**7)] if paper else []
    found |= {"files_read": list(code), "flags": addressing("\n".join([*texts, *code.values()]))}
    blueprint = design.write_blueprint(researcher, materials, code, partial(FIND_PRIVATE.ask, ask))
    if isinstance(blueprint, design.NotApplicable):
        return "not applicable", redact(blueprint.reason)
    found["properties"] = [redact(each) for each in design.properties(blueprint)]
    found["blueprint"] = blueprint

    coder = _coder(materials, blueprint, ask)
    findings: list[Finding] = []
    for number in range(1, materials.repairs + 2):
        if not HAS_BUDGET.ask(ask, None):
            return "failed", "it used up [implement] tokens"
        try:
            source = found["source"] = coder(findings)
        except Invalid as fault:
            findings = [Finding(check="reply", message=f"There was no module: {fault}.")]
        else:
            findings = CHECK.ask(ask, source)
            if not findings:
                subject = f"{materials.order.name}, version {number}"
                findings, concerns = design.review(
                    researcher, materials, blueprint, source, subject
                )
                found["concerns"] = list(map(redact, concerns))
        found["tries"].append(findings)
        if not findings:
            return "passed", ""
    return "failed", findings[0].message


def _coder(materials: Materials, blueprint: str, ask: Ask) -> Callable[[list[Finding]], str]:
    """A function from the last version's findings to the next version. It raises Invalid."""
    asker, agent = Asker(materials.coding, ask, CODING), materials.agent
    values = {"card": materials.order, "blueprint": blueprint, "signs": MODES, "agent": agent}
    opening = asker.opening("code", materials.order.name, values | design.INTERFACE)
    reply = Written()
    chat = list(opening)

    def next_version(findings: list[Finding]) -> str:
        nonlocal reply
        listing = "\n".join(f"- {each.check}: {each.message}" for each in findings)
        repair = asker.render("repair", findings=listing, agent=agent) if findings else ""
        if agent:
            task = "\n\n".join([*(message["content"] for message in opening), repair])
            done = RUN_CODER.ask(ask, CoderJob(task=task.strip(), source=reply.text))
            reply = Written(text=done.source)
            if not done.source.strip():
                raise Invalid(done.problem)
            return done.source
        if findings:
            chat.extend(exchange(reply, repair))
            if sum(len(message["content"]) for message in chat) > asker.chars:
                del chat[len(opening) : -2]
        [reply] = asker.send([chat])
        blocks = [code for _, code in _BLOCK.findall(reply.text)]
        if not blocks:
            raise Invalid(reply.problem or "the reply has no whole python code block")
        return str(max(blocks, key=len))

    return next_version


SERVICES = (RESEARCH, CODING, RUN_CODER, CHECK, READ_FILE, FIND_PRIVATE, REDACT, HAS_BUDGET)
STAGE = Stage("implement", run, Materials, Attempt, SERVICES)
