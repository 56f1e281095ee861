"""From a comparison to a decision: which claim holds, and whether anything vetoes it.

A claim and its vetoes must all pass, so vetoes add nothing to the error rate.
"""

from collections.abc import Callable, Iterator, Sequence
from math import hypot
from statistics import NormalDist, fmean

import numpy as np

from papergraft.config import Gate, Metric
from papergraft.flows.stats.gaffke import TOLERANCE, Differences
from papergraft.flows.stats.gate import Verdict, compare_trials, differences, points
from papergraft.flows.stats.metrics import Objective, label, mean_metrics, side_effects, trades
from papergraft.flows.stats.power import Sample
from papergraft.flows.stats.trials import Trial, rates
from papergraft.sandbox.episodes.results import Result

# A veto has a level of its own, or a worn confirm split would let more harm through.
VETO_LEVEL = 0.05
NEW_HARM = 0.05  # So large a rise vetoes if the champion never did it, and it is no single case.
FAIR_CHANCE = 0.1

Arms = tuple[Sequence[Result], Sequence[Result]]  # The champion's results, and the finalist's.


def judge(
    arms: Arms, guards: Arms, rules: Gate, alpha: float, objective: Objective | None = None
) -> Verdict:
    objective = objective or Objective()
    base, new = _trials(_where(arms, objective.reported_by), objective.value)
    level = rules.level(alpha)
    verdict = compare_trials(base, new, level, rules.min_gain, objective.range)
    plain = map(rates, _trials(arms, lambda result: result.reward))
    facts = dict(zip(("base_rates", "new_rates"), plain, strict=True))
    verdict = verdict.model_copy(update={**facts, "objective": objective.label})
    if rules.cheaper and not verdict.promote:
        shortfall = _not_cheaper(arms, rules.cheaper.margin, rules.cheaper.saving, level)
        found = {"claim": "cheaper", "promote": True, "vetoes": [], "more_tasks": None}
        verdict = verdict.model_copy(update={"cheaper": shortfall} if shortfall else found)
    if verdict.claim is None:
        return verdict
    vetoes = [*verdict.vetoes, *broken_guards(*_trials(guards, lambda result: result.reward))]
    vetoes += _over_ceilings(arms, rules)
    vetoes += trades(mean_metrics(arms[0]), mean_metrics(arms[1]), rules.max_trade)
    before, after = _scored(arms, lambda result: result.reward or 0)
    if objective.name != "reward" and before - after > rules.max_trade + 1e-9:
        vetoes.append(f"The mean reward fell from {before:.3f} to {after:.3f}, past max_trade.")
    reported = {name for arm in arms for result in arm for name in result.metrics}
    for name, metric in side_effects(reported, rules.metrics).items():
        if name not in reported:
            vetoes.append(f"The metric {name} was not reported. Check its name in [gate.metrics].")
        elif metric.margin:
            vetoes += _past_margin(arms, name, metric, metric.margin, alpha)
        elif not any(veto.startswith(f"{label(name)} went") for veto in vetoes):
            vetoes += _clearly_worse(arms, name, metric, rules.max_trade)
    return verdict.model_copy(update={"vetoes": vetoes, "promote": not vetoes})


def has_fair_chance(
    tryout: Arms, rules: Gate, alpha: float, objective: Objective, sizes: list[int]
) -> bool:
    """Whether a finalist that did so on other tasks might pass on groups of these sizes."""
    base, new = _trials(_where(tryout, objective.reported_by), objective.value)
    margin = -rules.cheaper.margin if rules.cheaper else rules.min_gain
    seen = Sample.like(differences(base, new, objective.range), margin)
    coming = seen._replace(groups=len(sizes), largest=max(sizes) / fmean(sizes))
    luck = NormalDist().inv_cdf(1 - FAIR_CHANCE) * hypot(seen.error, coming.error)
    return coming.passes(rules.level(alpha), luck)


def broken_guards(base: Sequence[Trial], new: Sequence[Trial]) -> Iterator[str]:
    for task in dict.fromkeys(trial.task for trial in base):
        before = fmean(t.reward is None or t.reward >= 1 for t in base if t.task == task)
        after = fmean((t.reward or 0) >= 1 for t in new if t.task == task)
        if after < before:
            yield f"The guard task {task} passed in {after:.0%} of trials, down from {before:.0%}."


