"""Runs an environment and its grader, apart from the agent."""

import importlib
import os
import sys
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

from papergraft.harness import Call, Json, Message
from papergraft.sandbox.environments import Mutation, Task, host_calls
from papergraft.sandbox.environments.plain import Plain
from papergraft.sandbox.environments.registry import about
from papergraft.sandbox.guests import Ask
from papergraft.studies.stopping.certifying import certify
from papergraft.studies.stopping.referee import Questions, Referee

REASON_CHARS = 4000


class Guest:
    def __init__(self, ask: Ask) -> None:
        host_calls.connect(ask)

    def load(self, config: Json) -> None:
        os.chdir("/project")
        os.environ.update({"PATH": "/usr/local/bin:/usr/bin:/bin", **config["env"]})
        self._asking = config["clarification"]
        use, settings = config["use"], config["settings"]
        if not use:
            self._environment: Any = Plain(config)
        elif built_in := about(use):
            self._environment = built_in.build(**settings)
        else:
            file, name = use.rsplit(":", 1)
            sys.path[:0] = [str(Path("/project", file).parent), "/project"]
            self._environment = getattr(importlib.import_module(Path(file).stem), name)(**settings)

    def tasks(self, body: None) -> list[Json]:
        return [asdict(task) for task in self._environment.tasks()]

    def start(self, task: Json) -> Json:
        self._session = self._environment.start(Task(**task))
        if task["feasible"] is not None:
            self._session = Referee(self._session, Task(**task))
        if self._asking:
            self._session = Questions(self._session, **self._asking)
        opening = self._session.opening()
        self._said = len(opening.messages)
        self._snapshots: dict[int, Any] = {}
        return {
            "messages": [message.to_json() for message in opening.messages],
            "tools": [tool.to_json() for tool in opening.tools],
        }

    def respond(self, message: Json) -> list[Json]:
        # Only a controller of questions forks, so only then are snapshots worth keeping.
        if self._asking and hasattr(self._session, "snapshot"):
            self._snapshots[self._said] = deepcopy(self._session.snapshot())
        replies = self._session.respond(Message.from_json(message)) or ()
        self._said += 1 + len(replies)
        return [reply.to_json() for reply in replies]

    def restore(self, body: Json) -> None:
        self._session.restore(body["snapshot"])
        self._session.recount([*map(Message.from_json, body["messages"])])
        self._said = len(body["messages"])

    def grade(self, body: None) -> Json:
        outcome = self._session.grade()
        # Rounded, since 0.7 + 0.2 + 0.1 is meant to be 1.
        if not 0 <= (reward := round(float(outcome.reward), 9)) <= 1:
            raise ValueError(f"a reward must be from 0 to 1, not {outcome.reward}")
        metrics = {str(name): float(value) for name, value in outcome.metrics.items()}
        turns = [bool(right) for right in outcome.turns]
        graded = {"reward": reward, "metrics": metrics, "turns": turns}
        return {
            **graded,
            "reason": str(outcome.reason)[:REASON_CHARS],
            "snapshots": self._snapshots,
        }

    def mutations(self, tasks: list[Json]) -> list[list[Json]] | None:
        if not hasattr(self._environment, "mutations"):
            return None
        return [list(map(asdict, self._environment.mutations(Task(**task)))) for task in tasks]

    def mutate(self, changes: list[tuple[Json, Json]]) -> list[Json]:
        return [self._environment.mutate(Task(**task), change)[0].data for task, change in changes]

    def certify(self, body: Json) -> Json:
        return certify(self._environment, Task(**body["task"]), Mutation(**body["mutation"]))

    # The rest is for built-in environments only.

    def adopt(self, run: Json) -> None:
        self._session.adopt(run)

    def hear(self, reply: str) -> Any:
        return self._session.hear(str(reply))

    def use_tool(self, call: Json) -> Any:
        return self._session.use_tool(Call.from_json(call))

    def api(self, request: Json) -> Any:
        return self._session.api(request)

    def record(self, body: None) -> Any:
        return self._session.record()

    def export(self, body: Json) -> Any:
        return self._environment.export(**body)
