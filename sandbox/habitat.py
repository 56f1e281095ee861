"""Where a project's environment runs: its sandbox, and what its results depend on."""

from dataclasses import dataclass
from pathlib import Path

from papergraft.errors import InputError
from papergraft.gateway.remote import LIMITS
from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.project import Project
from papergraft.sandbox import access
from papergraft.sandbox.access import Runtime
from papergraft.sandbox.jail import Jail, site_folders

# Raise this when a change to the built-in environments or graders can change a result.
BEHAVIOUR = 1
MEMORY_MB = 8192
REPLY_TOKENS = 8000  # Kept for a judge's reply, if its request sets no limit.
INSIDE = "/project"


@dataclass(frozen=True)
class Habitat:
    jail: Jail
    settings: Json  # For the guest.
    runtime: Runtime | None  # Its own Python, if it has one.

    @classmethod
    def of(cls, project: Project) -> "Habitat":
        config, root = project.config.environment, project.root
        runtime, settings = _own_python(project), config.model_dump(mode="json")
        runtimes = _runtimes(project)
        if isinstance(config.grader, list):
            settings["grader"][0] = str(runtimes[-1].program)
        mounts = {f"{INSIDE}/{name}": path for name, path in files(project).items()}
        for path in access.declared_mounts(root, "environment", config.mounts).values():
            within = path.is_relative_to(root)
            mounts[f"{INSIDE}/{path.relative_to(root)}" if within else str(path)] = path
        own = config.use not in ("desk", "steering", "horizon", "in3")
        jail = Jail(
            "world",
            MEMORY_MB,
            reviewed=True,
            programs=own,
            own=own,
            network=config.network,
            message_bytes=256 * 2**20,
            mounts={**{at: p for each in runtimes for at, p in each.mounts.items()}, **mounts},
            links={at: target for each in runtimes for at, target in each.links.items()},
            python=runtime.interpreter if runtime else None,
            hidden=(root,),
            emptied=(Path(INSIDE),),
            lasting=True,
        )
        asking = project.config.clarification
        settings["clarification"] = asking and asking.model_dump()
        settings["env"] = access.variables(config, "environment")
        if judge := project.config.models.judge:
            limits = [judge.request[name] for name in LIMITS if judge.request.get(name)]
            reply = limits[0] if limits else min(REPLY_TOKENS, judge.window // 4)
            settings["judge_tokens"] = judge.window - min(reply, judge.window // 2)
        return cls(jail, settings, runtime)


def environment_identity(project: Project) -> str:
    """A hash of the environment's settings and files. A task's own row is not in it."""
    config, runtime = project.config.environment, _own_python(project)
    settings = config.model_dump(mode="json", exclude_defaults=True, exclude={"tasks", "data"})
    if asking := project.config.clarification:
        settings["clarification"] = asking.model_dump()
    packages = runtime and access.installed(runtime.packages)
    return digest([BEHAVIOUR, settings, access.content_hashes(files(project)), packages])


def environment_surroundings(project: Project) -> str:
    """A hash of what the environment is lent by this machine."""
    config = project.config.environment
    # With no Python of its own, a user's code can import the packages beside Papergraft.
    ours = access.installed(site_folders()) if files(project) and not config.python else []
    others = [name for name in ours if not name.startswith("papergraft-")]
    lent = access.surroundings(project.root, "environment", config, _runtimes(project))
    return digest([lent, others])


def files(project: Project) -> dict[str, Path]:
    """The project's files that the environment reads, its grader among them."""
    config = project.config.environment
    named = [name for name in (config.use, config.grader) if isinstance(name, str) and ":" in name]
    names = [*(name.rsplit(":", 1)[0] for name in named), *filter(None, [config.tools])]
    if isinstance(config.grader, list):
        names += access.named_files(project.root, config.grader)
    return access.project_files(project.root, "environment", [*names, *config.files])


def _runtimes(project: Project) -> list[Runtime]:
    grader, python = project.config.environment.grader, _own_python(project)
    runtimes = [python] if python else []
    if isinstance(grader, list):
        runtimes.append(access.find_runtime(project.root, "environment", grader[0]))
    return runtimes


def _own_python(project: Project) -> Runtime | None:
    if not (name := project.config.environment.python):
        return None
    runtime = access.find_runtime(project.root, "environment", name)
    if runtime.version < (3, 11):
        raise InputError(f"[environment] python names {name}. Name a Python of 3.11 or later.")
    return runtime
