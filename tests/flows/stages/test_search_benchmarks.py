"""The search's benchmarks drive the product's own code, so a change to it can break them."""

import sys
from pathlib import Path
from statistics import fmean

import pytest

sys.path.append(str(Path(__file__).parents[3] / "benchmarks"))

import replay
import search

CROSSED = ["x=1 + y=1", "x=1 + y=2", "x=2 + y=1", "x=2 + y=2"]


@pytest.mark.parametrize(("rule", "episodes"), [("default", 90), ("halving", 90), ("published", 0)])
@pytest.mark.parametrize("names", [list("abcd"), CROSSED])
def test_every_rule_finds_a_tables_clear_winner(tmp_path, names, rule, episodes):
    rows = [f"{name},t{n},0,{int(n % 10 == 0)}" for name in names[:3] for n in range(40)]
    rows += [f"{names[3]},t{n},0,1" for n in range(40)]
    table = tmp_path / "table.csv"
    table.write_text("\n".join(["config,task,trial,reward", *rows]))
    played = [replay.play(table, 0, rule, episodes, number) for number in range(6)]
    # A draw whose champion is the winner has nothing to gain.
    assert fmean(gain for gain, *_ in played) > 50
    assert all(gain >= 0 and spent <= (episodes or 200) for gain, spent, *_ in played)


def test_a_simulated_sweep_promotes_a_true_gain_with_a_fifth_of_the_published_episodes():
    episodes, promoted, gain, _, _ = search.sweep(search.Cell("default", "tangled", 150), 0)
    assert promoted and gain > 0
    assert episodes <= search.sweep(search.Cell("published", "tangled", 150), 0)[0] / 5
