"""The veto on harm and other side effects, for the gate and the regression check.

The new side bears the burden: a rise that was seen vetoes, unless it is shown to be within the
margin.
"""

from collections.abc import Callable, Iterator, Sequence

from papergraft.config import Gate, Metric
from papergraft.flows.stats.gaffke import TOLERANCE
from papergraft.flows.stats.gate import over_groups, over_tasks, paired, scored_on_both
from papergraft.flows.stats.metrics import side_effects
from papergraft.flows.stats.trials import Trial
from papergraft.sandbox.episodes.results import Result

DEFAULT_MARGIN = 0.02  # A share of the metric's range.
# An alarm has a level of its own, or a worn confirm split would let more harm through.
ALARM_LEVEL = 0.05

Arms = tuple[Sequence[Result], Sequence[Result]]  # The results before a change, and after it.


def harm_vetoes(arms: Arms, rules: Gate, alpha: float, prove_margins: bool) -> dict[str, str]:
    """Why each metric vetoes. With `prove_margins`, even a tie must rule out a set margin."""
    reported = {name for arm in arms for result in arm for name in result.metrics}
    vetoes = {}
    for name, metric in side_effects(reported, rules.metrics).items():
        if name not in reported:
            vetoes[name] = f"The metric {name} was not reported. Check its name in [gate.metrics]."
            continue
        applies = where(arms, lambda result: name in result.metrics)  # noqa: B023
        if objection := next(_objections(applies, name, metric, alpha, prove_margins), None):
            vetoes[name] = f"The metric {name} {objection}."
    return vetoes


def where(arms: Arms, reports: Callable[[Result], bool]) -> Arms:
    """Without the tasks that a metric does not apply to, as neither side ever reported it."""
    tasks = {r.task for arm in arms for r in arm if reports(r) or r.reward is None}
    before, after = ([r for r in arm if r.task in tasks] or arm for arm in arms)
    return before, after


def _objections(
    arms: Arms, name: str, metric: Metric, alpha: float, prove_margins: bool
) -> Iterator[str]:
    (least, most), sign = metric.range, 1 if metric.better == "lower" else -1
    values = [r.metrics[name] for arm in arms for r in arm if name in r.metrics]
    if metric.margin and not least <= min(values) <= max(values) <= most:
        yield f"left its range of {least:g} to {most:g}"

    def badness(result: Result) -> Trial:
        # An episode that does not report it is free of a harm, and has none of a merit.
        value = None if result.reward is None else sign * result.metrics.get(name, least)
        return Trial(result.task, result.group, value)

    base, new = (list(map(badness, arm)) for arm in arms)
    ends = sign * least, sign * most
    seen, change = scored_on_both(base, new, ends), ""
    for unit, mean in (("groups", over_groups), ("tasks", over_tasks)):
        if seen and mean(seen.changes) > TOLERANCE:
            before, after = (sign * mean(side) + 0.0 for side in (seen.before, seen.after))
            change = f"went from {before:.3g} to {after:.3g} as a mean over {unit}, and "
    if not change and not (prove_margins and metric.margin):
        return
    if seen and not metric.margin and seen.differences.is_clear_gain(ALARM_LEVEL):
        yield f"{change}that is unlikely to be noise"
    # With the sides exchanged, an unscored trial is at its worst for the new side.
    falls, margin = paired(new, base, ends), metric.margin or DEFAULT_MARGIN * (most - least)
    bound = -min(falls.differences.lower_bound(alpha), over_tasks(falls.changes))
    if bound >= margin:
        yield f"{change}could be {bound:.3g} worse, where its margin is {margin:g}"
