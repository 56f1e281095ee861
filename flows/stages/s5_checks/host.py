"""The host's side of the checks, for a sweep's candidates or for one module by itself."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path

from papergraft import plugins
from papergraft.config import Record
from papergraft.flows.candidates.editable import EditableFile
from papergraft.flows.candidates.library import MAX_BYTES, library
from papergraft.flows.prompting.privacy import PrivateText, strings
from papergraft.flows.prompting.questions import FIND_PRIVATE
from papergraft.flows.stages.context import Part, StageContext
from papergraft.flows.stages.s1_audit.stage import Audit
from papergraft.harness import Json
from papergraft.harness.bundle import Edit, Entry
from papergraft.helpers.progress import bar
from papergraft.helpers.text import read_text
from papergraft.project import Project
from papergraft.sandbox.environments import Task
from papergraft.sandbox.episodes.rehearsal import rehearse
from papergraft.sandbox.hosts.embedder import embed
from papergraft.sandbox.hosts.stage import run_stage
from papergraft.sandbox.isolation.process import GuestFault, Services

from .edits import FIND_LEAKS, EditSubject
from .edits import STAGE as EDIT_STAGE
from .edits import Inputs as EditInputs
from .host_leaks import Leaks
from .host_probes import Prober
from .host_prose import proven_files
from .host_replay import replayed
from .stage import PROBE, STAGE, Checks, Finding, Inputs, Observed, Probe, Subject

OPENINGS = 20


class _Fitted(Record):
    entry: Json | None = None
    error: str = ""


@dataclass
class EditChecks:
    """What one generation's edits are checked against, both as they are written and afterwards."""

    context: StageContext

    @cached_property
    def files(self) -> dict[str, EditableFile]:
        editable = self.context.editable
        return proven_files(editable, self.context.episodes) if editable else {}

    @cached_property
    def leaks(self) -> Leaks:
        context, episodes = self.context, self.context.episodes
        tasks, people = episodes.split("evolve"), context.research.people
        return Leaks(tasks, episodes.texts(), context.editable, context.champion.edits, people)


class CandidatePool:
    """One generation's candidates, each fitted on the champion's evolve episodes when needed."""

    def __init__(
        self,
        context: StageContext,
        entries: Mapping[str, Entry],
        audit: Audit,
        edits: Mapping[str, EditSubject],
    ) -> None:
        self._context, self._edits = context, dict(edits)
        self._entries = {name: plugins.TUNED.applied(each, audit) for name, each in entries.items()}

    def check(
        self, names: Sequence[str], exposed: Collection[str], edit_checks: EditChecks
    ) -> Checks:
        """Check the named modules and every edit. A name with no entry was not approved.

        The `exposed` modules were written by someone who may have seen any task.
        """
        project, episodes = self._context.project, self._context.episodes
        config, hidden = project.config, (project.root,)
        encoder = partial(embed, ledger=project.ledger)
        prober = Prober(self._entries, config.limits, config.fit, encoder, hidden)
        tasks = strings([task.data for task in episodes.tasks])
        people = self._context.research.people if exposed else None
        private = PrivateText(chain(episodes.texts(), tasks) if exposed else (), people)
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
            if any(
                entry.source == e.source for e in self._context.champion.of_role(entry.role).entries
            ):
                return Observed(changed=True)
            setting = config.profile_of(entry.role), config.limits, project.root
            return replayed(entry, episodes.transcripts(), *setting, asked.seeks_change)

        modules = {
            name: Subject(source=entry.source, private=name in exposed)
            for name, entry in self._entries.items()
        }
        inputs = Inputs(modules=modules, others=others, build=True)
        with bar("Checking", len(modules)) as advance:
            found = run_stage(STAGE, inputs, _services(probe, private), hidden).findings
        refused = [Finding(check="approval", message="A person did not approve it.")]
        findings = {name: found.get(name, refused) for name in names}
        if self._edits:
            files, leaks = edit_checks.files, edit_checks.leaks
            findings |= check_edits(self._edits, project, files, leaks, episodes.split("evolve"))
        return Checks(findings=findings)

    def genes(self, checked: Checks) -> dict[str, Part]:
        """The champion's parts, then each candidate that passed and is not one of them."""
        genes = self._context.champion_genes
        held = {part.id for part in genes.values()}
        for name in (name for name, findings in checked.findings.items() if not findings):
            part = self._edits[name].edit if name in self._edits else self._fitted_entry(name)
            if part.id not in held:
                genes[name] = part
        return genes

    def _fitted_entry(self, name: str) -> Entry:
        return Entry(**self._fitted(name).entry or {})

    def _fitted(self, name: str) -> _Fitted:
        def fit() -> _Fitted:
            try:
                entry = self._context.fit(self._entries[name], self._context.champion)
            except GuestFault as fault:
                return _Fitted(error=str(fault))
            return _Fitted(entry=asdict(entry))

        return self._context.store.remember(f"fit.{name}", _Fitted, fit)


def _services(probe: Callable[[Probe], Observed], private: PrivateText) -> Services:
    return PROBE.answered_by(probe) | FIND_PRIVATE.answered_by(private.found)


def check_edits(
    edits: Mapping[str, EditSubject],
    project: Project,
    files: dict[str, EditableFile],
    leaks: Leaks,
    tasks: Sequence[Task],
) -> dict[str, list[Finding]]:
    """An edit of one of the environment's files must show in the opening of some of the `tasks`."""
    inputs = EditInputs(edits=dict(edits), files=files)
    services = FIND_LEAKS.answered_by(leaks.found)
    findings = run_stage(EDIT_STAGE, inputs, services, (project.root,)).findings

    @cache
    def openings(*edits: Edit) -> list[Json]:
        return [each.transcript for each in rehearse(project, tasks[:OPENINGS], 0, edits=edits)]

    for name, subject in edits.items():
        # The user's own agent may read a file only later, as it does a skill.
        is_checkable = not findings[name] and not project.config.has_own_loop
        if is_checkable and openings(subject.edit) == openings():
            message = "It changes neither the instructions nor the tools that the model is given."
            findings[name] = [Finding(check="effect", message=message)]
    return findings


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
