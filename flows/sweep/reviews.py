"""A person's approval of the modules that a model wrote, in this sweep and in earlier ones."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from papergraft.config import Config
from papergraft.flows.stages.s4_implement.records import Attempt
from papergraft.flows.sweep import stored
from papergraft.gateway.meter import Meter
from papergraft.harness.bundle import Entry
from papergraft.ledger import Ledger, Store

log = logging.getLogger(__name__)

WAITING = "Waiting for approval: in the Prefect UI, choose Resume in the run's menu."


class Review(NamedTuple):
    name: str
    is_approved: bool
    sweep: int


class Approvals:
    """Which of one generation's written modules may be run."""

    def __init__(
        self, attempts: Sequence[Attempt], config: Config, store: Store, meter: Meter
    ) -> None:
        self._store, self._meter = store, meter
        self._passed = [attempt for attempt in attempts if attempt.status == "passed"]
        self._must_ask = config.implement.approval and bool(self._passed)
        self._reviews = read_reviews(store.ledger) if self._passed else {}
        self._verdicts = {
            attempt.name: review.is_approved
            for attempt in self._passed
            if (review := self._reviews.get(attempt.source))
            and (review.is_approved or review.name not in config.candidates.reconsider)
        }

    def unread(self) -> list[Attempt]:
        """The modules that a person must now be asked about."""
        if not self._must_ask or self._store.has("approved"):
            return []
        return [self._with_history(a) for a in self._passed if a.name not in self._verdicts]

    def allowed(self, approved: Collection[str]) -> dict[str, Entry]:
        """The modules that may be run, given the names of the unread ones that were approved."""
        names = [
            attempt.name
            for attempt in self._passed
            if self._verdicts.get(attempt.name, attempt.name in approved or not self._must_ask)
        ]
        if self._must_ask:
            names = self._store.remember("approved", list[str], names.copy)
        return {each.name: each.entry for each in self._passed if each.name in names}

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Meanwhile `status` says that the sweep waits, and its cap on seconds does not run."""
        log.info("%s", WAITING)
        self._store.ledger.set_note(self._store.sweep, "paused", WAITING)
        try:
            with self._meter.stopped_clock():
                yield
        finally:
            self._store.ledger.set_note(self._store.sweep, "paused", None)

    def _with_history(self, attempt: Attempt) -> Attempt:
        earlier = [
            f"A person rejected a module of this name in sweep {review.sweep}."
            for review in self._reviews.values()
            if review.name == attempt.name and not review.is_approved
        ]
        return attempt.model_copy(update={"concerns": [*earlier, *attempt.concerns]})


def read_reviews(ledger: Ledger) -> dict[str, Review]:
    """The verdict in force for each module's source, which covers only the code that was read."""
    found: dict[str, Review] = {}
    for source, review in _all_reviews(ledger):
        if source not in found or found[source].is_approved != review.is_approved:
            found[source] = review
    return found


def _all_reviews(ledger: Ledger) -> Iterator[tuple[str, Review]]:
    for sweep in ledger.sweeps():
        for store in Store(ledger, sweep.id).generations(having=stored.IMPLEMENT.name):
            if (approved := store.salvage("approved", list[str])) is None:
                continue
            shortlist = store.salvage(*stored.IMPLEMENT)
            for attempt in shortlist.attempts if shortlist else ():
                if attempt.status == "passed":
                    name = attempt.name
                    yield attempt.source, Review(name, name in approved, sweep.id)
