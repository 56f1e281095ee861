"""How a sweep goes from one generation to the next."""

from dataclasses import dataclass
from typing import Self

from papergraft.flows.stages.context import Part, StageContext
from papergraft.flows.stages.s6_crossover.records import Search
from papergraft.sandbox.environments import Task


@dataclass(frozen=True, kw_only=True)
class Generations:
    """Every generation has the same tasks. A study may supply a subclass in which they change."""

    count: int  # The most that the sweep runs.
    tasks: list[Task]
    # If so, a generation with no finalist is not the last, and all share their episodes.
    tasks_change: bool = False
    unseen: str | None = None  # A kind of task that only the confirm split has.

    def advanced(self, context: StageContext) -> Self:
        """With the tasks for a generation after the first. Its `context` still has the old ones."""
        return self

    def reviewed(
        self,
        context: StageContext,
        search: Search,
        genes: dict[str, Part],
        traded: dict[str, float],
    ) -> Search:
        """The search's result, without its finalist if that is not to be adopted."""
        return search

    def save(self, sweep: int) -> None:
        """Keep whatever should outlast the sweep."""
