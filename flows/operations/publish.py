"""Pushing a sweep's branch, and opening or updating its one pull request. Safe to repeat."""

import re
from functools import partial

from papergraft.errors import PapergraftError
from papergraft.flows.git.github import GitHub
from papergraft.flows.git.remote import Remote
from papergraft.flows.git.repository import Repository
from papergraft.flows.git.status import Publication, find_status, publication
from papergraft.flows.report.markdown import commit_message, pull_body
from papergraft.flows.sweep.results import SweepResult
from papergraft.harness import Json
from papergraft.project import Project

START, END = "<!-- papergraft -->", "<!-- /papergraft -->"


def publish(project: Project, result: SweepResult) -> Publication:
    ledger, number = project.ledger, result.sweep.id
    state = {**publication(ledger, number).model_dump(), "notes": [], "problem": ""}
    try:
        _Publisher(project, result, state).run()
    except PapergraftError as error:
        state["problem"] = (
            f"{error}\nThe branch is kept. `papergraft propose {number}` tries again."
        )
    finally:
        ledger.set_note(number, "publication", state)
    return Publication(**state)


class _Publisher:
    def __init__(self, project: Project, result: SweepResult, state: Json) -> None:
        self._project, self._result, self._state = project, result, state
        self._config, self._repository = project.config.git, Repository(project)
        self._remote = Remote(project, self._repository)
        assert result.proposal
        self._proposal = result.proposal

    def run(self) -> None:
        result, state, proposal, host = self._result, self._state, self._proposal, self._remote.host
        self._write_body([])
        base, known = self._repository.base(), Publication(**state)
        state["fate"] = find_status(
            self._repository, self._remote, base, result.sweep, proposal, known
        )
        if state["fate"] != "open":
            state["notes"].append(f"This proposal has been {state['fate']}.")
            return
        tip = str(self._remote.latest(proposal.branch))
        warnings, stale = self._warnings(base, tip)
        body = self._write_body(warnings)
        state["notes"] += warnings
        if stale and not state["pushed"]:
            raise PapergraftError("Nothing was pushed, as the champion has changed.")
        if not self._push(tip):
            return
        if isinstance(host, str):
            state["notes"].append(f"No pull request was opened. {host}")
        else:
            self._open(host, f"{START}\n{body}{END}")

    def _warnings(self, base: str, tip: str) -> tuple[list[str], bool]:
        """What has moved since the gate, and whether the champion is one that it has not beaten."""
        proposal, sweep = self._proposal, self._result.sweep
        version = partial(self._repository.version, files=proposal.files)
        champion, harness = version(base), version(tip)
        first = version(sweep.base) if proposal.files else proposal.champion
        gated, beaten = [(first, proposal.harness)], {first}
        for each in self._result.rechecks:
            gated.append((each["champion"], each["harness"]))
            if (each["decision"]["gate"] or {}).get("promote"):
                beaten.add(each["champion"])
        stale, warnings = champion not in beaten, []
        if stale:
            has_same_modules = self._repository.harness(base).as_written.id == proposal.champion
            what = "changed a file that this edits" if has_same_modules else "another harness now"
            warnings.append(f"The base branch has {what}. Re-check before you merge.")
        elif base != sweep.base:
            warnings.append("The base branch has moved since the sweep began.")
        if not stale and (champion, harness) not in gated:
            warnings.append(
                "The harness on this branch has been edited. Re-check before you merge."
            )
        return warnings, stale

    def _write_body(self, warnings: list[str]) -> str:
        body = pull_body(self._result, warnings)
        (self._project.state / f"sweep-{self._result.sweep.id}-pull.md").write_text(body, "utf-8")
        return body

    def _push(self, tip: str) -> bool:
        remote, branch, notes = self._remote, self._proposal.branch, self._state["notes"]
        if remote.tip(branch) != tip:
            wanted = self._config.push is None and not isinstance(remote.host, str)
            if not remote.url or not (self._config.push or wanted):
                why = remote.host if self._config.push is None or not remote.url else ""
                notes.append(f"The branch was not pushed. {why or '[git] push is false.'}")
                return False
            artifacts = self._repository.new_artifacts(self._result.sweep.base, tip)
            if artifacts and not self._config.push_artifacts:
                notes.append(
                    f"The branch was not pushed, as {', '.join(artifacts)} can hold text from your "
                    "tasks. Read it, then run `papergraft propose --with-artifacts`."
                )
                return False
            remote.push(branch, tip)
        self._state["pushed"] = True
        return True

    def _open(self, host: GitHub, ours: str) -> None:
        branch, title = self._proposal.branch, commit_message(self._result).partition("\n")[0]
        pull = host.find(branch) or host.open(branch, self._config.base, title, ours)
        self._state |= {"url": pull.url, "number": pull.number, "fate": pull.state}
        # Whatever a person has written around our part stays.
        theirs = pull.body.replace("\r\n", "\n")
        body = re.sub(f"{START}.*{END}", lambda _: ours, theirs, count=1, flags=re.S)
        if pull.state == "open" and body != theirs:
            host.update(pull, body)
