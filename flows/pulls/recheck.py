"""The checks and the gate again, on a branch as its reviewer has left it."""

from contextlib import closing

from papergraft.config import Record
from papergraft.errors import InputError
from papergraft.flows.brief import Brief
from papergraft.flows.broker import Broker
from papergraft.flows.checks.file import check_module
from papergraft.flows.checks.stage import Finding, Subject
from papergraft.flows.gating import run_gate
from papergraft.flows.history import read_story
from papergraft.flows.implement.sources import library
from papergraft.flows.origin import Origin
from papergraft.flows.privacy import PrivateText, strings
from papergraft.flows.promote.looks import record_look
from papergraft.flows.promote.stage import Decision
from papergraft.flows.pulls.publishing import publish
from papergraft.flows.pulls.records import Publication
from papergraft.flows.pulls.remote import Remote
from papergraft.flows.records import Records
from papergraft.flows.sizing import size
from papergraft.gateway.gateway import Gateway
from papergraft.harness.bundle import Bundle, digest
from papergraft.ledger import NO_SWEEP
from papergraft.project import Project


class Recheck(Record):
    commit: str
    harness: str
    champion: str
    findings: dict[str, list[Finding]]  # For each module that failed.
    decision: Decision = Decision()

    @property
    def ok(self) -> bool:
        return bool(self.decision.gate and self.decision.gate.promote)


def recheck(project: Project, branch: str) -> tuple[Recheck, Publication | None]:
    with project.exclusive():
        ledger = project.ledger
        sweep = next((r for r in ledger.sweeps() if ledger.record(r.id, "branch") == branch), None)
        if sweep and (origin := Origin(**ledger.record(sweep.id, "origin"))).unseen:
            # The same held-out pairs.
            abstention = {"coevolve": True, "unseen": origin.unseen}
            project = project.changed(abstention=abstention, seed=origin.seed)
        brief = Brief.read(project)
        if not (commit := Remote(project, brief.repository).latest(branch)):
            raise InputError(
                f"There is no branch {branch}. `papergraft status` lists the proposals."
            )
        harness, champion = brief.repository.harness(commit), brief.champion
        if harness.id == champion.id:
            raise InputError(
                f"The harness on {branch} is the champion, so there is nothing to test."
            )
        brief.require_held_out(harness, "branch")
        if not sweep and branch.startswith("papergraft/"):
            # Its sweep took a look, on another machine.
            record_look(ledger, f"its sweep/{branch}", brief.split("confirm"))
        findings = _findings(brief, harness)
        decision = Decision() if findings else _gate(brief, harness)
        ids = {"commit": commit, "harness": harness.id, "champion": champion.id}
        result = Recheck(**ids, findings=findings, decision=decision)
        if sweep is None or sweep.state != "finished":
            return result, None
        earlier = ledger.note(sweep.id, "rechecks") or []
        if (stored := result.model_dump(mode="json")) not in earlier:
            ledger.set_note(sweep.id, "rechecks", [*earlier, stored])
        return result, publish(project, read_story(ledger, sweep))


def _findings(brief: Brief, harness: Bundle) -> dict[str, list[Finding]]:
    private, held = (
        PrivateText(strings([task.data for task in brief.tasks])),
        brief.champion.entries,
    )
    findings = {}
    for entry in harness.entries:
        if entry.source not in [each.source for each in held]:
            reviewed = entry.source in [each.source for each in library().values()]
            subject = Subject(source=entry.source, private=not reviewed)
            found = check_module(subject, brief.project, private, held)
            # A module made for this project's tools may rest on the samples. The gate judges it.
            if found := [finding for finding in found if finding.check != "effect"]:
                findings[entry.card.name] = found
    return findings


def _gate(brief: Brief, harness: Bundle) -> Decision:
    project, config = brief.project, brief.project.config
    count = len(brief.split("confirm"))
    trials = size(config.search, config.gate, 0, count, config.deterministic).trials
    # Nothing that can be changed for free is in here, so the same test is not drawn twice.
    same = [harness.id, brief.champion.id, brief.origin().setting, trials]
    with closing(Gateway(project, NO_SWEEP)) as gateway:
        attempt = f"recheck-{digest([*same, gateway.newest_since()])}"
        broker = Broker(brief, gateway, Records(project.ledger, NO_SWEEP))
        return run_gate(brief, broker, harness, attempt, trials)
