"""Co-evolution as a Prefect deployment."""

import pytest
import yaml
from prefect.flows import load_flow_from_entrypoint

from e2e.test_serve import api, serving, start, state
from papergraft.flows.deployments import by_deployment
from studies.clerk import Clerk
from support.projects import REPOSITORY, configure


def test_every_entry_point_for_a_work_pool_loads():
    listed = yaml.safe_load((REPOSITORY / "deploy/prefect.yaml").read_text())["deployments"]
    loaded = {each["name"]: load_flow_from_entrypoint(each["entrypoint"]).name for each in listed}
    assert loaded == {name: flow.name for name, flow in by_deployment().items()}
    assert loaded["coevolve"] == "papergraft-coevolve"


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
    assert sum(task["name"] == "new_tasks" for task in tasks) == 1
