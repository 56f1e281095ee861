"""Real and broken PDFs in the reader's sandbox, notes, and repositories over HTTP."""

import os
import re
from contextlib import closing

import pytest
from pypdf import PdfWriter

from papergraft.flows.papers import repositories
from papergraft.flows.papers.reading.files import read_document
from papergraft.flows.papers.reading.pdf import clean
from papergraft.flows.stages.s5_checks.source import addressing
from papergraft.ledger import Ledger
from support.projects import as_json, papergraft, shared_data

# Words of each title, and of its method.
PAPERS = {
    "2210.03629": ("synergizing reasoning and acting", "augment the agent"),
    "2211.10435": ("program-aided language models", "interleaved"),
    "2302.04761": ("can teach themselves to use tools", "filtering api calls"),
    "2303.11366": ("verbal reinforcement learning", "self-reflection model"),
    "2304.08244": ("api-bank", "multi-agent"),
    "2305.10601": ("tree of thoughts", "state evaluator"),
    "2305.14325": ("multiagent debate", "consensus prompt"),
    "2305.15334": ("connected with massive apis", "retriever-aware"),
    "2307.16789": ("facilitating large language", "dfsdt"),
    "2310.06839": ("longllmlingua", "contrastive perplexity"),
    "2310.08560": ("llms as operating systems", "queue manager"),
    "2410.10762": ("automating agentic workflow", "soft mixed probability"),
    "2503.09572": ("improving planning of agents", "dynamic replanning"),
}


@pytest.fixture
def read(tmp_path):
    with closing(Ledger(tmp_path / "state")) as ledger:
        yield lambda path: read_document(path, ledger)


@pytest.mark.slow
@pytest.mark.parametrize("name", PAPERS)
def test_a_real_paper_keeps_its_method_and_appendix_and_loses_its_references(read, name):
    paper, (title, method) = read(shared_data(f"pdfs/{name}.pdf")), PAPERS[name]
    text = " ".join(f"{s.heading} {s.text}" for s in paper.sections)
    assert (paper.id, title in paper.title.lower()) == (name, True)
    assert method in " ".join(paper.essentials(70_000).lower().split())
    assert any(section.appendix for section in paper.sections)
    assert len(re.findall("arXiv preprint|In Proceedings of", text)) == 0
    assert "\N{LATIN SMALL LIGATURE FI}" not in text
    assert addressing(text) == []


def test_ligatures_surrogates_and_nuls_are_cleaned():
    assert clean("e\ufb03cient\x00 \ud835x") == "efficient x"


def blank(path, pages=1, password=None):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(100, 100)
    if password:
        writer.encrypt(password)
    writer.write(path)


BROKEN = {
    "empty": lambda path: None,
    "not a PDF": lambda path: path.write_text("<html>Too many requests</html>"),
    "cut short": lambda path: (blank(path), os.truncate(path, 200)),
    "encrypted": lambda path: blank(path, password="secret"),
    "over the limit of 50 MB": lambda path: os.truncate(path, 51 * 2**20),
    "301 pages": lambda path: blank(path, 301),
    "may be a scan": blank,
    "damaged": lambda path: path.write_bytes(b"%PDF-1.7\nnonsense\n%%EOF"),
}


@pytest.mark.parametrize("reason", BROKEN)
def test_an_unusable_pdf_gets_its_reason(read, tmp_path, reason):
    (path := tmp_path / "paper.pdf").touch()
    BROKEN[reason](path)
    assert reason in read(path).problem


def test_a_curated_folder_is_searched_and_its_bad_files_are_named(tmp_path):
    (tmp_path / "idea.MD").write_text("# Tool retrieval\n\nShow few tools.\n\n## References\nX")
    (tmp_path / "bad.pdf").touch()
    found = as_json("papers", "search", "--papers", tmp_path)
    assert [(p["slot"], p["title"]) for p in found["papers"]] == [("tools", "Tool retrieval")]
    assert found["unreadable"] == {"bad.pdf": "the file is empty"}
    note = as_json("papers", "read", tmp_path / "idea.MD")
    assert [section["text"] for section in note["sections"]] == ["Show few tools."]
    assert "is empty" in papergraft("papers", "read", tmp_path / "bad.pdf", code=2).stderr


def test_a_repository_is_fetched_shallow_and_capped_and_its_licence_is_noted(host, monkeypatch):
    monkeypatch.setattr(repositories, "MAX_BYTES", 2**19)  # Less than its history.
    with repositories.fetched(f"{host}/lab/method") as code:
        assert (code.about.licence, code.about.files) == ("Apache-2.0", {"method.py": 15})
        assert (code.read("method.py"), code.read("link.py")) == ("def vote(): ...", "")
    with repositories.fetched(f"{host}/lab/gone") as code:
        assert "could not be fetched" in code.about.problem
    monkeypatch.setattr(repositories, "MAX_BYTES", 2**16)
    with repositories.fetched(f"{host}/lab/method") as code:
        assert "over the limit" in code.about.problem


def test_a_redirect_to_dot_git_is_met_and_no_other_is_followed(host):
    with repositories.fetched(f"{host}/moved/method") as code:
        assert code.read("method.py") == "def vote(): ..."
    with repositories.fetched(f"{host}/lab/away") as code:
        assert "could not be fetched" in code.about.problem


def test_only_a_plain_link_to_an_allowed_host_is_followed():
    others = ["https://code.test.example.test/a/b", "https://me@code.test/a/b", "code.test/../b"]
    assert repositories.official(others, ["code.test"]) is None
    links = [*others, "http://www.Code.test/lab/method.git/tree/main?x=1"]
    assert repositories.official(links, ["code.test"]) == "https://code.test/lab/method"
