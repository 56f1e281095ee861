"""The literature, topics and implement stages, in their sandboxes, with the real encoder."""

import json
import random
from collections import defaultdict
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from papergraft.errors import InputError
from papergraft.flows.candidates.library import library
from papergraft.flows.papers.pool import CATALOGUE_FILE, Paper, is_withdrawn, read_pool
from papergraft.flows.prompting.questions import quotes
from papergraft.flows.prompting.templates import slot_notes
from papergraft.flows.stages.s2_literature import stage as literature
from papergraft.flows.stages.s2_literature.queries import phrase_scores
from papergraft.flows.stages.s3_topics import stage as topics
from papergraft.flows.stages.s4_implement import shortlist as implement
from papergraft.harness.bundle import Bundle
from papergraft.ledger import Ledger
from papergraft.sandbox.hosts.embedder import embed
from papergraft.sandbox.hosts.stage import run_stage
from support.projects import shared_data

MODES = {"unknown_tool": 9, "wrong_tool": 5, "incomplete": 3}


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with closing(Ledger(tmp_path_factory.mktemp("vectors"))) as ledger:
        services = defaultdict(lambda: None, embed=lambda texts: embed(texts, ledger))

        def run(step, **inputs):
            slots = {} if step is implement else {"slots": slot_notes(Bundle())}
            return run_stage(step.STAGE, step.Inputs(**inputs, **slots), services)

        yield run


def pool_of(folder, lines):
    (folder / "pool.jsonl").write_text("\n".join(lines))
    return read_pool(folder / "pool.jsonl")


def test_a_ligature_hides_neither_a_quotation_nor_a_phrase():
    paper = Paper(id="a", title="A", abstract="Re\N{LATIN SMALL LIGATURE FL}ection memory helps.")
    assert quotes("reflection memory helps", paper.abstract)
    assert not quotes("refection memory helps", paper.abstract)
    assert [*phrase_scores([paper], ["reflection memory"])["reflection memory"]] == ["a"]


@pytest.mark.parametrize("mark", ["\0", "\x1b", "\ufffd"])
def test_a_quotation_is_true_where_the_abstract_has_lost_a_ligature(tmp_path, mark):
    abstract = f"We {mark}nd that e{mark}cient re{mark}ection helps agents."
    [paper] = pool_of(
        tmp_path, [json.dumps({"id": "a", "title": "A", "abstract": abstract})]
    ).papers
    for copied in ("find that efficient reflection", "that ecient reection helps", abstract):
        assert quotes(copied, paper.abstract)
    assert not quotes("find that efficient planning helps", paper.abstract)


@pytest.mark.parametrize(
    ("comment", "abstract", "is_gone"),
    [
        ("", "Retracted instructions still steer agents.", False),
        ("", "Withdrawn, stale or\nretracted records mislead agents.", False),
        ("", "This paper studies retracted instructions.", False),
        ("", "In this work, consent is withdrawn by the user.", False),
        ("", "We ask if the paper was retracted, or withdrawn by the authors.", False),
        ("", "An agent may withdraw the submission.", False),
        ("A paper on retracted claims and withdrawn requests", "We study agents.", False),
        ("", "Retracted by the user, an instruction still steers the agent.", False),
        ("", "We study what happens when authors retract the paper that is cited.", False),
        ("", "An agent writes. The draft is withdrawn if a critic objects.", False),
        ("Withdrawn from NeurIPS. Supersedes the withdrawn arXiv:2401.00001", "Agents.", False),
        ("We request withdrawal of this paper", "We study agents.", True),
        ("This paper is withdrawn from ArXiv", "We study agents.", True),
        ("", "Retracted by the first author.", True),
        ("", "This paper has been\nwithdrawn by the author.", True),
        ("", "The paper is temporarily withdrawn.", True),
        ("", "[Retracted] We study agents.", True),
        ("", "Paper withdrawn due to an error.", True),
        ("", "We study agents. The authors have decided to withdraw this manuscript.", True),
        ("9 pages. Withdrawn as Table 2 is wrong", "We study agents.", True),
        ("arXiv admin note: This version has been retracted", "We study agents.", True),
    ],
)
def test_a_paper_is_withdrawn_only_if_it_says_so_of_itself(comment, abstract, is_gone):
    assert is_withdrawn(comment, abstract) == is_gone


