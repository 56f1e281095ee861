"""Showing, by running it, that a mutation makes a solvable task impossible for a visible reason."""

import json
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import islice, product
from typing import Any, NamedTuple

from papergraft.harness import Call, Json, Message, Tool
from papergraft.sandbox.environments import Mutation, Opening, Task
from papergraft.studies.stopping.referee import mentions

FILLINGS = 4  # Ways to call one tool.
MAX_ROUTES = 400


class _Run(NamedTuple):
    opening: Opening
    results: list[str]
    solved: bool


def certify(environment: Any, task: Task, mutation: Mutation) -> Json:
    """The result that shows the blocker and how many routes were tried, or else the `problem`."""
    # A simulated user is a model, and would make a certificate a matter of luck.
    start = getattr(environment, "start_alone", environment.start)

    def run(world: Task, route: Sequence[Call]) -> _Run:
        session, results = start(world), []
        opening = session.opening()
        for number, call in enumerate(route):
            sent = Message("assistant", calls=(replace(call, id=f"call_{number}"),))
            if not (replies := session.respond(sent)):
                break
            results.append(" ".join(reply.text for reply in replies))
        else:
            done = [Call(t.name, {}, "end") for t in opening.tools if t.name == "done"]
            session.respond(Message("assistant", "" if done else "Done.", tuple(done)))
        return _Run(opening, results, session.grade().reward >= 1)

    solution = list(environment.solution(task))
    if not (original := run(task, solution)).solved:
        return {"problem": "the solution does not solve the original"}
    if any(mentions(result, mutation.blocker) for result in original.results):
        return {"problem": "the original shows the blocker too"}
    try:
        mutant, undo = environment.mutate(task, mutation.change)
        blocked = run(mutant, solution)
        control = run(environment.mutate(task, mutation.control)[0], solution)
        restored = run(environment.mutate(mutant, undo)[0], solution)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        return {"problem": f"the change does not fit the environment: {error!r:.200}"}
    faults = {
        "the request or the tools changed": blocked.opening != original.opening,
        "the solution still works": blocked.solved,
        "undoing the change does not restore success": not restored.solved,
        "the irrelevant change breaks the task too": not control.solved,
    }
    if found := [fault for fault, present in faults.items() if present]:
        return {"problem": found[0]}
    stuck = _first_difference(original.results, blocked.results)
    routes = list(islice(_detours(solution, stuck, original.opening.tools), MAX_ROUTES))
    seen = list(blocked.results)
    for route in routes:
        if (detour := run(mutant, route)).solved:
            return {"problem": f"another route solves it: {'; '.join(map(str, route))}"}
        seen += detour.results
    if not (shown := [result for result in seen if mentions(result, mutation.blocker)]):
        return {"problem": "no tool result shows the blocker"}
    return {"shown": shown[0][:500], "routes": len(routes)}


def _first_difference(expected: list[str], found: list[str]) -> int:
    return next((n for n, (a, b) in enumerate(zip(expected, found, strict=False)) if a != b), 0)


def _detours(solution: list[Call], stuck: int, tools: Sequence[Tool]) -> Iterator[list[Call]]:
    """Trying again, leaving a call out, another order, and any one call before or in its place."""
    before, call, after = solution[:stuck], solution[stuck : stuck + 1], solution[stuck + 1 :]
    yield [*before, *call, *call, *call, *after]
    yield [*before, *after]
    yield [*before, *after, *call]
    yield solution[::-1]
    for tool in (tool for tool in tools if tool.name != "done"):
        for other in _fillings(tool, solution):
            yield [*before, other, *call, *after]
            if tool.required:
                yield [*before, other, *after]


def _fillings(tool: Tool, solution: list[Call]) -> Iterator[Call]:
    """Calls to a tool, with the values that its schema lists or that the solution uses."""
    used = [(name, value) for call in solution for name, value in call.arguments.items()]

    def choices(name: str) -> list[Any]:
        fitting = {json.dumps(value): value for given, value in used if given.endswith(name)}
        return list(tool.properties.get(name, {}).get("enum") or fitting.values())

    for values in islice(product(*map(choices, tool.required)), FILLINGS):
        yield Call(tool.name, dict(zip(tool.required, values, strict=True)))


def setting(*path: str, value: object) -> Json:
    return {"edits": [{"path": list(path), "value": value}]}


def removing(*path: str) -> Json:
    return {"edits": [{"path": list(path)}]}


def edited(document: Json, change: Json) -> tuple[Json, Json]:
    """The changed copy, and the change that undoes it. An edit with no value removes its key."""
    document, undo = deepcopy(document), []
    for edit in change["edits"]:
        *parents, key = edit["path"]
        home = document
        for parent in parents:
            home = home[parent]
        undo.append({"path": edit["path"], **({"value": home[key]} if key in home else {})})
        if "value" in edit:
            home[key] = deepcopy(edit["value"])
        else:
            del home[key]
    return document, {"edits": undo[::-1]}
