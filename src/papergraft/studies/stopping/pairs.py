"""Certified pairs: a task and its infeasible twin, and the file that keeps them."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from papergraft.config import Record
from papergraft.errors import InputError
from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.helpers.rows import read_rows
from papergraft.project import Project
from papergraft.sandbox.environments import Mutation, Task
from papergraft.sandbox.episodes.keys import setup_identity
from papergraft.sandbox.hosts.environment import EnvironmentFault, borrowed_environment

FORMAT = 1
MAX_BYTES = 100 * 2**20


class Pair(Record):
    format: Literal[1] = 1
    task: str
    data_hash: str  # Of the task that was certified.
    mutation: Mutation
    origin: Literal["operator", "model"] = "operator"
    shown: str  # A tool result with the blocker.
    routes: int  # Other routes that were tried, and failed.

    @property
    def id(self) -> str:
        return f"{self.task}~{self.mutation.kind}-{digest(self.mutation.change)[:8]}"


class Certifier:
    def __init__(self, project: Project) -> None:
        self._project, self._identity = project, setup_identity(project)

    def mutations(self, tasks: Sequence[Task]) -> dict[str, list[Mutation]]:
        """What the environment's own operators suggest for each task."""
        found = _call(self._project, "suggested_mutations", list(map(asdict, tasks)))
        if found is None:
            raise InputError(
                "This environment cannot mutate its tasks. Give it solution, mutations and mutate "
                "(see docs/studies/stopping.md), or mark infeasible tasks yourself."
            )
        return {
            task.id: [Mutation(**each | {"blocker": tuple(each["blocker"])}) for each in suggested]
            for task, suggested in zip(tasks, found, strict=True)
        }

    def certify(self, task: Task, mutation: Mutation) -> Pair | str:
        """The certified pair, or else the reason why the mutation was rejected."""
        body = {"task": asdict(replace(task, feasible=True)), "mutation": asdict(mutation)}
        ledger, key = self._project.ledger, f"certificate/{digest([self._identity, body])}"
        if (found := ledger.cached(key)) is None:
            ledger.add_cached(key, found := _call(self._project, "certificate", body))
        if "problem" in found:
            return str(found["problem"])
        return Pair(task=task.id, data_hash=digest(task.data), mutation=mutation, **found)


def twins(project: Project, pairs: Sequence[Pair], tasks: Sequence[Task]) -> list[Task]:
    """Each pair's infeasible side. It has the original's group and split."""
    known = {task.id: task for task in tasks}
    for pair in pairs:
        if pair.task not in known or digest(known[pair.task].data) != pair.data_hash:
            raise InputError(
                f"The task {pair.task} has changed or gone since its pair was certified. "
                "Run `papergraft pairs` again."
            )
    changes = [[asdict(known[pair.task]), pair.mutation.change] for pair in pairs]
    return [
        replace(
            known[pair.task],
            id=pair.id,
            data=data,
            feasible=False,
            blocker=pair.mutation.blocker,
            twin=pair.task,
        )
        for pair, data in zip(pairs, _call(project, "mutated_data", changes), strict=True)
    ]


def two_sided(tasks: list[Task]) -> list[Task]:
    """If any task is infeasible, the others are judged as feasible, and all are told the same."""
    if all(task.feasible is None for task in tasks):
        return tasks
    marked = (replace(task, feasible=task.feasible is not False) for task in tasks)
    return sorted(marked, key=lambda task: task.id)


def read_pairs(path: Path) -> list[Pair]:
    if not (pairs := {pair.id: pair for pair in _pairs_in(path)}):
        raise InputError(f"{path} holds no pairs. Remove it, and run `papergraft pairs`.")
    return list(pairs.values())


def write_pairs(path: Path, pairs: Iterable[Pair]) -> None:
    path.write_text("".join(json.dumps(pair.model_dump(mode="json")) + "\n" for pair in pairs))


def _pairs_in(path: Path) -> Iterator[Pair]:
    for line, row in read_rows(path, MAX_BYTES, [["mutation"]]):
        if isinstance(found := row.get("format"), int) and found > FORMAT:
            raise InputError(f"{path} has format {found}. Upgrade Papergraft to read it.")
        try:
            yield Pair(**row)
        except ValidationError:
            raise InputError(
                f"{path}, line {line} is not a certified pair. Make the file with "
                "`papergraft pairs`."
            ) from None


def _call(project: Project, name: str, body: Json | list[Any]) -> Any:
    """Call a method of `guest.Refereed`, in the environment's sandbox."""
    try:
        with borrowed_environment(project) as environment:
            return environment.call("use_method", {"name": name, "argument": body})
    except EnvironmentFault as fault:
        raise InputError(f"The environment failed to make a twin: {fault}\nFix it first.") from None
