"""What a sweep tries to raise: the reward, or one of the environment's metrics."""

from collections.abc import Sequence
from typing import Literal, Self

from papergraft.config import Config, Record
from papergraft.errors import InputError
from papergraft.flows.promote.metrics import LOWER_IS_BETTER, is_harm
from papergraft.sandbox.results import Result


class Objective(Record):
    name: str = "reward"
    better: Literal["higher", "lower"] = "higher"
    range: tuple[float, float] = (0, 1)

    @classmethod
    def of(cls, config: Config) -> Self:
        asking = config.clarification
        name = config.gate.objective or ("net_reward" if asking else "reward")
        if asking and name == "net_reward":
            return cls(name=name, range=(-asking.cap * asking.cost, 1))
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
        if not self.reported_by(result) or (value := self.value(result)) is None:
            return result
        least, most = self.range
        return result.model_copy(update={"reward": (value - least) / (most - least)})
