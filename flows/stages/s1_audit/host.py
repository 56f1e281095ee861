"""The host's side of the audit. It serves traces one at a time, as there can be many."""

from collections.abc import Callable

from papergraft.flows.prompting.research import Research
from papergraft.flows.traces.outlines import outline
from papergraft.flows.traces.trace import Status, Trace
from papergraft.helpers.masking import masked

from .stage import MASKED_TRACE, STAGE, TRACE, Audit, Inputs

SHOWN_FAILURES = 8


def run_audit(research: Research, statuses: list[Status], trace: Callable[[int], Trace]) -> Audit:
    def masked_trace(number: int) -> Trace:
        return Trace(**masked(trace(number).model_dump()))

    most = research.project.config.audit.failures
    inputs = Inputs(statuses=statuses, voice=research.researcher, most=most)
    services = TRACE.answered_by(trace) | MASKED_TRACE.answered_by(masked_trace)
    return research.run(STAGE, inputs, services)


def typical_failures(audit: Audit, trace: Callable[[int], Trace]) -> list[str]:
    """Outlines of failures that differ: one for each category, then one for each sign."""
    by_category = {each.category: each.episode for each in audit.diagnoses if each.blame == "agent"}
    numbers = [*by_category.values(), *(number for number, _ in audit.examples.values())]
    return [outline(trace(number)) for number in list(dict.fromkeys(numbers))[:SHOWN_FAILURES]]
