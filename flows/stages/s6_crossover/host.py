"""The host's side of the search: it plays the rounds, and makes a harness of the finalist."""

import logging
from dataclasses import asdict
from functools import partial

from papergraft.flows.stages.context import Part, StageContext, usable
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.flows.stages.s5_checks.host_probes import changes_any
from papergraft.flows.stats.metrics import Objective
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle, Edit, Entry
from papergraft.sandbox.edits.applying import overlap
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.hosts.stage import run_stage
from papergraft.sandbox.isolation.process import GuestFault

from .arena import PLAY_ROUND, PlayedRound, Round, Run
from .breeding import EDITS, Gene
from .records import Inputs, Search
from .stage import STAGE

log = logging.getLogger(__name__)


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
    inputs = Inputs(
        genes=[_gene(context, name, genes, audit) for name in genes if name not in left_out],
        tasks=[task.id for task in context.episodes.split("search")],
        episodes=episodes,
        seed=config.seed + 1000 * (context.store.generation - 1),
        deterministic=config.deterministic,
        cheaper=config.gate.cheaper,
        max_trade=config.gate.max_trade,
        metrics=config.gate.metrics,
        traded=traded,
        **config.search.model_dump(include={"strategy", "chain", "rounds", "trials"}),
    )
    services = PLAY_ROUND.answered_by(partial(_play, context, genes))
    found = run_stage(STAGE, inputs, services, (context.project.root,))
    return found.model_copy(update={"never_acted": left_out})


def _never_acted(context: StageContext, genes: dict[str, Part]) -> list[str]:
    """The candidates that change nothing when the champion's evolve episodes are replayed.

    Searching over them would only measure noise. None is left out where a replay could mislead.
    """
    episodes, config = context.episodes, context.project.config
    statuses = {result.status for result in episodes.champion_results}
    # A crashed episode lacks its last step, and an agent that always fails may never reach a tool.
    is_partial = "crashed" in statuses or (
        "solved" not in statuses and any(each["tools"] for each in episodes.transcripts())
    )
    if is_partial or config.search.strategy == "published":
        return []
    # In a slot that the champion fills, the episodes no longer show what there was to mend.
    filled = {entry.card.slot for entry in context.champion.entries}
    setting = config.profile, config.limits, context.project.root
    return [
        name
        for name, part in genes.items()
        if isinstance(part, Entry) and part.card.slot not in filled
        if not changes_any(part, episodes.transcripts(), *setting)
    ]


def _gene(context: StageContext, name: str, genes: dict[str, Part], audit: Audit) -> Gene:
    part, held = genes[name], name in context.champion_genes
    if isinstance(part, Entry):
        card, relevance = part.card, audit.share_showing(part.card.addresses)
        return Gene(
            id=name, module=card.name, slot=card.slot, in_champion=held, relevance=relevance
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


def _play(context: StageContext, genes: dict[str, Part], asked: Round) -> PlayedRound:
    """The plan is stored before the round starts, so that resuming changes no decision."""
    name, episodes = f"round.{asked.number}", context.episodes
    plan = context.store.remember(f"{name}.plan", list[Run], lambda: asked.plan)
    tasks = {task.id: task for task in episodes.split("search")}

    def play() -> list[list[Result]]:
        harnesses = [episodes.harness(genes[gene] for gene in run.genome) for run in plan]
        jobs = [
            Job(harness, tasks[task], episodes.search_phase, trial)
            for harness, run in zip(harnesses, plan, strict=True)
            for task, trial in run.turns
        ]
        results = usable(episodes.runner.run(asked.label, jobs))
        scored = map(Objective.of(context.project.config).for_search, results)
        return [[next(scored) for _ in run.turns] for run in plan]

    return PlayedRound(plan=plan, results=context.store.remember(name, list[list[Result]], play))


def fitted_finalist(context: StageContext, chosen: Bundle) -> Bundle:
    """Artifacts that depend on the rest of the harness are fitted again on the finalist."""

    def refitted(entry: Entry) -> Json:
        try:
            return asdict(context.fit(entry, chosen) if entry.card.refit else entry)
        except GuestFault as fault:
            log.warning("%s keeps its artifact, as refitting failed: %s", entry.card.name, fault)
            return asdict(entry)

    stored = context.store.remember(
        "finalist", list[Json], lambda: list(map(refitted, chosen.entries))
    )
    return Bundle(tuple(Entry(**entry) for entry in stored), chosen.edits)
