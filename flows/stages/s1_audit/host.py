"""The host's side of the audit. It serves traces one at a time, as there can be many."""

from collections.abc import Callable

from papergraft.flows.prompting.research import Research
from papergraft.flows.traces.trace import Status, Trace

from .diagnosis import told, tools_in
from .stage import HIDDEN_TRACE, STAGE, TRACE, Audit, Inputs

AIMED, ALIKE, OTHERS, EPISODE_CHARS = 6, 3, 6, 4000


def run_audit(research: Research, statuses: list[Status], trace: Callable[[int], Trace]) -> Audit:
    def hidden_trace(number: int) -> Trace:
        return research.without_people([trace(number)])[0]

    most = research.project.config.audit.failures
    slots = list(research.slots.values())
    inputs = Inputs(statuses=statuses, voice=research.researcher, slots=slots, most=most)
    services = TRACE.answered_by(trace) | HIDDEN_TRACE.answered_by(hidden_trace)
    return research.run(STAGE, inputs, services)


def evidence(
    research: Research, audit: Audit, trace: Callable[[int], Trace], aim: int | None = None
) -> list[str]:
    """Episodes for a writer, without their people. `aim` is the place of a category.

    That category's failures come first, then solved episodes like them, then failures that differ.
    """
    causes = {each.episode: f" Diagnosis: {each.cause}" for each in audit.diagnoses}
    titles: dict[int, str] = {}
    if aim is not None:
        titles |= dict.fromkeys(audit.episodes_of(aim)[:AIMED], "A failure of the kind to mend.")
        alike = audit.categories[aim].solved_alike[:ALIKE]
        titles |= dict.fromkeys(alike, "A solved episode like those, which must stay solved.")
    by_category = {each.category: each.episode for each in audit.diagnoses if each.blame == "agent"}
    others = dict.fromkeys([*by_category.values(), *(n for n, _ in audit.examples.values())])
    titles |= dict.fromkeys([n for n in others if n not in titles][:OTHERS], "A failure.")
    hidden = research.without_people([trace(number) for number in titles])
    return [
        f"{title}{causes.get(number, '')}\n{shown(each, EPISODE_CHARS)}"
        for (number, title), each in zip(titles.items(), hidden, strict=True)
    ]


def shown(trace: Trace, chars: int) -> str:
    return f"{told(trace, chars)}\n{tools_in(trace, chars // 2)}".strip()
