"""Splitting conversations between the harness that is served and a new one."""

import logging
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

from papergraft.apis.inner import RequestRefused
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle, digest
from papergraft.project import Project
from papergraft.proxy.canary_store import About, CanaryStore, CanaryTrial, Usage
from papergraft.proxy.canary_tables import stored_id
from papergraft.proxy.canary_texts import TextKeeper
from papergraft.sandbox.episodes.conversations import Place

log = logging.getLogger(__name__)

ID_HEADER, SIDE_HEADER = "x-papergraft-conversation", "x-papergraft-side"
ID_CHARS = 200
VOUCH_SECONDS = 1


@dataclass(frozen=True)
class Challenger:
    """The new harness, and how it is to be tried."""

    bundle: Bundle
    about: About
    share: float
    attempt: int
    canary: int = 0  # Its id in the store, once it has begun.

    @classmethod
    def of(
        cls,
        known: Sequence[CanaryTrial],
        old: Bundle,
        new: Bundle,
        name: str,
        share: float,
        attempt: int,
    ) -> "Challenger":
        """Works out what `new` changes, or recalls it, as the champion may have moved on."""
        for trial in known:
            if (trial.new, trial.attempt) == (
                new.as_written.id,
                attempt,
            ) and trial.about.has_change:
                return cls(new, trial.about.model_copy(update={"name": name}), share, attempt)
        held = {entry.source for entry in old.entries}
        added = {e.name: digest(e.source) for e in new.entries if e.source not in held}
        before, after = ({entry.id for entry in each.entries} for each in (old, new))
        put_in, taken_out = sorted(after - before), sorted(before - after)
        about = About(name=name, added=added, put_in=put_in, taken_out=taken_out)
        return cls(new, about, share, attempt)

    def is_merged_into(self, served: Bundle) -> bool:
        """Whether `served` has this change, with or without others."""
        held, about = {entry.id for entry in served.entries}, self.about
        has_it = held.issuperset(about.put_in) and held.isdisjoint(about.taken_out)
        return served.id == self.bundle.id or (about.has_change and has_it)

    def begin_trial(self, store: CanaryStore, old: Bundle) -> CanaryTrial:
        """Names both harnesses as they are written, so that a new advisory undoes no verdict."""
        ids = old.as_written.id, self.bundle.as_written.id
        return store.begin_trial(*ids, self.attempt, self.about, self.share)


@dataclass(frozen=True, eq=False)
class Assignment:
    """The conversation and the side that one request belongs to."""

    trial: int
    conversation: str  # As it is stored.
    is_new: bool
    place: Place
    headers: dict[str, str]
    has_left: threading.Event = field(repr=False)  # Its caller has hung up.


def chance(*words: object) -> float:
    """From 0 to 1, as if at random, but the same in every replica."""
    return int(digest(words)[:13], 16) / 16**13


def conversation_id(typed: Any) -> str:
    name = str(typed).strip() if type(typed) in (str, int) else ""
    if not 0 < len(name) <= ID_CHARS or not (name.isascii() and name.isprintable()):
        raise RequestRefused(f"A conversation's id is 1 to {ID_CHARS} printable ASCII characters.")
    return name


