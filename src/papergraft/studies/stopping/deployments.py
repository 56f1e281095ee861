"""The flow that starts co-evolution from Prefect's UI."""

from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State

from papergraft.flows.deployments import not_positive, refused, run_in_project, sweep_project


@flow(name="papergraft-coevolve", persist_result=False)
def coevolve(
    rounds: int | None = None,
    cost_cap: float | None = None,
    seed: int | None = None,
) -> State[Any]:
    """Sweep on feasible and infeasible twins, adding pairs each round where the agent fails.

    Args:
        rounds: How many times to draw pairs and search. By default, six.
        cost_cap: The most that the sweep may cost. Raise it to resume one that paused.
        seed: Another seed draws other pairs, and holds out another kind of mutation.
    """
    if problem := not_positive(rounds=rounds, cost_cap=cost_cap):
        return refused(problem)
    abstention = {"coevolve": True, "rounds": rounds}
    return run_in_project(
        sweep_project, abstention=abstention, budget={"cost": cost_cap}, seed=seed
    )


BY_DEPLOYMENT = {"coevolve": coevolve}
