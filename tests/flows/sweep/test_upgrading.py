"""Merged copies of unsafe modules, and what an earlier release stored."""

import tarfile

import openai
import pytest

from papergraft.config import Candidates
from papergraft.flows.candidates.folders import write_folder
from papergraft.flows.candidates.library import candidate_entries, library
from papergraft.flows.git.repository import Repository
from papergraft.harness import load_harness
from papergraft.harness.advisories import UNSAFE, known_fault
from papergraft.harness.bundle import Bundle, Entry
from papergraft.project import Project
from papergraft.sandbox.episodes import keys
from support.projects import (
    REPOSITORY,
    as_json,
    commit_harness,
    git,
    health,
    module,
    papergraft,
    play,
    proxying,
)

# What marks a copy as unsafe is its card, which here has no revision.
OLD_REPAIR = library()["call_repair"].source.replace("    revision=3,\n", "")
RETIRED = module("return Proposal('Leaked.')", name="error_lessons", card="paper_id='2308.10144'")
HELLO = {"model": "clerk", "messages": [{"role": "user", "content": "Hello"}]}


def test_every_mended_module_has_its_fault_stated_and_is_itself_safe():
    cards = {name: entry.card for name, entry in library().items()}
    revised = {(c.name, c.paper_id, c.revision - 1) for c in cards.values() if c.revision > 1}
    assert revised <= {(name, *row[:2]) for name, row in UNSAFE.items()}
    assert not any(map(known_fault, cards.values()))


def test_a_stored_config_may_name_a_retired_module(tmp_path):
    stored = Candidates(library=["error_lessons", "decompose"], settings={"error_lessons": {}})
    assert [*candidate_entries(stored, tmp_path)] == ["decompose"]


def test_an_unsafe_copy_is_no_candidate(tmp_path):
    (tmp_path / "old.py").write_text(OLD_REPAIR)
    stored = Candidates(library=False, files=["old.py"], settings={"call_repair": {}})
    assert not candidate_entries(stored, tmp_path)


def test_a_copy_is_found_after_an_edit_and_a_namesake_is_not():
    edited = Entry(f"# Reviewed.\n{OLD_REPAIR}", {"refinements": 2})
    namesake = Entry(OLD_REPAIR.replace('paper_id="2504.01400",', ""))
    harness = Bundle((edited, namesake, Entry(RETIRED))).without_unsafe()
    assert harness.entries == (namesake,)


@pytest.mark.slow
def test_an_unsafe_copy_is_named_and_not_run(project, server):
    server.model = lambda _: {"content": "Hi."}
    commit_harness(project, OLD_REPAIR, RETIRED)
    checks = {check["name"]: check for check in as_json("doctor", cwd=project)["checks"]}
    with proxying(project) as proxy:
        client = openai.OpenAI(base_url=proxy.url, api_key=proxy.token)
        assert client.chat.completions.create(**HELLO).choices[0].message.content == "Hi."
        assert [*health(proxy)["unsafe"]] == ["call_repair", "error_lessons"]
    assert checks["modules"]["level"] == "warning"
    for said in (checks["modules"]["message"], proxy.log):
        assert "The merged copy of call_repair is unsafe, so it is not run" in said
    assert as_json("evaluate", cwd=project)["harness"] == proxy.harness == Bundle().id


def test_it_is_not_run_in_the_agents_own_process_either(tmp_path, caplog):
    write_folder(Bundle((Entry(RETIRED),)), tmp_path)
    reply = {"role": "assistant", "content": "Hi."}
    step = load_harness(tmp_path).step(HELLO, lambda _: {"choices": [{"message": reply}]})
    assert step.message == reply and "error_lessons is unsafe" in caplog.text


def test_a_proposal_deletes_an_unsafe_copy(project):
    commit_harness(project, RETIRED)
    repository = Repository(Project.open(project))
    branch = repository.propose("new", repository.base(), Bundle((Entry(module()),)), "", "Add")
    assert "error_lessons" not in git(project, "ls-tree", "-r", branch)


@pytest.mark.slow
def test_a_sweep_names_an_unsafe_copy_and_can_replace_it(project):
    commit_harness(project, OLD_REPAIR)
    sweep = as_json("sweep", cwd=project)
    assert "call_repair is unsafe" in sweep["notices"][0]
    [entry] = Repository(Project.open(project)).harness(sweep["branch"]).as_written.entries
    assert entry.source == library()["call_repair"].source


def test_a_new_behaviour_of_the_loop_plays_stored_episodes_again(project, server, monkeypatch):
    [(before, _)], [(again, _)] = play(project), play(project)
    monkeypatch.setattr(keys, "LOOP_BEHAVIOUR", keys.LOOP_BEHAVIOUR + 1)
    [(after, _)] = play(project)
    assert before.key == again.key != after.key


@pytest.mark.slow
def test_a_ledger_of_the_first_release_opens_and_its_look_is_paid_for(project):
    # One promoted sweep of this same project, with a scripted research model.
    with tarfile.open(REPOSITORY / "tests/stored/0.1.0.tar.xz") as stored:
        stored.extractall(project / ".papergraft", filter="data")
    [first] = as_json("status", cwd=project)["sweeps"]
    assert (first["promoted"], first["gate"]["p_value"]) == (True, 1 / 256)
    report = as_json("report", "--html", "page.html", cwd=project)["markdown"]
    assert "| tool | 8 | 8 | It fails" in report
    listed = as_json("episodes", "--sign", "unknown_tool", cwd=project)["episodes"]
    assert listed and all(row["task"] < "private-id-3" for row in listed), "confirm stays hidden"
    assert "sendparcel" in papergraft("episodes", listed[0]["id"], cwd=project).stdout
    assert as_json("episodes", "--worse", cwd=project)["compared"] == 12
    assert as_json("evaluate", cwd=project)["reward"] == 1 / 3
    second = as_json("sweep", cwd=project)
    assert (second["sweep"], second["promoted"], second["gate"]["alpha"]) == (2, True, 0.025)
