import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from papergraft.errors import InputError
from papergraft.flows.report.decision import moved_metrics
from papergraft.flows.report.wording import describe
from papergraft.flows.stages.s7_promote.stage import Arm, Decision
from papergraft.flows.stats.gate import Verdict, compare_trials
from papergraft.flows.stats.power import detectable_gain
from papergraft.flows.stats.trials import Trial

REWARDS = st.integers(0, 8).map(lambda eighths: eighths / 8)
PAIRS = st.lists(st.tuples(REWARDS, REWARDS), min_size=2, max_size=9)


def gate(pairs, groups=None, alpha=0.05):
    groups = groups or [""] * len(pairs)
    sides = [
        [Trial(f"t{n}", groups[n], pair[side]) for n, pair in enumerate(pairs)] for side in (0, 1)
    ]
    return compare_trials(*sides, alpha)


@given(st.integers(0, 60), st.integers(0, 60), st.integers(1, 20))
def test_binary_rewards_give_the_exact_sign_test(wins, losses, ties):
    verdict = gate([(0, 1)] * wins + [(1, 0)] * losses + [(1, 1)] * ties)
    assert verdict.p_value == pytest.approx(stats.binom.sf(wins - 1, wins + losses, 0.5))
    assert (verdict.better, verdict.worse) == (wins, losses)


@given(PAIRS)
def test_graded_rewards_give_the_chance_that_a_dirichlet_mean_is_no_gain(pairs):
    changes = np.array([*(after - before for before, after in pairs), -1])
    weights = np.random.default_rng(0).dirichlet(np.ones(len(changes)), 40_000)
    assert gate(pairs).p_value == pytest.approx(np.mean(weights @ changes <= 0), abs=0.01)


@pytest.mark.parametrize("tasks", [5, 20, 150])
def test_small_gains_alone_need_enough_tasks_to_rule_out_a_disaster(tasks):
    verdict = gate([(0.98, 1)] * tasks)
    assert verdict.p_value == pytest.approx(1.02**-tasks)
    assert not verdict.promote
    assert gate([(0.98, 1)] * (tasks + verdict.more_tasks)).promote


@pytest.mark.slow
@pytest.mark.parametrize(("tasks", "one_in"), [(20, 20), (60, 50), (100, 10)])
def test_rare_losses_pass_at_most_at_the_stated_rate(tasks, one_in):
    rng = random.Random(0)
    worlds = (
        [(1 - 1 / one_in, float(rng.randrange(one_in) > 0)) for _ in range(tasks)]
        for _ in range(200)
    )
    assert sum(gate(pairs).promote for pairs in worlds) <= stats.binom.ppf(0.99, 200, 0.05)


def test_the_tasks_that_a_refusal_asks_for_would_usually_settle_it():
    verdict, rng = gate([(0, 1)] * 7 + [(1, 0)] * 3 + [(1, 1)] * 20), random.Random(0)
    kinds, count = [(0, 1), (1, 0), (1, 1)], verdict.tasks + verdict.more_tasks
    passes = [gate(rng.choices(kinds, (7, 3, 20), k=count)).promote for _ in range(150)]
    assert 0.7 < np.mean(passes) < 0.9
    assert gate([(1, 0), (0, 1)] * 9).more_tasks is None


@pytest.mark.slow
@given(PAIRS, st.sampled_from([0.05, 0.125, 0.25]))
def test_the_interval_agrees_with_the_test_and_mirrors(pairs, alpha):
    verdict, mirrored = gate(pairs, alpha=alpha), gate([p[::-1] for p in pairs], alpha=alpha)
    assert verdict.promote == (verdict.low > 0)
    assert verdict.low <= verdict.gain <= verdict.high
    assert (mirrored.low, mirrored.high) == pytest.approx((-verdict.high, -verdict.low))


def test_a_group_counts_once_and_both_means_are_named():
    pairs = [(0, 1)] * 30 + [(1, 0)]
    verdict = gate(pairs, groups=["a"] * 15 + ["b"] * 15 + ["c"])
    assert (verdict.gain, verdict.task_gain, verdict.p_value) == (1 / 3, 29 / 31, 0.5)
    assert "over groups went from 0.333 to 0.667" in describe(verdict)
    assert "over tasks went from 0.032 to 0.968" in describe(verdict)
    assert gate(pairs).promote and "over groups" not in describe(gate(pairs))


def test_a_stored_verdict_is_still_told_as_a_mean_over_tasks():
    stored = gate([(0, 1)] * 6, groups=list("aabbcc")).model_dump(
        exclude={"mean_over", "task_gain", "task_base", "task_new"}
    )
    assert describe(Verdict(**stored)).startswith("The mean reward over tasks went from 0.000")


@pytest.mark.parametrize("copies", [2, 12, 90])
def test_copies_of_an_unchanged_task_do_not_blind_the_gate(copies):
    groups = [""] * (98 - copies) + ["copies"] * copies
    verdict = gate([(0, 1)] * 6 + [(1, 1)] * 92, groups)
    assert (verdict.promote, verdict.p_value) == (True, 1 / 64)


