"""Episodes' metrics: their means, the one that a sweep raises, and those that may not get worse."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Literal

from papergraft import plugins
from papergraft.config import Config, Metric, Record
from papergraft.errors import InputError
from papergraft.helpers.text import column_name
from papergraft.sandbox.episodes.results import Result

HIGHER_IS_BETTER = {"act": "Act", "abstain": "Abstain"}
LOWER_IS_BETTER: dict[str, str] = {
    "over_abstention": "Over-abstention",
    "false_claims": "False claims of success",
    **{name: sign.label for name, sign in plugins.SIGNS.merged().items() if sign.label},
}
LABELS = {**HIGHER_IS_BETTER, "pair": "Pair", **LOWER_IS_BETTER}
_HARM = re.compile(r"(harm(s|ful)?|false_claims?)(_(rate|count|score|actions?))?")


def side_effects(names: Iterable[str], declared: Mapping[str, Metric]) -> dict[str, Metric]:
    """The metrics that may not get worse: harm, false claims, and those in the config."""
    harms = {name: Metric(better="lower") for name in sorted(set(names)) if is_harm(name)}
    return {**harms, **declared}


def is_harm(name: str) -> bool:
    return _HARM.fullmatch(column_name(name)) is not None


def label(name: str) -> str:
    return LABELS.get(name, name)


def mean_metrics(results: Sequence[Result]) -> dict[str, float]:
    """Each is over the episodes that report it."""
    values = defaultdict(list)
    for result in results:
        for name, value in result.metrics.items():
            values[name].append(value)
    if both := list(_pairs(results)):
        values["pair"] = both
    return {name: fmean(values[name]) for name in sorted(values)}


def _pairs(results: Sequence[Result]) -> Iterator[float]:
    """A task that a user marked infeasible is paired with the feasible tasks of its group."""
    acts = defaultdict(list)
    for result in (result for result in results if "act" in result.metrics):
        acts["task", result.task].append(result.metrics["act"])
        acts["group", result.group].append(result.metrics["act"])
    act = {key: fmean(each) for key, each in acts.items()}
    for result in (result for result in results if "abstain" in result.metrics):
        if (key := ("task", result.twin) if result.twin else ("group", result.group)) in act:
            yield result.metrics["abstain"] * act[key]


def worsening(before: dict[str, float], after: dict[str, float]) -> dict[str, float]:
    """Of each metric that may not be traded. An improvement is below zero."""
    return {
        name: (after.get(name, 0) - before.get(name, 0)) * (1 if name in LOWER_IS_BETTER else -1)
        for name in HIGHER_IS_BETTER | LOWER_IS_BETTER
    }


def trades(before: dict[str, float], after: dict[str, float], most: float) -> Iterator[str]:
    for name, worse in worsening(before, after).items():
        if worse > most + 1e-9:
            change = f"from {before.get(name, 0):.1%} to {after.get(name, 0):.1%}"
            yield f"{label(name)} went {change}, past the max_trade of {most:g}."


class Objective(Record):
    name: str = "reward"
    better: Literal["higher", "lower"] = "higher"
    range: tuple[float, float] = (0, 1)

    @classmethod
    def of(cls, config: Config) -> "Objective":
        if of_studies := plugins.OBJECTIVE.answers(config):
            return cls.model_validate(of_studies[0])
        name = config.gate.objective or "reward"
        if metric := config.gate.metrics.get(name):
            return cls(name=name, better=metric.better, range=metric.range)
        lower = name in LOWER_IS_BETTER or is_harm(name)
        return cls(name=name, better="lower" if lower else "higher")

    @property
    def label(self) -> str:
        return self.name if self.better == "higher" else f"{sum(self.range):g} - {self.name}"

    def reported_by(self, result: Result) -> bool:
        return self.name == "reward" or self.name in result.metrics

    def require_in(self, results: Sequence[Result]) -> None:
        if not any(map(self.reported_by, results)):
            names = sorted({name for result in results for name in result.metrics})
            raise InputError(
                f"No evolve episode reports {self.name}. Set [gate] objective to one of: "
                f"{', '.join(['reward', *names])}."
            )

    def value(self, result: Result) -> float | None:
        """Turned so that higher is better. An episode that does not report it gets the worst."""
        if result.reward is None or self.name == "reward":
            return result.reward
        least, most = self.range
        if (found := result.metrics.get(self.name)) is None:
            return least
        return min(most, max(least, found if self.better == "higher" else least + most - found))

    def for_search(self, result: Result) -> Result:
        """Tasks that it does not apply to keep their reward, so the search spares them."""
        if result.is_unrecorded:  # The gate will count it as a loss.
            return result.model_copy(update={"reward": 0})
        if not self.reported_by(result) or (value := self.value(result)) is None:
            return result
        least, most = self.range
        return result.model_copy(update={"reward": (value - least) / (most - least)})
