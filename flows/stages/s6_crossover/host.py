"""The host's side of the search: it plays the rounds, and makes a harness of the finalist."""

import logging
from collections import Counter
from dataclasses import asdict

from papergraft.flows.candidates.library import origin
from papergraft.flows.stages.context import Part, StageContext, usable
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stages.s5_checks.host_replay import left_alone, replays
from papergraft.flows.stats.metrics import Objective
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle, Edit, Entry, digest
from papergraft.sandbox.edits.applying import overlap
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.episodes.steps import stored_steps
from papergraft.sandbox.hosts.stage import run_stage
from papergraft.sandbox.isolation.process import GuestFault

from .arena import LEFT_ALONE, PLAY_ROUND, PlayedRound, Replay, Round, Run
from .breeding import EDITS, Gene
from .records import Inputs, Search
from .stage import STAGE

log = logging.getLogger(__name__)

RACE_TASKS = 60  # With fewer, a model that varies needs each task played more than once.
RACE_EPISODES, RACE_EPISODES_PER_TASK = 400, 4  # By default, a race pays for the more of these.


def run_crossover(
    context: StageContext,
    genes: dict[str, Part],
    audit: Audit,
    episodes: int,
    traded: dict[str, float],
) -> Search:
    """`traded` is how much worse the guarded metrics have become in earlier generations."""
    config = context.project.config
    left_out = context.store.remember(
        "never acted", list[str], lambda: _never_acted(context, genes)
    )
    tasks = context.episodes.split("search")
    paid = config.search.episodes or max(RACE_EPISODES, RACE_EPISODES_PER_TASK * len(tasks))
    inputs = Inputs(
        genes=[_gene(context, name, genes, audit) for name in genes if name not in left_out],
        tasks=[task.id for task in tasks],
        evolve=[task.id for task in context.episodes.split("evolve")],
        episodes=episodes,
        races=context.store.remember("races", bool, lambda: _can_race(context)),
        paid=min(paid, episodes),
        seed=config.seed + 1000 * (context.store.generation - 1),
        deterministic=config.deterministic,
        cheaper=config.gate.cheaper,
        max_trade=config.gate.max_trade,
        metrics=config.gate.metrics,
        traded=traded,
        **config.search.model_dump(include={"strategy", "chain", "rounds", "trials"}),
    )
    rounds = _Rounds(context, genes)
    services = PLAY_ROUND.answered_by(rounds.play) | LEFT_ALONE.answered_by(rounds.left_alone)
    found = run_stage(STAGE, inputs, services, (context.project.root,))
    return found.model_copy(update={"never_acted": left_out})


def _can_race(context: StageContext) -> bool:
    """Whether one episode of a task is enough to compare two harnesses on it."""
    config, episodes = context.project.config, context.episodes
    # A race weighs no savings, and cannot go on from the rounds of a search that was no race.
    if config.gate.cheaper or context.store.has("round.1.plan"):
        return False
    is_one_step = all(result.usage.get("steps", 0) <= 1 for result in episodes.champion_results)
    return config.deterministic or (is_one_step and len(episodes.split("search")) >= RACE_TASKS)


def _never_acted(context: StageContext, genes: dict[str, Part]) -> list[str]:
    """The candidates that change nothing when the champion's evolve episodes are replayed.

    Searching over them would only measure noise. None is left out where a replay could mislead.
    """
    episodes, config = context.episodes, context.project.config
    # An agent that always fails may never reach the step at which a module would act.
    is_partial = all(result.status != "solved" for result in episodes.champion_results) and any(
        each["tools"] for each in episodes.transcripts()
    )
    if is_partial or config.search.strategy == "published":
        return []
    # In a slot that the champion fills, the episodes no longer show what there was to mend.
    filled = {(entry.role, entry.card.slot) for entry in context.champion.entries}
    scored = [result for result in episodes.champion_results if result.reward is not None]
    return [
        name
        for name, part in genes.items()
        if isinstance(part, Entry) and (part.role, part.card.slot) not in filled
        if not any(acts for _, acts in replays(part, scored, context.project))
    ]


