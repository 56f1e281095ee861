"""From a comparison to a decision: which claim holds, and whether anything vetoes it.

A claim and its vetoes must all pass, so vetoes add nothing to the error rate.
"""

from collections.abc import Callable, Iterator, Sequence
from math import hypot
from statistics import NormalDist, fmean

from papergraft.config import Gate
from papergraft.flows.stats.accumulating import Accumulated
from papergraft.flows.stats.gaffke import Differences
from papergraft.flows.stats.gate import (
    Verdict,
    compare_trials,
    differences,
    over_groups,
    over_tasks,
    paired,
    points,
    scored_on_both,
)
from papergraft.flows.stats.harm import Arms, harm_vetoes, where
from papergraft.flows.stats.metrics import Objective, label, mean_metrics, trades
from papergraft.flows.stats.power import Sample
from papergraft.flows.stats.trials import Trial, rates
from papergraft.sandbox.episodes.results import Result

FAIR_CHANCE = 0.1


def judge(
    arms: Arms,
    guards: Arms,
    rules: Gate,
    alpha: float,
    objective: Objective | None = None,
    test: type[Differences] = Differences,
) -> Verdict:
    objective = objective or Objective()
    base, new = _trials(where(arms, objective.reported_by), objective.value)
    level = rules.level(alpha)
    verdict = compare_trials(base, new, level, rules.min_gain, objective.range, test)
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
        vetoes.append(
            f"The mean reward over tasks fell from {before:.3f} to {after:.3f}, past max_trade."
        )
    for name, veto in harm_vetoes(arms, rules, alpha, prove_margins=True).items():
        if not any(other.startswith(f"{label(name)} went") for other in vetoes):
            vetoes.append(veto)
    return verdict.model_copy(update={"vetoes": vetoes, "promote": not vetoes})


def accumulated(arms: Arms, objective: Objective) -> Accumulated:
    base, new = _trials(where(arms, objective.reported_by), objective.value)
    return Accumulated(**vars(differences(base, new, objective.range)))


def has_fair_chance(
    tryout: Arms, rules: Gate, alpha: float, objective: Objective, groups: int
) -> bool:
    """Whether a finalist that did so on other tasks might pass on so many groups."""
    base, new = _trials(where(tryout, objective.reported_by), objective.value)
    margin = -rules.cheaper.margin if rules.cheaper else rules.min_gain
    seen = Sample.like(differences(base, new, objective.range), margin)
    coming = seen._replace(groups=groups)
    luck = NormalDist().inv_cdf(1 - FAIR_CHANCE) * hypot(seen.error, coming.error)
    return coming.passes(rules.level(alpha), luck)


def lead(arms: Arms, objective: Objective) -> float:
    """The finalist's lead in the average group, on the tasks that were scored for both."""
    base, new = _trials(arms, lambda result: objective.for_search(result).reward)
    pairs = scored_on_both(base, new)
    return over_groups(pairs.changes) if pairs else 0


def broken_guards(base: Sequence[Trial], new: Sequence[Trial]) -> Iterator[str]:
    for task in dict.fromkeys(trial.task for trial in base):
        before = fmean(t.reward is None or t.reward >= 1 for t in base if t.task == task)
        after = fmean((t.reward or 0) >= 1 for t in new if t.task == task)
        if after < before:
            yield f"The guard task {task} passed in {after:.0%} of trials, down from {before:.0%}."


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
    pairs = paired(base, new)
    bound = min(pairs.differences.lower_bound(alpha), over_tasks(pairs.changes))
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
