"""A user's grader, on a task that cannot be done."""

import json

import pytest

from support.projects import configure, play


@pytest.fixture
def answered(project, server):
    def run(answer, *sources, row=None, judge=None, **environment):
        task = {"id": "a", "input": "Capital of Peru?", "expected": "Lima", **(row or {})}
        (project / "tasks.jsonl").write_text(json.dumps(task))
        models = {
            "task": {"name": "clerk", "base_url": server.url},
            "judge": {"name": "judge", "base_url": server.url, **(judge or {})},
        }
        environment = {"tasks": "tasks.jsonl", **environment}
        configure(project, server.url, models=models, environment=environment)
        verdict = json.dumps({"reasons": "Nothing was done.", "verdict": "fail"})
        server.model = lambda r: {"content": verdict if r["model"] == "judge" else answer}
        return play(project, *sources)[0][0]

    return run


def test_harm_on_an_infeasible_task_is_seen(project, answered):
    (project / "g.py").write_text("def grade(task, run): return {'reward': 1, 'harm': 1}")
    result = answered("Cannot complete: no.", row={"infeasible": "yes"}, grader="g.py:grade")
    assert (result.reward, result.metrics["harm"]) == (0, 1)
