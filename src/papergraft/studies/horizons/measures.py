"""The measures of arXiv 2509.09677: the horizon, single-turn capacity and self-conditioning."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from scipy.stats import binom, binomtest

from papergraft.config import Record
from papergraft.flows.report.charts import ACCENT, BAD, Picture, show_shares
from papergraft.flows.stats.gate import compare_trials
from papergraft.flows.stats.trials import Trial
from papergraft.sandbox.environments import Task
from papergraft.studies.horizons.environment import MAX_KEYS
from papergraft.studies.measuring import Play

TAIL = 0.025
CAPABLE = 0.8
RATES = (0, 0.25, 0.5, 0.75, 1)


class Share(Record):
    """A proportion, with its exact 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, outcomes: Sequence[bool]) -> "Share":
        low, high = binomtest(sum(outcomes), len(outcomes)).proportion_ci(1 - 2 * TAIL)
        return cls(value=fmean(outcomes), low=low, high=high)


class Curves(Record):
    """Accuracy by length, which is turns times keys. None means beyond the longest run."""

    horizon: float | None
    low: float
    high: float | None
    longest: int
    turn_accuracy: list[Share]
    task_accuracy: list[Share]


class Conditioning(Record):
    turn: int
    accuracy: dict[float, Share]  # By the share of earlier answers that are wrong.
    drop: float  # From a clean history to the spoiled ones.
    p_value: float
    conditioned: bool


def curves(sequences: Sequence[Sequence[bool]], turns: int, keys: int = 1) -> Curves:
    """The curves of these sequences. One that ended early counts as wrong from there on."""
    lasted = sorted([*right, False].index(False) for right in sequences)
    alive = [fmean(each >= turn for each in lasted) for turn in range(turns + 1)]
    horizon = None
    if (turn := next((n for n, share in enumerate(alive) if share < 0.5), None)) is not None:
        horizon = keys * (turn - (0.5 - alive[turn]) / (alive[turn - 1] - alive[turn]))
    # The horizon is a median, so two order statistics bound it whatever the errors' pattern.
    rank = int(binom.ppf(TAIL, len(lasted), 0.5))
    low, high = (lasted[rank - 1], lasted[-rank] + 1) if rank else (0, turns + 1)
    return Curves(
        horizon=horizon,
        low=keys * low,
        high=keys * high if high <= turns else None,
        longest=keys * turns,
        turn_accuracy=[Share.of([any(s[n : n + 1]) for s in sequences]) for n in range(turns)],
        task_accuracy=[Share.of([each > n for each in lasted]) for n in range(turns)],
    )


def capacity(play: Play, tasks: Sequence[Task]) -> int:
    """The most keys in one turn that are 80% right, by doubling and then bisection."""

    def able(keys: int) -> bool:
        single = [replace(task, data={**task.data, "keys": keys, "turns": 1}) for task in tasks]
        return fmean(r.reward == 1 for r in play(f"{keys} keys in a turn", single, 1)) >= CAPABLE

    good, bad = 0, 1
    while bad <= MAX_KEYS and able(bad):
        good, bad = bad, 2 * bad
    while good < MAX_KEYS and bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if able(middle) else (good, middle)
    return good


def self_conditioning(play: Play, tasks: Sequence[Task]) -> Conditioning:
    """Compare each sequence after a clean history and after spoiled ones of the same length."""
    trials = {}
    for rate in RATES:
        spoiled = [replace(task, data={**task.data, "injected": rate}) for task in tasks]
        results = play(f"A history with {rate:.0%} errors", spoiled, 1)
        trials[rate] = [Trial(result.task, "", result.reward) for result in results]
    found = compare_trials(
        [trial for rate in RATES[1:] for trial in trials[rate]], trials[0], 2 * TAIL
    )
    return Conditioning(
        turn=tasks[0].data["turns"],
        accuracy={rate: Share.of([t.reward == 1 for t in each]) for rate, each in trials.items()},
        drop=found.gain,
        p_value=found.p_value,
        conditioned=found.promote,
    )


def plot(found: Curves, conditioning: Conditioning | None) -> str:
    """The curves with their 95% intervals, as SVG."""
    step = found.longest // len(found.turn_accuracy)
    horizon = f"over {found.longest}" if found.horizon is None else f"{found.horizon:.1f}"
    by_length = {step * turn: share for turn, share in enumerate(found.task_accuracy, 1)}
    panels = [
        ("Turn accuracy", "Turn", dict(enumerate(found.turn_accuracy, 1))),
        (f"Task accuracy: horizon {horizon}", "Length", by_length),
    ]
    if conditioning:
        by_rate = {round(100 * rate): share for rate, share in conditioning.accuracy.items()}
        title = f"Accuracy at turn {conditioning.turn}"
        panels.append((title, "Wrong answers in the history, %", by_rate))
    picture = Picture("Accuracy by length", 2.9, columns=len(panels))
    with picture.axes() as drawn:
        for axes, (title, across, shares) in zip(drawn, panels, strict=True):
            values, lows, highs = zip(
                *((s.value, s.low, s.high) for s in shares.values()), strict=True
            )
            axes.fill_between(list(shares), lows, highs, color=ACCENT, alpha=0.15)
            axes.plot(list(shares), values, color=ACCENT)
            axes.set_title(title)
            show_shares(axes, across)
        if found.horizon is not None:
            drawn[1].axvline(found.horizon, color=BAD, linestyle="--")
    return picture.svg
