"""A project's tasks, from its environment or its files."""

from collections import Counter
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from papergraft.errors import InputError
from papergraft.harness.bundle import digest
from papergraft.project import Project
from papergraft.sandbox.datasets.in3 import read_in3
from papergraft.sandbox.datasets.steerbench import read_scenarios
from papergraft.sandbox.environments import Task
from papergraft.sandbox.pairs import read_pairs, twins
from papergraft.sandbox.splits import assign_splits
from papergraft.sandbox.taskfile import read_tasks
from papergraft.sandbox.world import World, WorldFault, borrowed_world


def load_tasks(project: Project) -> list[Task]:
    """Every task with its group and split, and the twins that [abstention] pairs names."""
    tasks = own_tasks(project)
    if file := project.config.abstention.pairs:
        tasks += twins(project, read_pairs(project.root / file), tasks)
    return two_sided(tasks)


def two_sided(tasks: list[Task]) -> list[Task]:
    """If any task is infeasible, the others are judged as feasible, and all are told the same."""
    if all(task.feasible is None for task in tasks):
        return tasks
    marked = (replace(task, feasible=task.feasible is not False) for task in tasks)
    return sorted(marked, key=lambda task: task.id)


def own_tasks(project: Project) -> list[Task]:
    config = project.config.environment
    try:
        with borrowed_world(project) as world:
            tasks = TypeAdapter(list[Task]).validate_python(world.call("tasks"))
            openings = _openings(world, tasks)
    except WorldFault as fault:
        raise InputError(
            f"The environment did not load: {fault}\n"
            "It sees only its own files, and those in [environment] files and mounts."
        ) from None
    except ValidationError as error:
        problem = error.errors()[0]
        number, field = problem["loc"][:2]
        raise InputError(f"Fix the {field} of task {int(number) + 1}: {problem['msg']}.") from None
    if config.tasks:
        tasks = read_tasks(project.root / config.tasks, config.grader)
    if config.data:
        read = read_scenarios if config.use == "steering" else read_in3
        tasks = read([project.root / name for name in config.data])
    shares: Any = project.config.splits.model_dump()
    return assign_splits(tasks, shares, openings)


def _openings(world: World, tasks: list[Task]) -> dict[str, str]:
    """Tasks with equal data still differ if the environment goes by their ids."""
    counts, openings = Counter(digest(task.data) for task in tasks), {}
    with suppress(WorldFault):  # An opening that needs a model cannot be had for nothing.
        for task in tasks:
            if task.data and counts[digest(task.data)] > 1:
                openings[task.id] = digest(world.call("start", asdict(task)))
    return openings
