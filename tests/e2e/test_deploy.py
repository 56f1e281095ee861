"""The files in deploy/, as far as they can be run without Docker or GitHub."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from papergraft.flows.candidates.library import library
from papergraft.flows.deployments import by_deployment
from papergraft.flows.orchestration.startup import NO_TELEMETRY
from support.projects import REPOSITORY, commit_harness, git, make_project, module

DEPLOY = REPOSITORY / "deploy"
PROGRAMS = Path(sys.executable).parent


@pytest.mark.long
def test_the_workers_own_commands_register_and_run_a_sweep(project, prefect, tmp_path):
    script = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["worker"]["command"][
        -1
    ]
    listed = yaml.safe_load((DEPLOY / "prefect.yaml").read_text())
    # A study's deployment is there only with its study.
    listed["deployments"] = [d for d in listed["deployments"] if d["name"] in by_deployment()]
    (tmp_path / "prefect.yaml").write_text(yaml.safe_dump(listed))
    script = script.replace("/usr/src/papergraft/deploy", str(tmp_path))
    script = script.replace("/srv/project", str(project))
    script = script.replace("exec ", "prefect deployment run papergraft-sweep/on-demand\n").rstrip()
    env = {**os.environ, **NO_TELEMETRY, **prefect, "PREFECT_HOME": str(tmp_path / "home")}
    env |= {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "PAPERGRAFT_PROJECT": str(project)}
    subprocess.run(
        ["sh", "-ec", f"{script} --run-once"], cwd=tmp_path, env=env, check=True, timeout=400
    )
    assert "papergraft/sweep-1" in git(project, "branch")


@pytest.mark.parametrize(("source", "status"), [("", 1), ("Team/Agent", 1), ("team/papergraft", 0)])
def test_the_workflow_never_installs_the_pull_request_in_papergrafts_place(source, status):
    steps = yaml.safe_load((DEPLOY / "check-modules.yml").read_text())["jobs"]["check"]["steps"]
    env = {**os.environ, "SOURCE": source, "GITHUB_REPOSITORY": "team/agent"}
    assert subprocess.run(["bash", "-ec", steps[0]["run"]], env=env).returncode == status


@pytest.mark.slow
def test_the_workflows_step_fails_only_for_a_bad_module(tmp_path):
    steps = yaml.safe_load((DEPLOY / "check-modules.yml").read_text())["jobs"]["check"]["steps"]
    root = make_project(tmp_path / "proposal", "http://127.0.0.1/unused")
    (tmp_path / "papergraft").mkdir()
    (tmp_path / "papergraft/.venv").symlink_to(PROGRAMS.parent)

    def passes(source):
        commit_harness(root, source)
        command = ["bash", "-eo", "pipefail", "-c", steps[-1]["run"]]
        return subprocess.run(command, cwd=tmp_path).returncode == 0

    assert passes(library()["call_repair"].source)
    assert not passes(module(top="import socket"))
