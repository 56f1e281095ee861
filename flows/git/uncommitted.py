"""Episodes run the work tree's agent, which may not be the one that a proposal is made for."""

import tomllib
from contextlib import suppress

from papergraft.config import CONFIG
from papergraft.flows.candidates.editable import own_files
from papergraft.flows.git.repository import Repository
from papergraft.project import Project
from papergraft.sandbox.hosts.agent import AgentProcess
from papergraft.sandbox.hosts.environment import environment_files, grader_files

NAMED = 5


def other_code_notice(project: Project, base: str) -> str:
    """Empty if the base branch has the agent that episodes run."""
    if not (names := _unlike_base(project, base)):
        return ""
    listed = ", ".join(names[:NAMED]) + f" and {len(names) - NAMED} more" * (len(names) > NAMED)
    return (
        f"This was measured on other code than {project.config.git.base} has at {base[:8]}, so it "
        f"may not hold there. These differed in the work tree, or were not committed: {listed}. "
        "Commit and push them, or pull, then re-check."
    )


def _unlike_base(project: Project, base: str) -> list[str]:
    root, config, repository = project.root, project.config, Repository(project)
    tops = list(AgentProcess(project, config.agent).mounts.values()) if config.agent else []
    if config.candidates.editable:
        grading = {*grader_files(project), config.environment.recorded}
        tops += [path for name, path in environment_files(project).items() if name not in grading]
    tops = [top.resolve() for top in tops if top.resolve().is_relative_to(root)]
    if not tops:
        return []
    committed = repository.files_at(base)
    changed = repository.differences(base, None)
    found = {path for path in changed if any(map(path.is_relative_to, tops))}
    found |= {top for top in tops if not changed.keys().isdisjoint(top.parents)}  # In a submodule.
    for path in own_files(project, tops):
        if committed.isdisjoint([path, *path.parents]) and not path.name.startswith("."):
            found.add(path)
    with suppress(tomllib.TOMLDecodeError):
        ours, theirs = (root / CONFIG).read_text("utf-8-sig"), repository.text(base, CONFIG)
        if theirs and tomllib.loads(ours).get("agent") != tomllib.loads(theirs).get("agent"):
            found.add(root / CONFIG)
    return sorted(str(path.relative_to(root)) for path in found)