def _gene(context: StageContext, name: str, genes: dict[str, Part], audit: Audit) -> Gene:
    part, held = genes[name], name in context.champion_genes
    if isinstance(part, Entry):
        card, relevance = part.card, audit.share_showing(part.card.addresses)
        return Gene(
            id=name,
            module=part.name,
            slot=card.slot,
            in_champion=held,
            relevance=relevance,
            knows_evolve=held or part.artifact is not None or origin(part) != "library",
        )
    text = context.editable[part.file].text
    others = {other: edit for other, edit in genes.items() if isinstance(edit, Edit)}
    return Gene(
        id=name,
        module=name,
        slot=EDITS,
        in_champion=held,
        relevance=1,  # It was written for these very failures.
        rivals=tuple(
            other for other in others if other != name and overlap(part, others[other], text)
        ),
        tokens=part.tokens,
    )


class _Rounds:
    """Plays the search's rounds, and replays their episodes."""

    def __init__(self, context: StageContext, genes: dict[str, Part]) -> None:
        self._context, self._genes = context, genes
        self._results: dict[str, Result] = {}  # By key.
        self._requests: set[str] = set()
        for result in context.episodes.champion_results:  # The audit has paid for these.
            if result.status != "unscored":
                self._new_calls(result)

    def play(self, asked: Round) -> PlayedRound:
        """The plan is stored before the round starts, so that resuming changes no decision."""
        name, context, episodes = f"round.{asked.number}", self._context, self._context.episodes
        plan = context.store.remember(f"{name}.plan", list[Run], lambda: asked.plan)
        tasks = {task.id: task for task in (*episodes.split("search"), *episodes.split("evolve"))}
        phases = {"search": episodes.search_phase, "evolve": episodes.evolve_phase}

        def play() -> list[list[Result]]:
            harnesses = [episodes.harness(self._genes[g] for g in run.genome) for run in plan]
            jobs = [
                Job(harness, tasks[task], phases[str(tasks[task].split)], trial)
                for harness, run in zip(harnesses, plan, strict=True)
                for task, trial in run.turns
            ]
            results = usable(episodes.runner.run(asked.label, jobs))
            scored = map(Objective.of(context.project.config).for_search, results)
            return [[next(scored) for _ in run.turns] for run in plan]

        results = context.store.remember(name, list[list[Result]], play)
        stored = [result for each in results for result in each if result.status != "unscored"]
        self._results |= {result.key: result for result in stored}
        return PlayedRound(plan=plan, results=results, calls=sum(map(self._new_calls, stored)))

    def _new_calls(self, result: Result) -> int:
        """A request that was already made for the same task gets the stored reply."""
        steps = stored_steps(self._context.project.ledger, result.key)
        asked = Counter(digest(call.request) for step in steps for call in step.calls)
        made = {f"{result.task} {each} {n}" for each, times in asked.items() for n in range(times)}
        new = made - self._requests
        self._requests |= new
        return len(new)

    def left_alone(self, asked: Replay) -> list[str]:
        """The gene is a module. What it has learned must follow the harness's edits."""
        parts = [self._genes[gene] for gene in asked.genome]
        edits = [part for part in parts if isinstance(part, Edit)]
        [entry] = self._context.episodes.harness([self._genes[asked.gene], *edits]).entries
        results = [self._results[key] for key in asked.episodes]
        return sorted(left_alone(entry, results, self._context.project))


def fitted_finalist(context: StageContext, chosen: Bundle) -> Bundle:
    """Artifacts that depend on the rest of the harness are fitted again on the finalist."""

    def refitted(entry: Entry) -> Json:
        try:
            return asdict(context.fit(entry, chosen) if entry.card.refit else entry)
        except GuestFault as fault:
            log.warning("%s keeps its artifact, as refitting failed: %s", entry.name, fault)
            return asdict(entry)

    stored = context.store.remember(
        "finalist", list[Json], lambda: list(map(refitted, chosen.entries))
    )
    return Bundle(tuple(Entry(**entry) for entry in stored), chosen.edits)
