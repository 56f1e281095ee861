"""Dividing tasks among the splits by group, so that adding a new task never moves another."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import get_args

from papergraft.errors import InputError
from papergraft.sandbox.copies import copies
from papergraft.sandbox.environments import Split, Task


def assign_splits(
    tasks: Sequence[Task], shares: Mapping[Split, float], openings: Mapping[str, str] | None = None
) -> list[Task]:
    """The tasks in order of id, each with a group and a split. Copies share a group."""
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
    assigned = []
    for members in _joined(sorted(tasks, key=lambda task: task.id), openings or {}):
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


def _joined(tasks: Sequence[Task], openings: Mapping[str, str]) -> list[list[Task]]:
    parents: dict[str, str] = {}

    def root(task: Task) -> str:
        name = task.group or task.id
        while (parent := parents.get(name, name)) != name:
            parents[name] = parents.get(parent, parent)  # So that the next walk is shorter.
            name = parent
        return name

    for one, other in copies(tasks, openings):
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
