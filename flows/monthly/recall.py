"""Working out a new sweep's memory from the ledger, the repository and the code host."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta

from papergraft.config import CATALOGUE
from papergraft.flows.brief import Brief
from papergraft.flows.history import Story, read_story
from papergraft.flows.implement import advisories
from papergraft.flows.implement.records import Attempt
from papergraft.flows.monthly.records import Memory
from papergraft.flows.pulls.fates import current_fate
from papergraft.flows.pulls.records import Proposal
from papergraft.harness import Json
from papergraft.harness.bundle import digest

CARRIED = 10


def recall(brief: Brief) -> Memory:
    ledger = brief.project.ledger
    # A sweep that failed or was missed is not here, so its papers come round again.
    past = [read_story(ledger, row) for row in ledger.sweeps() if row.state == "finished"]
    declined: list[str] = []
    proposed: dict[str, int] = {}
    unsafe = advisories.warnings(brief.champion)
    notices = [f"{warning} This sweep offers a harness without that copy." for warning in unsafe]
    notices += [*_changes(brief, past), *_withdrawals(brief)]
    for story in past:
        if not (stored := ledger.record(story.sweep.id, "proposal")):
            continue
        proposal, again = Proposal(**stored), set(brief.project.config.candidates.reconsider)
        fate = current_fate(brief, story.sweep, proposal)
        if fate == "open":
            notices.append(f"Sweep {story.sweep.id}'s proposal is still open.")
        if fate != "merged" and again.isdisjoint(proposal.added):
            proposed[proposal.design] = story.sweep.id
        if fate in ("declined", "reverted") and (out := sorted(proposal.added.keys() - again)):
            declined += [proposal.added[name] for name in out]
            notices.append(f"Sweep {story.sweep.id} was {fate}, so {', '.join(out)} is left out.")
    carried = [each for each in _promising(brief, past) if digest(each.source) not in declined]
    return Memory(
        **_reading(brief, past),
        carried=carried[:CARRIED],
        declined=declined,
        proposed=proposed,
        notices=notices,
    )


def _reading(brief: Brief, past: list[Story]) -> Json:
    config = brief.project.config.papers
    window: Json = {"since": config.since, "floor": config.since}
    if config.only or config.source == CATALOGUE:
        return window
    if brief.shelf.online:
        window["covers"] = min(config.until or date.max, datetime.now(UTC).date())
    if not config.remember:
        return window
    # Papers that went by with no coding model are still new to one.
    writes = bool(brief.project.config.models.coding)
    read = [s for s in past if s.origin.papers != CATALOGUE and (s.origin.coding or not writes)]
    chapters = [chapter for story in read for chapter in story.chapters]
    window["seen"] = sorted({name for each in chapters for name in each.literature.considered})
    orders = (a.order for s in past for c in s.chapters for a in c.implement.attempts)
    window["tried"] = sorted({order.paper_id for order in orders} - {""})
    ends = [s.memory.covers for s in read if s.memory.covers and s.memory.floor == config.since]
    if brief.shelf.online and ends and max(ends) <= window["covers"]:
        resumed = max(ends) - timedelta(config.overlap_days)
        window["since"] = max(resumed, config.since or date.min)
    return window


def _promising(brief: Brief, past: list[Story]) -> list[Attempt]:
    """Written modules that seemed to help when they were last tried, the best first."""
    latest: dict[str, tuple[float, Attempt]] = {}
    for story in past:
        for chapter in story.chapters:
            search = chapter.crossover
            for attempt in chapter.implement.attempts:
                effect = search.effects.get(name := attempt.order.name)
                if effect and effect.episodes:
                    first = attempt.carried_from or story.sweep.id
                    free = attempt.model_copy(
                        update={"carried_from": first, "tokens": 0, "cost": 0}
                    )
                    latest[name] = effect.gain * (name not in search.dropped), free
    taken = {*brief.candidates, *(entry.card.name for entry in brief.champion.entries)}
    ranked = sorted(latest.values(), key=lambda pair: -pair[0])
    kept = [attempt for gain, attempt in ranked if gain > 0 and attempt.order.name not in taken]
    return [] if brief.project.config.papers.only else kept


def _changes(brief: Brief, past: list[Story]) -> Iterator[str]:
    if not past:
        return
    before, now = past[-1].origin.setting, brief.origin().setting
    if changed := [name for name in now if before.get(name, now[name]) != now[name]]:
        doubt = " The champion's modules may no longer help, and the search may remove them."
        yield (
            f"Changed since sweep {past[-1].sweep.id}: the {', the '.join(changed)}. Scores do not "
            f"compare across that.{doubt if brief.champion.entries else ''}"
        )


def _withdrawals(brief: Brief) -> Iterator[str]:
    cards = [entry.card for entry in brief.champion.entries]
    withdrawn = brief.shelf.withdrawn([card.paper_id for card in cards])
    for card in cards:
        if card.paper_id in withdrawn:
            yield (
                f"The paper behind the champion's {card.name}, {card.paper_id}, has been "
                "withdrawn. Read why, and decide whether to keep the module."
            )
