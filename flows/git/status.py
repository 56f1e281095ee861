"""A proposal, and what became of it. A merge is known by content, as it may be squashed."""

import logging
from typing import Literal

from papergraft.config import Record
from papergraft.errors import PapergraftError
from papergraft.flows.git.remote import Remote
from papergraft.flows.git.repository import Repository
from papergraft.harness.bundle import Bundle, Edit, digest
from papergraft.ledger import Ledger, SweepRow
from papergraft.project import Project

ProposalStatus = Literal["open", "merged", "declined", "reverted"]


class ProposedBranch(Record):
    branch: str
    harness: str  # The branch's version, which covers the edited files.
    champion: str
    design: str
    added: dict[str, str]  # Each module's name, and the hash of its source.
    removed: list[str]
    edits: dict[str, Edit] = {}

    @property
    def files(self) -> set[str]:
        return {edit.file for edit in self.edits.values()}


class Publication(Record):
    fate: ProposalStatus = "open"
    pushed: bool = False
    url: str | None = None
    number: int | None = None
    notes: list[str] = []  # Why publishing stopped, if the settings say so.
    problem: str = ""  # Why publishing stopped, if something failed.


log = logging.getLogger(__name__)


def publication(ledger: Ledger, sweep: int) -> Publication:
    return Publication(**ledger.note(sweep, "publication") or {})


def current_status(
    project: Project, base: str, sweep: SweepRow, proposal: ProposedBranch
) -> ProposalStatus:
    """It is worked out afresh each time, so reopening a pull request undoes a refusal."""
    ledger, repository = project.ledger, Repository(project)
    known, remote = publication(ledger, sweep.id), Remote(project, repository)
    try:
        fate = find_status(repository, remote, base, sweep, proposal, known)
    except PapergraftError as error:
        log.warning("Sweep %d's proposal is taken to be still %s. %s", sweep.id, known.fate, error)
        return known.fate
    ledger.set_note(sweep.id, "publication", {**known.model_dump(), "fate": fate})
    return fate


def find_status(
    repository: Repository,
    remote: Remote,
    base: str,
    sweep: SweepRow,
    proposal: ProposedBranch,
    known: Publication,
) -> ProposalStatus:
    only_edits = proposal.edits and not proposal.added and not proposal.removed
    by_content = _status_of_edits if only_edits else _status_of_modules
    if status := by_content(repository, sweep.base, base, proposal):
        return status
    if not isinstance(remote.host, str) and (pull := remote.host.find(proposal.branch)):
        return pull.state
    local = repository.commit(f"refs/heads/{proposal.branch}")
    if only_edits and local and repository.holds(base, local):
        return "merged"  # A reviewer reworded it first.
    if remote.tip(proposal.branch) or (local and not known.pushed):
        return known.fate if known.number else "open"
    return "declined"


def _status_of_modules(
    repository: Repository, start: str, end: str, proposal: ProposedBranch
) -> ProposalStatus | None:
    def has_it(harness: Bundle) -> bool:
        names = {entry.name for entry in harness.entries}
        gone = names.isdisjoint(set(proposal.removed) - proposal.added.keys())
        return harness.id != proposal.champion and proposal.added.keys() <= names and gone

    since = repository.harnesses(start, end)
    if (first := next((n for n, each in enumerate(since) if has_it(each)), None)) is None:
        return None
    undone = any(harness.id == proposal.champion for harness in since[first:])
    return "reverted" if undone and not has_it(since[-1]) else "merged"


def _status_of_edits(
    repository: Repository, start: str, end: str, proposal: ProposedBranch
) -> ProposalStatus | None:
    def shows(commit: str, edit: Edit) -> bool:
        text = repository.text(commit, edit.file) or ""
        return edit.new in text and (edit.old in edit.new or edit.old not in text)

    commits = repository.changing(start, end, *map(repository.path_of, proposal.files))
    if not any(shows(commit, edit) for commit in commits for edit in proposal.edits.values()):
        return None
    now = {name: digest(repository.text(end, name)) for name in proposal.files}
    undone = all(now[edit.file] == edit.written_for for edit in proposal.edits.values())
    return "reverted" if undone else "merged"
