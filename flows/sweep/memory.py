"""Working out a new sweep's memory from the ledger, the repository and the code host."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta

from papergraft.config import CATALOGUE
from papergraft.flows.candidates import advisories
from papergraft.flows.git.status import current_status
from papergraft.flows.stages.s4_implement.records import Attempt
from papergraft.flows.sweep.inputs import SweepInputs
from papergraft.flows.sweep.results import SweepMemory, SweepResult, read_result
from papergraft.harness import Json
from papergraft.harness.bundle import digest

CARRIED = 10


def recall(inputs: SweepInputs) -> SweepMemory:
    ledger = inputs.project.ledger
    # A sweep that failed or was missed is not here, so its papers come round again.
    past = [read_result(ledger, row) for row in ledger.sweeps() if row.state == "finished"]
    declined: list[str] = []
    proposed: dict[str, int] = {}
    unsafe = advisories.warnings(inputs.champion)
    notices = [f"{warning} This sweep offers a harness without that copy." for warning in unsafe]
    notices += [*_changes(inputs, past), *_withdrawals(inputs)]
    for result in past:
        if not (proposal := result.proposal):
            continue
        again = set(inputs.project.config.candidates.reconsider)
        status = current_status(inputs.project, inputs.base, result.sweep, proposal)
        if status == "open":
            notices.append(f"Sweep {result.sweep.id}'s proposal is still open.")
        if status != "merged" and again.isdisjoint(proposal.added):
            proposed[proposal.design] = result.sweep.id
        if status in ("declined", "reverted") and (out := sorted(proposal.added.keys() - again)):
            declined += [proposal.added[name] for name in out]
            names = ", ".join(out)
            notices.append(f"Sweep {result.sweep.id} was {status}, so {names} is left out.")
    carried = [each for each in _promising(inputs, past) if digest(each.source) not in declined]
    return SweepMemory(
        **_reading(inputs, past),
        carried=carried[:CARRIED],
        declined=declined,
        proposed=proposed,
        notices=notices,
    )


def _reading(inputs: SweepInputs, past: list[SweepResult]) -> Json:
    config = inputs.project.config.papers
    window: Json = {"since": config.since, "floor": config.since}
    if config.only or config.source == CATALOGUE:
        return window
    if inputs.papers.online:
        window["covers"] = min(config.until or date.max, datetime.now(UTC).date())
    if not config.remember:
        return window
    # Adding a coding model makes earlier papers eligible again.
    writes = bool(inputs.project.config.models.coding)
    read = [s for s in past if s.origin.papers != CATALOGUE and (s.origin.coding or not writes)]
    generations = [generation for result in read for generation in result.generations]
    window["seen"] = sorted({name for each in generations for name in each.literature.considered})
    orders = (a.order for s in past for c in s.generations for a in c.implement.attempts)
    window["tried"] = sorted({order.paper_id for order in orders} - {""})
    ends = [s.memory.covers for s in read if s.memory.covers and s.memory.floor == config.since]
    if inputs.papers.online and ends and max(ends) <= window["covers"]:
        resumed = max(ends) - timedelta(config.overlap_days)
        window["since"] = max(resumed, config.since or date.min)
    return window


def _promising(inputs: SweepInputs, past: list[SweepResult]) -> list[Attempt]:
    """Written modules that seemed to help when they were last tried, the best first."""
    latest: dict[str, tuple[float, Attempt]] = {}
    for result in past:
        for generation in result.generations:
            search = generation.crossover
            for attempt in generation.implement.attempts:
                effect = search.effects.get(name := attempt.order.name)
                if effect and effect.episodes:
                    first = attempt.carried_from or result.sweep.id
                    free = attempt.model_copy(
                        update={"carried_from": first, "tokens": 0, "cost": 0}
                    )
                    latest[name] = effect.gain * (name not in search.dropped), free
    taken = {*inputs.candidates, *(entry.card.name for entry in inputs.champion.entries)}
    ranked = sorted(latest.values(), key=lambda pair: -pair[0])
    kept = [attempt for gain, attempt in ranked if gain > 0 and attempt.order.name not in taken]
    return [] if inputs.project.config.papers.only else kept


def _changes(inputs: SweepInputs, past: list[SweepResult]) -> Iterator[str]:
    if not past:
        return
    before, now = past[-1].origin.setting, inputs.origin().setting
    if changed := [name for name in now if before.get(name, now[name]) != now[name]]:
        doubt = " The champion's modules may no longer help, and the search may remove them."
        yield (
            f"Changed since sweep {past[-1].sweep.id}: the {', the '.join(changed)}. Scores do not "
            f"compare across that.{doubt if inputs.champion.entries else ''}"
        )


def _withdrawals(inputs: SweepInputs) -> Iterator[str]:
    cards = [entry.card for entry in inputs.champion.entries]
    withdrawn = inputs.papers.withdrawn([card.paper_id for card in cards])
    for card in cards:
        if card.paper_id in withdrawn:
            yield (
                f"The paper behind the champion's {card.name}, {card.paper_id}, has been "
                "withdrawn. Read why, and decide whether to keep the module."
            )
