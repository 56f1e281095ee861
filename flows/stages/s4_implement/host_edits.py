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
from papergraft.flows.stages.s5_checks.host import EditChecks
from papergraft.flows.stages.s6_crossover.records import Search
from papergraft.flows.stats.gate import points
from papergraft.harness.bundle import in_role

from . import edits as writing
from .host import Findings
from .host_trials import DraftTrials
from .records import WrittenEdit

log = logging.getLogger(__name__)

FAILURES, SUCCESSES, CAUSES, PAPERS = 30, 4, 16, 8
EPISODE_CHARS = 6000


def write_edits(
    context: StageContext,
    found: Findings,
    checks: EditChecks,
    carried: Sequence[WrittenEdit],
    earlier: Sequence[tuple[WrittenEdit, Search]],
    declined: Collection[str],
) -> list[WrittenEdit]:
    """The edits `carried` from earlier sweeps, then new ones.

    Their names go on from those of the `earlier` generations' edits, which they do not repeat.
    """
    research, audit = context.research, found.audit
    edits = [] if context.store.generation > 1 else list(carried)
    if audit.failed and research.researcher and (files := _worth_editing(checks.files)):
        leaks, trials = checks.leaks, DraftTrials(context, audit)
        inputs = writing.Inputs(
            generation=context.store.generation,
            files=files,
            model=research.in_words(),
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
    known = {*declined, *(written.id for written, _ in earlier)}
    fresh: dict[str, WrittenEdit] = {}
    for each in (each for each in edits if each.id not in known):
        fresh.setdefault(each.id, each)
    return [
        each.model_copy(update={"name": f"edit_{number}"})
        for number, each in enumerate(fresh.values(), len(earlier) + 1)
    ]


def _worth_editing(files: dict[str, EditableFile]) -> dict[str, EditableFile]:
    """The files of which the model was sent something. No score could judge an edit of another."""
    for name in (name for name, file in files.items() if not file.prose):
        log.warning(
            "%s gets no edits. No evolve episode sent the model any of its text, other than text "
            "that the program also compares, looks up or runs.",
            name,
        )
    return {name: file for name, file in files.items() if file.prose}


def _causes(audit: Audit) -> list[str]:
    ours = (each for each in audit.diagnoses if each.blame == "agent")
    causes = (f"{in_role(each.category, each.role)}: {each.cause}" for each in ours)
    return list(dict.fromkeys(causes))[:CAUSES]


def _papers(found: Findings) -> list[Paper]:
    """The first few chosen papers, taken from each topic in turn."""
    hits = found.papers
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