class Canary:
    """One for each process. If its database fails, requests are still answered."""

    def __init__(self, project: Project, challenger: Challenger) -> None:
        self.challenger = challenger
        self._quick = CanaryStore(project.state, is_durable=False)
        self.store = CanaryStore(project.state)
        self._texts = TextKeeper(project.state) if project.config.canary.keep else None
        self._trial: CanaryTrial | None = None
        self._open: set[Assignment] = set()
        self._has_seen_repeat = False
        threading.Thread(target=self._keep_vouching, daemon=True).start()

    def close(self) -> None:
        if self._texts:
            self._texts.close()

    def trial(self, old: Bundle) -> CanaryTrial:
        if (trial := self._trial) is None or trial.old != old.as_written.id:
            trial = self._trial = self.challenger.begin_trial(self.store, old)
        return trial

    def assign(
        self, old: Bundle, request: Json, named: str | None, has_left: threading.Event
    ) -> Assignment | None:
        """Puts a request on a side. Returns None once the new harness has been merged."""
        challenger, store, canary = self.challenger, self._quick, self.challenger.canary
        if challenger.is_merged_into(old):
            return None
        place, named = Place("", request["messages"]), named and conversation_id(named)
        marks = place.marks_before if place.continues else ()
        with _outlasting():
            current = self.trial(old).id
            with store.together():
                is_lost = store.is_lost(current)
                known = store.conversation_after(canary, marks) if is_lost or not named else None
                name = stored_id(named) if named else known or self._new_name(place)
                trial = store.trial_of(canary, name) or current
                if is_lost:
                    store.send_back(trial, name, goes_on=bool(known))
                share = 0 if is_lost else challenger.share
                draw = chance(old.id, challenger.bundle.id, challenger.attempt, named or name)
                is_new = store.open_request(trial, name, draw < share, share)
            headers = {ID_HEADER: named or name, SIDE_HEADER: "new" if is_new else "old"}
            self._open.add(assigned := Assignment(trial, name, is_new, place, headers, has_left))
            return assigned
        return None

    def _new_name(self, place: Place) -> str:
        """An unused name for a new conversation, even if another opened in the same words."""
        if not self._quick.trial_of(self.challenger.canary, name := place.opening[:32]):
            return name
        if not self._has_seen_repeat:
            self._has_seen_repeat = True
            log.warning(
                "Conversations without an id open alike, and can swap ids until they differ. "
                "Send %s, or reward each by the id in its last reply.",
                ID_HEADER,
            )
        return secrets.token_hex(16)

    def note_step(self, assigned: Assignment, step: tuple[Json, Json] | None, usage: Usage) -> None:
        """Stores a step before its reply ends, so that any replica can place the next one."""
        trial, name = assigned.trial, assigned.conversation
        self._open.discard(assigned)
        keys: Sequence[str] = assigned.place.marks_after(step[1]) if step else ()
        with _outlasting():
            self._quick.add_step(self.challenger.canary, trial, name, keys, usage)
        if step and self._texts:
            request, reply = step
            text = {"messages": [*request["messages"], reply], "tools": request.get("tools") or []}
            self._texts.keep(trial, name, text)

    def _keep_vouching(self) -> None:
        """Marks open requests as alive, so that those which hang or die count as failed."""
        while True:
            time.sleep(VOUCH_SECONDS)
            if requests := [
                (a.has_left.is_set(), a.trial, a.conversation) for a in self._open.copy()
            ]:
                with _outlasting():
                    self._quick.vouch(requests)

    def reward(self, old: Bundle, body: Any) -> Json:
        """Raises RequestRefused, or sqlite3.Error if it could not be stored."""
        is_merged = self.challenger.is_merged_into(old)
        trial = self.store.latest(self.challenger.canary) if is_merged else self.trial(old)
        return _add_reward(self.store, trial, body)


def pass_on_reward(project: Project, body: Any) -> Json:
    """For a proxy with no canary. Another replica may run one, or this one may have until now."""
    if CanaryStore.exists(project):
        with closing(CanaryStore(project.state)) as store:
            return _add_reward(store, None, body)
    return {"reward": None, "is_known": False}


def _add_reward(store: CanaryStore, trial: CanaryTrial | None, body: Any) -> Json:
    reward = body.get("reward") if isinstance(body, dict) else None
    if not isinstance(reward, int | float) or not 0 <= reward <= 1:
        raise RequestRefused('Send {"id": ..., "reward": ...}, with a reward from 0 to 1.')
    name = conversation_id(body.get("id"))
    return {"id": name, **store.add_reward(trial, stored_id(name), float(reward))}


@contextmanager
def _outlasting() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        log.warning("The canary's database failed, so this request is not in the trial: %s", error)
