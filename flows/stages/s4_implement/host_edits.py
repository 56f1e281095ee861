"""The trusted side of writing edits. They are published, so their writer sees no person."""

import logging
import random
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, zip_longest

from papergraft.flows.candidates.editable import EditableFile
from papergraft.flows.papers.pool import Paper
from papergraft.flows.stages.context import StageContext
from papergraft.flows.stages.s1_audit.diagnosis import told
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stages.s5_checks.edits import FIND_LEAKS
from papergraft.flows.stages.s5_checks.host import leaks_of
from papergraft.flows.stages.s5_checks.host_prose import proven_files
from papergraft.flows.stages.s6_crossover.records import Search
from papergraft.flows.stats.gate import points

from . import edits as writing
from .host import Findings
from .host_trials import DraftTrials
from .records import WrittenEdit
from .shortlist import Shortlist

log = logging.getLogger(__name__)

FAILURES, SUCCESSES, CAUSES, PAPERS = 30, 4, 16, 8
EPISODE_CHARS = 6000


def write_edits(
    context: StageContext,
    found: Findings,
    carried: Sequence[WrittenEdit],
    declined: Collection[str],
) -> list[WrittenEdit]:
    """Those `carried` from earlier sweeps, then new ones. Names run on through the generations."""
    research, audit = context.research, found.audit
    earlier = [
        (written, store.get("crossover", Search))
        for store in context.store.generations()
        for written in store.get("implement", Shortlist).edits
    ]
    edits = [] if context.store.generation > 1 else list(carried)
    if audit.failed and research.researcher and (files := _worth_editing(context)):
        leaks, trials = leaks_of(context), DraftTrials(context, audit)
        inputs = writing.Inputs(
            generation=context.store.generation,
            files=files,
            model=research.task_model,
            solved=audit.solved_share,
            causes=_causes(audit),
            episodes=list(_episodes(context, research.researcher.chars // 5)),
            papers=_papers(found),
            tried=list(_searched(context, earlier)),
            trials=trials.can_run,
            voice=research.researcher,
        )
        services = FIND_LEAKS.answered_by(leaks.found)
        services |= writing.TRY_EDITS.answered_by(trials.of_edits)
        edits += research.run(writing.STAGE, inputs, services).edits
    known = {*declined, *(written.edit.id for written, _ in earlier)}
    fresh: dict[str, WrittenEdit] = {}
    for each in (each for each in edits if each.edit.id not in known):
        fresh.setdefault(each.edit.id, each)
    return [
        each.model_copy(update={"name": f"edit_{number}"})
        for number, each in enumerate(fresh.values(), len(earlier) + 1)
    ]


def _worth_editing(context: StageContext) -> dict[str, EditableFile]:
    """The files of which the model was sent something. No score could judge an edit of another."""
    files = proven_files(context.editable, context.episodes) if context.editable else {}
    for name in (name for name, file in files.items() if not file.prose):
        log.warning(
            "%s gets no edits. No evolve episode sent the model any of its text, other than text "
            "that the program also compares, looks up or runs.",
            name,
        )
    return {name: file for name, file in files.items() if file.prose}


def _causes(audit: Audit) -> list[str]:
    ours = (each for each in audit.diagnoses if each.blame == "agent")
    return list(dict.fromkeys(f"{each.category}: {each.cause}" for each in ours))[:CAUSES]


def _papers(found: Findings) -> list[Paper]:
    """The chosen ones, from each topic in turn."""
    hits = {hit.id: hit for each in found.literature.hits.values() for hit in each}
    chosen = ([p.id for p in topic.papers if p.chosen] for topic in found.topics.topics)
    names = list(dict.fromkeys(filter(None, chain(*zip_longest(*chosen)))))[:PAPERS]
    return [Paper(id=name, title=hits[name].title, abstract=hits[name].abstract) for name in names]


def _searched(
    context: StageContext, earlier: Sequence[tuple[WrittenEdit, Search]]
) -> Iterator[writing.Tried]:
    for written, search in earlier:
        if (effect := search.effects.get(written.name)) and effect.episodes:
            outcome = f"It added {points(effect.gain)} ± {100 * effect.sd:.1f} points."
            if written.name in search.dropped:
                outcome += f" It was dropped as {search.dropped[written.name]}."
            if written.edit in context.champion.edits:
                outcome += " It was kept, and was in place in the episodes above."
            yield writing.Tried(edit=written.edit, outcome=outcome)


def _episodes(context: StageContext, chars: int) -> Iterator[str]:
    """Failures with the grader's reasons, and a few successes, all without their people."""
    traces = [trace for trace in context.episodes.traces() if trace.reward is not None]
    random.Random(context.store.generation).shuffle(traces)
    failures = [trace for trace in traces if trace.status != "solved"][:FAILURES]
    successes = [trace for trace in traces if trace.status == "solved"][:SUCCESSES]
    chosen = context.research.without_people(
        [*failures[:SUCCESSES], *successes, *failures[SUCCESSES:]]
    )
    for text in dict.fromkeys(f"{told(t, EPISODE_CHARS)}\nReward: {t.reward:g}" for t in chosen):
        if (chars := chars - len(text)) > 0:
            yield text
