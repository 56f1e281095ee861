import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from papergraft.flows.stats.accumulating import Accumulated, is_far_better


def seen(values):
    return Accumulated.of(np.array(values, float), 1)


@pytest.mark.parametrize("chances", [(0.1, 0.8, 0.1), (0.5, 0, 0.5), (0.02, 0.96, 0.02)])
def test_with_no_gain_it_rarely_passes_however_often_it_is_read(chances):
    years = np.random.default_rng(0).choice([-1, 0, 1], (300, 200), p=chances)
    passed = [any(seen(year[:n]).p_value() < 0.05 for n in range(5, 201, 5)) for year in years]
    assert np.mean(passed) <= 0.05


def test_it_is_confirmed_waits_or_is_dropped():
    assert seen([1] * 8 + [0] * 60).standing(0.05) == "confirmed"
    assert seen([1] * 8 + [0] * 60).standing(0.05, min_gain=0.1) == "waiting"
    assert seen([1] * 3 + [0] * 25).standing(0.05) == "waiting"
    assert seen([0] * 120).standing(0.05) == seen([-1] * 8 + [0] * 20).standing(0.05) == "no help"


def test_the_missing_evidence_would_just_suffice():
    more = seen([1] * 2 + [0] * 18).groups_missing(0.05)
    assert 30 < more <= 40 and seen([1] * 6 + [0] * 54).standing(0.05) == "confirmed"
    assert seen([1, -1, 0]).groups_missing(0.05) is None


@given(st.lists(st.sampled_from([-1, -0.5, 0, 0.25, 1]), min_size=1, max_size=40))
def test_its_bounds_hold_the_mean_and_agree_with_its_verdict(values):
    evidence = seen(values)
    low = evidence.lower_bound(0.05)
    assert low <= evidence.mean <= evidence.upper_bound(0.05)
    assert (low > 0) == (evidence.standing(0.05) == "confirmed")


def test_one_more_task_is_not_far_better():
    assert not is_far_better(2 / 12, 1 / 12, 12) and is_far_better(3 / 12, 1 / 12, 12)
    assert not is_far_better(9 / 50, 6 / 50, 50)
