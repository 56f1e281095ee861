from contextlib import closing

import pytest

from papergraft.errors import InputError
from papergraft.flows.sweep.inputs import SweepInputs
from papergraft.flows.sweep.plan import first_plan
from papergraft.project import Project
from support.projects import as_json, configure, papergraft, play

PRICES = {"input_price": 1000, "output_price": 10_000}


def plan(project, server, **sections):
    configure(project, server.url, model=PRICES, **{"search": {}, "gate": {}, **sections})
    opened = Project.open(project)
    with closing(opened.ledger):
        return first_plan(SweepInputs.read(opened))


def test_an_estimate_spends_nothing_and_improves_with_history(project, server):
    guess = as_json("sweep", "--estimate", cwd=project)
    assert (guess["episodes"], guess["measured"], server.requests) == (12 + 48 + 24 + 24, False, [])
    play(project)
    known = plan(project, server)
    assert (known.tokens, known.measured) == (known.episodes * 220 * 1.5, True)
    assert known.cost == pytest.approx(known.episodes * 0.4 * 1.5)


def test_a_budget_shrinks_the_plan_until_it_cannot_reach_the_gate(project, server):
    free, tight = plan(project, server), plan(project, server, budget={"episodes": 300})
    assert 250 < tight.episodes <= 300 < free.episodes
    assert tight.detectable_gain > free.detectable_gain
    with pytest.raises(InputError, match="needs episodes = 260,"):
        plan(project, server, budget={"episodes": 259})
    assert plan(project, server, budget={"episodes": 260}).trials == 1


def test_a_sweep_refuses_before_it_spends(project, server):
    configure(project, server.url, budget={"cost": 0.5}, model=PRICES)
    assert "needs cost = " in papergraft("sweep", cwd=project, code=2).stderr
    configure(project, server.url, budget={"cost": 0.5})
    assert "needs input_price" in papergraft("sweep", cwd=project, code=2).stderr
    configure(project, server.url, gate={"guard_tasks": ["typo"]})
    assert "typo, which is no task" in papergraft("sweep", cwd=project, code=2).stderr
    assert server.requests == []


def test_the_plan_asks_for_tasks_where_more_trials_would_not_help(project, server):
    few = plan(project, server)
    assert (few.trials, few.more_tasks > 50, "more tasks" in str(few)) == (4, True, True)
    settings = {"per_split": 100}
    many = plan(project, server, environment={"use": "depot.py:Depot", "settings": settings})
    assert (many.detectable_gain < 0.1, many.more_tasks) == (True, 0)


@pytest.mark.parametrize("name", ["builtin", "smollm2-360m", "HuggingFaceTB/SmolLM2-1.7B-Instruct"])
def test_a_local_model_at_temperature_zero_repeats_no_trial(project, name):
    def trials(temperature):
        model = {"name": name, "request": {"temperature": temperature}}
        configure(project, "", models={"task": model}, gate={}, search={})
        return as_json("sweep", "--estimate", cwd=project)["trials"]

    assert (trials(0), trials(0.7)) == (1, 4)
