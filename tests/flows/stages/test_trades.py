"""Whole sweeps in which a candidate wins at the cost of another metric."""

from pathlib import Path

import pytest

from support.trades import BLIND, always, swept

pytestmark = pytest.mark.slow


@pytest.mark.long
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
