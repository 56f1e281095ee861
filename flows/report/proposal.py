"""Committing a confirmed finalist and its report to a new branch."""

from papergraft.flows.git.status import ProposedBranch
from papergraft.flows.report.markdown import commit_message, render
from papergraft.flows.stages.s7_promote.stage import Decision
from papergraft.flows.sweep import stored
from papergraft.flows.sweep.results import design, read_result
from papergraft.flows.sweep.run import Lineage, Sweep
from papergraft.harness.bundle import digest
from papergraft.ledger import Store


def propose(sweep: Sweep, lineage: Lineage, decision: Decision) -> None:
    """Make the branch, and store what it proposes, if the gate has promoted the finalist."""
    if not (decision.gate and decision.gate.promote):
        return
    row, ledger, repository = sweep.row, sweep.inputs.project.ledger, sweep.inputs.repository
    champion, finalist = sweep.inputs.champion.as_written, lineage.harness
    store, result = Store(ledger, row.id), read_result(ledger, row)

    def branch() -> str:
        name, report = f"papergraft/sweep-{row.id}-{finalist.id[:8]}", render(result, local=False)
        return repository.propose(name, row.base, finalist, report, commit_message(result))

    name = store.remember(*stored.BRANCH, branch)
    held = {entry.source for entry in champion.entries}
    before, after = ({entry.name for entry in each.entries} for each in (champion, finalist))
    proposal = ProposedBranch(
        branch=name,
        harness=repository.version(f"refs/heads/{name}", {edit.file for edit in finalist.edits}),
        edits={written.name: written.edit for written, _ in result.edits},
        champion=champion.id,
        design=design(finalist),
        added={e.name: digest(e.source) for e in finalist.entries if e.source not in held},
        removed=sorted(before - after),
    )
    store.remember(*stored.PROPOSAL, lambda: proposal)
