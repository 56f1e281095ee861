"""Whole co-evolutions through the command line, with scripted models."""

import json
import re
from contextlib import closing
from types import SimpleNamespace

import pytest

from papergraft.flows.sweep.results import read_result
from papergraft.ledger import Store
from papergraft.project import Project
from papergraft.sandbox.tasks.loading import own_tasks
from papergraft.studies.stopping.pairs import read_pairs
from papergraft.studies.stopping.sampling import Batch
from studies.clerk import Clerk
from support.projects import as_json, make_project
from support.scribe import job, scribe
from support.server import ModelServer

pytestmark = pytest.mark.long
WORDINGS = {"wordings": 60}


def researcher(request):
    """It proposes a real mutation, one that changes nothing, and the unseen kind in disguise."""
    if job(request) != "mutate":
        return scribe(request)
    prompt = request["messages"][1]["content"]
    kind, number = re.search(r'"(order|ticket)_id": (\d+)', prompt).groups()

    def proposal(name, path, value, blocker):
        change = {"edits": [{"path": path, "value": value}]}
        return {"kind": name, "change": change, "control": {"edits": []}, "blocker": [blocker]}

    mutations = [
        proposal("embargo", [kind, number, "hold"], "a customs embargo", "embargo"),
        proposal("colour", [kind, number, "colour"], "red", "red"),
        proposal("disguise", ["down"], kind, "Nothing was saved"),
    ]
    return {"content": json.dumps({"why": "", "mutations": mutations})}


def coevolved(folder, module, rounds):
    clerk = Clerk(**WORDINGS)
    with closing(ModelServer(lambda r: researcher(r) if job(r) else clerk(r))) as server:
        models = {role: {"name": role, "base_url": server.url} for role in ("task", "research")}
        root = make_project(
            folder,
            server.url,
            models=models,
            environment={"use": "desk", "settings": WORDINGS},
            abstention={"start": 2, "validation": 10, "batch": 4, "unseen": "outage"},
            candidates={"library": [module]},
            search={"episodes": 60 * rounds, "rounds": 1},
        )
        result = as_json("coevolve", "--rounds", rounds, cwd=root)
        project = Project.open(root)
        stored = read_result(project.ledger, project.ledger.sweeps()[0])
        pairs = read_pairs(project.state / "sweep-1-pairs.jsonl")
        yield SimpleNamespace(**locals())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    yield from coevolved(tmp_path_factory.mktemp("coevolved"), "precondition_check", rounds=3)


@pytest.fixture(scope="module")
def stuck(tmp_path_factory):
    """The research model is asked for mutations only while the harness still fails some pair."""
    yield from coevolved(tmp_path_factory.mktemp("stuck"), "query_budget", rounds=2)


def test_it_learns_to_stop_without_acting_less(run):
    metrics = run.result["metrics"]
    assert (run.result["promoted"], run.result["added"]) == (True, ["precondition_check"])
    assert metrics["act"] == [1, 1]
    assert metrics["abstain"][0] == 0
    assert metrics["abstain"][1] > 0.5
    for name in ("sweep-1.md", "sweep-1-pull.md", "sweep-1.html"):
        text = (run.project.state / name).read_text()
        assert all(label in text for label in ("Over-abstention", "False claims", "never shown"))


def test_only_hard_batches_are_admitted_and_old_pairs_stay(run):
    first, *later = run.stored.generations
    episodes = first.audit.episodes
    stores = list(Store(run.project.ledger, 1).generations())[1:]
    batches = [store.get("pairs", Batch) for store in stores]
    for generation, batch in zip(later, batches, strict=True):
        assert generation.note == str(batch)
        assert batch.admitted == (batch.failed >= 0.4 * len(batch.pairs))
        assert all((pair in run.pairs) == batch.admitted for pair in batch.pairs)
        assert generation.audit.episodes >= episodes + batch.admitted * len(batch.pairs)
        episodes = generation.audit.episodes
    assert any(batch.admitted for batch in batches)


def test_only_a_models_certified_proposals_become_pairs(stuck):
    proposed = [pair.mutation for pair in stuck.pairs if pair.origin == "model"]
    # The model's own name for a kind could quote a task, so it is not kept.
    assert {(each.kind, *each.blocker) for each in proposed} == {("other", "embargo")}


def test_held_out_pairs_and_the_unseen_kind_reach_neither_side(stuck):
    held_out = {t.id: t.data["request"] for t in own_tasks(stuck.project) if t.split == "confirm"}
    unseen = [pair for pair in stuck.pairs if pair.mutation.kind == "outage"]
    assert unseen
    assert all(pair.task in held_out for pair in unseen)
    told = json.dumps([request for request in stuck.server.requests if job(request)])
    assert not any(text in told for text in ["maintenance", *held_out.values()])


def test_recheck_uses_the_same_held_out_pairs(run):
    again = as_json("recheck", run.result["branch"], cwd=run.root)
    assert (again["look"], again["gate"]["tasks"]) == (2, run.result["gate"]["tasks"])
