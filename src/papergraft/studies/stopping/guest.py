"""In the environment's sandbox: refereeing episodes, and making and certifying twins."""

from dataclasses import asdict
from typing import Any

from papergraft.harness import Json
from papergraft.sandbox.environments import Mutation, Task
from papergraft.studies.stopping.certifying import certify
from papergraft.studies.stopping.referee import Referee
from papergraft.studies.wrapper import Wrapper


def wrapped(environment: Any, settings: Json) -> Any:
    if settings["use"] == "desk":
        from papergraft.studies.stopping.desk import MutableDesk

        environment = MutableDesk(environment)
    elif settings["use"] == "tau2":
        from papergraft.studies.stopping.telecom import MutableTau2

        environment = MutableTau2(environment)
    return Refereed(environment)


class Refereed(Wrapper):
    """An environment with a referee for each task that is known to be feasible or not."""

    def start(self, task: Task) -> Any:
        session = self.inner.start(task)
        return session if task.feasible is None else Referee(session, task)

    def suggested_mutations(self, tasks: list[Json]) -> list[list[Json]] | None:
        if not hasattr(self.inner, "mutations"):
            return None
        return [list(map(asdict, self.inner.mutations(Task(**task)))) for task in tasks]

    def mutated_data(self, changes: list[tuple[Json, Json]]) -> list[Json]:
        return [self.inner.mutate(Task(**task), change)[0].data for task, change in changes]

    def certificate(self, body: Json) -> Json:
        return certify(self.inner, Task(**body["task"]), Mutation(**body["mutation"]))