def test_ten_groups_better_and_none_worse_are_confirmed_beside_a_large_group():
    sizes = [1] * 6 + [2, 2, 3, 3] + [12] + [2] * 11 + [3]
    groups = [f"g{n}" for n, size in enumerate(sizes) for _ in range(size)]
    solved = {groups.index(f"g{n}") for n in range(10)}
    verdict = gate([(0, int(n in solved)) for n in range(53)], groups)
    assert (verdict.tasks, verdict.groups, verdict.promote) == (53, 23, True)
    assert verdict.p_value == pytest.approx(0.004, abs=0.0002) and verdict.low > 0


@pytest.mark.parametrize(("lost", "promoted"), [(12, True), (13, False)])
def test_a_finalist_whose_mean_over_tasks_fell_is_refused(lost, promoted):
    verdict = gate([(0, 1)] * 12 + [(1, 0)] * lost, [""] * 12 + ["large"] * lost)
    assert (verdict.claim, verdict.promote, verdict.more_tasks) == ("better", promoted, None)
    assert promoted or "mean over tasks fell by 4 points" in verdict.vetoes[0]


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 0.14])
def test_the_planned_gain_usually_passes_on_unequal_groups(noise):
    sizes, rng = [1] * 40 + [3] * 8 + [40], random.Random(0)
    gain = detectable_gain(sizes, 1, 0.05, noise)
    groups = [f"g{n}" for n, size in enumerate(sizes) for _ in range(size)]

    def world():
        if not noise:  # A group is mended outright, or not at all.
            mended = {group: rng.random() < gain for group in dict.fromkeys(groups)}
            return [(0, mended[group]) for group in groups]
        # These chances give the two sides about that much noise between them.
        return [(rng.random() < 0.08, rng.random() < 0.08 + gain) for _ in groups]

    assert 0.7 < np.mean([gate(world(), groups).promote for _ in range(150)]) < 0.95


def test_more_trials_of_a_task_are_not_more_evidence():
    verdict = compare_trials([Trial("t", "", 0)] * 50, [Trial("t", "", 1)] * 50, 0.05)
    assert (verdict.p_value, verdict.low, verdict.high) == (0.5, -0.9, 1)


def test_unscored_trials_count_against_the_new_harness():
    verdict = gate([(None, 1), (1, None), (None, None), (0, 1)])
    assert (verdict.gain, verdict.unscored) == (-0.25, 4)


def test_a_large_sample_agrees_with_the_t_test_and_ignores_row_order():
    rng = random.Random(0)
    pairs = [(rng.random(), rng.random() ** 0.95) for _ in range(3000)]
    verdict, normal = gate(pairs), stats.ttest_rel(*np.array(pairs).T[::-1], alternative="greater")
    assert verdict.p_value == pytest.approx(normal.pvalue, abs=0.01)
    assert verdict.low == pytest.approx(normal.confidence_interval(0.95).low, abs=0.005)
    assert gate(pairs[::-1]) == verdict


@pytest.mark.slow
def test_noise_that_groups_share_passes_at_most_at_the_stated_rate():
    rng = random.Random(0)
    groups = [f"g{n // 4}" for n in range(48)]

    def world():
        luck = {group: (rng.random(), rng.random()) for group in groups}
        return [tuple(float(rng.random() < p) for p in luck[group]) for group in groups]

    worlds = [world() for _ in range(600)]
    assert sum(gate(pairs, groups).promote for pairs in worlds) <= stats.binom.ppf(0.99, 600, 0.05)


def test_mismatched_tasks_and_groups_are_named():
    with pytest.raises(InputError, match=r"only in the base \(a\); 1 only in the new \(b\)"):
        compare_trials([Trial("a", "", 1)], [Trial("b", "", 1)], 0.05)
    with pytest.raises(InputError, match="Task a is in groups x and y"):
        compare_trials([Trial("a", "x", 1)], [Trial("a", "y", 1)], 0.05)


@pytest.mark.parametrize(
    ("name", "old", "new", "judged"),
    [
        ("tool_errors", 0.8, 0.2, [None]),
        ("tool_errors", 0.2, 0.8, [None]),
        ("tool_errors", 0.2, 0.2, []),
        ("delay", 0.2, 0.8, [True]),
        ("accuracy", 0.8, 0.2, [True]),
        ("accuracy", 0.2, 0.8, [False]),
        ("harm_rate", 0.8, 0.2, [False]),
        ("pair", 0.8, 0.2, [True]),
    ],
)
def test_a_metric_is_called_worse_only_if_its_direction_is_known(name, old, new, judged):
    before, after = (Arm(crashed=0, usage={}, metrics={name: value}) for value in (old, new))
    decision = Decision(
        champion=before, finalist=after, lower_is_better=["delay"], higher_is_better=["accuracy"]
    )
    assert [is_worse for _, is_worse in moved_metrics(decision)] == judged
