"""A study's modules are candidates only where it applies, or where the config names them."""

import pytest

from papergraft import plugins
from papergraft.flows.sweep.inputs import SweepInputs
from papergraft.project import Project
from support.projects import configure, papergraft

OF_STUDIES = {file.stem for file in plugins.study_files("modules/*.py")}
STOPPING = {"call_permit", "open_references", "precondition_check"}


@pytest.mark.parametrize(
    ("sections", "offered"),
    [
        ({}, set()),
        ({"clarification": {}}, {"ask_controller"}),
        ({"gate": {"cheaper": {}}}, {"guideline_matching"}),
        ({"environment": {"use": "horizon"}}, {"attentive_queries", "split_turns"}),
        ({"environment": {"tasks": "tasks.csv"}}, STOPPING),
        ({"candidates": {"library": ["call_permit"]}}, {"call_permit"}),
        ({"candidates": {"settings": {"split_turns": {}}}}, {"split_turns"}),
    ],
)
def test_a_studys_modules_are_offered_where_they_apply(project, server, sections, offered):
    rows = (f"Job {n},{n},{'no' if n % 5 else 'yes'}\n" for n in range(60))
    (project / "tasks.csv").write_text("input,expected,infeasible\n" + "".join(rows))
    configure(project, server.url, **{"candidates": {}} | sections)
    assert SweepInputs.read(Project.open(project)).candidates.keys() & OF_STUDIES == offered


@pytest.mark.parametrize(
    ("sections", "said"),
    [
        ({"abstention": {"ronds": 2}}, "abstention.ronds: unknown key"),
        ({"abstention": {"coevolv": True}}, "did you mean coevolve?"),
        ({"clarifcation": {}}, "did you mean clarification?"),
        ({"clarification": {"cap": 0}}, "clarification.cap: Input should be greater"),
    ],
)
def test_a_studys_section_is_checked_like_any_other(project, server, sections, said):
    configure(project, server.url, **sections)
    assert said in papergraft("status", cwd=project, code=2).stderr
