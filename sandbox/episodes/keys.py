"""An episode's key: a hash of everything that could change its result, and of nothing else."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import combinations
from typing import TYPE_CHECKING

from papergraft.config import Role
from papergraft.harness.bundle import digest
from papergraft.harness.loop import BEHAVIOUR as LOOP_BEHAVIOUR
from papergraft.project import Project
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.hosts.agent import AgentProcess
from papergraft.sandbox.hosts.environment import environment_files, own_python, runtimes
from papergraft.sandbox.isolation import access
from papergraft.sandbox.isolation.spec import site_folders

if TYPE_CHECKING:
    from papergraft.gateway.gateway import Gateway

# Raise this when a change to the built-in environments or graders can change a result.
ENVIRONMENT_BEHAVIOUR = 3


class Keys:
    def __init__(self, project: Project, gateway: "Gateway", helpers: Sequence[Role]) -> None:
        task, *roles = project.config.agent_models
        models = [gateway.identity(task), *([role, gateway.identity(role)] for role in roles)]
        self.setting = digest([LOOP_BEHAVIOUR, setup_identity(project), *models])
        self._helpers = {role: gateway.identity(role) for role in helpers}

    def of(self, job: Job) -> str:
        task = {**vars(job.task), "split": None}
        return digest([self.setting, job.harness.id, task, job.phase, job.trial, job.resume_from])

    def with_helpers(self, key: str, consulted: Sequence[Role]) -> str:
        """An episode depends on a judge, simulator or corrector only if it called that model."""
        return digest([key, {r: self._helpers[r] for r in consulted}]) if consulted else key

    def variants(self, key: str) -> Iterator[str]:
        """Every key under which this episode may have been stored."""
        for size in range(len(self._helpers) + 1):
            for consulted in combinations(self._helpers, size):
                yield self.with_helpers(key, consulted)


def setup_identity(project: Project) -> str:
    """A hash of all that every episode depends on, apart from the models and the harness loop."""
    config, root = project.config, project.root
    agent = config.agent and AgentProcess(project, config.agent).surroundings()
    lent = access.surroundings(root, "environment", config.environment, runtimes(project))
    # With no Python of its own, a user's code can import the packages beside Papergraft.
    imports_ours = environment_files(project) and not config.environment.python
    installed = access.installed(site_folders()) if imports_ours else []
    packages = [name for name in installed if not name.startswith("papergraft-")]
    identity = digest([portable_identity(project), agent, digest([lent, packages])])
    return digest([identity, project.revision]) if project.revision else identity


def agent_identity(project: Project) -> str:
    """A hash of the agent and its grader that outlasts a reinstall, and tasks drafted from logs."""
    config, root = project.config, project.root
    packages = AgentProcess(project, config.agent).packages() if config.agent else None
    recorded = os.path.normpath(config.environment.recorded or "")
    mounts = access.declared_mounts(root, "agent", config.agent.mounts if config.agent else ())
    own = {str(p.relative_to(root)): p for p in mounts.values() if p.is_relative_to(root)}
    return digest([portable_identity(project, recorded), packages, access.content_hashes(own)])


def portable_identity(project: Project, without_file: str = "") -> str:
    """The part of an episode's set-up that is the same on every machine of a cluster."""
    config, python = project.config, own_python(project)
    # A task's own row is in its episodes' keys, so the file of tasks is left out here.
    left_out = {"tasks", "data"}
    settings = config.environment.model_dump(mode="json", exclude_defaults=True, exclude=left_out)
    settings |= config.study_sections("episodes")
    settings |= config.model_dump(mode="json", include={"runner"}, exclude_defaults=True)
    read = {name: path for name, path in environment_files(project).items() if name != without_file}
    files = access.content_hashes(read)
    packages = python and access.installed(python.packages)
    environment = digest([ENVIRONMENT_BEHAVIOUR, settings, files, packages])
    agent = config.agent and AgentProcess(project, config.agent).identity()
    profiles = [asdict(config.profile_of(role)) for role in config.agent_models]
    for profile, model in zip(profiles, config.agent_models.values(), strict=True):
        if model.probabilities is None:  # The default follows from the model, keyed apart.
            del profile["probabilities"]
    return digest([environment, agent, *profiles, config.limits.model_dump()])
