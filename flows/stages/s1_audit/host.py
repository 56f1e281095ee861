"""The host's side of the audit. It serves traces one at a time, as there can be many."""

from collections.abc import Callable

from papergraft.flows.prompting.research import Research
from papergraft.flows.traces.trace import Status, Trace

from .diagnosis import told, tools_in
from .stage import HIDDEN_TRACE, STAGE, TRACE, Audit, Inputs

SHOWN_FAILURES, FAILURE_CHARS = 8, 4000


def run_audit(research: Research, statuses: list[Status], trace: Callable[[int], Trace]) -> Audit:
    def hidden_trace(number: int) -> Trace:
        return research.without_people([trace(number)])[0]

    most = research.project.config.audit.failures
    inputs = Inputs(statuses=statuses, voice=research.researcher, most=most)
    services = TRACE.answered_by(trace) | HIDDEN_TRACE.answered_by(hidden_trace)
    return research.run(STAGE, inputs, services)


def typical_failures(research: Research, audit: Audit, trace: Callable[[int], Trace]) -> list[str]:
    """Failures that differ, without their people: one for each category, then for each sign."""
    by_category = {each.category: each.episode for each in audit.diagnoses if each.blame == "agent"}
    numbers = [*by_category.values(), *(number for number, _ in audit.examples.values())]
    chosen = [trace(number) for number in list(dict.fromkeys(numbers))[:SHOWN_FAILURES]]
    return [
        f"{told(each, FAILURE_CHARS)}\n{tools_in(each, FAILURE_CHARS)}".strip()
        for each in research.without_people(chosen)
    ]
