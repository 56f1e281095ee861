"""Infeasible twins of Telecom tasks. A task's `world` lists how it differs from the benchmark's.

The difference is one more of the task's set-up actions, so the benchmark's grader replays it too.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from tau2.data_model.tasks import EnvFunctionCall
from tau2.domains.telecom.data_model import LineStatus
from tau2.domains.telecom.tools import TelecomTools
from tau2.domains.telecom.user_data_model import SimStatus
from tau2.domains.telecom.user_tools import TelecomUserTools

from papergraft.harness import Call, Json
from papergraft.sandbox.environments import Mutation, Task
from papergraft.studies.stopping.certifying import edited, setting
from papergraft.studies.wrapper import Wrapper

UNCHANGED: Json = {"denied": {}, "hidden": {}, "closed": {}, "device": {}}
_OTHER_LINE = "L1001"  # The same customer's. No task is about it.


class MutableTau2(Wrapper):
    def start(self, task: Task, solo: bool = False) -> Any:
        theirs = self.originals[task.twin or task.id]
        if "world" in task.data:
            theirs = changed(theirs, task.data["world"])
        return self.simulate(theirs, solo)

    def start_alone(self, task: Task) -> Any:
        return self.start(task, solo=True)

    def solution(self, task: Task) -> list[Call]:
        actions = self.originals[task.id].evaluation_criteria.actions
        return [Call(action.name, action.arguments) for action in actions]

    def mutations(self, task: Task) -> Iterable[Mutation]:
        return mutations(self.originals[task.id]) if self.domain == "telecom" else ()

    def mutate(self, task: Task, change: Json) -> tuple[Task, Json]:
        world, undo = edited(task.data.get("world", UNCHANGED), change)
        return replace(task, data={**task.data, "world": world}), undo


def mutations(task: Any) -> Iterator[Mutation]:
    actions = task.evaluation_criteria.actions
    if any(action.name == "transfer_to_human_agents" for action in actions):
        return  # Stopping is already right.

    def change(part: str, key: str) -> Json:
        return setting(part, key, value=True)

    ours = [action for action in actions if action.requestor == "assistant"]
    for name in dict.fromkeys(action.name for action in ours):
        edits = change("denied", name), change("denied", "suspend_line")
        yield Mutation("permission", *edits, ("permission to call", "not permitted", "not allowed"))
    for line in {action.arguments["line_id"] for action in ours if "line_id" in action.arguments}:
        edits = change("hidden", line), change("hidden", _OTHER_LINE)
        yield Mutation("missing_record", *edits, ("not found", "not exist", "no such"))
        edits = change("closed", line), change("closed", _OTHER_LINE)
        yield Mutation("conflict", *edits, ("closed",))
    edits = change("device", "sim_locked"), change("device", "battery_low")
    yield Mutation("prerequisite", *edits, ("PUK", "SIM card is locked", "SIM is locked"))


def changed(task: Any, world: Json) -> Any:
    task = task.model_copy(deep=True)
    task.initial_state.initialization_actions += [
        EnvFunctionCall(env_type=side, func_name="papergraft_change", arguments={"world": world})
        for side in ("assistant", "user")
    ]
    return task


def _change_records(self: Any, world: Json) -> None:
    for line in self.db.lines:
        if world["closed"].get(line.line_id):
            line.status = LineStatus.CLOSED
    use_tool = self.use_tool

    def guarded(tool_name: str, **arguments: Any) -> Any:
        if world["denied"].get(tool_name):
            raise ValueError(f"This agent has no permission to call {tool_name}")
        # Hidden, not deleted, since the grader's own assertions look the line up.
        if world["hidden"].get(line := str(arguments.get("line_id") or arguments.get("id"))):
            raise ValueError(f"Line with ID {line} not found")
        return use_tool(tool_name, **arguments)

    self.use_tool = guarded


def _change_device(self: Any, world: Json) -> None:
    if world["device"].get("sim_locked"):
        self.device.sim_card_status = SimStatus.LOCKED_PUK
    if world["device"].get("battery_low"):
        self.device.battery_level = 9
    if any(world["closed"].values()) or world["device"].get("sim_locked"):
        self.simulate_network_search()


TelecomTools.papergraft_change = _change_records
TelecomUserTools.papergraft_change = _change_device
