"""Where a project's environment runs: its sandbox, and what its results depend on."""

from dataclasses import dataclass
from pathlib import Path

from papergraft.errors import InputError
from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.project import Project
from papergraft.sandbox import access, environments
from papergraft.sandbox.access import Runtime
from papergraft.sandbox.jail import Jail

MEMORY_MB = 8192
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
        runtimes = [runtime] if runtime else []
        if isinstance(config.grader, list):
            runtimes.append(access.find_runtime(root, "environment", config.grader[0]))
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
        return cls(jail, settings, runtime)


def environment_identity(project: Project) -> str:
    """A hash of the environment's settings, code and files. A task's own row is not in it."""
    config, roots = project.config.environment, files(project)
    if ":" not in (name := config.use or "plain"):
        roots[":built-in"] = Path(environments.__file__).with_name(name)
    for judge in ("referee.py", "questions.py"):
        roots[f":{judge}"] = Path(environments.__file__).with_name(judge)
    runtime = _own_python(project)
    settings = config.model_dump(mode="json", exclude_defaults=True, exclude={"tasks", "data"})
    if asking := project.config.clarification:
        settings["clarification"] = asking.model_dump()
    return digest([settings, access.content_hashes(roots), runtime and access.installed(runtime)])


def files(project: Project) -> dict[str, Path]:
    """The project's files that the environment reads, its grader among them."""
    config = project.config.environment
    named = [name for name in (config.use, config.grader) if isinstance(name, str) and ":" in name]
    names = [*(name.rsplit(":", 1)[0] for name in named), *filter(None, [config.tools])]
    if isinstance(config.grader, list):
        names += access.named_files(project.root, config.grader)
    return access.project_files(project.root, "environment", [*names, *config.files])


def _own_python(project: Project) -> Runtime | None:
    if not (name := project.config.environment.python):
        return None
    runtime = access.find_runtime(project.root, "environment", name)
    if runtime.version < (3, 11):
        raise InputError(f"[environment] python names {name}. Name a Python of 3.11 or later.")
    return runtime
