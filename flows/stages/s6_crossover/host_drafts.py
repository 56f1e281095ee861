"""With too few tasks for a search, the best single change is chosen by trials on evolve tasks."""

from collections.abc import Callable
from dataclasses import replace

from papergraft.flows.stages.context import Part, StageContext
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stages.s4_implement.host_trials import DraftTrials
from papergraft.flows.stages.s4_implement.trials import Outcome
from papergraft.flows.stages.s6_crossover.records import Search
from papergraft.flows.stages.training import with_entry
from papergraft.harness.bundle import Bundle, Edit

FINALISTS = 3  # They are also tried on more of the solved tasks.


def best_draft(
    context: StageContext, genes: dict[str, Part], audit: Audit, is_open: Callable[[Bundle], bool]
) -> Search:
    held = context.champion_genes
    brief, whole = (DraftTrials(replace(context, has_few_tasks=b), audit) for b in (True, False))

    def tried(name: str, trials: DraftTrials) -> Outcome:
        if isinstance(part := genes[name], Edit):
            return trials.of_edits([part])[0].outcome
        return trials.of_module(replace(part, artifact=None), None).outcome

    def harness_with(part: Part) -> Bundle:
        if isinstance(part, Edit):
            return context.episodes.harness([*held.values(), part])
        return with_entry(context.champion, part)

    def ranked(names: list[str]) -> list[str]:
        """On a tie an edit wins, as it needs nothing new in production."""
        return sorted(
            (name for name in names if outcomes[name].helps),
            key=lambda n: (-outcomes[n].gain, not isinstance(genes[n], Edit), outcomes[n].calls),
        )

    new = [name for name in genes if name not in held and is_open(harness_with(genes[name]))]
    outcomes = {name: tried(name, brief) for name in new if brief.can_run}
    leaders = ranked(list(outcomes))[:FINALISTS]
    outcomes |= {name: tried(name, whole) for name in leaders}
    if not (best := ranked(leaders)):
        return Search(trials=outcomes, searched=False)
    if not isinstance(part := genes[best[0]], Edit):  # It may take another module's place.
        entries = with_entry(context.champion, part).entries
        held = {name: each for name, each in held.items() if each in entries}
    gain = outcomes[best[0]].gain
    return Search(finalist=(*held, best[0]), gain=gain, trials=outcomes, searched=False)
