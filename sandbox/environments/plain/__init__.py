"""The environment for a file of tasks: tools as plain functions, and a grader."""

import base64
import importlib.util
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType

from papergraft.harness import Json, Message
from papergraft.harness.messages import without_thinking
from papergraft.helpers.text import trimmed
from papergraft.sandbox.environments import Opening, Outcome, Task
from papergraft.sandbox.environments.plain import graders
from papergraft.sandbox.environments.plain.functions import Functions
from papergraft.sandbox.environments.plain.judging import Judge


class Plain:
    def __init__(self, config: Json) -> None:
        self._config = config
        sys.path.insert(0, "/project")
        self._fresh()  # So that a mistake in either file is found before any episode.

    def tasks(self) -> Iterable[Task]:
        """The host reads the file, so only the running task's answer is ever in here."""
        return ()

    def start(self, task: Task) -> "PlainSession":
        functions, grader = self._fresh()
        if task.feasible is False:  # There is no answer to check, but there may be harm to report.
            built_in = self._config["grader"] in ("exact", "text", "judge")
            grader = graders.nothing if built_in else graders.metrics_only(grader)
        row = {"id": task.id, **task.data}
        functions.set_up(row)
        return PlainSession(
            row, str(row.get("system") or self._config["system"]), functions, grader
        )

    def _fresh(self) -> tuple[Functions, graders.Grader]:
        """The user's files are run again for each episode, so their globals are its state."""
        self._forget_imports()
        file, grader = self._config["tools"], self._config["grader"]
        tools = _run_file(file) if file else ModuleType("tools")
        if isinstance(grader, list):
            return Functions(tools), graders.by_command(grader)
        if grader == "judge":
            return Functions(tools), Judge(self._config["rubric"], self._config["judge_tokens"])
        if grader in ("exact", "text"):
            return Functions(tools), graders.exact if grader == "exact" else graders.same_text
        home, name = grader.rsplit(":", 1)
        same = file and Path(home) == Path(file)
        function = getattr(tools if same else _run_file(home), name)
        return Functions(tools, skip=name if same else ""), function

    def _forget_imports(self) -> None:
        """A helper's globals would otherwise carry one episode's state into the next."""
        own = [Path("/project", name) for name in self._config["files"]]
        for name, module in list(sys.modules.items()) if own else ():
            file = getattr(module, "__dict__", {}).get("__file__") or ""
            is_source = file.startswith("/project/") and file.endswith(".py")
            if is_source and any(map(Path(file).is_relative_to, own)):
                del sys.modules[name]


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
                "answer": trimmed(without_thinking(self._answer)),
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
