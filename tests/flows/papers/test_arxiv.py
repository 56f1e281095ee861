"""The arXiv client over HTTP: recorded feeds, and each way in which arXiv fails."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import pytest

from papergraft.config import Arxiv, Papers
from papergraft.errors import InputError, OutageError, PapergraftError
from papergraft.flows.papers.arxiv_client import CONTROL, ArxivClient
from papergraft.flows.papers.source import PaperSource
from papergraft.flows.prompting.research import Research
from papergraft.flows.stages.s2_literature.host import run_literature
from papergraft.flows.stages.s2_literature.queries import fixed_queries, vocabulary
from papergraft.flows.traces.detectors import MODES
from papergraft.gateway.gateway import Gateway
from papergraft.harness.bundle import Bundle
from papergraft.project import Project
from support.archive import entry, feed
from support.projects import as_json, configure, papergraft, shared_data


@pytest.fixture
def client(archive, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def make(window=None, **settings):
        quick = {"url": archive.url, "interval_seconds": 0.01, "retries": 2, "timeout_seconds": 5}
        return ArxivClient(Arxiv(**quick | settings), Papers(**window or {}))

    return make


def recorded(name):
    return shared_data(f"arxiv/feeds/{name}.xml").read_bytes()


def test_recorded_pages_are_followed_and_then_cached(archive, client):
    archive.answer = lambda _, query: recorded(f"page_start{query['start']}")
    papers = client(per_phrase=20).search("testing")
    assert len({paper.id for paper in papers}) == 20
    assert all(paper.abstract and paper.published and "v" not in paper.id[-2:] for paper in papers)
    assert client(per_phrase=20).search("testing") == papers
    assert [request["start"] for request in archive.requests] == ["0", "10"]


def test_a_recorded_page_of_a_hundred(archive, client):
    archive.answer = lambda *_: recorded("page_100")
    assert 95 <= len(client(per_phrase=100).search("testing")) <= 100


@pytest.mark.parametrize(
    ("name", "wanted"), [("single_entry", "1605.08386"), ("old_style_id", "astro-ph/0601001")]
)
def test_recorded_lookups(archive, client, name, wanted):
    archive.answer = lambda *_: recorded(name)
    assert client().lookup(wanted).id == archive.requests[0]["id_list"] == wanted


def test_the_recorded_empty_feed_is_believed_only_while_arxiv_finds_other_papers(archive, client):
    archive.answer = lambda *_: recorded("empty")
    with pytest.raises(OutageError, match="its search is down"):
        client().search("tool use")
    archive.answer = lambda _, q: recorded("page_100" if CONTROL in q.values() else "empty")
    assert client().search("tool use") == []
    with pytest.raises(InputError, match="has no paper"):
        client().lookup("0000.0000")


@pytest.mark.parametrize("status", [400, 200])
def test_the_recorded_error_is_not_a_paper(archive, client, status):
    archive.answer = lambda *_: (status, {}, recorded("error_bad_id"))
    with pytest.raises(OutageError):
        client().search("tool use")


FAULTS = {
    "HTTP 429": (429, {}, b"Rate exceeded."),
    "HTTP 406": (406, {}, b""),
    "HTTP 503": (503, {}, b""),
    "not a whole feed": b"<html><body>Down for maintenance</body></html>",
    "a whole feed": feed(entry())[:-30],
    "an empty page": feed(total=40),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_retried_and_is_never_no_papers(archive, client, fault):
    archive.answer = lambda *_: FAULTS[fault]
    with pytest.raises(OutageError, match=f"{fault}.*3 times running"):
        client().search("tool use")
    archive.answer = lambda *_: FAULTS[fault] if len(archive.requests) < 6 else feed(entry())
    assert [paper.id for paper in client().search("tool use")] == ["2601.00001"]


@pytest.mark.parametrize(("method", "name"), [("search", "tool use"), ("pdf", "2601.00001")])
def test_a_block_stops_at_once_and_throttling_is_never_no_pdf(archive, client, method, name):
    archive.answer = lambda *_: (403, {}, b"")
    with pytest.raises(OutageError, match=r"denies this machine access \(HTTP 403\)"):
        getattr(client(), method)(name)
    assert len(archive.requests) == 1
    archive.answer = lambda *_: (406, {}, b"")
    with pytest.raises(OutageError, match="limiting our requests"):
        getattr(client(), method)(name)
    assert len(archive.requests) == 4


def test_one_broken_pdf_leaves_the_abstract_unless_all_of_arxiv_is_down(project, archive, client):
    arxiv = {"url": archive.url, "interval_seconds": 0, "retries": 1}
    configure(project, "http://127.0.0.1:1/v1", papers={}, arxiv=arxiv)
    archive.answer = lambda path, _: (500, {}, b"") if "pdf" in path else feed(entry())
    source = PaperSource(Project.open(project))
    document = source.document(paper := source.find("2601.00001"))
    assert (document.abstract, document.problem) == (paper.abstract, "arXiv failed to send its PDF")
    archive.answer = lambda *_: (500, {}, b"")
    with pytest.raises(OutageError, match="HTTP 500"):
        source.document(paper)


def test_a_silent_server_times_out(archive, client):
    archive.answer = lambda *_: time.sleep(2) or feed(entry())
    with pytest.raises(OutageError, match="Timeout"):
        client(timeout_seconds=0.1, retries=0).search("tool use")


def test_retry_after_is_honoured_up_to_a_limit(archive, client):
    busy = (429, {"Retry-After": "1"}, b"")
    archive.answer = lambda *_: busy if len(archive.requests) == 1 else feed(entry())
    assert client().search("tool use")
    assert archive.requests[1]["at"] - archive.requests[0]["at"] >= 1
    archive.answer = lambda *_: (429, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}, b"")
    with pytest.raises(OutageError, match="asks us to wait"):
        client().search("memory")


def test_clients_share_one_rate_limit(archive, client):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda phrase: client(interval_seconds=0.2).search(phrase), "abcd"))
    assert [b["at"] - a["at"] >= 0.2 for a, b in pairwise(archive.requests)] == [True] * 3


def test_versions_are_one_paper_and_withdrawn_or_old_ones_are_left_out(archive, client):
    archive.answer = lambda *_: feed(
        entry("2601.00001v1", "Old title"),
        entry("2601.00001v2", "New title"),
        entry("2601.00002v2", comment="This paper has been withdrawn by the author"),
        entry("2512.00003v3", day="2025-12-31"),
        entry("2601.00004v1", "Banking", summary="Cash is withdrawn by an LLM agent."),
    )
    papers = client({"since": "2026-01-01", "until": "2026-01-31"}).search("tool-use")
    assert [paper.title for paper in papers] == ["New title", "Banking"]
    assert "submittedDate:[202601010000 TO 202601312359]" in archive.requests[0]["search_query"]


def test_the_commands_search_and_read_and_fall_back_on_the_abstract(project, archive, tmp_path):
    pdf = shared_data("pdfs/2310.08560.pdf").read_bytes()
    pages = {"/pdf/2310.08560": pdf, "/pdf/2601.00001": (404, {}, b"")}
    archive.answer = lambda path, q: (
        pages.get(path) or feed(entry(f"{q.get('id_list', '2601.00001')}v1"))
    )
    settings = {"papers": {}, "arxiv": {"url": archive.url, "interval_seconds": 0}}
    configure(project, "http://127.0.0.1:1/v1", **settings)
    options = {"cwd": project, "env": {"XDG_CACHE_HOME": str(tmp_path)}}
    found = as_json("papers", "search", "GPT-4 tools", "--since", "2026-01-01", **options)
    assert [paper["id"] for paper in found["papers"]] == ["2601.00001"]
    assert len(as_json("papers", "read", "arXiv:2310.08560v2", **options)["sections"]) > 10
    assert "Abstract only" in papergraft("papers", "read", "2601.00001", **options).stdout
    assert (
        "YYYY-MM-DD" in papergraft("papers", "search", "--since=3/4/26", **options, code=2).stderr
    )


def test_query_syntax_is_never_sent(archive, client):
    with pytest.raises(PapergraftError, match="was not sent"):
        client().search('a" OR all:"b')
    assert archive.requests == []


def test_a_model_chooses_search_phrases_among_our_terms_alone(project, server, archive, client):
    model = {"name": "scripted", "base_url": server.url}
    settings = {"papers": {}, "arxiv": {"url": archive.url, "interval_seconds": 0}}
    configure(project, server.url, models={"task": model, "research": model}, **settings)
    phrases = ["rose hill", "tool use rose", "Tool Use", "verifier", "grounding"]
    reply = {"tools": {"capabilities": phrases, "mechanisms": ["bad back"]}}
    server.model = lambda _: {"content": json.dumps(reply)}
    opened = Project.open(project)
    with closing(Gateway(opened, 0)) as gateway:
        found = run_literature(
            Research(PaperSource(opened), gateway, Bundle(), list), None, ["tools"]
        )
    assert found.queries == {"tools": ["tool use", "verifier", "grounding"]}
    assert "rose" not in str(archive.requests)
    assert len(archive.requests) == 3
    fixed = fixed_queries(dict.fromkeys(MODES, 1))
    assert {phrase for each in fixed.values() for phrase in each} <= set(vocabulary())
