"""The search pays only for candidates that act on this agent's episodes."""

import pytest

from papergraft.flows.stages.s5_checks.host_replay import left_alone
from papergraft.flows.stages.s6_crossover import host
from papergraft.harness.bundle import Entry
from papergraft.project import Project
from support.projects import as_json, configure, make_project, module, play

IN_DOUBT = """
    draft = self.inner.decide(replace(step, wants_probabilities=True))
    return Proposal("No.") if "parcel 100" in step.task and %s else draft
"""


@pytest.mark.parametrize("rule", ["draft.tokens[0][1] < 0.1", "draft.tokens[0][1] > 0.99"])
def test_reading_probabilities_is_acting_only_where_some_would_change_the_reply(
    project, server, rule
):
    configure(project, server.url, model={"probabilities": True})
    results = [result for result, _ in play(project, tasks=3)]
    entry, opened = Entry(module(IN_DOUBT % rule)), Project.open(project)
    assert left_alone(entry, results, opened) == {result.task for result in results[1:]}
    assert left_alone(entry, results, opened, reading_counts=True) == set()


@pytest.mark.slow
def test_modules_for_tools_are_no_candidates_for_an_agent_with_none(tmp_path, server):
    server.model = lambda _: {"content": "4"}
    idle = ["call_repair", "drop_failed_turns"]
    root = make_project(
        tmp_path, server.url, environment={"tasks": "tasks.csv"}, candidates={"library": idle}
    )
    splits = ["evolve", "search", *["confirm"] * 5]
    rows = (f"Job {n},{n},{split}\n" for n, split in enumerate(splits))
    (root / "tasks.csv").write_text("input,expected,split\n" + "".join(rows))
    assert as_json("sweep", cwd=root)["episodes"] == 1
    report = as_json("report", cwd=root)["markdown"]
    assert report.count("Left out: it never acted") == len(idle)


@pytest.mark.slow
def test_a_module_plays_only_the_tasks_on_which_it_acts(tmp_path, server, monkeypatch):
    monkeypatch.setattr(host, "RACE_TASKS", 8)

    def model(request):
        asked = request["messages"][-1]["content"]
        return {"content": "?" if "hard" in asked and len(request["messages"]) == 1 else "4"}

    server.model = model
    again = """
        draft = self.inner.decide(step)
        if draft.text != "?" or not step.calls_left or not step.allows_prose:
            return draft
        return step.ask((Message("system", "Work it out."), *step.prompt))
    """
    candidates = {"library": False, "files": ["again.py"]}
    root = make_project(
        tmp_path, server.url, environment={"tasks": "tasks.csv"}, candidates=candidates
    )
    (root / "again.py").write_text(module(again, name="again", card='origin="files"'))
    kinds = {"evolve": ["hard", "easy"], "search": ["hard", *["easy"] * 3] * 2}
    kinds["confirm"] = ["hard"] * 6
    rows = [
        f"A {kind} job {split}{n},4,{split},{split}{n}\n"
        for split, each in kinds.items()
        for n, kind in enumerate(each)
    ]
    (root / "tasks.csv").write_text("input,expected,split,group\n" + "".join(rows))
    assert as_json("sweep", cwd=root)["added"] == ["again"]
    assert " in 10 episodes" in as_json("report", cwd=root)["markdown"], "8, and the 2 hard ones"
