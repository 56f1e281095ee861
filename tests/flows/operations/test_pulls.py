"""A confirmed gain's pull request, against a real bare remote and a loopback GitHub."""

import re
import shutil
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.github import TOKEN, GitHubServer
from support.projects import (
    as_json,
    commit_harness,
    configure,
    git,
    make_project,
    module,
    papergraft,
    with_remote,
)
from support.server import ModelServer, clerk

pytestmark = pytest.mark.slow

HOSTILE = "<script>x</script> ![i](http://x.test/i.png) @someone #1 {name} | <!-- /papergraft -->"
REPLY = "<img src=y onerror=alert(2)>"
FIXER = module(
    "proposal = self.inner.decide(step)\n"
    "names = [tool.name for tool in step.tools if 'parcel' in tool.name]\n"
    "calls = [replace(call, name=[*names, call.name][0]) for call in proposal.calls]\n"
    "return replace(proposal, calls=tuple(calls))",
    name="fixer",
    top="def fit(training):\n    return len(training.episodes)",
    card=f"paper_title={HOSTILE!r}, addresses=('unknown_tool',)",
)
CANDIDATES = {"library": False, "files": ["fixer.py"]}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A gain that has gone nowhere yet, as no host was set."""
    with closing(ModelServer(lambda r: clerk(r) | {"content": REPLY})) as server:
        root = make_project(
            tmp_path_factory.mktemp("pulls") / "project", server.url, candidates=CANDIDATES
        )
        (root / "fixer.py").write_text(FIXER)
        with_remote(root)
        yield root, server, as_json("sweep", cwd=root)


@pytest.fixture
def it(swept, tmp_path):
    shutil.copytree(swept[0].parent, tmp_path, dirs_exist_ok=True)
    root, reviewer, remote = (tmp_path / name for name in ("project", "reviewer", "remote.git"))
    git(reviewer, "remote", "set-url", "origin", remote)
    with closing(GitHubServer(remote)) as hub:

        def settle(**sections):
            defaults = {
                "candidates": CANDIDATES,
                "github": hub.settings,
                "git": {"push_artifacts": True},
            }
            configure(root, swept[1].url, **defaults | sections)

        def run(*arguments, code=0):
            return as_json(*arguments, cwd=root, env={"GITHUB_TOKEN": TOKEN}, code=code)

        settle()
        yield SimpleNamespace(**locals(), branch=swept[2]["branch"])


def pushed(it):
    return git(it.remote, "branch", "--list", it.branch)


def edit(it, old, new):
    git(it.reviewer, "fetch")
    git(it.reviewer, "checkout", it.branch)
    file = it.reviewer / "harness/workflow/fixer.py"
    file.write_text(file.read_text().replace(old, new))
    git(it.reviewer, "commit", "-am", "Review")
    git(it.reviewer, "push")
    return git(it.reviewer, "rev-parse", "HEAD")


def test_with_another_remote_the_branch_and_body_are_left(swept, it):
    assert "not on github.com" in swept[2]["pull_request"]["notes"][0] and not pushed(it)
    assert "papergraft recheck" in (it.root / ".papergraft/sweep-1-pull.md").read_text()
    it.settle(github={}, git={"push": True, "push_artifacts": True})
    assert (it.run("propose")["pushed"], bool(pushed(it)), it.hub.requests) == (True, True, [])


def test_artifacts_are_pushed_only_when_asked(it):
    it.settle(git={})
    assert "fixer.json can hold text" in it.run("propose")["notes"][0] and not pushed(it)
    assert it.run("propose", "--with-artifacts")["number"] == 1


def test_one_short_inert_pull_request_is_opened_and_never_merged(it):
    main = git(it.remote, "rev-parse", "main")
    assert it.run("sweep")["pull_request"]["url"] == it.run("propose")["url"]
    [pull] = it.hub.pulls
    body = pull["body"]
    assert (pull["title"], pull["base"]) == ("Improve the harness by 66.7 points", "main")
    for fact in (
        "interval +",
        "does not exist | 8 | 0 |",
        "Tasks better: 8",
        "**Got worse:** 0 of 12",
        "tokens 220 → 220",
    ):
        assert fact in body
    assert f"papergraft recheck {it.branch}" in body and len(body) < 2000
    assert not re.search(r"(?<!\\)(<script|!\[)|@someone|#1|http://|Quillfeather|private-id", body)
    assert body.count("<!-- /papergraft -->") == 1
    assert {method for method, _ in it.hub.requests} == {"GET", "POST"}
    assert git(it.remote, "rev-parse", "main") == main
    files = [path for path in it.root.parent.rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in file.read_bytes() for file in files)


def test_the_html_report_is_self_contained_and_shows_text_as_text(swept):
    tags, texts = [], []

    class Reader(HTMLParser):
        handle_data = texts.append

        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

    Reader().feed(Path(swept[2]["html"]).read_text())
    assert not {"script", "img", "iframe"} & {tag for tag, _ in tags}
    assert {a.get("href") or a.get("src") for _, a in tags} == {None, "data:,"}
    assert any(HOSTILE in text for text in texts) and any(
        REPLY in text and "send_parcel" in text for text in texts
    )
    assert "fixed 8 and broke 0" in (whole := " ".join(texts)) and "parcel 3" not in whole
    charts = {a["aria-label"] for tag, a in tags if tag == "svg"}
    assert charts == {"Mean reward in each round"}


def test_a_rejected_push_is_reported_and_can_be_retried(it):
    hook = it.remote / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho 'Branch names need a ticket.'; exit 1\n")
    hook.chmod(0o755)
    assert "need a ticket" in it.run("propose", code=1)["problem"] and not it.hub.pulls
    hook.unlink()
    assert it.run("propose")["number"] == 1


def test_a_persons_commits_and_words_survive_and_a_recheck_is_another_look(it):
    it.run("propose")
    [pull] = it.hub.pulls
    pull["body"] = f"Looks promising.\r\n{pull['body']}"
    theirs = edit(it, "A test.", "Mends names.")
    it.run("propose")
    assert pull["body"].startswith("Looks promising.") and "has been edited" in pull["body"]

    first, again = it.run("recheck", it.branch), it.run("recheck", it.branch)
    assert first == again and (first["commit"], first["look"]) == (theirs, 2)
    assert (first["gate"]["alpha"], first["gate"]["gain"]) == (0.025, 8 / 12)
    assert "passed look 2" in pull["body"] and "has been edited" not in pull["body"]

    edit(it, "[*names, call.name][0]", "call.name")
    assert it.run("recheck", it.branch, code=1)["look"] == 3
    theirs = edit(it, "from dataclasses", "import socket\nfrom dataclasses")
    assert it.run("recheck", it.branch, code=1)["findings"]["fixer"][0]["check"] == "imports"

    git(it.root, "checkout", it.branch)
    git(it.root, "commit", "--allow-empty", "-m", "Diverge")
    assert "rejected" in it.run("propose", code=1)["problem"]
    assert (git(it.remote, "rev-parse", it.branch), len(it.hub.pulls)) == (theirs, 1)


def test_a_moved_base_is_reported_and_a_new_champion_holds_the_proposal_back(it):
    commit_harness(it.reviewer, module(name="other"))
    git(it.reviewer, "push")
    assert "champion has changed" in it.run("propose", code=1)["problem"] and not pushed(it)
    assert it.run("recheck", it.branch)["ok"]
    assert "has moved" in it.hub.pulls[0]["body"]


@pytest.mark.parametrize("how", ["deleted", "reverted"])
def test_a_refusal_is_told_from_git_alone_and_is_not_proposed_again(it, how):
    it.settle(github={}, git={"push": True, "push_artifacts": True})
    it.run("propose")
    git(it.reviewer, "fetch")
    if how == "reverted":
        git(it.reviewer, "merge", f"origin/{it.branch}")
        git(it.reviewer, "revert", "--no-edit", "HEAD")
    git(it.reviewer, "push", "origin", "main", f":{it.branch}")
    assert it.run("propose")["fate"] == how.replace("deleted", "declined") and not pushed(it)
    later = it.run("sweep", "--seed", 1)
    assert later["gate"] is None and "fixer is left out" in later["notices"][0]


def test_an_open_proposal_is_not_made_twice(it):
    it.run("propose")
    done = papergraft("sweep", "--seed", 1, cwd=it.root, env={"GITHUB_TOKEN": TOKEN})
    assert "Sweep 1 has already proposed" in done.stdout and len(it.hub.pulls) == 1
