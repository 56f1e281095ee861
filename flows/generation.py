"""The trusted side of one generation: the six stages from a parent harness to a finalist."""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial

from papergraft.flows.audit import stage as audit
from papergraft.flows.brief import Brief
from papergraft.flows.broker import Broker
from papergraft.flows.candidates import Candidates
from papergraft.flows.checks import stage as checks
from papergraft.flows.coevolution import growing
from papergraft.flows.coevolution.records import Batch
from papergraft.flows.crossover import stage as crossover
from papergraft.flows.crossover.breeding import Gene
from papergraft.flows.history import STAGES
from papergraft.flows.implement import stage as implement
from papergraft.flows.implement.advisories import is_unsafe, made_safe
from papergraft.flows.literature import stage as literature
from papergraft.flows.promote.metrics import mean_metrics, worsening
from papergraft.flows.records import Records
from papergraft.flows.research import Research
from papergraft.flows.topics import stage as topics
from papergraft.gateway.gateway import Gateway
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle, Entry
from papergraft.sandbox.process import GuestFault
from papergraft.sandbox.stages import In, Out, Stage, run_stage

log = logging.getLogger(__name__)


def once(records: Records, stage: Stage[In, Out], compute: Callable[[], Out]) -> Out:
    """A stage's result. One that has finished is read back from the ledger."""
    log.info("[%d/7] %s", STAGES.index(stage.name) + 1, stage.name)
    stored = records.remember(stage.name, lambda: compute().model_dump(mode="json"))
    result = stage.gives.model_validate(stored)
    outline, _, details = str(result).partition("\n")
    log.info("  %s", outline)
    if details:  # These can quote a trace, and only warnings stay out of Prefect's log.
        log.warning("%s", details)
    return result


class Generation:
    """The brief's champion is this generation's parent."""

    def __init__(self, brief: Brief, records: Records, gateway: Gateway) -> None:
        self._brief, self._records = brief, records
        self.broker = Broker(brief, gateway, records)
        self._research = Research(brief.shelf, gateway, brief.champion, self.broker.texts)
        self.candidates = Candidates(brief, self.broker, self._research, records)

    def run_audit(self) -> audit.Audit:
        def compute() -> audit.Audit:
            return self._research.run_audit(self.broker.statuses(), self.broker.trace)

        return once(self._records, audit.STAGE, compute)

    def run_literature(self, found: audit.Audit) -> literature.Literature:
        return once(self._records, literature.STAGE, partial(self._research.run_literature, found))

    def run_topics(self, papers: literature.Literature) -> topics.Topics:
        known = [entry.card.paper_id for entry in self._brief.candidates.values()]
        known += self._brief.memory.tried
        for number in range(1, self._records.generation):
            earlier = implement.Shortlist(
                **replace(self._records, generation=number).get("implement")
            )
            known += [attempt.order.paper_id for attempt in earlier.attempts]
        return once(self._records, topics.STAGE, partial(self._research.run_topics, papers, known))

    def run_implement(
        self, found: audit.Audit, papers: literature.Literature, clusters: topics.Topics
    ) -> implement.Shortlist:
        shortlist = partial(self.candidates.shortlist, found, papers, clusters)
        return once(self._records, implement.STAGE, shortlist)

    def run_checks(self, shortlist: implement.Shortlist) -> checks.Checks:
        return once(self._records, checks.STAGE, partial(self.candidates.check, shortlist))

    def run_crossover(self, checked: checks.Checks, episodes: int) -> crossover.Search:
        config, entries = self._brief.project.config, self.candidates.genes(checked)
        champion, audited = self._brief.champion_genes, audit.Audit(**self._records.get("audit"))
        inputs = crossover.Inputs(
            genes=[
                Gene(
                    id=gene,
                    module=e.card.name,
                    slot=e.card.slot,
                    in_champion=gene in champion,
                    relevance=audited.share_showing(e.card.addresses),
                )
                for gene, e in entries.items()
            ],
            tasks=[task.id for task in self._brief.split("search")],
            episodes=episodes,
            seed=config.seed + 1000 * (self._records.generation - 1),
            cheaper=config.gate.cheaper,
            max_trade=config.gate.max_trade,
            metrics=config.gate.metrics,
            traded=self._traded(),
            **config.search.model_dump(include={"strategy", "chain", "rounds", "trials"}),
        )
        services = {"round": partial(self.broker.round, entries)}

        def search() -> crossover.Search:
            found = run_stage(crossover.STAGE, inputs, services, (self._brief.project.root,))
            if found.finalist is not None:
                # No finalist keeps an unsafe copy of a module, even one that scores better.
                found = found.model_copy(update={"finalist": made_safe(found.finalist, entries)})
            if found.finalist is None or not self._brief.curriculum:
                return found
            harnesses = self._brief.champion, Bundle(tuple(entries[g] for g in found.finalist))
            before, after = (mean_metrics(self.broker.on_search(each)) for each in harnesses)
            if not growing.improves(before, after):
                return found.model_copy(update={"finalist": None, "declined": found.finalist})
            # Both have now met every validation pair, which beats the search's estimate.
            worse = worsening(before, after).items()
            trades = {name: inputs.traded.get(name, 0) + by for name, by in worse}
            return found.model_copy(update={"trades": trades})

        return once(self._records, crossover.STAGE, search)

    def _traded(self) -> dict[str, float]:
        """The gate compares with the first champion, so generations share one `max_trade`."""
        for number in range(self._records.generation - 1, 0, -1):
            search = crossover.Search(**replace(self._records, generation=number).get("crossover"))
            if search.finalist is not None:
                return search.trades
        return {}

    def next_batch(self) -> Batch:
        number = self._records.generation
        grow = partial(growing.next_batch, self._brief, self.broker, self._research, number)
        return Batch(**self._records.remember("pairs", lambda: grow().model_dump(mode="json")))

    def finalist(self, checked: checks.Checks, search: crossover.Search) -> Bundle | None:
        if search.finalist is None:
            return None
        genes = self.candidates.genes(checked)
        chosen = Bundle(tuple(genes[gene] for gene in search.finalist))
        stored = self._records.remember("finalist", lambda: self._refitted(chosen))
        return Bundle(tuple(Entry(**entry) for entry in stored))

    def mended_champion(self) -> Bundle | None:
        """The champion with the mended modules, fitted, in place of any unsafe copies."""
        champion = self._brief.champion_genes
        if not any(map(is_unsafe, champion.values())):
            return None
        genes = self.candidates.genes(checks.Checks(**self._records.get("checks")))
        return Bundle(tuple(genes[gene] for gene in made_safe(champion, genes)))

    def _refitted(self, finalist: Bundle) -> list[Json]:
        """Artifacts that depend on the rest of the harness are fitted again on the finalist."""
        entries = []
        for entry in finalist.entries:
            try:
                entry = self.broker.fit(entry, finalist) if entry.card.refit else entry
            except GuestFault as fault:
                log.warning(
                    "%s keeps its artifact, as refitting failed: %s", entry.card.name, fault
                )
            entries.append(asdict(entry))
        return entries
