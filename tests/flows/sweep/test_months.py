"""What sweeps remember from month to month."""

import json
import re
import shutil
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from papergraft.ledger import Ledger
from support.archive import entry, feed
from support.github import TOKEN, GitHubServer
from support.projects import (
    as_json,
    commit_harness,
    configure,
    git,
    module,
    papergraft,
    shared_data,
    with_remote,
)
from support.scribe import job, scribe
from support.server import clerk

pytestmark = pytest.mark.slow


def mender(name, remainder):
    """Mends the calls for half of the parcels that the clerk gets wrong."""
    body = (
        "proposal = self.inner.decide(step)\n"
        f"if 'parcel' not in step.task or int(step.task.split()[2]) % 3 != {remainder}:\n"
        "    return proposal\n"
        "calls = [replace(call, name=step.tools[0].name) for call in proposal.calls]\n"
        "return replace(proposal, calls=tuple(calls))"
    )
    return module(body, name=name)


def records(root, name):
    with closing(Ledger(root / ".papergraft")) as ledger:
        return [ledger.record(row.id, name) for row in ledger.sweeps() if row.state == "finished"]


@pytest.mark.long
def test_three_months_read_each_paper_once_and_build_on_what_was_merged(project, server):
    source, reviewer = shared_data("arxiv/papers.jsonl"), with_remote(project)
    (project / "ideas").mkdir()
    with closing(GitHubServer(project.with_name("remote.git"))) as hub:
        configure(
            project,
            server.url,
            environment={"use": "depot.py:Depot", "settings": {"per_split": 18}},
            papers={"source": str(source), "since": "2024-11-01", "retrieve": 6},
            candidates={"library": False, "files": ["ideas"]},
            github=hub.settings,
        )

        def month(until, **ideas):
            for name, remainder in ideas.items():
                (project / f"ideas/{name}.py").write_text(mender(name, remainder))
            return as_json("sweep", "--until", until, cwd=project, env={"GITHUB_TOKEN": TOKEN})

        # Windows that end in mid-month, where a record with no date fits two of them.
        first = month("2024-12-15", ones=1)
        git(reviewer, "fetch")
        git(reviewer, "merge", "--squash", f"origin/{first['branch']}")
        git(reviewer, "commit", "-m", "Squashed")
        git(reviewer, "push", "origin", "main", f":{first['branch']}")
        hub.pulls[0] |= {"state": "closed", "merged_at": "2024-12-20T00:00:00Z"}
        second = month("2025-01-15", twos=2)
        hub.pulls[1]["state"] = "closed"
        third = month("2025-02-15")

    assert [m["added"] for m in (first, second, third)] == [["ones"], ["twos"], []]
    assert (second["gate"]["base"], second["gate"]["new"]) == (pytest.approx(2 / 3), 1)
    assert (
        third["notices"] == ["Sweep 2 was declined, so twos is left out."] and len(hub.pulls) == 2
    )
    assert [list(o["champion_modules"].values()) for o in records(project, "origin")] == [
        [],
        ["ones"],
        ["ones"],
    ]
    status = papergraft("status", cwd=project).stdout
    assert re.findall(r"points, (\w+)", status) == ["merged", "declined"]
    assert "The champion in each sweep" in Path(third["html"]).read_text()

    def matches(paper):
        if paper.get("published"):
            return "2024-11-01" <= paper["published"][:10] <= "2025-02-15"
        return "2411" <= paper["id"][:4] <= "2502"

    wanted = [p["id"] for p in map(json.loads, source.read_text().splitlines()) if matches(p)]
    months = [each["considered"] for each in records(project, "literature")]
    assert all(months) and Counter(name for month in months for name in month) == Counter(wanted)


def test_arxiv_windows_lose_no_month_and_changes_are_noticed(project, server, archive, tmp_path):
    days = {"2601.00001": "2026-01-28", "2602.00001": "2026-02-10", "2603.00001": "2026-03-10"}

    def listing(path, query):
        if query.get("id_list"):
            return feed(entry("2501.00009v2", comment="This paper has been withdrawn."))
        first, last = re.findall(r"(\d{8})\d{4}", query["search_query"])
        inside = [name for name, day in days.items() if first <= day.replace("-", "") <= last]
        return feed(*(entry(f"{name}v1", f"Method {name}", days[name]) for name in inside))

    def month(until, **model):
        arxiv = {"url": archive.url, "interval_seconds": 0, "retries": 0}
        papers = {"since": "2026-01-01", "until": until}
        configure(
            project,
            server.url,
            papers=papers,
            arxiv=arxiv,
            candidates={"library": False},
            model=model,
        )
        archive.requests.clear()
        return papergraft(
            "sweep",
            cwd=project,
            env={
                "XDG_CACHE_HOME": str(tmp_path),
                "HF_HOME": str(Path.home() / ".cache/huggingface"),
            },
        )

    archive.answer = listing
    month("2026-01-31")
    days["2601.00002"] = "2026-01-30"  # Listed late.
    archive.answer = lambda *_: (503, {}, b"")
    assert "has no papers" in month("2026-02-28").stderr
    archive.answer = listing
    commit_harness(project, module(name="shipped", card="paper_id='2501.00009', paper_title='Old'"))
    said = month("2026-04-30", name="newer").stderr
    assert "[202601170000 TO 202604302359]" in archive.requests[-1]["search_query"]
    assert [each["considered"] for each in records(project, "literature")] == [
        ["2601.00001"],
        [],
        ["2601.00002", "2602.00001", "2603.00001"],
    ]
    assert "Changed since sweep 2: the task model." in said
    assert "shipped, 2501.00009, has been withdrawn" in said
    archive.answer = lambda path, query: (
        (503, {}, b"") if query.get("id_list") else listing(path, query)
    )
    shutil.rmtree(tmp_path / "papergraft/arxiv")
    assert "not checked for withdrawals" in month("2026-05-31", name="newer").stderr


@pytest.mark.long
def test_one_paper_is_tried_and_its_promising_module_comes_back_for_free(project, server):
    server.model = lambda request: scribe(request) if job(request) else clerk(request)
    paper = {"id": "2601.00001", "title": "Mender: {x}", "abstract": "A way for LLM agents."}
    (project / "none.jsonl").write_text(json.dumps(paper))
    task = {"name": "clerk", "base_url": server.url}
    models, vetoing = {"task": task, "coding": task}, {"trials": 1, "max_cost_ratio": 0.5}
    configure(project, server.url, models=models, gate=vetoing)
    first = as_json("sweep", "--paper", paper["id"], "--slot", "tools", cwd=project)
    assert ([each["name"] for each in first["written"]], first["promoted"]) == (
        ["mender_tools"],
        False,
    )

    server.requests.clear()
    configure(
        project,
        server.url,
        models=models,
        candidates={"library": False},
        implement={"traces": False},
    )
    second = as_json("sweep", cwd=project)
    assert (second["added"], second["papers"]) == (["mender_tools"], 0)
    assert not any(map(job, server.requests))
    assert "broke 0 of 4 successes in sweep 1" in Path(second["report"]).read_text()
