"""The trusted side of the gate: one recorded look at the confirm split."""

from functools import partial

from papergraft.flows.brief import Brief
from papergraft.flows.broker import Broker
from papergraft.flows.promote import stage as promote
from papergraft.flows.promote.objective import Objective
from papergraft.harness.bundle import Bundle
from papergraft.sandbox.environments import Task
from papergraft.sandbox.stages import run_stage


def run_gate(
    brief: Brief, broker: Broker, finalist: Bundle, proposal: str, attempt: str, trials: int
) -> promote.Decision:
    """Looks are counted for each `proposal`. A finalist that is the champion takes none."""
    ledger, rules, tasks = brief.project.ledger, brief.project.config.gate, brief.split("confirm")
    names = [task.id for task in tasks]
    inputs = promote.Inputs(
        rules=rules,
        objective=Objective.of(brief.project.config),
        groups=sorted({str(task.group) for task in tasks}),
        look=None if finalist.id == brief.champion.id else ledger.look(proposal, attempt, names),
        uses=ledger.confirm_uses(names),
    )
    meet = partial(broker.meet, finalist, trials)
    guards = [task for task in brief.tasks if task.id in rules.guard_tasks]
    services = {
        "confirm": lambda groups: meet(f"confirm/{attempt}", _within(tasks, groups)),
        "guards": lambda _: meet(f"guard/{attempt}", guards),
    }
    return run_stage(promote.STAGE, inputs, services, (brief.project.root,))


def _within(tasks: list[Task], groups: list[str]) -> list[Task]:
    wanted = set(groups)
    return [task for task in tasks if task.group in wanted]
