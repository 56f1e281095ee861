"""Co-evolution as a Prefect deployment."""

import pytest
from e2e.test_serve import api, serving, start, state
from prefect.flows import load_flow_from_entrypoint

from studies.clerk import Clerk
from support.projects import configure


def test_its_entry_point_is_among_the_cores():
    found = load_flow_from_entrypoint("papergraft.flows.deployments.coevolve")
    assert (found.name, found.fn.__name__) == ("papergraft-coevolve", "coevolve")


@pytest.mark.slow
@pytest.mark.long
def test_coevolution_runs_as_a_deployment(project, server):
    server.model = Clerk(wordings=50)
    with serving(project) as served:
        assert "cannot mutate" in state(served, start(served, "coevolve", rounds=2))["message"]
        configure(
            project,
            server.url,
            environment={"use": "desk", "settings": {"wordings": 50}},
            abstention={"start": 4, "validation": 6, "batch": 2},
            candidates={"library": ["precondition_check"]},
            search={"episodes": 60, "rounds": 1},
        )
        ended = state(served, run := start(served, "coevolve", rounds=2))
        assert ended["type"] == "COMPLETED", ended["message"]
        tasks = api(served, "task_runs/filter", flow_runs={"id": {"any_": [run]}})
    assert sum("pairs" in task["name"].lower() for task in tasks) == 1
