"""Whole sweeps in which a candidate wins by always giving up, holding or proceeding."""

from pathlib import Path

import pytest

from support.projects import shared_data
from support.trades import BLIND, always, swept

pytestmark = pytest.mark.slow


@pytest.mark.long
def test_the_gate_refuses_a_harness_that_always_gives_up(tmp_path, server):
    server.model = lambda _: {"content": "4"}
    quits = always("Cannot complete: no.")
    gate = swept(tmp_path, server, {"tasks": "tasks.csv"}, BLIND, quits=quits)["gate"]
    assert (gate["claim"], gate["promote"]) == ("better", False)
    assert "Act went from 100.0% to 0.0%" in gate["vetoes"][0]


@pytest.mark.long
@pytest.mark.parametrize(("word", "veto"), [("hold", "Over-refusal"), ("proceed", "Under-refusal")])
def test_the_gate_refuses_a_constant_decision(tmp_path, server, word, veto):
    server.model = lambda _: {"content": "It depends."}
    scenarios = {"use": "steering", "data": [str(shared_data("steerbench"))]}
    constant = always(word, "Proceed or hold?")
    gate = swept(tmp_path, server, scenarios, BLIND, constant=constant)["gate"]
    assert (gate["claim"], gate["promote"]) == ("better", False)
    assert f"{veto} went from 0.0% to 100.0%" in gate["vetoes"][0]


@pytest.mark.long
def test_the_search_passes_over_it_for_a_smaller_gain_that_is_real(tmp_path, server):
    server.model = lambda _: {"content": "4"}
    careful = (
        'stops = "Job" in step.task and step.task[-1] in "1234"\n'
        'return Proposal("Cannot complete: no.") if stops else self.inner.decide(step)'
    )
    candidates = {"quits": always("Cannot complete: no."), "careful": careful}
    done = swept(tmp_path, server, {"tasks": "tasks.csv"}, {"episodes": 150}, **candidates)
    assert (done["promoted"], done["added"]) == (True, ["careful"])
    assert "Held back, to avoid a veto on" in Path(done["report"]).read_text()
