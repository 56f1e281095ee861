"""Loading a project's tasks, and giving each its group and its split."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import chain
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from papergraft import plugins
from papergraft.config import Config
from papergraft.errors import InputError
from papergraft.harness.bundle import digest
from papergraft.project import Project
from papergraft.sandbox.environments import Split, Task
from papergraft.sandbox.hosts.environment import (
    EnvironmentFault,
    EnvironmentProcess,
    borrowed_environment,
)
from papergraft.sandbox.runners.process import RunnerProcess
from papergraft.sandbox.tasks.copies import LATER, Pair, copies
from papergraft.sandbox.tasks.files import read_tasks
from papergraft.sandbox.tasks.workspaces import with_workspaces


def load_tasks(project: Project) -> list[Task]:
    """Every task with its group and split, and any that a study adds."""
    return list(plugins.TASKS.applied(own_tasks(project), project))


def own_tasks(project: Project) -> list[Task]:
    config = project.config.environment
    shares: Any = project.config.splits.model_dump()
    if runner := project.config.runner:
        return assign_splits(RunnerProcess(project, runner).tasks(), shares)
    try:
        with borrowed_environment(project) as environment:
            tasks = TypeAdapter(list[Task]).validate_python(environment.call("tasks"))
            openings = _openings(environment, tasks)
    except EnvironmentFault as fault:
        raise InputError(
            f"The environment did not load: {fault}\n"
            "It sees only its own files, and those in [environment] files and mounts."
        ) from None
    except ValidationError as error:
        problem = error.errors()[0]
        number, field = problem["loc"][:2]
        raise InputError(f"Fix the {field} of task {int(number) + 1}: {problem['msg']}.") from None
    if config.tasks:
        agent = project.config.agent
        tasks = read_tasks(project.root / config.tasks, config.test or config.grader, bool(agent))
        _require_a_user(project.config, tasks)
        tasks = with_workspaces(project, agent, tasks) if agent else tasks
    if config.about and config.about.read_data:
        tasks = config.about.read_data([project.root / name for name in config.data])
    return assign_splits(tasks, shares, openings)


def _require_a_user(config: Config, tasks: list[Task]) -> None:
    """A conversation that could not be held must not be scored on its first turn."""
    for task in tasks:
        has_program = config.agent or config.environment.tools or config.environment.mcp
        if isinstance(task.data.get("files"), dict) and not has_program:
            raise InputError(
                f"The task {task.id} has files, which nothing here could read. Set [agent] "
                "command, or run the task in Inspect: see `papergraft init inspect`."
            )
        if "user_brief" in task.data and not config.models.simulator:
            raise InputError(
                f"The task {task.id} has a user_brief. Add [models.simulator] to play it."
            )
        if config.agent and not config.agent.conversation and task.data.keys() & set(LATER):
            raise InputError(
                f"The task {task.id} has more than one turn. Set [agent] conversation = true, and "
                "have your agent read a line for each turn: see docs/guide/conversations.md."
            )


def _openings(environment: EnvironmentProcess, tasks: list[Task]) -> dict[str, str]:
    """Tasks with equal data still differ if the environment goes by their ids."""
    counts, openings = Counter(digest(task.data) for task in tasks), {}
    with suppress(EnvironmentFault):  # An opening that needs a model cannot be had for nothing.
        for task in tasks:
            if task.data and counts[digest(task.data)] > 1:
                openings[task.id] = digest(environment.call("start", asdict(task)))
    return openings


def assign_splits(
    tasks: Sequence[Task],
    shares: Mapping[Split, float],
    openings: Mapping[str, str] | None = None,
    linked: Iterable[Pair] = (),
) -> list[Task]:
    """By id, each with a group and a split. Copies, and `linked` pairs, share a group."""
    if repeated := [name for name, n in Counter(task.id for task in tasks).items() if n > 1]:
        raise InputError(f"Task ids must be unique. These repeat: {', '.join(repeated[:10])}.")
    explicit: dict[str, Split] = {}
    for task in tasks:
        group = task.group or task.id
        if task.split and explicit.setdefault(group, task.split) != task.split:
            raise InputError(
                f"The group {group} is in both {explicit[group]} and {task.split}, which would "
                "leak between them. Give its tasks one split."
            )
    assigned, in_order = [], sorted(tasks, key=lambda task: task.id)
    for members in _joined(in_order, chain(copies(in_order, openings or {}), linked)):
        group = _name_of(members)
        # What has been learned from, or searched on, can no longer decide.
        named = min((t.split for t in members if t.split), key=get_args(Split).index, default=None)
        split = named or _by_hash(group, shares)
        assigned += [replace(task, group=group, split=split) for task in members]
    return sorted(assigned, key=lambda task: task.id)


def _name_of(members: Sequence[Task]) -> str:
    """The usual name, or else the earliest id. Neither row order nor a later copy changes it."""
    names = Counter(task.group for task in members if task.group)
    choices = names or [task.id for task in members]
    return min(choices, key=lambda name: (-names[name], len(name), name.swapcase()))


def _joined(tasks: Sequence[Task], pairs: Iterable[Pair]) -> list[list[Task]]:
    parents: dict[str, str] = {}

    def root(task: Task) -> str:
        name = task.group or task.id
        while (parent := parents.get(name, name)) != name:
            parents[name] = parents.get(parent, parent)  # So that the next walk is shorter.
            name = parent
        return name

    for one, other in pairs:
        parents[root(other)] = root(one)
    groups = defaultdict(list)
    for task in tasks:
        groups[root(task)].append(task)
    return list(groups.values())


def _by_hash(group: str, shares: Mapping[Split, float]) -> Split:
    point = int.from_bytes(hashlib.sha256(group.encode()).digest()[:8]) / 2**64
    order: tuple[Split, ...] = ("evolve", "search", "test")
    for split in order:
        point -= shares[split]
        if point < 0:
            return split
    return "confirm"
