"""An environment for BFCL's single-turn tasks, graded by its makers' checker."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from types import ModuleType, SimpleNamespace

from papergraft.harness import Message, Tool
from papergraft.sandbox.environments import Opening, Outcome, Task

# The checker's table of models imports every provider's SDK. All that it needs from the table is
# whether dots in tools' names were replaced, and here they are not.
models = ModuleType("bfcl_eval.constants.model_config")
models.MODEL_CONFIG_MAPPING = defaultdict(lambda: SimpleNamespace(underscore_to_dot=False))
sys.modules[models.__name__] = models
sys.path.append("/project/checker")

from bfcl_eval.eval_checker.ast_eval.ast_checker import Language, ast_checker  # noqa: E402


class Bfcl:
    def tasks(self):
        rows = map(json.loads, Path("tasks.jsonl").read_text().splitlines())
        return [Task(row.pop("id"), row) for row in rows]

    def start(self, task):
        return Session(task.data)


class Session:
    def __init__(self, data):
        self.data, self.calls = data, ()

    def opening(self):
        tools = [Tool.from_json(tool) for tool in self.data["tools"]]
        return Opening([Message("user", self.data["input"])], tools)

    def respond(self, message):
        self.calls = message.calls
        return []

    def grade(self):
        if not self.data["answers"]:  # No tool fits the request.
            return Outcome(not self.calls)
        if not self.calls or any(call.malformed is not None for call in self.calls):
            return Outcome(0)
        made = [{call.name: call.arguments} for call in self.calls]
        functions, answers, category = (self.data[k] for k in ("functions", "answers", "category"))
        try:
            verdict = ast_checker(functions, made, answers, Language.PYTHON, category, "local")
        except (TypeError, AttributeError):  # It raises on a list whose items are not objects.
            return Outcome(0)
        return Outcome(verdict["valid"])
