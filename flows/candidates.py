"""The trusted side of a sweep's implement and checks stages: writing, checking and fitting."""

from dataclasses import asdict, replace
from itertools import chain

from papergraft.flows.audit.stage import Audit
from papergraft.flows.brief import Brief
from papergraft.flows.broker import Broker
from papergraft.flows.checks import stage as checks
from papergraft.flows.checks.prober import Prober
from papergraft.flows.implement import stage as implement
from papergraft.flows.implement.records import Attempt, Order
from papergraft.flows.implement.sources import origin
from papergraft.flows.implement.workshop import order_for, save, write_module
from papergraft.flows.literature.pool import Paper
from papergraft.flows.literature.stage import Literature
from papergraft.flows.privacy import PrivateText, strings
from papergraft.flows.records import Records
from papergraft.flows.research import Research, typical_failures
from papergraft.flows.topics.stage import Topics
from papergraft.harness import Json
from papergraft.harness.bundle import Entry, digest
from papergraft.harness.contracts import SLOTS, Slot
from papergraft.progress import bar, step
from papergraft.sandbox.process import GuestFault
from papergraft.sandbox.stages import run_stage
from papergraft.workers import in_parallel

WRITTEN_AT_ONCE = 4


class Candidates:
    def __init__(self, brief: Brief, broker: Broker, research: Research, records: Records) -> None:
        self._brief, self._broker, self._research = brief, broker, research
        self._config, self._records = brief.project.config, records
        self._hidden = (brief.project.root,)

    def shortlist(self, found: Audit, papers: Literature, topics: Topics) -> implement.Shortlist:
        memory, held = self._brief.memory, {e.card.name for e in self._brief.champion.entries}
        attempts = [each for each in memory.carried if each.order.name not in held]
        written = self._written(found, papers, topics) if self._config.models.coding else []
        known = {*memory.declined, *(digest(each.source) for each in attempts)}
        attempts += [each for each in written if digest(each.source) not in known]
        entries = self._brief.candidates.values()
        offered = [implement.Offered(card=entry.card, origin=origin(entry)) for entry in entries]
        offered += [
            implement.Offered(card=Entry(attempt.source).card, origin=attempt.order.origin)
            for attempt in attempts
            if attempt.status == "passed"
        ]
        inputs = implement.Inputs(
            offered=offered, topics=topics.topics, modes=found.modes, attempts=attempts
        )
        return run_stage(implement.STAGE, inputs, {"embed": self._broker.embed}, self._hidden)

    def awaiting_approval(self, shortlist: implement.Shortlist) -> list[Attempt]:
        if not self._config.implement.approval or self._records.get("approved") is not None:
            return []
        return [attempt for attempt in shortlist.attempts if attempt.status == "passed"]

    def approve(self, names: list[str]) -> None:
        self._records.remember("approved", lambda: names)

    def check(self, shortlist: implement.Shortlist) -> checks.Checks:
        entries, config, broker = self._entries(), self._config, self._broker
        prober = Prober(entries, config.limits, config.fit, broker.embed, self._hidden)
        # A person may have seen any task, and 0.1.0 showed traces to the writers of modules.
        tasks = strings([task.data for task in self._brief.tasks])
        exposed = [each.card.name for each in shortlist.candidates if each.origin == "files"]
        exposed += [each.order.name for each in shortlist.attempts if each.carried_from]
        private = PrivateText(chain(broker.texts(), tasks) if exposed else ())

        def probe(request: Json) -> Json:
            if request["do"] == "import":
                advance()
            if request["do"] == "build":
                return {"error": self._fitted(request["name"]).get("error")}
            if request["do"] == "replay":
                entry = Entry(**self._fitted(request["name"])["entry"])
                # The recorded episodes already show what one of the champion's modules does.
                return {"changed": entry.source in others or broker.changes_any(entry)}
            return prober.probe(request)

        modules = {
            name: checks.Subject(source=entry.source, private=name in exposed)
            for name, entry in entries.items()
        }
        others = [entry.source for entry in self._brief.champion.entries]
        inputs = checks.Inputs(modules=modules, others=others, build=True)
        with bar("Checking", len(modules)) as advance:
            services = {"probe": probe, "private": private.serve}
            found = run_stage(checks.STAGE, inputs, services, self._hidden).findings
        refused = [checks.Finding(check="approval", message="A person did not approve it.")]
        names = (candidate.card.name for candidate in shortlist.candidates)
        return checks.Checks(findings={name: found.get(name, refused) for name in names})

    def genes(self, checked: checks.Checks) -> dict[str, Entry]:
        """The champion's entries, then each candidate that passed and is not one of them."""
        genes = self._brief.champion_genes
        held = {entry.id for entry in genes.values()}
        for name in (name for name, findings in checked.findings.items() if not findings):
            if (entry := Entry(**self._fitted(name)["entry"])).id not in held:
                genes[name] = entry
        return genes

    def _written(self, found: Audit, papers: Literature, topics: Topics) -> list[Attempt]:
        hits = {hit.id: hit for each in papers.hits.values() for hit in each}
        wanted: list[tuple[Slot, Paper | None]] = [
            (topic.slot, hits[p.id]) for topic in topics.topics for p in topic.papers if p.chosen
        ]
        traces = self._config.implement.traces
        if (pool := self._brief.shelf.pool) and self._config.papers.only:
            slot = self._config.papers.slot
            wanted = [(each, pool.papers[0]) for each in ([slot] if slot else SLOTS)]
        elif found.failed:
            wanted += [(slot, None) for slot in (SLOTS if traces is True else traces or ())]
        taken = {*self._brief.candidates, *(e.card.name for e in self._brief.champion.entries)}
        taken |= {attempt.order.name for attempt in self._brief.memory.carried}
        jobs = []
        for slot, paper in wanted:
            jobs.append((order_for(slot, paper, taken), paper))
            taken.add(jobs[-1][0].name)
        failures = typical_failures(found, self._broker.trace)
        folder = (
            self._brief.project.state
            / "modules"
            / f"{self._records.sweep}.{self._records.generation}"
        )

        def write(job: tuple[Order, Paper | None]) -> Attempt:
            def attempt() -> Json:
                return write_module(self._research, *job, found.gaps, failures).model_dump()

            name = f"{job[0].slot}: {job[0].paper_title or 'from traces alone'}"
            made = Attempt(
                **self._records.remember(f"write.{job[0].name}", lambda: step(name, attempt))
            )
            save(made, folder)
            return made

        return in_parallel("Writing modules", jobs, write, WRITTEN_AT_ONCE)

    def _entries(self) -> dict[str, Entry]:
        attempts = implement.Shortlist(**self._records.get("implement")).attempts
        written = {a.order.name: Entry(a.source) for a in attempts if a.status == "passed"}
        if self._config.implement.approval:
            written = {name: written[name] for name in self._records.get("approved") or ()}
        entries = self._brief.candidates | written
        if onset := Audit(**self._records.get("audit")).decay.onset:
            for name, entry in entries.items():
                if "horizon" in entry.card.settings:
                    entries[name] = replace(entry, settings={"horizon": onset, **entry.settings})
        return entries

    def _fitted(self, name: str) -> Json:
        """A candidate fitted on the champion's evolve episodes: its `entry`, or an `error`."""

        def fit() -> Json:
            try:
                entry = self._broker.fit(self._entries()[name], self._brief.champion)
            except GuestFault as fault:
                return {"error": str(fault)}
            return {"entry": asdict(entry)}

        return dict(self._records.remember(f"fit.{name}", fit))
