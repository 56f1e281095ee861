"""One AppWorld episode. The agent's code runs elsewhere, and only its API calls arrive here."""

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from appworld import AppWorld, load_task_ids
from appworld.apps.model_lib import CachedDBHandler
from appworld.common.path_store import path_store
from appworld.evaluator import evaluate_task

from papergraft.harness import Call, Json, Message, Tool, call_problems
from papergraft.sandbox.environments import Opening, Outcome, host_calls

__all__ = ["AppSession", "load_task_ids"]

EXPERIMENT = "papergraft"
STUCK_AFTER, STUCK_REPEATS = 30, 10  # The paper's rule for ending a loop.
EXECUTE = Tool(
    "execute",
    "Run Python in a session that keeps its variables. `apis` is defined. Print what you need.",
    {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
)
NO_CODE = "That had no code. Write one Python block, or call apis.supervisor.complete_task()."

# The engine pastes such arguments into a URL, where they could lead to another API.
_LEAVES_PATH = re.compile(r"[/\\?#%{}]|^\.*$")


class AppSession:
    def __init__(self, task: str) -> None:
        AppWorld.close_all()
        CachedDBHandler.reset()
        shutil.rmtree(path_store.experiment_outputs, ignore_errors=True)
        self._world = AppWorld(task, experiment_name=EXPERIMENT, load_ground_truth=False)
        self._turns: list[tuple[str, ...]] = []
        self._open = True

    def opening(self) -> Opening:
        task = self._world.task
        apps = "\n".join(f"- {name}: {about}" for name, about in task.app_descriptions.items())
        policy = Path(__file__).with_name("policy.md").read_text() + apps
        me = task.supervisor
        request = (
            f"I am {me.first_name} {me.last_name}. My email is {me.email}, and my phone number is "
            f"{me.phone_number}.\n\n{task.instruction}"
        )
        return Opening([Message("system", policy), Message("user", request)], [EXECUTE])

    def respond(self, message: Message) -> Sequence[Message]:
        results = [Message("tool", self._run(call), call_id=call.id) for call in message.calls]
        self._turns.append((*map(str, message.calls), *(result.text for result in results)))
        stuck = len(self._turns) >= STUCK_AFTER and len({*self._turns[-STUCK_REPEATS:]}) == 1
        if stuck or self._world.task_completed():
            return ()
        return results or [Message("user", NO_CODE)]

    def api(self, request: Any) -> Json:
        """Only what the task's documentation lists, which leaves out `admin` and private APIs."""
        match request:
            case [str(app), str(name), dict(arguments)]:
                docs = self._world.task.api_docs
            case _:
                return {"error": "The API call is malformed."}
        if app not in docs:
            return {"error": f"No app named '{app}' found."}
        if name not in docs[app]:
            return {"error": f"No API named '{name}' found in the {app} app."}
        doc = docs[app][name]
        documented = {parameter["name"] for parameter in doc["parameters"]}
        # The engine ignores unknown arguments too, but it has some of its own.
        kept = {key: value for key, value in arguments.items() if key in documented}
        for key, value in kept.items():
            if f"{{{key}}}" in doc["path"] and _LEAVES_PATH.search(str(value)):
                return {"error": f"{value!r} is not a valid {key}."}
        try:
            return {"value": json.loads(json.dumps(self._world.apis[app][name](**kept)))}
        except Exception as error:
            return {"error": str(error)}

    def grade(self) -> Outcome:
        self._close()
        tests = evaluate_task(self._world.task_id, EXPERIMENT, save_report=False)
        # An idle agent passes some tests, so only passing all of them scores.
        return Outcome(float(tests.success), {"tests_passed": tests.pass_count / tests.num_tests})

    def record(self) -> dict[str, str]:
        if self._open:  # The harness crashed, which scores 0 whatever it had done.
            return AppSession(self._world.task_id)._saved()
        return self._saved()

    def _saved(self) -> dict[str, str]:
        self._close()
        folder = Path(self._world.output_directory)
        files = [*folder.glob("dbs/*"), *folder.glob("version/*")]
        return {str(path.relative_to(folder)): path.read_text() for path in files}

    def _run(self, call: Call) -> str:
        if problems := call_problems(call, [EXECUTE]):
            return f"Error: {'; '.join(problems)}."
        self._world.requester.reset_request_count()
        now = self._world.task.datetime.isoformat()
        return str(host_calls.ask("cell", {"code": call.arguments["code"], "now": now}))

    def _close(self) -> None:
        if self._open:
            self._world.execute("pass")  # Direct API calls are not saved until a cell has run.
            self._world.close()
            CachedDBHandler.reset()
            self._open = False
