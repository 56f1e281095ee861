"""What a reviewer is told and asked: who wrote a module, approvals, and progress."""

import json
from contextlib import closing

import pytest

from papergraft.flows.sweep.reviews import WAITING
from papergraft.project import Project
from support.projects import as_json, configure, papergraft
from support.scribe import job, scribe
from support.server import clerk

PAPER = {"id": "2601.00001", "title": "Mender", "abstract": "A way for LLM agents to use tools."}


def settle(project, server, approval=True, **candidates):
    server.model = lambda request: scribe(request) if job(request) else clerk(request)
    (project / "none.jsonl").write_text(json.dumps(PAPER))
    task = {"name": "clerk", "base_url": server.url}
    configure(
        project,
        server.url,
        models={"task": task, "coding": task},
        candidates={"library": False, **candidates},
        implement={"traces": ["tools"] if approval else [], "approval": approval},
    )


@pytest.mark.long
def test_a_report_opens_with_who_wrote_the_code_and_what_was_not_read(project, server):
    settle(project, server, approval=False)
    sweep = as_json("sweep", cwd=project)
    page = (project / sweep["html"]).read_text().partition("</dl>")[0]
    pull = (project / ".papergraft/sweep-1-pull.md").read_text().partition("###")[0]
    for opening in (page, pull):
        assert "mender_tools was written by a model, from a paper" in opening
        assert "mender_tools has not been. Read it" in opening
        assert "Only the abstract was read" in opening and "concern about mender_tools" in opening


@pytest.mark.slow
def test_approvals_and_rejections_are_remembered(project, server, monkeypatch):
    asked = []

    def approved(attempts, generation):
        asked.append({attempt.order.name: attempt.concerns[0] for attempt in attempts})
        return ["mender_tools"]

    monkeypatch.setattr("papergraft.flows.orchestration.flow.ask_approval", approved)
    settle(project, server)
    as_json("sweep", cwd=project)
    assert "mender_tools was approved in sweep 1" in papergraft("report", cwd=project).stdout

    second = as_json("sweep", "--seed", 1, cwd=project)
    assert [set(each) for each in asked] == [{"mender_tools", "traces_tools"}]
    assert any("traces_tools was rejected in sweep 1" in each for each in second["notices"])
    assert "had already read every paper" in papergraft("report", cwd=project).stdout

    settle(project, server, reconsider=["traces_tools"])
    as_json("sweep", cwd=project)
    assert asked[1] == {"traces_tools": "A person rejected a module of this name in sweep 1."}


def test_status_waits_for_approval_only_while_the_run_lives(project):
    opened = Project.open(project)
    with closing(opened.ledger) as ledger:
        ledger.set_note(ledger.begin_sweep("inputs", "base").id, "paused", WAITING)
    with opened.exclusive():
        assert WAITING in papergraft("status", cwd=project).stdout
    assert "run it again to resume" in papergraft("status", cwd=project).stdout


def test_a_blank_paper_starts_no_sweep(project):
    assert "Name a paper" in papergraft("sweep", "--paper", " ", cwd=project, code=2).stderr


@pytest.mark.long
def test_progress_only_rises(project, server, monkeypatch):
    from papergraft.flows.orchestration import watching
    from papergraft.helpers.progress import watcher

    shown = []
    monkeypatch.setattr(watching, "UPDATE_SECONDS", 0)
    monkeypatch.setattr(watching, "create_progress_artifact", lambda *_: None)
    monkeypatch.setattr(watching, "update_progress_artifact", lambda _, n, __: shown.append(n))
    bar = watching.ProgressArtifact()
    configure(project, server.url, search={"episodes": 96, "rounds": 2, "generations": 2})
    token = watcher.set(bar)
    try:
        as_json("sweep", cwd=project)
    finally:
        watcher.reset(token)
    assert shown == sorted(shown) and len(set(shown)) > 20 and 90 < shown[-1] < 100
