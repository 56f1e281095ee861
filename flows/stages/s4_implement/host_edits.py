"""The trusted side of writing edits. They are published, so their writer sees no person."""

import logging
import random
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, cycle, islice, zip_longest
from statistics import fmean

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
from papergraft.flows.traces.trace import Trace
from papergraft.harness.bundle import Edit
from papergraft.sandbox.edits.applying import overlap
from papergraft.sandbox.episodes.results import Result

from . import edits as writing
from .host import Findings, task_model
from .records import WrittenEdit
from .shortlist import Shortlist

log = logging.getLogger(__name__)

FAILURES, SUCCESSES, CAUSES, PAPERS = 30, 4, 16, 8
EPISODE_CHARS, TRIED_CHARS = 6000, 1500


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
        leaks, evolve = leaks_of(context), _Evolve(context)
        inputs = writing.Inputs(
            generation=context.store.generation,
            files=files,
            model=task_model(research),
            solved=audit.solved_share,
            causes=_causes(audit),
            episodes=list(evolve.shown(research.researcher.chars // 5)),
            papers=_papers(found),
            tried=list(_searched(context, earlier)),
            voice=research.researcher,
        )
        services = FIND_LEAKS.answered_by(leaks.found) | writing.TRY_EDITS.answered_by(evolve.tried)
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


class _Evolve:
    """The evolve split, as the writer is shown it: without its people."""

    def __init__(self, context: StageContext) -> None:
        self._context, self._episodes = context, context.episodes
        scored = [result for result in self._episodes.champion_results if result.reward is not None]
        rng = random.Random(context.store.generation)
        self._results = rng.sample(scored, len(scored))

    def shown(self, chars: int) -> Iterator[str]:
        """Failures with the grader's reasons, and a few successes."""
        failures = [result for result in self._results if result.status != "solved"][:FAILURES]
        successes = [result for result in self._results if result.status == "solved"][:SUCCESSES]
        chosen = *failures[:SUCCESSES], *successes, *failures[SUCCESSES:]
        for text in dict.fromkeys(map(_told, self._hidden(chosen))):
            if (chars := chars - len(text)) > 0:
                yield text

    def tried(self, trial: writing.Trial) -> list[writing.Tried]:
        """Each draft gets other tasks, from the end at which the writer has seen fewest."""
        count = min(len(self._results), max(1, writing.TRIAL_EPISODES // len(trial.edits)))
        before = list(islice(cycle(reversed(self._results)), trial.draft * count))[-count:]
        return [self._outcome(edit, before) for edit in trial.edits]

    def _outcome(self, edit: Edit, before: list[Result]) -> writing.Tried:
        champion, text = self._context.champion, self._context.editable[edit.file].text
        kept = [each for each in champion.edits if not overlap(edit, each, text)]
        harness = self._episodes.harness([*champion.entries, *kept, edit])
        after = self._episodes.on_evolve(harness, [self._episodes.by_id[r.task] for r in before])
        old, new = (fmean(result.reward or 0 for result in each) for each in (before, after))
        shown = self._hidden([result for result in after if result.reward is not None])
        return writing.Tried(
            edit=edit,
            outcome=f"Its mean reward was {new:.2f}, and {old:.2f} without it.",
            episodes=[_told(episode, TRIED_CHARS) for episode in shown],
            gain=new - old,
            is_flawless=new >= 1,
        )

    def _hidden(self, results: Sequence[Result]) -> list[Trace]:
        return self._context.research.without_people(list(map(self._episodes.trace_of, results)))


def _told(trace: Trace, chars: int = EPISODE_CHARS) -> str:
    return f"{told(trace, chars)}\nReward: {trace.reward:g}"
