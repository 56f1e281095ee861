"""From a comparison to a decision: which claim holds, and whether anything vetoes it.

A claim and its vetoes must all pass, so vetoes add nothing to the error rate.
"""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from papergraft.config import Gate, Metric
from papergraft.flows.promote.gate import Verdict, compare, sure_gain
from papergraft.flows.promote.metrics import mean_metrics, trades
from papergraft.flows.promote.objective import Objective
from papergraft.flows.promote.rates import Trial, rates
from papergraft.flows.promote.wording import points
from papergraft.sandbox.results import Result

Arms = tuple[Sequence[Result], Sequence[Result]]  # The champion's results, and the finalist's.


def judge(
    arms: Arms, guards: Arms, rules: Gate, alpha: float, objective: Objective | None = None
) -> Verdict:
    objective = objective or Objective()
    base, new = _trials(_where(arms, objective.reported_by), objective.value)
    # Either of two claims can promote, so each gets half of the error rate.
    level = alpha / 2 if rules.cheaper else alpha
    verdict = compare(base, new, level, rules.min_gain, objective.range)
    plain = map(rates, _trials(arms, lambda result: result.reward))
    facts = dict(zip(("base_rates", "new_rates"), plain, strict=True))
    verdict = verdict.model_copy(update={**facts, "objective": objective.label})
    if rules.cheaper and not verdict.promote:
        shortfall = _not_cheaper(arms, rules.cheaper.margin, rules.cheaper.saving, level)
        found = {"claim": "cheaper", "promote": True, "vetoes": []}
        verdict = verdict.model_copy(update={"cheaper": shortfall} if shortfall else found)
    if verdict.claim is None:
        return verdict
    vetoes = [*verdict.vetoes, *broken_guards(*_trials(guards, lambda result: result.reward))]
    vetoes += _over_ceilings(arms, rules)
    vetoes += trades(mean_metrics(arms[0]), mean_metrics(arms[1]), rules.max_trade)
    before, after = _scored(arms, lambda result: result.reward or 0)
    if objective.name != "reward" and before - after > rules.max_trade + 1e-9:
        vetoes.append(f"The mean reward fell from {before:.3f} to {after:.3f}, past max_trade.")
    for name, metric in rules.metrics.items():
        vetoes += _worsened(arms, name, metric, alpha)
    return verdict.model_copy(update={"vetoes": vetoes, "promote": not vetoes})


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
    if not compare(base, new, alpha).promote:
        return "Its saving could be luck."
    base, new = _trials(arms, lambda result: result.reward)
    bound = sure_gain(base, new, alpha)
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


def _worsened(arms: Arms, name: str, metric: Metric, alpha: float) -> Iterator[str]:
    (least, most), sign = metric.range, 1 if metric.better == "higher" else -1
    values = [r.metrics[name] for arm in arms for r in arm if name in r.metrics]
    if not values or not least <= min(values) <= max(values) <= most:
        yield f"The metric {name} was not reported, or left its range of {least:g} to {most:g}."
        return
    arms = _where(arms, lambda result: name in result.metrics)
    base, new = _trials(arms, lambda r: sign * r.metrics[name] if name in r.metrics else None)
    bound = sure_gain(base, new, alpha, (sign * least, sign * most))
    if bound <= -metric.margin:
        yield f"The metric {name} could be {-bound:.3g} worse; its margin is {metric.margin:g}."
