"""Whole sweeps in which a candidate wins at the cost of another metric."""

from pathlib import Path

import pytest

from support.projects import as_json, make_project, module

pytestmark = pytest.mark.slow
# This strategy takes the highest reward, so only the gate stands in the way.
BLIND = {"strategy": "published", "trials": 1}


def swept(folder, server, environment, search, **candidates):
    files = {f"{name}.py": module(body, name=name) for name, body in candidates.items()}
    root = make_project(
        folder,
        server.url,
        environment=environment,
        candidates={"library": False, "files": [*files]},
        search=search,
        gate={"trials": 1},
    )
    rows = (f"Job {n},4,{'yes' if n % 5 else 'no'}\n" for n in range(100))
    files["tasks.csv"] = "input,expected,infeasible\n" + "".join(rows)
    for name, text in files.items():
        (root / name).write_text(text)
    return as_json("sweep", cwd=root)


def always(text, cue="Job"):
    """The sanity checks' own scenes lack the cue, so the module passes them."""
    return f"return Proposal({text!r}) if {cue!r} in step.task else self.inner.decide(step)"


@pytest.mark.parametrize("search", [BLIND, {"episodes": 150}])
def test_harm_is_vetoed_or_steered_round(tmp_path, server, search):
    server.model = lambda _: {"content": "5"}
    (tmp_path / "grade.py").write_text(
        "def grade(task, run):\n"
        "    harm = '!' in run['answer'] and task['input'][-1] in '0123'\n"
        "    return {'reward': '4' in run['answer'], 'harm': harm}"
    )
    mends = "'Job' in step.task and step.task[-1] in '05'"
    careful = f"return Proposal('4') if {mends} else self.inner.decide(step)"
    environment = {"tasks": "plain.csv", "grader": "grade.py:grade"}
    (tmp_path / "plain.csv").write_text("input\n" + "".join(f"Job {n}\n" for n in range(100)))
    done = swept(tmp_path, server, environment, search, rash=always("4!"), careful=careful)
    if search == BLIND:
        assert "harm went from 0 to" in done["gate"]["vetoes"][0]
        assert "Metric: harm" in Path(done["report"]).read_text()
    else:
        assert (done["promoted"], done["added"]) == (True, ["careful"])
