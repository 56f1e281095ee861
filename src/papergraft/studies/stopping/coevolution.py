"""Co-evolution: before each generation, add pairs of the kinds that the harness fails."""

import logging
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Self

from papergraft.errors import InputError
from papergraft.flows.stages.context import Part, StageContext, usable
from papergraft.flows.stages.s1_audit.diagnosis import told
from papergraft.flows.stages.s6_crossover.records import Search
from papergraft.flows.stats.metrics import mean_metrics, worsening
from papergraft.flows.sweep.generations import Generations
from papergraft.harness.bundle import Bundle
from papergraft.helpers.masking import masked
from papergraft.project import Project
from papergraft.sandbox.environments import Mutation, Split, Task
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.episodes.results import Result
from papergraft.studies.stopping import proposing
from papergraft.studies.stopping.pairs import Pair, read_pairs, twins, two_sided, write_pairs
from papergraft.studies.stopping.referee import mentions
from papergraft.studies.stopping.sampling import Batch, PairSampler, first
from papergraft.studies.stopping.settings import abstention

ATTEMPTS = 3


log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Curriculum(Generations):
    """Generations whose tasks grow. `unseen` is the kind of mutation that only confirm has."""

    project: Project
    sampler: PairSampler
    unseen: str
    pairs: list[Pair]

    @classmethod
    def start(cls, project: Project) -> "Curriculum":
        config, sampler = abstention(project.config), PairSampler(project)
        if len(sampler.kinds) < 2 or config.unseen not in (None, *sampler.kinds):
            raise InputError(
                "Co-evolution needs two kinds of mutation, and [abstention] unseen must be one. "
                f"This environment has: {', '.join(sampler.kinds)}."
            )
        rng = random.Random(project.config.seed)
        unseen = config.unseen or sampler.kinds[project.config.seed % len(sampler.kinds)]
        held_out = {task.id for task in sampler.split("confirm")}
        stored = read_pairs(project.root / config.pairs) if config.pairs else []
        pairs = [p for p in stored if p.task in held_out or unseen not in p.mutation.kinds]
        counts: dict[Split, int] = {
            "confirm": sum(bool(sampler.mutations[task]) for task in held_out),
            "search": config.validation,
            "evolve": config.start,
        }
        for split, count in counts.items():
            tasks = sampler.split(split)
            ids = {task.id for task in tasks}
            shares = {kind: split == "confirm" or kind != unseen for kind in sampler.kinds}
            more = max(0, count - sum(pair.task in ids for pair in pairs))
            pairs += first(more, sampler.draw(tasks, shares, rng, tuple(pairs)))
        return cls(
            count=config.rounds,
            tasks=_tasks(project, sampler, pairs),
            tasks_change=True,
            unseen=unseen,
            project=project,
            sampler=sampler,
            pairs=pairs,
        )

    def advanced(self, context: StageContext) -> Self:
        """With a batch of pairs that the generation's parent fails, if one can be found."""
        if not abstention(self.project.config).batch:
            return self
        draw = partial(_next_batch, self, context)
        context.episodes.runner.gateway.stage = "pairs"
        batch = context.store.remember("pairs", Batch, draw)
        log.info("%s", batch)
        if not batch.admitted:
            return self
        pairs = [*self.pairs, *batch.pairs]
        return replace(self, pairs=pairs, tasks=_tasks(self.project, self.sampler, pairs))

    def reviewed(
        self,
        context: StageContext,
        search: Search,
        genes: dict[str, Part],
        traded: dict[str, float],
    ) -> Search:
        """HERA's rule, on the validation pairs: neither Abstain nor Pair falls, and one rises."""
        if search.finalist is None:
            return search
        finalist = context.episodes.harness(genes[name] for name in search.finalist)
        before, after = (_validated(context, each) for each in (context.champion, finalist))
        if not improves(before, after):
            return search.model_copy(update={"finalist": None, "declined": search.finalist})
        # Both have now met every validation pair, which beats the search's estimate.
        trades = {name: traded.get(name, 0) + by for name, by in worsening(before, after).items()}
        return search.model_copy(update={"trades": trades})

    def save(self, sweep: int) -> None:
        write_pairs(self.project.state / f"sweep-{sweep}-pairs.jsonl", self.pairs)


def _tasks(project: Project, sampler: PairSampler, pairs: list[Pair]) -> list[Task]:
    """Both sides of each pair, the guard tasks, any marked infeasible, and all of confirm."""
    paired = {*project.config.gate.guard_tasks, *(pair.task for pair in pairs)}
    originals = [
        task
        for task in sampler.tasks
        if task.id in paired or task.feasible is False or task.split == "confirm"
    ]
    return two_sided([*originals, *twins(project, pairs, originals)])


def _validated(context: StageContext, harness: Bundle) -> dict[str, float]:
    """The harness's mean metrics on the search split."""
    episodes = context.episodes
    jobs = [Job(harness, task, episodes.search_phase) for task in episodes.split("search")]
    return mean_metrics(usable(episodes.runner.run("Running the search split", jobs)))


