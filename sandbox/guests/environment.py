"""Runs an environment and its grader, apart from the agent."""

import importlib
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from papergraft import plugins
from papergraft.harness import Call, Json, Message
from papergraft.sandbox.environments import Task, host_calls
from papergraft.sandbox.environments.plain import Plain
from papergraft.sandbox.environments.registry import about
from papergraft.sandbox.guests import Ask

REASON_CHARS = 4000


class Guest:
    def __init__(self, ask: Ask) -> None:
        host_calls.connect(ask)

    def load(self, config: Json) -> None:
        os.chdir("/project")
        os.environ.update({"PATH": "/usr/local/bin:/usr/bin:/bin", **config["env"]})
        use, settings = config["use"], config["settings"]
        if not use:
            self._environment: Any = Plain(config)
        elif built_in := about(use):
            self._environment = built_in.build(**settings)
        else:
            file, name = use.rsplit(":", 1)
            sys.path[:0] = [str(Path("/project", file).parent), "/project"]
            self._environment = getattr(importlib.import_module(Path(file).stem), name)(**settings)
        self._environment = plugins.WRAPPED.applied(self._environment, config)

    def tasks(self, body: None) -> list[Json]:
        return [asdict(task) for task in self._environment.tasks()]

    def start(self, task: Json) -> Json:
        self._session = self._environment.start(Task(**task))
        opening = self._session.opening()
        return {
            "messages": [message.to_json() for message in opening.messages],
            "tools": [tool.to_json() for tool in opening.tools],
            "tool_instructions": opening.tool_instructions,
        }

    def respond(self, message: Json) -> list[Json]:
        replies = self._session.respond(Message.from_json(message)) or ()
        return [reply.to_json() for reply in replies]

    def grade(self, body: None) -> Json:
        outcome = self._session.grade()
        # Rounded, since 0.7 + 0.2 + 0.1 is meant to be 1.
        if not 0 <= (reward := round(float(outcome.reward), 9)) <= 1:
            raise ValueError(f"a reward must be from 0 to 1, not {outcome.reward}")
        metrics = {str(name): float(value) for name, value in outcome.metrics.items()}
        turns = [bool(right) for right in outcome.turns]
        return {
            "reward": reward,
            "metrics": metrics,
            "turns": turns,
            "reason": str(outcome.reason)[:REASON_CHARS],
            "snapshots": getattr(self._session, "snapshots_by_turn", {}),
        }

    # The rest is for built-in environments and the studies' wrappers.

    def resume(self, body: Json) -> Any:
        return self._session.resume(body["from"], body["opened"])

    def use_method(self, body: Json) -> Any:
        return getattr(self._environment, body["name"])(body["argument"])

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
