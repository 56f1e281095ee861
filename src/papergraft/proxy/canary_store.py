"""The canary's database, which every process and replica of the proxy shares."""

import fcntl
import json
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from papergraft.config import Record
from papergraft.errors import InputError
from papergraft.harness import Json
from papergraft.project import Project
from papergraft.proxy.canary_tables import FORMAT, STEP_USES, upgrade

FILE = "canary.sqlite"
MOST_STEP_KEYS = 3_000_000  # Three for each step. A conversation older than that counts as new.
# A process vouches for its open requests every second. After so long, it has died with them.
ABANDONED_SECONDS = 15
_OF_CANARY = "trial IN (SELECT id FROM trials WHERE canary = ?)"


class About(Record):
    name: str  # As it was typed.
    added: dict[str, str]  # The modules that only the new harness has, and their sources' hashes.
    # The ids of the entries that it puts in and takes out. A rebase leaves these as they are.
    put_in: list[str] = []
    taken_out: list[str] = []

    @property
    def has_change(self) -> bool:
        return bool(self.put_in or self.taken_out)

    def is_same_change(self, other: "About") -> bool:
        return self.has_change and (self.put_in, self.taken_out) == (other.put_in, other.taken_out)


class Side(Record):
    conversations: int = 0
    rewarded: int = 0
    # Means, for a conversation.
    reward: float | None = None
    errors: float = 0
    fallbacks: float = 0
    tokens: float = 0
    cost: float = 0
    step_seconds: float = 0


class Standing(Record):
    verdict: Literal["undecided", "better", "worse"] = "undecided"
    # These are None until both sides have a reward.
    gain: float | None = None
    low: float | None = None
    high: float | None = None
    old: Side = Side()
    new: Side = Side()
    notes: list[str] = []


class CanaryTrial(NamedTuple):
    """A canary against one champion. All its trials share `lost` and `standing`."""

    id: int
    canary: int
    old: str
    new: str
    attempt: int
    about: About
    share: float
    lost: str  # Why it was rolled back, if it was.
    standing: Standing


class Group(NamedTuple):
    """The conversations on a side of a trial at one share. All but the first three are sums."""

    trial: int
    share: float
    is_new: int
    conversations: int
    rewarded: int
    reward: float
    squared_reward: float
    errors: int
    fallbacks: int
    tokens: float
    cost: float
    seconds: float
    steps: int


class Usage(NamedTuple):
    """What one request cost, and how it ended."""

    erred: bool
    fell_back: bool
    tokens: float
    cost: float
    seconds: float


