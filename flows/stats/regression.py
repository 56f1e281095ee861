"""Whether a change made an agent better or worse: the gate's test and vetoes, both ways."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from statistics import fmean
from typing import Literal

from papergraft.config import Gate, Record
from papergraft.flows.stats.gaffke import TOLERANCE
from papergraft.flows.stats.gate import Verdict, compare_trials, differences
from papergraft.flows.stats.harm import ALARM_LEVEL, Arms, harm_vetoes
from papergraft.flows.stats.trials import Trial
from papergraft.helpers.text import counted
from papergraft.sandbox.episodes.results import Result

Direction = Literal["better", "worse", "cannot tell"]
TRIALS = 3  # With one, a loss of 20 points on 60 noisy tasks is missed about a third of the time.


class TaskChange(Record):
    task: str
    before: float  # The mean reward.
    after: float

    @property
    def is_worse(self) -> bool:
        return self.after < self.before - TOLERANCE


class Regression(Record):
    direction: Direction
    test: Verdict
    loss_p_value: float
    tasks: list[TaskChange]  # The greatest fall first.
    failed_guards: list[str]
    vetoes: list[str]  # For harm and for crashes.
    could_fail: bool

    @property
    def ok(self) -> bool:
        passes = self.direction == "better" or (self.direction != "worse" and self.could_fail)
        return passes and not self.failed_guards and not self.vetoes


def check_regression(arms: Arms, rules: Gate, guards: Arms = ((), ())) -> Regression:
    base, new = map(_trials, arms)
    guarded_base, guarded_new = map(_trials, guards)
    test, loss = compare_trials(base, new, rules.alpha), loss_p_value(base, new)
    direction: Direction = "better" if test.promote else "cannot tell"
    harms = harm_vetoes(arms, rules, rules.alpha, prove_margins=False)
    return Regression(
        direction="worse" if loss < rules.alpha else direction,
        test=test,
        loss_p_value=loss,
        tasks=_task_changes(
            [*base, *_others(guarded_base, base)], [*new, *_others(guarded_new, new)]
        ),
        failed_guards=_failed(guarded_base, guarded_new),
        vetoes=[*harms.values(), *_new_crashes(arms)],
        could_fail=could_fail(base, rules.alpha),
    )


def loss_p_value(base: Sequence[Trial], new: Sequence[Trial]) -> float:
    """Of a loss in the average group or the average task, so that no large group hides one.

    An unscored trial earns nothing, on either side, so an agent that is as flaky as before ties.
    A task that the base never scored is left out, or an outage there would offset a loss.
    """
    if not (known := {trial.task for trial in base if trial.reward is not None}):
        return 1
    grouped = [
        [trial._replace(reward=trial.reward or 0) for trial in side if trial.task in known]
        for side in (new, base)
    ]
    single = [[trial._replace(group="") for trial in side] for side in grouped]
    return min(differences(first, second).p_value() for first, second in (grouped, single))


def could_fail(base: Sequence[Trial], alpha: float) -> bool:
    """Whether the loss of every reward would be confirmed."""
    return loss_p_value(base, [trial._replace(reward=0) for trial in base]) < alpha


def _new_crashes(arms: Arms) -> Iterator[str]:
    """A few tasks that now always crash are too few for the test of rewards, and still a bug."""
    base, new = ([Trial(r.task, "", float(_has_crashed(r))) for r in arm] for arm in arms)
    before, after = _rewards(base), _rewards(new)
    broken = [task for task in before if not any(before[task]) and all(after[task])]
    if broken or differences(base, new).is_clear_gain(ALARM_LEVEL):
        was, now = ([result for result in arm if _has_crashed(result)] for arm in arms)
        first = next((result for result in now if result.task in broken), now[0])
        yield (
            f"{counted(len(now), 'episode')} crashed or could not be scored, up from {len(was)}. "
            f"One is of the task {first.task}."
        )


def _has_crashed(result: Result) -> bool:
    """A crash before any model call is unscored. A call that replay lacks is no crash."""
    return result.status in ("crashed", "unscored") and not result.is_unrecorded


def _trials(results: Sequence[Result]) -> list[Trial]:
    return [Trial(result.task, result.group, result.reward) for result in results]


def _task_changes(base: Iterable[Trial], new: Iterable[Trial]) -> list[TaskChange]:
    """For each task that the base scored. An unscored trial counts against the new side."""
    before, after = _rewards(base), _rewards(t._replace(reward=t.reward or 0) for t in new)
    changes = [
        TaskChange(task=task, before=fmean(before[task]), after=fmean(after[task]))
        for task in before
        if task in after
    ]
    return sorted(changes, key=lambda each: (each.after - each.before, each.task))


def _failed(base: Sequence[Trial], new: Sequence[Trial]) -> list[str]:
    """Guards that always passed, and now mostly fail. One stray failure must not stop a build."""
    before, after = _rewards(base), _rewards(new)
    return [
        task
        for task, rewards in before.items()
        if min(rewards) >= 1 and fmean(reward >= 1 for reward in after.get(task, [0])) <= 0.5
    ]


def _others(trials: Sequence[Trial], known: Collection[Trial]) -> list[Trial]:
    tasks = {trial.task for trial in known}
    return [trial for trial in trials if trial.task not in tasks]


def _rewards(trials: Iterable[Trial]) -> dict[str, list[float]]:
    rewards = defaultdict(list)
    for task, _, reward in trials:
        if reward is not None:
            rewards[task].append(reward)
    return rewards
