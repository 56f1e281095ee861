"""What people have said of generated modules, read back from every sweep's approvals."""

from collections.abc import Iterator
from itertools import count, takewhile
from typing import NamedTuple

from papergraft.flows.stages.s4_implement.shortlist import Shortlist
from papergraft.ledger import Ledger, Store

WAITING = "Waiting for approval: in the Prefect UI, choose Resume in the run's menu."


class Review(NamedTuple):
    name: str
    is_approved: bool
    sweep: int


def read_reviews(ledger: Ledger) -> dict[str, Review]:
    """By the module's source, so that a verdict covers only the code that was read."""
    found: dict[str, Review] = {}
    for source, review in _all_reviews(ledger):
        if source not in found or found[source].is_approved != review.is_approved:
            found[source] = review
    return found


def _all_reviews(ledger: Ledger) -> Iterator[tuple[str, Review]]:
    for sweep in ledger.sweeps():
        stores = (Store(ledger, sweep.id, number) for number in count(1))
        for store in takewhile(lambda store: store.has("implement"), stores):
            if (approved := store.salvage("approved", list[str])) is None:
                continue
            shortlist = store.salvage("implement", Shortlist)
            for attempt in shortlist.attempts if shortlist else ():
                if attempt.status == "passed":
                    name = attempt.name
                    yield attempt.source, Review(name, name in approved, sweep.id)
