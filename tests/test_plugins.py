"""The core works with no study, and a new study is one folder."""

import os
import subprocess
import sys

import pytest

from support.projects import REPOSITORY, configure, module

MANNERS = """
from papergraft.harness import Message
from papergraft.sandbox.environments import Opening, Outcome, Task
from papergraft.sandbox.environments.registry import About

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

ABOUT = About(Manners)
"""
HOOKS = """
from papergraft.plugins import Sign

ENVIRONMENTS = {"manners": f"{__package__}.environment"}
SIGNS = {
    "shouting": Sign("Shouted at the guest", {}, "Shouting"),
    "mute": Sign("Said nothing to the guest", {}, "Silence"),
}
"""
SWEEP = """
from pathlib import Path
from papergraft import plugins
from support.projects import papergraft

print(plugins.STUDIES, papergraft("--help").stdout, papergraft("sweep").stdout)
print(Path(".papergraft/sweep-1.md").read_text())
"""
GREETS = "return Proposal('Hello!') if 'Greet' in step.task else self.inner.decide(step)"


@pytest.fixture
def core(tmp_path):
    """The package, without the studies."""
    (package := tmp_path / "code/papergraft").mkdir(parents=True)
    for part in (REPOSITORY / "src/papergraft").iterdir():
        if part.name != "studies":
            (package / part.name).symlink_to(part)
    return package


def sweep_with(package, project):
    env = os.environ | {"PYTHONPATH": f"{package.parent}:{REPOSITORY / 'tests'}"}
    return subprocess.check_output([sys.executable, "-c", SWEEP], cwd=project, env=env, text=True)


@pytest.mark.slow
def test_the_core_sweeps_without_the_studies(core, project, server):
    few = {"use": "depot.py:Depot", "settings": {"per_split": 6}}
    once = {"strategy": "published", "trials": 1}
    configure(
        project, server.url, environment=few, candidates={"library": ["call_repair"]}, search=once
    )
    said = sweep_with(core, project)
    assert said.startswith("() Usage")
    assert "Studies" not in said
    assert "6 evolve, 6 search, 6 confirm" in said


@pytest.mark.slow
def test_a_new_studys_metrics_reach_the_audit_the_gate_and_the_report(core, project, server):
    (core / "studies/manners").mkdir(parents=True)
    (core / "studies/__init__.py").write_text('STUDIES = ("manners",)')
    (core / "studies/manners/environment.py").write_text(MANNERS)
    (core / "studies/manners/__init__.py").write_text(HOOKS)
    server.model = lambda _: {"content": ""}
    (project / "loud.py").write_text(module(GREETS))
    configure(
        project,
        server.url,
        environment={"use": "manners"},
        candidates={"library": False, "files": ["loud.py"]},
        search={"strategy": "published", "trials": 1},
    )
    report = sweep_with(core, project)
    assert "| Said nothing to the guest | 8 |" in report
    assert "Vetoed: Shouting went from 0.0% to 100.0%" in report
