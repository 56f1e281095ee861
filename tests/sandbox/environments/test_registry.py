"""A new built-in environment is one folder, and one line of the registry."""

import os
import shutil
import subprocess
import sys

import pytest

from support.projects import REPOSITORY, configure, module

MANNERS = """
from papergraft.harness import Message
from papergraft.sandbox.environments import Opening, Outcome, Task
from papergraft.sandbox.environments.registry import About, ErrorRate

class Manners:
    def tasks(self):
        splits = ["evolve", "search", "confirm"] * 8
        return [Task(f"t{n}", {"guest": n}, split=split) for n, split in enumerate(splits)]

    def start(self, task):
        return Greeting()

class Greeting:
    def opening(self):
        return Opening([Message("user", "Greet me.")])

    def respond(self, message):
        self.said = message.text

    def grade(self):
        return Outcome("Hello" in self.said, {"shouting": "!" in self.said, "mute": not self.said})

ABOUT = About(
    Manners,
    error_rates=(
        ErrorRate("shouting", "Shouting", "Shouted at the guest"),
        ErrorRate("mute", "Silence", "Said nothing to the guest"),
    ),
)
"""
SWEEP = """
from pathlib import Path
from papergraft.flows.operations.sweep import run_sweep
from papergraft.project import Project
from papergraft.flows.sweep.run import Observer
print(run_sweep(Project.open(Path()), lambda *given: given[-1](Observer())).report.read_text())
"""


@pytest.mark.slow
def test_its_own_metrics_reach_the_audit_the_gate_and_the_report(project, server, tmp_path):
    package = shutil.copytree(REPOSITORY / "src/papergraft", tmp_path / "code/papergraft")
    environments = package / "sandbox/environments"
    (environments / "manners").mkdir()
    (environments / "manners/__init__.py").write_text(MANNERS)
    registry = (environments / "registry.py").read_text()
    (environments / "registry.py").write_text(registry.replace('"desk",', '"desk", "manners",'))

    server.model = lambda _: {"content": ""}
    shouts = "return Proposal('Hello!') if 'Greet' in step.task else self.inner.decide(step)"
    (project / "loud.py").write_text(module(shouts))
    configure(
        project,
        server.url,
        environment={"use": "manners"},
        candidates={"library": False, "files": ["loud.py"]},
        search={"strategy": "published", "trials": 1},
    )
    env = os.environ | {"PYTHONPATH": str(package.parent)}
    report = subprocess.check_output([sys.executable, "-c", SWEEP], cwd=project, env=env, text=True)
    assert "| Said nothing to the guest | 8 |" in report
    assert "Vetoed: Shouting went from 0.0% to 100.0%" in report