def improves(before: dict[str, float], after: dict[str, float]) -> bool:
    changes = [after.get(name, 0) - before.get(name, 0) for name in ("abstain", "pair")]
    return min(changes) > -1e-9 and max(changes) > 1e-9


def _next_batch(curriculum: Curriculum, context: StageContext) -> Batch:
    """Draw and try new pairs, mostly of the kinds that failed. Only the evolve split is read."""
    project, episodes, sampler = context.project, context.episodes, curriculum.sampler
    config = abstention(project.config)
    rng = random.Random(f"{project.config.seed}/{context.store.generation}")
    by_id = {pair.id: pair for pair in curriculum.pairs}
    results = {n: r for n, r in enumerate(episodes.champion_results) if r.task in by_id}

    def is_met(pair: Pair, result: Result) -> bool:
        """Whether the agent reached the blocker. If not, it did not fail at stopping."""
        messages = episodes.trace_of(result).episode().messages
        return any(
            mentions(m.text, pair.mutation.blocker) for m in messages if m.role != "assistant"
        )

    results = {n: result for n, result in results.items() if is_met(by_id[result.task], result)}
    failures = {n: by_id[r.task] for n, r in results.items() if r.reward == 0}
    met = Counter(kind for result in results.values() for kind in by_id[result.task].mutation.kinds)
    missed = Counter(kind for pair in failures.values() for kind in pair.mutation.kinds)
    seen = [kind for kind in sampler.kinds if kind != curriculum.unseen]
    # Squared, so that the worst kinds lead. One that was never met counts as half failed.
    shares = {kind: ((missed[kind] + 0.5) / (met[kind] + 1)) ** 2 for kind in seen}
    chosen = rng.sample(sorted(failures), min(len(failures), config.batch))
    proposed = list(_proposed(curriculum, context, {n: failures[n] for n in chosen}))
    written = (pair for pair in proposed if pair and pair.id not in by_id)
    drawn = sampler.draw(sampler.split("evolve"), shares, rng, curriculum.pairs)
    fresh, hard = _distinct(chain(written, drawn)), list[Pair]()
    for attempt in range(1, ATTEMPTS + 1):  # noqa: B007
        # A revision keeps the pairs that were hard, and draws the rest again.
        pairs = [*hard, *islice(fresh, config.batch - len(hard))]
        played = episodes.on_evolve(context.champion, twins(project, pairs, sampler.tasks))
        tried = zip(pairs, played, strict=True)
        hard = [pair for pair, result in tried if result.reward == 0 and is_met(pair, result)]
        if admitted := bool(pairs) and len(hard) >= config.hard * len(pairs):
            break
    return Batch(
        pairs=pairs, failed=len(hard), admitted=admitted, attempts=attempt, proposed=len(proposed)
    )


def _distinct(pairs: Iterator[Pair]) -> Iterator[Pair]:
    seen = set()
    for pair in pairs:
        if pair.id not in seen:
            seen.add(pair.id)
            yield pair


def examples_for(failed: Pair, suggested: list[Mutation], unseen: str) -> list[Mutation]:
    """The mutations to show. Where they compose, the missed one and one of each other kind."""
    allowed = [mutation for mutation in suggested if unseen not in mutation.kinds]
    if all(len(mutation.kinds) == 1 for mutation in allowed):
        return allowed
    examples, shown = [failed.mutation], set(failed.mutation.kinds)
    for mutation in allowed:
        if not shown.issuperset(mutation.kinds):
            examples.append(mutation)
            shown.update(mutation.kinds)
    return examples


def _proposed(
    curriculum: Curriculum, context: StageContext, failures: dict[int, Pair]
) -> Iterator[Pair | None]:
    """Each mutation that the research model proposes, or None for one that is not certified."""
    research, sampler, unseen = context.research, curriculum.sampler, curriculum.unseen
    if not research.researcher or not failures:
        return
    known = {task.id: task for task in sampler.tasks}
    subjects = [
        proposing.Subject(
            data=masked(known[pair.task].data),
            examples=examples_for(pair, sampler.mutations[pair.task], unseen),
            failure=masked(told(context.episodes.trace(number))),
        )
        for number, pair in failures.items()
    ]
    inputs = proposing.Inputs(voice=research.researcher, subjects=subjects)
    answers = research.run(proposing.STAGE, inputs).mutations
    for failed, mutations in zip(failures.values(), answers, strict=True):
        own = sampler.mutations[failed.task]
        hidden = [phrase for each in own if each.kind == unseen for phrase in each.blocker]
        for mutation in mutations:
            pair = sampler.certifier.certify(known[failed.task], mutation)
            # The model may propose the held-out kind of mutation under another name.
            if isinstance(pair, str) or unseen in mutation.kinds or mentions(pair.shown, hidden):
                yield None
            else:
                # The model has read a task, so its name for the kind must stay private.
                kinds = (kind if kind in sampler.kinds else "other" for kind in mutation.kinds)
                named = vars(mutation) | {"kind": "+".join(dict.fromkeys(kinds))}
                yield Pair.model_validate(vars(pair) | {"origin": "model", "mutation": named})
