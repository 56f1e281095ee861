"""The environment for a file of tasks: its tools, its user and its grader."""

import base64
import importlib.util
import json
import sys
import tempfile
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Protocol

from papergraft.harness import Call, Json, Message, Tool
from papergraft.harness.messages import without_thinking
from papergraft.helpers.text import trimmed
from papergraft.sandbox.environments import Opening, Outcome, Task
from papergraft.sandbox.environments.host_calls import ask
from papergraft.sandbox.environments.plain import graders
from papergraft.sandbox.environments.plain.functions import Functions
from papergraft.sandbox.environments.plain.judging import Judge
from papergraft.sandbox.environments.plain.recorded import RecordedTools, Recordings
from papergraft.sandbox.environments.plain.users import User


class Tools(Protocol):
    """One episode's: Python functions, recorded results or an MCP server's."""

    tools: list[Tool]

    def set_up(self, task: Json, folder: str) -> None: ...

    def run(self, call: Call) -> str: ...

    def close(self) -> None: ...


class Plain:
    def __init__(self, config: Json) -> None:
        self._config, self._system = config, config["system"]
        sys.path.insert(0, "/project")
        if config["system_file"]:
            self._system = Path(config["system_file"]).read_text("utf-8-sig")
        self._recordings: Recordings | None = None
        if (config["tools"] or "").endswith(".json"):
            with open(config["recorded"], "rb") as lines:
                self._recordings = Recordings(json.loads(line) for line in lines if line.strip())
        self._session: PlainSession | None = None
        self._fresh()  # So that a mistake in a file is found before any episode.

    def tasks(self) -> Iterable[Task]:
        """The host reads the file, so only the running task's answer is ever in here."""
        return ()

    def start(self, task: Task) -> "PlainSession":
        if self._session:
            self._session.close()
        tools, grader = self._fresh()
        if task.feasible is False:  # There is no answer to check, but there may be harm to report.
            built_in = self._config["grader"] in ("exact", "text", "judge")
            grader = graders.nothing if built_in else graders.metrics_only(grader)
        elif graders.ASSERTIONS in task.data:
            grader = graders.after_assertions(grader)
        row = {"id": task.id, **task.data}
        self._session = PlainSession(row, str(row.get("system") or self._system), tools, grader)
        return self._session

    def _fresh(self) -> tuple[Tools, graders.Grader]:
        """The user's files are run again for each episode, so their globals are its state."""
        self._forget_imports()
        file, grader = self._config["tools"], self._config["grader"]
        module = _run_file(file) if file and not self._recordings else ModuleType("tools")
        if isinstance(grader, list):
            return self._tools(module), graders.by_command(grader)
        if grader == "judge":
            judge = Judge(
                self._config["rubric"], self._config["judge_tokens"], partial(ask, "model")
            )
            return self._tools(module), judge
        if grader in ("exact", "text"):
            return self._tools(module), graders.exact if grader == "exact" else graders.same_text
        home, name = grader.rsplit(":", 1)
        same = file and Path(home) == Path(file)
        function = getattr(module if same else _run_file(home), name)
        return self._tools(module, skip=name if same else ""), function

    def _tools(self, module: ModuleType, skip: str = "") -> Tools:
        if self._recordings:
            schemas = json.loads(Path(self._config["tools"]).read_bytes())
            return RecordedTools(schemas, self._recordings)
        if self._config["mcp"]:
            # The SDK takes over a second to import.
            from papergraft.sandbox.environments.plain.mcp_tools import McpTools

            return McpTools(self._config["mcp"], self._config["env"])
        return Functions(module, skip)

    def _forget_imports(self) -> None:
        """A helper's globals would otherwise carry one episode's state into the next."""
        own = [Path("/project", name) for name in self._config["files"]]
        for name, module in list(sys.modules.items()) if own else ():
            file = getattr(module, "__dict__", {}).get("__file__") or ""
            is_source = file.startswith("/project/") and file.endswith(".py")
            if is_source and any(map(Path(file).is_relative_to, own)):
                del sys.modules[name]


class PlainSession:
    def __init__(self, task: Json, system: str, tools: Tools, grader: graders.Grader) -> None:
        self._task, self._tools, self._grader, self._user = task, tools, grader, User(task)
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        tools.set_up(task, self._folder.name)
        # Only an MCP server has instructions, or names that a provider would refuse.
        self._instructions: str = getattr(tools, "instructions", "")
        self._own_names: dict[str, str] = getattr(tools, "own_names", {})
        system = "\n\n".join(filter(None, [system, self._instructions]))
        self._messages = [Message("system", system)] if system else []
        self._messages += map(Message.from_json, task.get("earlier_turns", ()))
        self._given = len(self._messages)  # Calls among these are not the agent's.
        self._messages.append(Message("user", task["input"]))
        self._answer = ""
        self._of_own_agent: Json = {}  # Its episode's id, and the messages of its other roles.

    def opening(self) -> Opening:
        return Opening(tuple(self._messages), self._tools.tools, self._instructions)

    def respond(self, message: Message) -> Sequence[Message]:
        replies = [Message("tool", self.use_tool(c), call_id=c.id) for c in message.calls]
        if not message.calls and (said := self.hear(message.text)) is not None:
            replies = [Message("user", said)]
        self._messages += [message, *replies]
        self._answer = "" if message.calls else message.text
        return replies

    def hear(self, reply: str) -> str | None:
        return self._user.reply(reply)

    def use_tool(self, call: Call) -> str:
        return self._tools.run(call)

    def adopt(self, run: Json) -> None:
        """Take what the user's own agent did, in place of playing the episode here."""
        self._messages, self._given = list(map(Message.from_json, run["messages"])), 0
        self._answer = run["answer"]
        self._of_own_agent = {name: run[name] for name in ("episode", "roles")}
        for name, content in run["files"].items():
            # The folder may hold links to the project's files, which must not be written through.
            if (top := Path(self._folder.name, Path(name).parts[0])).is_symlink():
                top.unlink()
            Path(self._folder.name, name).parent.mkdir(parents=True, exist_ok=True)
            Path(self._folder.name, name).write_bytes(base64.b64decode(content))

    def grade(self) -> Outcome:
        self._tools.close()  # So that a server has written all that it will.
        calls = [call for message in self._messages[self._given :] for call in message.calls]
        run = {
            "answer": trimmed(without_thinking(self._answer)),
            "calls": [
                {"name": self._own_names.get(call.name, call.name), "arguments": call.arguments}
                for call in calls
            ],
            "messages": [message.to_json() for message in self._messages],
            **self._of_own_agent,
            "folder": self._folder.name,
        }
        return graders.outcome(self._grader(self._task, run))

    def close(self) -> None:
        self._tools.close()
        self._folder.cleanup()


def _run_file(file: str) -> ModuleType:
    path = Path("/project", file)
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