def _where(arms: Arms, reports: Callable[[Result], bool]) -> Arms:
    """Without the tasks that a metric does not apply to, as neither side ever reported it."""
    tasks = {r.task for arm in arms for r in arm if reports(r) or r.reward is None}
    champion, finalist = ([r for r in arm if r.task in tasks] or arm for arm in arms)
    return champion, finalist


def _trials(arms: Arms, value: Callable[[Result], float | None]) -> list[list[Trial]]:
    return [[Trial(result.task, result.group, value(result)) for result in arm] for arm in arms]


def _scored(arms: Arms, value: Callable[[Result], float]) -> list[float]:
    """Each arm's mean. An episode that an outage cut short would look cheap."""
    return [fmean([value(r) for r in arm if r.reward is not None] or [0]) for arm in arms]


def _not_cheaper(arms: Arms, margin: float, saving: float, alpha: float) -> str:
    before, after = _scored(arms, lambda result: result.expense)
    if not after <= (1 - saving) * before or not before:
        saved = 1 - after / before if before else 0
        return f"It saves {saved:.0%}, where {saving:.0%} is needed."
    base, new = _trials(arms, lambda r: None if r.reward is None else -r.expense)
    # A cost has no upper limit, so the dearest episode that was seen stands for one.
    if differences(base, new, (0, 0)).p_value() >= alpha:
        return "Its saving could be luck."
    base, new = _trials(arms, lambda result: result.reward)
    bound = differences(base, new).lower_bound(alpha)
    if bound <= -margin:
        return f"Its change could be as low as {points(bound)} points, past {points(-margin)}."
    return ""


def _over_ceilings(arms: Arms, rules: Gate) -> Iterator[str]:
    costs = _scored(arms, lambda result: result.expense)
    seconds = _scored(arms, lambda result: result.seconds)
    for name, (before, after) in (("max_cost", costs), ("max_seconds", seconds)):
        if (most := getattr(rules, name)) and after > most:
            yield f"An episode averages {after:.4g}, over the {name} of {most:g}."
        if (ratio := getattr(rules, f"{name}_ratio")) and after > ratio * before:
            yield (
                f"An episode averages {after:.4g} to the champion's {before:.4g}, over the "
                f"{name}_ratio of {ratio:g}."
            )


def _clearly_worse(arms: Arms, name: str, metric: Metric, max_trade: float) -> Iterator[str]:
    """An episode that does not report a side effect is taken to be free of it."""
    best = metric.range[metric.better == "higher"]
    arms = _where(arms, lambda result: name in result.metrics or metric.better == "lower")
    base, new = _trials(arms, lambda result: metric.badness(result.metrics.get(name, best)))
    seen = differences(base, new)
    rise = Sample.like(seen).gain * seen.worst
    if rise <= TOLERANCE:
        return
    # The test's extra group is no more extreme than a real one, or caution would excuse harm.
    extreme = float(np.abs(seen.totals).max())
    sharp = Differences(seen.totals, np.ones_like(seen.sizes), seen.counts, extreme, largest=1)
    is_new = not any(trial.reward for trial in base) and seen.counts[seen.totals > 0].sum() > 1
    if sharp.p_value() < VETO_LEVEL:
        why = "which is unlikely to be noise"
    elif is_new and rise >= NEW_HARM - TOLERANCE:
        why = "and the champion never did this"
    elif rise > max_trade + TOLERANCE:
        why = f"past the max_trade of {max_trade:g}"
    else:
        return
    before, after = _scored(arms, lambda result: result.metrics.get(name, best))
    yield f"The metric {name} went from {before:.3g} to {after:.3g}, {why}."


def _past_margin(
    arms: Arms, name: str, metric: Metric, margin: float, alpha: float
) -> Iterator[str]:
    (least, most), sign = metric.range, 1 if metric.better == "higher" else -1
    values = [r.metrics[name] for arm in arms for r in arm if name in r.metrics]
    if not least <= min(values) <= max(values) <= most:
        yield f"The metric {name} left its range of {least:g} to {most:g}."
        return
    arms = _where(arms, lambda result: name in result.metrics)
    base, new = _trials(arms, lambda r: sign * r.metrics[name] if name in r.metrics else None)
    bound = differences(base, new, (sign * least, sign * most)).lower_bound(alpha)
    if bound <= -margin:
        yield f"The metric {name} could be {-bound:.3g} worse; its margin is {margin:g}."
