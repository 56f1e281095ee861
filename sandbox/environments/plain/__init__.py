"""The environment for a file of tasks: tools as plain functions, and one of four graders."""

import base64
import importlib.util
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType

from papergraft.harness import Json, Message
from papergraft.sandbox.environments import Opening, Outcome, Task
from papergraft.sandbox.environments.plain import graders
from papergraft.sandbox.environments.plain.functions import Functions


class Plain:
    def __init__(self, config: Json) -> None:
        self._config = config
        sys.path.insert(0, "/project")
        self._fresh()  # So that a mistake in either file is found before any episode.

    def tasks(self) -> Iterable[Task]:
        """The broker reads the file, so only the running task's answer is ever in here."""
        return ()

    def start(self, task: Task) -> "PlainSession":
        functions, grader = self._fresh()
        if task.feasible is False:  # There is no answer for it to check.
            grader = graders.nothing
        row = {"id": task.id, **task.data}
        functions.set_up(row)
        return PlainSession(
            row, str(row.get("system") or self._config["system"]), functions, grader
        )

    def _fresh(self) -> tuple[Functions, graders.Grader]:
        """The user's files are run again for each episode, so their globals are its state."""
        file, grader = self._config["tools"], self._config["grader"]
        tools = _run_file(file) if file else ModuleType("tools")
        if isinstance(grader, list):
            return Functions(tools), graders.by_command(grader)
        if grader in ("exact", "judge"):
            judge = graders.by_judge(self._config["rubric"])
            return Functions(tools), graders.exact if grader == "exact" else judge
        home, name = grader.rsplit(":", 1)
        same = file and Path(home) == Path(file)
        function = getattr(tools if same else _run_file(home), name)
        return Functions(tools, skip=name if same else ""), function


class PlainSession:
    def __init__(self, task: Json, system: str, functions: Functions, grader: graders.Grader):
        self._task, self._functions, self._grader = task, functions, grader
        self._messages = [Message("system", system)] if system else []
        self._messages.append(Message("user", task["input"]))
        self._answer = ""
        self._files: dict[str, str] = {}

    def opening(self) -> Opening:
        return Opening(tuple(self._messages), self._functions.tools)

    def respond(self, message: Message) -> Sequence[Message]:
        results = [Message("tool", self._functions.run(c), call_id=c.id) for c in message.calls]
        self._messages += [message, *results]
        self._answer = "" if message.calls else message.text
        return results

    def adopt(self, run: Json) -> None:
        """Take what the user's own agent did, in place of playing the episode here."""
        self._messages = list(map(Message.from_json, run["messages"]))
        self._answer, self._files = run["answer"], run["files"]

    def grade(self) -> Outcome:
        calls = [call for message in self._messages for call in message.calls]
        with tempfile.TemporaryDirectory() as folder:
            for name, content in self._files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(base64.b64decode(content))
            run = {
                "answer": self._answer.strip(),
                "calls": [{"name": call.name, "arguments": call.arguments} for call in calls],
                "messages": [message.to_json() for message in self._messages],
                "folder": folder,
            }
            return graders.outcome(self._grader(self._task, run))


def _run_file(file: str) -> ModuleType:
    path = Path("/project", file)
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
