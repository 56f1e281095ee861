"""The host's side of the checks, for a sweep's candidates or for one module by itself."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path

from papergraft.config import Record
from papergraft.flows.candidates.library import MAX_BYTES, library
from papergraft.flows.prompting.privacy import PrivateText, strings
from papergraft.flows.prompting.questions import FIND_PRIVATE_IN_SOURCE
from papergraft.flows.stages.context import StageContext
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.harness import Json
from papergraft.harness.bundle import Entry
from papergraft.helpers.progress import bar
from papergraft.helpers.text import read_text
from papergraft.project import Project
from papergraft.sandbox.hosts.embedder import embed
from papergraft.sandbox.hosts.stage import run_stage
from papergraft.sandbox.isolation.process import GuestFault, Services

from .host_probes import Prober, changes_any
from .stage import PROBE, STAGE, Checks, Finding, Inputs, Observed, Probe, Subject


class _Fitted(Record):
    entry: Json | None = None
    error: str = ""


class CandidatePool:
    """One generation's candidates, each fitted on the champion's evolve episodes when needed."""

    def __init__(self, context: StageContext, entries: Mapping[str, Entry], audit: Audit) -> None:
        self._context, self._entries = context, dict(entries)
        for name, entry in entries.items():
            # A module may ask to be told at which turn the agent starts to decay.
            if audit.decay.onset and "horizon" in entry.card.settings:
                settings = {"horizon": audit.decay.onset, **entry.settings}
                self._entries[name] = replace(entry, settings=settings)

    def check(self, names: Sequence[str], exposed: Collection[str]) -> Checks:
        """A name that is not among the entries was not approved.

        The `exposed` modules were written by someone who may have seen any task.
        """
        project, episodes = self._context.project, self._context.episodes
        config, hidden = project.config, (project.root,)
        encoder = partial(embed, ledger=project.ledger)
        prober = Prober(self._entries, config.limits, config.fit, encoder, hidden)
        tasks = strings([task.data for task in episodes.tasks])
        private = PrivateText(chain(episodes.texts(), tasks) if exposed else ())
        others = [entry.source for entry in self._context.champion.entries]

        def probe(asked: Probe) -> Observed:
            if asked.do == "import":
                advance()
            if asked.do == "fit on evolve":
                return Observed(error=self._fitted(str(asked.name)).error)
            if asked.do != "replay":
                return prober.probe(asked)
            entry = self._fitted_entry(str(asked.name))
            # The recorded episodes already show what one of the champion's modules does.
            changed = entry.source in others or changes_any(
                entry, episodes.transcripts(), config.profile, config.limits, project.root
            )
            return Observed(changed=changed)

        modules = {
            name: Subject(source=entry.source, private=name in exposed)
            for name, entry in self._entries.items()
        }
        inputs = Inputs(modules=modules, others=others, build=True)
        with bar("Checking", len(modules)) as advance:
            found = run_stage(STAGE, inputs, _services(probe, private), hidden).findings
        refused = [Finding(check="approval", message="A person did not approve it.")]
        return Checks(findings={name: found.get(name, refused) for name in names})

    def genes(self, checked: Checks) -> dict[str, Entry]:
        """The champion's entries, then each candidate that passed and is not one of them."""
        genes = self._context.champion_genes
        held = {entry.id for entry in genes.values()}
        for name in (name for name, findings in checked.findings.items() if not findings):
            if (entry := self._fitted_entry(name)).id not in held:
                genes[name] = entry
        return genes

    def _fitted_entry(self, name: str) -> Entry:
        return Entry(**self._fitted(name).entry or {})

    def _fitted(self, name: str) -> _Fitted:
        def fit() -> _Fitted:
            try:
                entry = self._context.episodes.fit(self._entries[name], self._context.champion)
            except GuestFault as fault:
                return _Fitted(error=str(fault))
            return _Fitted(entry=asdict(entry))

        return self._context.store.remember(f"fit.{name}", _Fitted, fit)


def _services(probe: Callable[[Probe], Observed], private: PrivateText) -> Services:
    return PROBE.answered_by(probe) | FIND_PRIVATE_IN_SOURCE.answered_by(private.found_in_source)


def check_file(path: Path, project: Project) -> list[Finding]:
    return check_module(Subject(source=read_text(path, MAX_BYTES)), project, PrivateText())


def check_module(
    subject: Subject, project: Project, private: PrivateText, others: Sequence[Entry] = ()
) -> list[Finding]:
    config, hidden = project.config, (project.root,)
    encoder = partial(embed, ledger=project.ledger)
    prober = Prober({"it": Entry(subject.source)}, config.limits, config.fit, encoder, hidden)
    sources = [entry.source for entry in (*others, *library().values())]
    inputs = Inputs(modules={"it": subject}, others=sources)
    services = _services(prober.probe, private)
    return run_stage(STAGE, inputs, services, hidden).findings["it"]