class CanaryStore:
    """Safe to share between threads, but not across a fork."""

    def __init__(self, folder: Path, is_durable: bool = True) -> None:
        """Any write outlasts a crash of the process. A durable one outlasts a power cut too."""
        self._db = sqlite3.connect(folder / FILE, 30, isolation_level=None, check_same_thread=False)
        self._folder, self._lock = folder, threading.RLock()
        self._run("PRAGMA secure_delete = ON")
        [(version,)] = self._run("PRAGMA user_version")
        if version > FORMAT:
            raise InputError(
                f"{folder / FILE} has format {version}. Upgrade Papergraft to read it."
            )
        if version < FORMAT:
            upgrade(self._db, version)
        self._run(f"PRAGMA synchronous = {'FULL' if is_durable else 'NORMAL'}")

    @staticmethod
    def exists(project: Project) -> bool:
        """It makes no folder, as a proxy with no canary may be unable to write."""
        return (project.root / ".papergraft" / FILE).exists()

    @classmethod
    @contextmanager
    def of(cls, project: Project, merged: int | None = None) -> Iterator["CanaryStore | None"]:
        """None if the project has had no canary. It is first rid of texts that are of no more use.

        Those that have no reward go once their canary is `merged`, or no proxy runs it. If the
        judge is to score them, they outlast a restart.
        """
        if not cls.exists(project):
            yield None
            return
        config = project.config.canary
        with closing(cls(project.state)) as store:
            canaries = {trial.canary for trial in store.trials()}
            ended = [
                c for c in canaries if c == merged or not (config.judged or store.is_running(c))
            ]
            if store.prune(config.keep, ended):
                store._run("PRAGMA wal_checkpoint(TRUNCATE)")
            yield store

    def close(self) -> None:
        self._db.close()

    def _run(self, sql: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._db.execute(sql, values).fetchall()

    @contextmanager
    def together(self) -> Iterator[None]:
        with self._lock, self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def lock_file(self, canary: int) -> Path:
        """One of the proxies that run the canary holds it."""
        return self._folder / f"canary-{canary}.lock"

    def is_running(self, canary: int) -> bool:
        try:
            with self.lock_file(canary).open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def begin_trial(
        self, old: str, new: str, attempt: int, about: About, share: float
    ) -> CanaryTrial:
        """Returns the trial of these harnesses, new or resumed. It keeps any earlier loss."""
        with self.together():
            alike = [t for t in self.trials() if t.new == new or t.about.is_same_change(about)]
            same = [each for each in alike if each.attempt == attempt]
            canary = min(same, key=lambda each: (each.new != new, each.id)).canary if same else None
            standing = next((each.standing for each in same if each.canary == canary), Standing())
            lost = max((each.lost for each in alike if each.attempt >= attempt), default="")
            [(trial,)] = self._run(
                "INSERT INTO trials (old, new, attempt, about, share, used, lost, standing) "
                "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE SET about = ?4, "
                "share = ?5, used = ?6, lost = ?7 RETURNING id",
                *(old, new, attempt, about.model_dump_json(), share, time.time()),
                *(lost, standing.model_dump_json()),
            )
            self._run("UPDATE trials SET canary = IFNULL(?, id) WHERE id = ?", canary, trial)
            return next(each for each in self.trials() if each.id == trial)

    def trials(self) -> list[CanaryTrial]:
        """Every trial, in the order in which they were last started or resumed."""
        columns = "id, canary, old, new, attempt, about, share, lost, standing"
        return [
            CanaryTrial._make(
                [*row[:5], About(**json.loads(row[5])), *row[6:8], Standing(**json.loads(row[8]))]
            )
            for row in self._run(f"SELECT {columns} FROM trials ORDER BY used")
        ]

    def latest(self, canary: int) -> CanaryTrial:
        return [trial for trial in self.trials() if trial.canary == canary][-1]

    def canaries(self) -> list[int]:
        """Every canary's id, by when it was last used, with those that are running last."""
        rows = self._run(
            "SELECT canary FROM (SELECT trial, MAX(used) AS used FROM conversations GROUP BY trial "
            "UNION ALL SELECT id, used FROM trials) each JOIN trials ON trials.id = trial "
            "GROUP BY canary ORDER BY MAX(each.used)"
        )
        return sorted((canary for (canary,) in rows), key=self.is_running)

    def is_lost(self, trial: int) -> bool:
        return bool(self._run("SELECT lost FROM trials WHERE id = ?", trial)[0][0])

    def set_standing(self, trial: CanaryTrial, standing: Standing, lost: str) -> None:
        """Stores a reading. A loss also ends earlier attempts, which another proxy may run."""
        count, canary = standing.old.rewarded + standing.new.rewarded, trial.canary
        with self.together():
            sql = "UPDATE trials SET standing = ? WHERE canary = ?"
            self._run(sql, standing.model_dump_json(), canary)
            self._run(
                "UPDATE trials SET lost = ? WHERE lost = '' "
                "AND (canary = ? OR (new = ? AND attempt < ?))",
                *(lost, canary, trial.new, trial.attempt),
            )
            # One for each 2% of growth, so that a long trial has few.
            has_grown = count > 1.02 * max((each[0] for each in self.readings(canary)), default=0)
            if has_grown and standing.gain is not None:
                reading = canary, count, standing.gain, standing.low, standing.high
                self._run("INSERT INTO readings VALUES (?, ?, ?, ?, ?)", *reading)

    def readings(self, canary: int) -> list[tuple[int, float, float, float]]:
        sql = f"SELECT count, gain, low, high FROM readings WHERE {_OF_CANARY} ORDER BY count"
        return self._run(sql, canary)

    def conversation_after(self, canary: int, keys: Sequence[str]) -> str | None:
        """The conversation that has the first known one of these steps' keys.

        Of several conversations with the same history, it is the latest that has not yet gone on.
        """
        for key in keys:
            if rows := self._run(
                "UPDATE steps SET uses_left = uses_left - 1 WHERE rowid = (SELECT rowid FROM steps "
                "WHERE key = ? AND canary = ? AND uses_left > 0 "
                "ORDER BY uses_left DESC, rowid DESC LIMIT 1) RETURNING conversation",
                *(key, canary),
            ):
                return str(rows[0][0])
        return None

    def trial_of(self, canary: int, name: str) -> int | None:
        """The trial in which a conversation began. It stays there when the champion changes."""
        sql = f"SELECT MAX(trial) FROM conversations WHERE id = ? AND {_OF_CANARY}"
        [(trial,)] = self._run(sql, name, canary)
        return None if trial is None else int(trial)

    def open_request(self, trial: int, name: str, is_new: bool, share: float) -> bool:
        """Whether the new harness serves it. The conversation's first request decides."""
        [(is_served_new,)] = self._run(
            "INSERT INTO conversations (trial, id, is_new, share, is_served_new, used, "
            "open_requests) VALUES (?1, ?2, ?3, ?4, ?3, ?5, 1) ON CONFLICT DO UPDATE SET "
            "used = ?5, open_requests = open_requests + 1 RETURNING is_served_new",
            *(trial, name, is_new, share, time.time()),
        )
        return bool(is_served_new)

    def send_back(self, trial: int, name: str, goes_on: bool) -> None:
        """After a loss, only a conversation that goes on, with no error, stays where it is."""
        self._run(
            "UPDATE conversations SET is_served_new = 0 "
            "WHERE trial = ? AND id = ? AND (NOT ? OR erred OR open_requests)",
            *(trial, name, goes_on),
        )

    def vouch(self, requests: Sequence[tuple[bool, int, str]]) -> None:
        """Marks requests as open. Each is: whether its caller has left, its trial and its id."""
        sql = "UPDATE conversations SET used = ?, erred = erred OR ? WHERE trial = ? AND id = ?"
        with self.together():
            self._db.executemany(sql, [(time.time(), *request) for request in requests])

    def add_step(
        self, canary: int, trial: int, name: str, keys: Sequence[str], usage: Usage
    ) -> None:
        rows = [(key, canary, name, STEP_USES) for key in keys]
        with self.together():
            self._db.executemany("INSERT INTO steps VALUES (?, ?, ?, ?)", rows)
            self._run(
                "UPDATE conversations SET steps = steps + 1, erred = erred OR ?, fell_back = "
                "fell_back OR ?, tokens = tokens + ?, cost = cost + ?, seconds = seconds + ?, "
                "used = ?, open_requests = open_requests - 1 WHERE trial = ? AND id = ?",
                *(*usage, time.time(), trial, name),
            )

    def add_reward(self, trial: CanaryTrial | None, name: str, reward: float | None) -> Json:
        """Stores a conversation's first reward. None means unscored, and may be replaced.

        It goes to this trial's canary if that has the conversation, or else to any other that has.
        If none has, it waits in this trial.
        """
        with self.together():
            [(latest,)] = self._run("SELECT MAX(trial) FROM conversations WHERE id = ?", name)
            known = (trial and self.trial_of(trial.canary, name)) or latest
            if not (where := known or (trial and trial.id)):
                return {"reward": None, "is_known": False}
            [(stored,)] = self._run(
                "INSERT INTO rewards VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET "
                "reward = IFNULL(reward, ?3) RETURNING reward",
                *(where, name, reward),
            )
        return {"reward": stored, "is_known": known is not None}

    def groups(self, canary: int) -> list[Group]:
        rows = self._run(
            "SELECT trial, share, is_new, COUNT(*), COUNT(reward), TOTAL(reward), "
            "TOTAL(reward * reward), SUM(erred OR (open_requests AND used < ?)), SUM(fell_back), "
            "TOTAL(tokens), TOTAL(cost), TOTAL(seconds), SUM(steps) "
            "FROM conversations LEFT JOIN rewards USING (trial, id) "
            f"WHERE {_OF_CANARY} AND share > 0 GROUP BY trial, share, is_new",
            *(time.time() - ABANDONED_SECONDS, canary),
        )
        return list(map(Group._make, rows))

    def set_text(self, trial: int, name: str, text: str) -> None:
        self._run("REPLACE INTO texts VALUES (?, ?, ?)", trial, name, text)

    def unrewarded(self, canary: int, idle_since: float) -> list[tuple[int, str]]:
        """The trial and id of each conversation that has a text, and has ended."""
        sql = (
            "SELECT trial, id FROM texts JOIN conversations USING (trial, id) LEFT JOIN rewards "
            f"USING (trial, id) WHERE {_OF_CANARY} AND used < ? AND rewards.rowid IS NULL"
        )
        return self._run(sql, canary, idle_since)

    def text(self, trial: int, name: str) -> Json | None:
        rows = self._run("SELECT text FROM texts WHERE trial = ? AND id = ?", trial, name)
        return dict(json.loads(rows[0][0])) if rows else None

    def rewarded_texts(self, harness: str, most: int) -> list[tuple[Json, float]]:
        """The newest conversations that this harness served, on either side of any trial."""
        rows = self._run(
            "SELECT text, reward FROM texts JOIN rewards USING (trial, id) JOIN conversations c "
            "USING (trial, id) JOIN trials ON trials.id = trial WHERE reward IS NOT NULL AND "
            "IIF(is_served_new, new, old) = ? ORDER BY texts.rowid DESC LIMIT ?",
            *(harness, most),
        )
        return [(json.loads(text), reward) for text, reward in rows]

    def prune(self, kept: int, ended: Sequence[int] = ()) -> bool:
        """Keeps so many texts with a reward, and so many without, unless their canary has `ended`.

        Returns whether any text was deleted.
        """
        before = self._db.total_changes
        delete = (
            "DELETE FROM texts WHERE rowid IN (SELECT texts.rowid FROM texts LEFT JOIN rewards "
            "USING (trial, id) WHERE {})"
        ).format
        for canary in ended:
            self._run(delete(f"reward IS NULL AND {_OF_CANARY}"), canary)
        for test in ("IS NULL", "IS NOT NULL"):
            self._run(delete(f"reward {test} ORDER BY texts.rowid DESC LIMIT -1 OFFSET ?"), kept)
        has_deleted = self._db.total_changes > before
        sql = "DELETE FROM steps WHERE rowid <= (SELECT MAX(rowid) FROM steps) - ?"
        self._run(sql, MOST_STEP_KEYS)
        return has_deleted
