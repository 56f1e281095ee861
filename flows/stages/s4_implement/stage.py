"""Writing one module: a blueprint, code that passes the checks and a review, and then its trials.

The checks and the trials run in other sandboxes, which no coder can reach.
"""

import re
from collections.abc import Sequence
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
from papergraft.sandbox.guests import Ask
from papergraft.sandbox.hosts.stage import Stage

from .records import (
    CHECK,
    HAS_BUDGET,
    READ_FILE,
    RUN_CODER,
    TRY_MODULE,
    Attempt,
    CoderJob,
    Materials,
)
from .trials import DRAFTS, DraftTrial, drafted, helpful

_BLOCK = re.compile(r"^(`{3,})(?:py\w*)?[ \t]*\n(.*?)^\1[ \t]*$", re.S | re.M | re.I)
NO_BUDGET = "it used up [implement] tokens"


class _Finished(Exception):
    """The coder has no further change to make."""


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
    redact, private_in = partial(REDACT.ask, ask), partial(FIND_PRIVATE.ask, ask)
    code = {path: READ_FILE.ask(ask, path) for path in design.choose_files(researcher, materials)}
    texts = [paper.title, paper.essentials(10**7)] if paper else []
    found |= {"files_read": list(code), "flags": addressing("\n".join([*texts, *code.values()]))}
    blueprint = design.write_blueprint(researcher, materials, code, private_in)
    if isinstance(blueprint, design.NotApplicable):
        return "not applicable", redact(blueprint.reason)
    found["properties"] = [redact(each) for each in design.properties(blueprint)]
    found["blueprint"] = blueprint

    coder = _Coder(materials, blueprint, ask)
    findings: list[Finding] = []
    for number in range(1, materials.repairs + 2):
        if not HAS_BUDGET.ask(ask, None):
            return "failed", NO_BUDGET
        findings = coder.next_version(coder.repair(findings))
        found["source"] = coder.source
        if not findings:
            subject = f"{materials.order.name}, version {number}"
            findings, concerns = design.review(
                researcher, materials, blueprint, coder.source, subject
            )
            found["concerns"] = list(map(redact, concerns))
        found["tries"].append(findings)
        if not findings:
            return _try(materials, ask, coder, found) if materials.trials else ("passed", "")
    return "failed", findings[0].message


def _try(materials: Materials, ask: Ask, coder: "_Coder", found: dict[str, Any]) -> tuple[str, str]:
    """Keep the draft that did best in its trial, if any helped."""
    researcher, first = Asker(materials.research, ask), coder.source

    def revised(tried: dict[str, DraftTrial]) -> list[str]:
        if not tried:
            return [first]
        trial, advice = tried[coder.source], ""
        try:
            if not materials.shows_coder:
                private_in = partial(FIND_PRIVATE.ask, ask)
                advice = design.advise(researcher, materials, tried, private_in)
            return coder.revised(trial, advice, DRAFTS - len(tried))
        except (_Finished, Unusable):
            return []

    # A command-line coder has asked for its own trials.
    drafts = 1 if materials.agent else DRAFTS
    tried = drafted(revised, lambda sources: [TRY_MODULE.ask(ask, s) for s in sources], drafts)
    found["trials"] = [trial.outcome for trial in tried.values()]
    if not (gaining := helpful(tried)):
        return "dropped", ""
    found["source"], found["trial"] = gaining[0], tried[gaining[0]].outcome
    if gaining[0] != first:
        # What worked may no longer be the paper's method, and the reader must be told.
        subject, blueprint = f"{materials.order.name}, as revised", found["blueprint"]
        lacking, concerns = design.review(researcher, materials, blueprint, gaining[0], subject)
        said = [*concerns, *(f"Its trials changed it. {each.message}" for each in lacking)]
        found["concerns"] = [REDACT.ask(ask, each) for each in said]
        lost = " ".join(each.message for each in lacking)
        found["properties"] = [each for each in found["properties"] if each not in lost]
    return "passed", ""


class _Coder:
    """One conversation with the coding model, or the runs of a command-line coder."""

    def __init__(self, materials: Materials, blueprint: str, ask: Ask) -> None:
        self._materials, self._ask = materials, ask
        self._asker = Asker(materials.coding, ask, CODING)
        room = self._asker.chars // 4
        values = {
            "card": materials.order,
            "blueprint": blueprint,
            "signs": materials.signs,
            "agent": materials.agent,
            "trials": DRAFTS - 1 if materials.trials else 0,
            "model": materials.model,
            "failures": design.within(materials.failures, room) if materials.shows_coder else [],
        }
        self._opening = self._asker.opening("code", materials.order.name, values | design.INTERFACE)
        self._chat, self._reply = list(self._opening), Written()
        self.source = ""

    def repair(self, findings: Sequence[Finding]) -> str:
        listing = "\n".join(f"- {each.check}: {each.message}" for each in findings)
        agent = self._materials.agent
        return self._asker.render("repair", findings=listing, agent=agent) if findings else ""

    def revised(self, trial: DraftTrial, advice: str, trials_left: int) -> list[str]:
        """The next draft, if one passes the checks."""
        episodes = design.within(trial.episodes, self._asker.chars // 4)
        request = self._asker.render(
            "revise",
            outcome=trial.outcome,
            episodes=episodes if self._materials.shows_coder else [],
            advice=advice,
            left=trials_left,
        )
        for _ in range(self._materials.repairs + 1):
            if not HAS_BUDGET.ask(self._ask, None):
                break
            if not (findings := self.next_version(request, may_finish=True)):
                return [self.source]
            request = self.repair(findings)
        return []

    def next_version(self, request: str, may_finish: bool = False) -> list[Finding]:
        """What the checks find in it. The `request` is empty for the first."""
        try:
            agent = self._materials.agent
            self.source = self._by_agent(request) if agent else self._by_model(request, may_finish)
        except Invalid as fault:
            return [Finding(check="reply", message=f"There was no module: {fault}.")]
        return CHECK.ask(self._ask, self.source)

    def _by_agent(self, request: str) -> str:
        task = "\n\n".join([*(message["content"] for message in self._opening), request])
        done = RUN_CODER.ask(self._ask, CoderJob(task=task.strip(), source=self.source))
        if not done.source.strip():
            raise Invalid(done.problem)
        return done.source

    def _by_model(self, request: str, may_finish: bool) -> str:
        if request:
            self._chat.extend(exchange(self._reply, request))
            if sum(len(message["content"]) for message in self._chat) > self._asker.chars:
                del self._chat[len(self._opening) : -2]
        [self._reply] = self._asker.send([self._chat])
        if blocks := [code for _, code in _BLOCK.findall(self._reply.text)]:
            return str(max(blocks, key=len))
        if may_finish and re.search(r"\bDONE\b", self._reply.text):
            raise _Finished
        raise Invalid(self._reply.problem or "the reply has no whole python code block")


SERVICES = (RESEARCH, CODING, RUN_CODER, CHECK, TRY_MODULE, READ_FILE, FIND_PRIVATE, REDACT)
STAGE = Stage("implement", run, Materials, Attempt, (*SERVICES, HAS_BUDGET))
