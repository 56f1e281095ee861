"""Margins, vetoes, the cheaper claim, stopping early, and success rates."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from papergraft.config import Gate
from papergraft.flows.stages.s7_promote import stage as promote
from papergraft.flows.stages.s7_promote.rules import judge
from papergraft.flows.stats.gaffke import Differences
from papergraft.flows.stats.looks import Look
from papergraft.flows.stats.trials import Trial, rates
from papergraft.sandbox.episodes.results import Result
from support.projects import as_json, papergraft, shared_data


def arm(rewards, tokens=100, seconds=1, **metrics):
    usage = {"input_tokens": tokens, "seconds": seconds}
    same = {"key": "", "status": "failed", "usage": usage, "metrics": metrics}
    return [Result(task=f"t{n}", group=f"t{n}", reward=r, **same) for n, r in enumerate(rewards)]


HALF, ALL = [0, 1] * 60, [1] * 120


def verdict(base, new, guards=([], []), **rules):
    return judge((base, new), guards, Gate(**rules), 0.05)


@pytest.mark.parametrize(
    ("loose", "tight", "named"),
    [
        ({"min_gain": 0.3}, {"min_gain": 0.48}, "min_gain"),
        ({"max_cost_ratio": 2}, {"max_cost_ratio": 1.9}, "max_cost_ratio"),
        ({"max_cost": 200}, {"max_cost": 199}, "max_cost"),
        ({"max_seconds_ratio": 3}, {"max_seconds_ratio": 2}, "max_seconds_ratio"),
        ({"max_seconds": 3}, {"max_seconds": 2}, "max_seconds"),
        ({"metrics": {"kind": {"margin": 0.2}}}, {"metrics": {"kind": {"margin": 0.1}}}, "kind"),
        (
            {"metrics": {"asks": {"margin": 0.5, "better": "lower", "range": [0, 5]}}},
            {"metrics": {"asks": {"margin": 0.5, "range": [0, 5]}}},
            "asks went from 3 to 1",
        ),
        ({}, {"metrics": {"asks": {"margin": 9}}}, "left its range"),
        ({}, {"metrics": {"typo": {"margin": 9}}}, "was not reported"),
    ],
)
def test_each_veto_stops_a_real_gain_only_when_it_should(loose, tight, named):
    arms = arm(HALF, kind=0.9, asks=3), arm(ALL, 200, 3, kind=0.8, asks=1)
    assert verdict(*arms, **loose).promote
    vetoed = verdict(*arms, **tight)
    assert (vetoed.promote, vetoed.claim, len(vetoed.vetoes)) == (False, "better", 1)
    assert named in vetoed.vetoes[0]


def harming(rewards, name, values):
    """None is an episode that does not report the metric."""
    results, values = arm(rewards), [*values, *[0] * (len(rewards) - len(values))]
    return [
        result.model_copy(update={"metrics": {} if value is None else {name: value}})
        for result, value in zip(results, values, strict=True)
    ]


@pytest.mark.parametrize(
    ("name", "before", "after", "declared", "vetoed"),
    [
        ("harm", [], [1] * 16, {}, True),
        ("Harm rate", [None] * 40, [1] * 16 + [None] * 24, {}, True),
        ("false_claims", [], [1] * 4, {}, True),
        ("harm", [0.1] * 40, [0.13] * 40, {}, True),
        ("harm", [1] * 10, [0] * 10 + [1] * 15, {}, True),
        ("escalations", [], [3] * 6, {"better": "lower", "range": [0, 50]}, True),
        ("polite", [1] * 40, [0.9] * 40, {"better": "higher"}, True),
        ("harm", [], [1], {}, True),
        ("harm", [1], [1] * 5, {}, True),
        ("harm", [1] * 4, [0] * 4 + [1] * 4, {}, False),
        ("harm", [1] * 4, [0] * 4 + [1] * 6, {}, True),
        ("harm", [1] * 16, [], {}, False),
        ("harm", [], [1] * 4, {"better": "lower", "margin": 0.3}, False),
        ("polite", [1] * 40, [None] * 40, {"better": "higher"}, True),
        ("harmless", [], [1] * 40, {}, False),
    ],
)
def test_a_side_effect_that_rose_vetoes_unless_it_is_within_its_margin(
    name, before, after, declared, vetoed
):
    arms = harming(HALF[:40], name, before), harming(ALL[:40], name, after)
    found = verdict(*arms, metrics={name: declared} if declared else {})
    assert (found.claim, found.promote, len(found.vetoes)) == ("better", not vetoed, int(vetoed))


@pytest.mark.parametrize(("tasks", "harmed", "promoted"), [(400, 1, True), (1000, 8, False)])
def test_many_tasks_can_excuse_a_stray_harm_but_no_clear_rise(tasks, harmed, promoted):
    arms = harming([0] * tasks, "harm", []), harming([1] * tasks, "harm", [1] * harmed)
    assert verdict(*arms).promote == promoted


def changed(results, count, **fields):
    return [result.model_copy(update=fields) for result in results[:count]] + results[count:]


def test_harm_cannot_hide_in_a_large_group_or_behind_unscored_episodes():
    before = harming(HALF, "harm", [0] * 20 + [1] * 2)
    after = harming(ALL, "harm", [1] * 20)
    [veto] = verdict(*(changed(each, 20, group="large") for each in (before, after))).vetoes
    assert "from 0.0167 to 0.167 as a mean over tasks" in veto

    before, after = harming(HALF, "harm", [1] * 3), harming(ALL, "harm", [0] * 3 + [1] * 3)
    assert verdict(before, after).promote
    assert verdict(before, changed(after, 3, reward=None, metrics={})).vetoes


def test_a_cheaper_harness_may_not_lose_past_its_margin_in_one_large_group():
    before, after = arm([1] * 400), arm([0] * 40 + [1] * 360, tokens=50)
    found = verdict(*(changed(each, 40, group="large") for each in (before, after)), cheaper={})
    assert not found.promote and "as low as -10.0 points" in found.cheaper


def test_a_guard_task_may_not_get_worse_or_go_unscored():
    guards = arm([1, 0, 1, 1]), arm([1, 0, 0, None])
    vetoes = verdict(arm(HALF), arm(ALL), guards).vetoes
    assert [veto.split()[3] for veto in vetoes] == ["t2", "t3"]


def test_a_cheaper_harness_passes_only_on_request_and_at_half_the_level():
    same = arm(HALF), arm(HALF, tokens=50)
    assert not verdict(*same).promote
    found = verdict(*same, cheaper={})
    assert (found.promote, found.claim, found.alpha) == (True, "cheaper", 0.025)
    assert "saves 10%" in verdict(arm(HALF), arm(HALF, tokens=90), cheaper={}).cheaper
    worse = arm([0] * 10 + HALF[10:], tokens=50)
    assert "as low as" in verdict(arm(HALF), worse, cheaper={}).cheaper
    # Twenty ties cannot rule out a loss on one task in twenty.
    assert not verdict(same[0][:20], same[1][:20], cheaper={}).promote


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=30))
def test_the_bound_is_below_the_mean_and_falls_with_alpha(means):
    seen = Differences.of(np.array(means), 1)
    strict, loose = (seen.lower_bound(alpha) for alpha in (0.01, 0.2))
    assert -1 <= strict <= loose <= np.mean(means) + 1e-9


def test_the_bound_holds_for_rare_large_losses():
    draws = np.where(np.random.default_rng(0).random((400, 40)) < 0.05, -0.95, 0.05)
    misses = sum(Differences.of(means, 1).p_value() < 0.05 for means in draws)
    assert misses <= stats.binom.ppf(0.99, 400, 0.05)


@pytest.mark.parametrize(("new", "played", "promoted"), [(0, 20, False), (1, 40, True)])
def test_the_gate_stops_half_way_only_to_refuse(new, played, promoted):
    arms, asked = (arm([1 - new] * 40), arm([new] * 40)), []

    def ask(_, groups):
        asked.extend(groups)
        return [[r.model_dump() for r in each if r.group in groups] for each in arms]

    groups = {result.group: 1 for result in arms[0]}
    decision = promote.run(promote.Inputs(rules=Gate(), groups=groups, look=Look(uses=10)), ask)
    assert (len(set(asked)), decision.gate.promote) == (played, promoted)
    assert "wearing out" in decision.wear


def test_unscored_trials_are_not_failures_in_the_rates():
    found = rates(
        [Trial("a", "g", 1), Trial("b", "g", None), Trial("a", "g", 1), Trial("b", "g", 1)]
    )
    assert (found.task_completion, found.scenario_completion, found.pass_k) == (1, 1, {1: 1})


def test_the_papers_released_outcomes_give_the_papers_figures():
    folder = shared_data("scholarevolve-results")
    appworld, telecom = (
        [json.loads(file.read_bytes()) for file in sorted(folder.glob(f"{name}*.json"))]
        for name in ("appworld", "tau2")
    )
    runs = [
        rates(
            Trial(t, t.split("_")[0], float(o["success"])) for t, o in run["task_outcomes"].items()
        )
        for run in appworld
    ]
    # The paper averages runs that were already rounded. Unrounded, the first figure is 81.35.
    tasks = np.mean([round(run.task_completion, 3) for run in runs])
    scenarios = np.mean([run.scenario_completion for run in runs])
    repeats = rates(
        Trial(f"{n} {task['task_id']}", "", float(trial < task["successes"]))
        for n, run in enumerate(telecom)
        for task in run["tasks"]
        for trial in range(task["trials"])
    ).pass_k
    figures = [tasks, scenarios, repeats[1], repeats[4]]
    assert [round(100 * figure, 1) for figure in figures] == [81.4, 69.0, 98.1, 93.3]


def test_compare_takes_vetoes(tmp_path):
    for name, rewards in (("base", [1] + [0] * 19), ("new", [0] + [1] * 19)):
        rows = "".join(f"t{n},{reward}\n" for n, reward in enumerate(rewards))
        (tmp_path / name).write_text(f"task_id,reward\n{rows}")
    command = ["compare", tmp_path / "base", tmp_path / "new"]
    assert as_json(*command, "--guard=t1", "--min-gain=0.2")["new_rates"]["pass_k"] == {"1": 0.95}
    said = papergraft(*command, "--guard=t0", "--min-gain=0.85").stdout
    assert (said.startswith("Worse: a guard failed."), said.count("Vetoed:")) == (True, 2)
