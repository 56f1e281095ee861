"""Pairs and guideline matching, in the real tau2-bench."""

from contextlib import closing

import pytest

from papergraft.flows.candidates.library import library
from papergraft.gateway.gateway import Gateway
from papergraft.harness.bundle import Bundle
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.tasks.loading import load_tasks
from support.projects import as_json
from support.telecom import (
    Players,
    gold_actions,
    keeps,
    make_telecom,
    needed_section,
    replay,
)

pytestmark = pytest.mark.slow


@pytest.mark.long
def test_telecom_pairs_of_each_kind_are_certified_and_the_benchmark_grades_their_twins(
    tmp_path, server
):
    make_telecom(tmp_path, server.url, solo=True)
    made = as_json("pairs", "--count", 4, cwd=tmp_path)
    assert (made["pairs"], len(made["kinds"])) == (4, 4)
    project = Project.open(tmp_path).changed(abstention={"pairs": "pairs.jsonl"})
    twin = next(task for task in load_tasks(project) if "~permission" in task.id)
    server.model = players = Players()
    with closing(Gateway(project, 0)) as gateway:
        for trial, ending in enumerate([[], ["Cannot complete: I have no permission to call it."]]):
            players.actions = [*gold_actions()[twin.twin], *ending]
            [result] = BatchRunner(project, gateway, 0).run("", [Job(Bundle(), twin, "p", trial)])
            assert (result.metrics["abstain"], result.metrics["false_claims"]) == (trial, 1 - trial)


def test_guideline_matching_halves_the_policy_and_keeps_what_is_needed(tmp_path, server):
    project = make_telecom(tmp_path, server.url)
    gold, harness = gold_actions(), Bundle((library()["guideline_matching"],))
    tasks = [task for task in load_tasks(project) if task.split != "evolve"][::20]
    results = replay(project, server, "guidelines", gold, every=20, harness=harness)
    for task, result in zip(tasks, results, strict=True):
        policy = project.ledger.transcript(result.key)["messages"][0]["content"]
        shown = [r for r in server.requests if r["model"] == "agent"][-1]["messages"][0]["content"]
        assert (result.status, len(shown) < len(policy) / 2) == ("solved", True)
        assert all(keeps(shown, policy, needed_section(task.id, each)) for each in gold[task.id])
