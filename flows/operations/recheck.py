"""The checks and the gate again, on a branch as its reviewer has left it."""

from papergraft.config import Record
from papergraft.errors import InputError
from papergraft.flows.candidates.library import library
from papergraft.flows.git.remote import Remote
from papergraft.flows.git.status import Publication
from papergraft.flows.git.uncommitted import other_code_notice
from papergraft.flows.operations.publish import publish
from papergraft.flows.orchestration.startup import batch_runner
from papergraft.flows.prompting.privacy import PrivateText, strings
from papergraft.flows.stages.s5_checks.edits import EditSubject, removals
from papergraft.flows.stages.s5_checks.host import check_edits, check_module
from papergraft.flows.stages.s5_checks.host_leaks import Leaks
from papergraft.flows.stages.s5_checks.host_prose import proven_files
from papergraft.flows.stages.s5_checks.stage import Finding, Subject
from papergraft.flows.stages.s7_promote.host import run_gate
from papergraft.flows.stages.s7_promote.stage import Decision
from papergraft.flows.stats.looks import record_look
from papergraft.flows.stats.power import size
from papergraft.flows.sweep import stored
from papergraft.flows.sweep.inputs import SweepInputs
from papergraft.flows.sweep.results import read_result
from papergraft.harness.bundle import Bundle, digest
from papergraft.ledger import Store
from papergraft.project import Project


class Recheck(Record):
    commit: str
    harness: str
    champion: str
    findings: dict[str, list[Finding]]  # For each module or edited file that failed.
    decision: Decision = Decision()
    removes: dict[str, list[str]] = {}  # The sentences that it removes or weakens, in each file.
    other_code: str = ""  # The notice, if any, that the agent that ran is not the base branch's.

    @property
    def ok(self) -> bool:
        return bool(self.decision.gate and self.decision.gate.promote)


def recheck_branch(project: Project, branch: str) -> tuple[Recheck, Publication | None]:
    with project.exclusive():
        ledger = project.ledger
        branches = {Store(ledger, row.id).salvage(*stored.BRANCH): row for row in ledger.sweeps()}
        sweep = branches.get(branch)
        origin = Store(ledger, sweep.id).get(*stored.ORIGIN) if sweep else None
        inputs = SweepInputs.read(project, origin)
        if not (commit := Remote(project, inputs.repository).latest(branch)):
            raise InputError(
                f"There is no branch {branch}. `papergraft status` lists the proposals."
            )
        repository, champion = inputs.repository, inputs.champion
        texts = {name: file.text for name, file in inputs.listed.items()}
        edits = repository.edits(inputs.base, commit, texts)
        if unlike := [edit.file for edit in edits if edit.file not in inputs.editable]:
            raise InputError(
                f"{unlike[0]} is not the same here and on {project.config.git.base}. Check out "
                "that branch, and pull."
            )
        harness = Bundle(repository.harness(commit).entries, edits)
        if harness.id == champion.id:
            raise InputError(
                f"The harness on {branch} is the champion, so there is nothing to test."
            )
        inputs.require_held_out(harness, "branch")
        if not sweep and branch.startswith("papergraft/"):
            # Its sweep took a look, on another machine.
            record_look(ledger, f"its sweep/{branch}", inputs.split("confirm"))
        findings = _findings(inputs, harness)
        decision = Decision() if findings else _gate(inputs, harness)
        proposal = Store(ledger, sweep.id).salvage(*stored.PROPOSAL) if sweep else None
        files = proposal.files if proposal else set()
        result = Recheck(
            commit=commit,
            harness=repository.version(commit, files),
            champion=repository.version(inputs.base, files),
            findings=findings,
            decision=decision,
            other_code=other_code_notice(project, inputs.base),
            removes={
                edit.file: [each.sentence for each in removals(edit, inputs.editable[edit.file])]
                for edit in edits
            },
        )
        if sweep is None or sweep.state != "finished":
            return result, None
        earlier = ledger.note(sweep.id, "rechecks") or []
        if (latest := result.model_dump(mode="json")) not in earlier:
            ledger.set_note(sweep.id, "rechecks", [*earlier, latest])
        return result, publish(project, read_result(ledger, sweep))


def _findings(inputs: SweepInputs, harness: Bundle) -> dict[str, list[Finding]]:
    private = PrivateText(strings([task.data for task in inputs.tasks]))
    held = inputs.champion.entries
    findings = {}
    for entry in harness.entries:
        if entry.source not in [each.source for each in held]:
            reviewed = entry.source in [each.source for each in library().values()]
            subject = Subject(source=entry.source, private=not reviewed)
            found = check_module(subject, inputs.project, private, held)
            # A module made for this project's tools may rest on the samples. The gate judges it.
            if found := [finding for finding in found if finding.check != "effect"]:
                findings[entry.name] = found
    if edits := {edit.file: EditSubject(edit=edit, removes=None) for edit in harness.edits}:
        leaks = Leaks(inputs.tasks, (), inputs.editable)
        with batch_runner(inputs.project) as runner:
            episodes = inputs.episodes(runner, inputs.champion, inputs.tasks)
            files = proven_files(inputs.editable, episodes)
        checked = check_edits(edits, inputs.project, files, leaks, inputs.split("evolve"))
        findings |= {name: found for name, found in checked.items() if found}
    return findings


def _gate(inputs: SweepInputs, harness: Bundle) -> Decision:
    project, config = inputs.project, inputs.project.config
    count = len(inputs.split("confirm"))
    trials = size(config.search, config.gate, 0, count, config.deterministic).trials
    # The seed is left out, so that changing it cannot buy a second try at the same test.
    same = [harness.id, inputs.champion.id, inputs.origin().setting, trials]
    with batch_runner(project) as runner:
        attempt = f"recheck-{digest([*same, runner.gateway.newest_since()])}"
        episodes = inputs.episodes(runner, inputs.champion, inputs.tasks)
        return run_gate(episodes, harness, attempt, trials)