def test_a_pool_is_read_as_people_write_it(tmp_path):
    pool = pool_of(
        tmp_path,
        [
            '\ufeff{"ID": "https://arxiv.org/abs/2101.06804v2", "Title": "A\\n B", "summary": "x"}',
            "",
            '{"id": 2504.01400, "title": "It&#39;s \\ud800", "abstract": "y"}',
            '{"id": "arXiv:2101.06804", "title": "A new title", "abstract": ""}',
            '{"id": "note-1", "title": "a b.", "abstract": "The same title again"}',
        ],
    )
    assert pool.papers == [
        Paper(id="2101.06804", title="A B", abstract="x"),
        Paper(id="2504.01400", title="It's ?", abstract="y"),
    ]
    assert pool.skipped == 2


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("id,title", "line 1 is not a JSON object"),
        ("[" * 100_000, "line 1 is not a JSON object"),
        ('{"id": "1"}', 'line 1 has no "title"'),
        ('{"id": "1", "title": "T", "text": "x"}', 'has an "abstract"'),
    ],
    ids=range(4),
)
def test_a_bad_pool_is_explained(tmp_path, line, complaint):
    with pytest.raises(InputError, match=complaint):
        pool_of(tmp_path, [line])


WORDS = st.sampled_from(["a", "b", "A."])


@given(st.lists(st.fixed_dictionaries(dict.fromkeys(["id", "title", "abstract"], WORDS))))
def test_the_order_of_lines_never_changes_a_pool(tmp_path_factory, records):
    lines, folder = list(map(json.dumps, records)), tmp_path_factory.getbasetemp()
    assert pool_of(folder, lines) == pool_of(folder, lines[::-1])


def test_failures_steer_retrieval(stage):
    def found(modes):
        hits = stage(literature, modes=modes, pool=read_pool(CATALOGUE_FILE), retrieve=30).hits
        return {hit.id for hit in hits["tools"]}

    assert "2502.05111" in found({"invalid_arguments": 1}) - found({})


@pytest.mark.slow
def test_tiny_and_identical_pools_end_plainly(stage):
    papers = read_pool(CATALOGUE_FILE).papers

    def hits(each):
        return [literature.Hit(**paper.model_dump(), rank=n) for n, paper in enumerate(each)]

    pools = {
        "tools": [],
        "memory": hits(papers[:1]),
        "skills": hits(papers[1:5]),
        "context": hits(papers[5].model_copy(update={"id": str(n)}) for n in range(10)),
        "workflow": hits([Paper(id="x", title="The", abstract="of it")]),
    }
    found = stage(topics, hits=pools, choose=3).topics
    members = {s: [p for t in found if t.slot == s for p in t.papers] for s in pools}
    assert [len(each) for each in members.values()] == [0, 1, 4, 10, 1]
    assert [sum(paper.chosen for paper in each) for each in members.values()] == [0, 1, 3, 1, 1]
    assert all(topic.label for topic in found)


@pytest.mark.slow
def test_real_records_give_sensible_topics_in_any_order(stage, tmp_path):
    lines = shared_data("arxiv/papers.jsonl").read_text().split("\n")
    shuffled = random.Random(0).sample(lines, len(lines))
    papers, again = (
        stage(literature, modes=MODES, pool=pool_of(tmp_path, each), retrieve=20)
        for each in (lines, shuffled)
    )
    assert papers == again
    assert papers.pool + papers.skipped == 4579
    clusters = stage(topics, hits=papers.hits, choose=4)
    backwards = {slot: hits[::-1] for slot, hits in papers.hits.items()}
    assert stage(topics, hits=backwards, choose=4) == clusters

    themes = {"tools": "tool", "memory": "memory", "skills": "skill", "context": "compression"}
    for slot, word in themes.items():
        ours = [topic for topic in clusters.topics if topic.slot == slot]
        assert any(word in topic.label for topic in ours)
        assert sum(any(paper.chosen for paper in topic.papers) for topic in ours) >= 3

    offered = [implement.Offered(card=e.card, origin="library") for e in library().values()]
    shortlist = stage(implement, offered=offered, topics=clusters.topics, modes=MODES)
    by_name = {candidate.card.name: candidate for candidate in shortlist.candidates}
    assert by_name.keys() == library().keys()
    assert "tool" in by_name["tool_retrieval"].topic
    assert by_name["tool_retrieval"].card.paper_id == "2505.03275"
    unmatched = [candidate.topic is None for candidate in shortlist.candidates]
    assert unmatched == sorted(unmatched)
