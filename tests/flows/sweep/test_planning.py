import json
from contextlib import closing

import pytest

from papergraft.errors import InputError
from papergraft.flows.orchestration.startup import batch_runner
from papergraft.flows.sweep import plan as planning
from papergraft.flows.sweep.inputs import SweepInputs
from papergraft.flows.sweep.plan import first_plan
from papergraft.project import Project
from support.projects import as_json, configure, make_project, papergraft, play
from support.server import completion

PRICES = {"input_price": 1000, "output_price": 10_000}


def plan(project, server, **sections):
    configure(project, server.url, model=PRICES, **{"search": {}, "gate": {}, **sections})
    opened = Project.open(project)
    with closing(opened.ledger), batch_runner(opened) as runner:
        return first_plan(SweepInputs.read(opened), runner)


def test_an_estimate_comes_from_a_few_episodes_that_are_paid_for_once(project, server):
    first = as_json("sweep", "--estimate", cwd=project)
    assert (first["episodes"], len(server.requests)) == (12 + 48 + 24 + 24 + 36, 12 * 2)
    known = plan(project, server)
    assert len(server.requests) == 12 * 2
    assert (known.tokens, known.measured) == (known.episodes * 220 * 1.5, True)
    assert known.cost == pytest.approx(known.episodes * 0.4 * 1.5)


def test_a_budget_shrinks_the_plan_until_it_cannot_reach_the_gate(project, server):
    free, tight = plan(project, server), plan(project, server, budget={"episodes": 400})
    assert 300 < tight.episodes <= 400 < free.episodes
    assert tight.detectable_gain > free.detectable_gain
    with pytest.raises(InputError, match="needs episodes = 296,"):
        plan(project, server, budget={"episodes": 295})
    assert plan(project, server, budget={"episodes": 296}).trials == 1


def test_a_sweep_refuses_before_it_spends(project, server):
    configure(project, server.url, budget={"cost": 0.5}, model=PRICES)
    assert "Paused at the cap" in papergraft("sweep", cwd=project, code=1).stderr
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


def test_the_promised_gain_follows_the_noise_that_was_measured(project, server):
    environment = {"use": "depot.py:Depot", "settings": {"per_split": 22}}
    unknown = plan(project, server, environment=environment)
    play(project, tasks=12), play(project, tasks=12, trial=1)
    known = plan(project, server, environment=environment)
    # Four tasks of 22, fixed for certain, are too few for the gate.
    assert (unknown.noise, known.noise) == (None, 0)
    assert min(unknown.detectable_gain, known.detectable_gain) > 4 / 22


@pytest.mark.slow
def test_the_first_plan_for_one_step_tasks_is_within_a_factor_of_three(tmp_path, server):
    def billed_by_length(number):
        read = len(json.dumps(server.requests[number - 1])) // 4
        return 200, {}, completion({"content": "yes"}, read)

    server.fault = billed_by_length
    stories = [" ".join(f"word{n}-{word}" for word in range(100)) for n in range(60)]
    rows = [{"input": story, "expected": ["yes", "no"][n % 2]} for n, story in enumerate(stories)]
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = {"candidates": {}, "search": {}, "gate": {}}
    root = make_project(tmp_path, server.url, environment={"tasks": "tasks.jsonl"}, **settings)
    guess, used = as_json("sweep", "--estimate", cwd=root), as_json("evaluate", cwd=root)
    spent = used["usage"]["input_tokens"] + used["usage"]["output_tokens"]
    assert 1 / 3 < (guess["tokens"] / guess["episodes"]) / (spent / used["episodes"]) < 3


@pytest.mark.slow
def test_a_search_that_is_too_small_says_so_with_the_size_that_would_do(project, server):
    configure(project, server.url, candidates={"library": ["drop_failed_turns", "query_budget"]})
    server.model = lambda _: {"content": "No."}
    said = papergraft("sweep", cwd=project).stdout
    assert "too small to tell" in said and "episodes to about 300" in said


@pytest.mark.parametrize("name", ["builtin", "smollm2-360m", "HuggingFaceTB/SmolLM2-1.7B-Instruct"])
def test_a_local_model_at_temperature_zero_repeats_no_trial(project, name):
    def trials(temperature):
        model = {"name": name, "request": {"temperature": temperature}}
        configure(project, "", models={"task": model}, gate={}, search={})
        return planning.plan(SweepInputs.read(Project.open(project)), []).trials

    assert (trials(0), trials(0.7)) == (1, 4)
