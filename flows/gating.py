"""The trusted side of the gate: one recorded look at the confirm split."""

from collections import Counter
from functools import partial

from papergraft.flows.brief import Brief
from papergraft.flows.broker import Broker
from papergraft.flows.promote import stage as promote
from papergraft.flows.promote.looks import next_look, record_look
from papergraft.flows.promote.objective import Objective
from papergraft.flows.sizing import tryout_size
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle, digest
from papergraft.sandbox.process import Services
from papergraft.sandbox.stages import run_stage


def run_gate(
    brief: Brief,
    broker: Broker,
    finalist: Bundle,
    attempt: str,
    trials: int,
    may_spare: bool = False,
) -> promote.Decision:
    """A finalist that is the champion takes no look. With `may_spare`, nor does a hopeless one."""
    ledger, rules, tasks = brief.project.ledger, brief.project.config.gate, brief.split("confirm")
    look = next_look(ledger, tasks, brief.champion, attempt)
    if finalist.id == brief.champion.id:
        return promote.Decision(uses=look.uses)
    meet = partial(broker.meet, finalist, trials)

    def tryout(_: None) -> list[list[Json]]:
        search = sorted(brief.split("search"), key=lambda task: digest([attempt, task.id]))
        return meet(f"tryout/{attempt}", search[: tryout_size(len(search), len(tasks))])

    def confirm(groups: list[str]) -> list[list[Json]]:
        record_look(ledger, attempt, tasks)
        wanted = set(groups)
        return meet(f"confirm/{attempt}", [task for task in tasks if task.group in wanted])

    def guards(_: None) -> list[list[Json]]:
        return meet(f"guard/{attempt}", [t for t in brief.tasks if t.id in rules.guard_tasks])

    inputs = promote.Inputs(
        rules=rules,
        objective=Objective.of(brief.project.config),
        groups=Counter(str(task.group) for task in tasks),
        look=look,
        tryout=may_spare and look.needs_tryout,
    )
    services: Services = {"tryout": tryout, "confirm": confirm, "guards": guards}
    return run_stage(promote.STAGE, inputs, services, (brief.project.root,))
