"""Working out a new sweep's memory from the ledger, the repository and the code host."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from papergraft.config import CATALOGUE
from papergraft.flows.canary.memory import asking, lost_trials
from papergraft.flows.git.status import ProposedBranch, current_status
from papergraft.flows.git.uncommitted import other_code_notice
from papergraft.flows.papers.arxiv_transport import ArxivOutage
from papergraft.flows.stages.s4_implement.records import Attempt, Change, WrittenEdit
from papergraft.flows.stages.s6_crossover.records import Search
from papergraft.flows.stages.s7_promote.unconfirmed import Unconfirmed
from papergraft.flows.sweep import stored
from papergraft.flows.sweep.inputs import SweepInputs, unedited_notices
from papergraft.flows.sweep.stored import Origin, SweepMemory
from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.ledger import Ledger, Store, SweepRow
from papergraft.sandbox.tasks.copies import substance

log = logging.getLogger(__name__)

CARRIED = 10


@dataclass(frozen=True)
class _Past:
    """A finished sweep. Its records are read one by one, so that a lost one costs only itself."""

    sweep: SweepRow
    origin: Origin | None
    memory: SweepMemory | None
    proposal: ProposedBranch | None
    considered: list[str] | None  # None if it went without papers, or their record is lost.
    written: list[tuple[Change, Search | None]]  # With the search of the same generation.
    studied: list[str]


def _read_past(ledger: Ledger, sweep: SweepRow) -> _Past:
    whole = Store(ledger, sweep.id)
    considered, written = None, list[tuple[Change, Search | None]]()
    for store in whole.generations():
        papers, topics = store.salvage(*stored.LITERATURE), store.salvage(*stored.TOPICS)
        if papers and not papers.notice and not (topics and topics.notice):
            considered = [*(considered or []), *papers.considered]
        if shortlist := store.salvage(*stored.IMPLEMENT):
            search = store.salvage(*stored.CROSSOVER)
            changes: list[Change] = [*shortlist.attempts, *shortlist.edits]
            written += [(each, search) for each in changes]
    return _Past(
        sweep=sweep,
        origin=whole.salvage(*stored.ORIGIN),
        memory=whole.salvage(*stored.MEMORY),
        proposal=whole.salvage(*stored.PROPOSAL),
        considered=considered,
        written=written,
        studied=seen.studied if (seen := whole.salvage(*stored.SEEN)) else [],
    )


def recall(inputs: SweepInputs) -> SweepMemory:
    """What earlier sweeps read, wrote and proposed, and what the user should be told of them."""
    ledger = inputs.project.ledger
    # A sweep that failed or was missed is not here, so its papers come round again.
    past = [_read_past(ledger, row) for row in ledger.sweeps() if row.state == "finished"]
    for result in past:
        for loss in ledger.damage(result.sweep.id):
            # Not a notice, as those are published and this holds a local path.
            log.warning("%s This sweep goes on without it.", loss)
    declined: list[str] = []
    proposed: dict[str, int] = {}
    notices = [inputs.champion.advice, *_changes(inputs, past), *_withdrawals(inputs)]
    notices += unedited_notices(inputs.repository, inputs.base, inputs.listed).values()
    other_code = other_code_notice(inputs.project, inputs.base)
    notices.append(other_code)
    again = set(inputs.project.config.candidates.reconsider)
    for result in past:
        if not (proposal := result.proposal):
            continue
        status = current_status(inputs.project, inputs.base, result.sweep, proposal)
        if status == "open":
            notices.append(f"Sweep {result.sweep.id}'s proposal is still open.")
        added = proposal.added | {name: edit.id for name, edit in proposal.edits.items()}
        if status != "merged" and again.isdisjoint(added):
            proposed[proposal.design] = result.sweep.id
        if status in ("declined", "reverted") and (out := sorted(added.keys() - again)):
            declined += [added[name] for name in out]
            names = ", ".join(out)
            notices.append(f"Sweep {result.sweep.id} was {status}, so {names} is left out.")
    for trial in lost_trials(inputs.project):
        new = {name: source for name, source in trial.about.added.items() if name not in again}
        declined += new.values()
        left_out = f" So {', '.join(new)} is left out." if new else ""
        if trial.new == inputs.champion.as_written.id:
            left_out = " It is now the champion: consider reverting its merge."
        notices.append(
            f"Harness {trial.new[:8]} was rolled back in production. {trial.lost}{left_out}"
        )
    promising = [each for each in _promising(inputs, past) if each.id not in declined]
    return SweepMemory(
        **_reading(inputs, past),
        carried=[each for each in promising if isinstance(each, Attempt)][:CARRIED],
        carried_edits=[each for each in promising if isinstance(each, WrittenEdit)][:CARRIED],
        declined=declined,
        proposed=proposed,
        unconfirmed=last_unconfirmed(inputs),
        notices=[notice for notice in notices if notice],
        other_code=other_code,
    )


def last_unconfirmed(inputs: SweepInputs) -> Unconfirmed | None:
    """A sweep that never finished has still spent its looks, so its evidence counts too."""
    ledger = inputs.project.ledger
    for row in reversed(ledger.sweeps()):
        store = Store(ledger, row.id)
        if found := store.salvage(*stored.UNCONFIRMED) or store.salvage(*stored.WEIGHED):
            is_proposed = found.state == "confirmed" and store.has(stored.PROPOSAL.name)
            return found.model_copy(update={"state": "ended"}) if is_proposed else found
    return None


def _reading(inputs: SweepInputs, past: list[_Past]) -> Json:
    """The fields of the memory that say which dates to search, and which papers to pass over."""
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
    read = [
        s
        for s in past
        if s.considered is not None
        and s.origin
        and s.origin.papers != CATALOGUE
        and (s.origin.coding or not writes)
    ]
    window["seen"] = sorted({name for s in read for name in s.considered or ()})
    attempts = (each for s in past for each, _ in s.written if isinstance(each, Attempt))
    window["tried"] = sorted({attempt.order.paper_id for attempt in attempts} - {""})
    memories = [s.memory for s in read if s.memory]
    ends = [each.covers for each in memories if each.covers and each.floor == config.since]
    if inputs.papers.online and ends and max(ends) <= window["covers"]:
        resumed = max(ends) - timedelta(config.overlap_days)
        window["since"] = max(resumed, config.since or date.min)
    return window


def _promising(inputs: SweepInputs, past: list[_Past]) -> list[Change]:
    """The written modules and edits that seemed to help when last tried, the best first."""
    latest: dict[str, tuple[float, Change]] = {}
    confirm = inputs.split("confirm")
    held_out = {*map(substance, confirm), *(asking(t.data.get("input", t.id)) for t in confirm)}
    # What was written from a task that is now held out could pass the gate by remembering it.
    spoilt = {each.sweep.id for each in past if held_out.intersection(each.studied)}
    for result in past:
        for change, search in result.written:
            gain = search.gain_of(change.name) if search else None
            is_spoilt = (change.carried_from or result.sweep.id) in spoilt
            if gain is not None and not is_spoilt and _still_applies(change, inputs):
                # An edit is named afresh in each sweep. A module keeps its name, and is now free.
                is_module = isinstance(change, Attempt)
                update: Json = {"tokens": 0, "cost": 0, "aim": None} if is_module else {}
                update["carried_from"] = change.carried_from or result.sweep.id
                key = change.name if is_module else change.id
                latest[key] = gain, change.model_copy(update=update)
    ranked = sorted(latest.values(), key=lambda pair: -pair[0])
    return [change for gain, change in ranked if gain > 0]


def _still_applies(change: Change, inputs: SweepInputs) -> bool:
    """An edit needs the text that it was written for, and a module a name that is not taken."""
    if isinstance(change, WrittenEdit):
        file = inputs.editable.get(change.edit.file)
        return file is not None and digest(file.text) == change.edit.written_for
    taken = {*inputs.candidates, *(entry.name for entry in inputs.champion.entries)}
    has_role = change.order.role in inputs.project.config.agent_models
    return has_role and change.name not in taken and not inputs.project.config.papers.only


def _changes(inputs: SweepInputs, past: list[_Past]) -> Iterator[str]:
    if not past or not past[-1].origin:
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
    try:
        withdrawn = inputs.papers.withdrawn([card.paper_id for card in cards])
    except ArxivOutage as outage:
        log.warning("%s", outage.cause)
        yield "arXiv did not answer, so the champion's papers were not checked for withdrawals."
        return
    for card in cards:
        if card.paper_id in withdrawn:
            yield (
                f"The paper behind the champion's {card.name}, {card.paper_id}, has been "
                "withdrawn. Read why, and decide whether to keep the module."
            )
