"""The ledger: everything that a project has run or spent, stored as soon as it finishes.

Rows live in SQLite. Large values are JSON files named by their hash, written before the row that
points to them, so a crash between the two loses nothing that was recorded.
"""

import hashlib
import json
import logging
import os
import sqlite3
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, astuple, dataclass
from datetime import UTC, datetime
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import TypeAdapter

from papergraft.errors import InputError, PapergraftError
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle

log = logging.getLogger(__name__)

# The script that makes each format from the one before it. Never edit one that was released.
MIGRATIONS = {
    2: """
    CREATE TABLE sweeps (
        id INTEGER PRIMARY KEY, fingerprint TEXT NOT NULL, base TEXT NOT NULL,
        state TEXT NOT NULL, started TEXT NOT NULL);
    CREATE TABLE records (
        sweep INTEGER NOT NULL, name TEXT NOT NULL, file TEXT NOT NULL,
        PRIMARY KEY (sweep, name));
    CREATE TABLE episodes (
        key TEXT PRIMARY KEY, sweep INTEGER, result TEXT NOT NULL, transcript TEXT NOT NULL);
    CREATE INDEX episodes_by_sweep ON episodes (sweep);
    CREATE TABLE cache (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE spend (
        sweep INTEGER NOT NULL, stage TEXT NOT NULL, role TEXT NOT NULL, calls INTEGER NOT NULL,
        input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL, cost REAL NOT NULL,
        cached_tokens INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (sweep, stage, role));
    CREATE TABLE meters (
        sweep INTEGER PRIMARY KEY, tokens REAL NOT NULL, cost REAL NOT NULL, seconds REAL NOT NULL);
    CREATE TABLE notes (
        sweep INTEGER NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (sweep, name));
    CREATE TABLE looks (
        harness TEXT NOT NULL, attempt TEXT NOT NULL, number INTEGER NOT NULL,
        PRIMARY KEY (harness, attempt));
    CREATE TABLE confirm_uses (
        task TEXT NOT NULL, attempt TEXT NOT NULL, PRIMARY KEY (task, attempt));
    """,
    3: """
    CREATE TABLE harnesses (id TEXT PRIMARY KEY, name TEXT NOT NULL, files TEXT NOT NULL);
    CREATE TABLE listing (
        key TEXT NOT NULL UNIQUE, sweep INTEGER, task TEXT NOT NULL, harness TEXT NOT NULL,
        status TEXT NOT NULL, reward REAL, split TEXT NOT NULL, signs TEXT);
    INSERT INTO listing SELECT
        key, sweep, json_extract(result, '$.task'), IFNULL(json_extract(result, '$.harness'), ''),
        json_extract(result, '$.status'), json_extract(result, '$.reward'),
        IIF(json_extract(result, '$.task') IN (SELECT task FROM confirm_uses), 'confirm', ''), NULL
        FROM episodes ORDER BY rowid;
    CREATE INDEX listing_by_task ON listing (task);
    CREATE INDEX listing_without_signs ON listing (signs) WHERE signs IS NULL;
    """,
}
NO_SWEEP = 0
ORDERS = {
    "newest": "listing.rowid DESC",
    "oldest": "listing.rowid",
    "task": "task, listing.rowid DESC",
    "lowest reward": "reward, listing.rowid DESC",
    "highest reward": "reward DESC, listing.rowid DESC",
    "harness": "name, listing.rowid DESC",
}
ID_CHARS = 10  # Of an episode's key, as it is shown.
_ROWS = (
    "SELECT key, sweep, task, harness, status, reward, split, IFNULL(name, '') "
    "FROM listing LEFT JOIN harnesses ON id = harness"
)

T = TypeVar("T")


class DamagedFile(PapergraftError):
    """A file of the ledger is missing, or is not as it was written."""


@dataclass(frozen=True)
class SweepRow:
    id: int
    fingerprint: str
    base: str  # The commit that the champion was read from.
    state: Literal["unfinished", "finished", "superseded"]
    started: str


class EpisodeRow(NamedTuple):
    key: str
    sweep: int
    task: str
    harness: str
    status: str
    reward: float
    split: str  # Format 2 knew this only for confirm.
    modules: str

    @property
    def id(self) -> str:
        return self.key[:ID_CHARS]

    @property
    def harness_name(self) -> str:
        return f"{self.modules} ({self.harness[:8]})".strip() if self.harness else ""

    def data(self) -> Json:
        names = ("id", "sweep", "task", "harness", "modules", "status", "reward", "split")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class EpisodeFilter:
    task: str = ""
    harness: str = ""  # The start of its id, or one of its modules.
    sign: str = ""
    outcome: str = ""
    split: str = ""  # By default, any but confirm.
    sweep: int | None = None
    limit: int = -1
    offset: int = 0
    order: str = "newest"  # One of ORDERS.


@dataclass(frozen=True)
class Spend:
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    cached_tokens: int = 0  # Among the input tokens.


class Ledger:
    """Safe to share between threads."""

    def __init__(self, folder: Path) -> None:
        self._files = folder / "files"
        self._files.mkdir(parents=True, exist_ok=True)
        self._lock = threading.RLock()
        path = folder / "ledger.sqlite"
        self._db = sqlite3.connect(path, timeout=60, check_same_thread=False)
        try:
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"Cannot read {path}: {error}. Restore it, or move it away to start a new history."
            ) from None
        if version > max(MIGRATIONS):
            raise InputError(f"{path} has format {version}. Upgrade Papergraft to read it.")
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        for number, script in MIGRATIONS.items():
            if number > version:
                self._db.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _run(self, sql: str, *values: Any) -> list[Any]:
        with self._lock, self._db:
            return self._db.execute(sql, values).fetchall()

    def _put_file(self, value: Any) -> str:
        data = json.dumps(value).encode()
        name = hashlib.sha256(data).hexdigest()
        if self._intact(name) is None:
            path = self._path(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
                partial.write(data)
                partial.flush()
                os.fsync(partial.fileno())
            Path(partial.name).replace(path)
        return name

    def _path(self, name: str) -> Path:
        return self._files / name[:2] / f"{name}.json"

    def _intact(self, name: str) -> bytes | None:
        try:
            data = self._path(name).read_bytes()
        except FileNotFoundError:
            return None
        return data if hashlib.sha256(data).hexdigest() == name else None

    def _get_file(self, name: str, what: str) -> Any:
        if (data := self._intact(name)) is None:
            raise DamagedFile(f"{self._loss(name, what)} Restore it from a backup, or sweep again.")
        return json.loads(data)

    def _loss(self, name: str, what: str) -> str:
        path = self._path(name)
        return f"{what} is lost, as {path} is {'damaged' if path.exists() else 'missing'}."

    def damage(self, sweep: int) -> list[str]:
        """A sentence for each of a sweep's records that cannot be read."""
        rows = self._run("SELECT name, file FROM records WHERE sweep = ?", sweep)
        return [
            self._loss(file, f"Sweep {sweep}'s {name} record")
            for name, file in rows
            if self._intact(file) is None
        ]

    def sweeps(self) -> list[SweepRow]:
        return [SweepRow(*row) for row in self._run("SELECT * FROM sweeps ORDER BY id")]

    def begin_sweep(self, fingerprint: str, base: str, stale_before: str = "") -> SweepRow:
        """The sweep that has these inputs, or else a new one.

        One that has finished, and started before the time `stale_before`, does not count. Nor does
        one that has lost a record: making that again might not agree with the records after it.
        """
        same = [row for row in self.sweeps() if row.fingerprint == fingerprint]
        found = same[-1] if same else None
        if found and found.state == "finished" and found.started < stale_before:
            found = None
        if found and (damage := self.damage(found.id)):
            log.warning("%s A new sweep takes its place, and reuses its episodes.", damage[0])
            found = None
        self._run(
            "UPDATE sweeps SET state = IIF(id = ?, 'unfinished', 'superseded') "
            "WHERE state != 'finished'",
            found.id if found else NO_SWEEP,
        )
        if found:
            return SweepRow(*self._run("SELECT * FROM sweeps WHERE id = ?", found.id)[0])
        [row] = self._run(
            "INSERT INTO sweeps VALUES (NULL, ?, ?, 'unfinished', ?) RETURNING *",
            fingerprint,
            base,
            datetime.now(UTC).isoformat(timespec="seconds"),
        )
        return SweepRow(*row)

    def finish_sweep(self, sweep: int) -> None:
        self._run("UPDATE sweeps SET state = 'finished' WHERE id = ?", sweep)

    def record(self, sweep: int, name: str) -> Any:
        """A stored result, or None. Raises DamagedFile."""
        rows = self._run("SELECT file FROM records WHERE sweep = ? AND name = ?", sweep, name)
        return self._get_file(rows[0][0], f"Sweep {sweep}'s {name} record") if rows else None

    def remember(self, sweep: int, name: str, compute: Callable[[], Any]) -> Any:
        """A stored result, computed and stored first if there is none. It never changes."""
        if (value := self.record(sweep, name)) is None:
            value = compute()
            self._run("INSERT INTO records VALUES (?, ?, ?)", sweep, name, self._put_file(value))
        return value

    def has_record(self, sweep: int, name: str) -> bool:
        return bool(self._run("SELECT 1 FROM records WHERE sweep = ? AND name = ?", sweep, name))

    def note(self, sweep: int, name: str) -> Any:
        """Unlike a record, a note can change, as what became of a proposal does."""
        rows = self._run("SELECT value FROM notes WHERE sweep = ? AND name = ?", sweep, name)
        return json.loads(rows[0][0]) if rows else None

    def set_note(self, sweep: int, name: str, value: Any) -> None:
        self._run("INSERT OR REPLACE INTO notes VALUES (?, ?, ?)", sweep, name, json.dumps(value))

    def episode(self, key: str) -> Json | None:
        """None if it must be played, which is also how a lost transcript is made again."""
        rows = self._run("SELECT result, transcript FROM episodes WHERE key = ?", key)
        if not rows:
            return None
        [(result, transcript)] = rows
        if self._intact(transcript) is None:
            log.warning("%s Its episode is played again.", self._loss(transcript, "A transcript"))
            return None
        return dict(json.loads(result))

    def recent_episodes(self, count: int) -> list[Json]:
        rows = self._run("SELECT result FROM episodes ORDER BY rowid DESC LIMIT ?", count)
        return [json.loads(result) for (result,) in rows]

    def transcript(self, key: str) -> Json:
        return self.whole_episode(key)[1]

    def whole_episode(self, key: str) -> tuple[Json, Json, Json]:
        """Its result, its transcript, and the details that only a person reads."""
        [(result, name)] = self._run("SELECT result, transcript FROM episodes WHERE key = ?", key)
        transcript = dict(self._get_file(name, "A transcript"))
        return json.loads(result), transcript, transcript.pop("details", {})

    def add_episode(
        self, sweep: int, split: str, result: Json, transcript: Json, details: Json
    ) -> None:
        file = self._put_file({**transcript, "details": details})
        listed = [result[name] for name in ("task", "harness", "status", "reward")]
        key = result["key"]
        with self._lock, self._db:
            self._db.execute(
                "INSERT INTO episodes VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET "
                "result = ?3, transcript = ?4",
                (key, sweep, json.dumps(result), file),
            )
            sql = "INSERT OR REPLACE INTO listing VALUES (?, ?, ?, ?, ?, ?, ?, NULL)"
            self._db.execute(sql, (key, sweep, *listed, split))

    def find_episodes(self, wanted: EpisodeFilter) -> tuple[list[EpisodeRow], int]:
        """A page of them, and how many match."""
        tests = {
            "task = ?": wanted.task,
            "status = ?": wanted.outcome,
            "sweep = ?": wanted.sweep,
            "instr(signs, json_quote(?))": wanted.sign,
        }
        tests = {test: value for test, value in tests.items() if value not in ("", None)}
        tests["split = ?" if wanted.split else "split != ?"] = wanted.split or "confirm"
        if wanted.harness:
            tests["harness IN (SELECT value FROM json_each(?))"] = self._harnesses(wanted.harness)
        where, values = f"WHERE {' AND '.join(tests)}", tests.values()
        [(total,)] = self._run(f"SELECT COUNT(*) FROM listing {where}", *values)
        page = f"{where} ORDER BY {ORDERS[wanted.order]} LIMIT ? OFFSET ?"
        return self._listed(page, *values, wanted.limit, wanted.offset), total

    def _listed(self, where: str, *values: Any) -> list[EpisodeRow]:
        return list(map(EpisodeRow._make, self._run(f"{_ROWS} {where}", *values)))

    def _harnesses(self, typed: str) -> str:
        """As JSON, the ids that start with a word, or whose harnesses have it as a module."""
        rows = self._run("SELECT id, name FROM harnesses")
        found = [id for id, name in rows if id.startswith(typed) or typed in name.split(", ")]
        return json.dumps([typed, *found])

    def episodes_starting(self, start: str) -> list[EpisodeRow]:
        """Up to two whose keys start so."""
        return self._listed("WHERE key >= ?1 AND key < ?1 || '~' LIMIT 2", start)

    def episodes_without_signs(self) -> list[EpisodeRow]:
        return self._listed("WHERE signs IS NULL")

    def set_signs(self, key: str, signs: list[str]) -> None:
        self._run("UPDATE listing SET signs = ? WHERE key = ?", json.dumps(signs), key)

    def add_harness(self, harness: Bundle) -> None:
        """Each part is a file of its own, as a search's many harnesses share a few parts."""
        if not self._run("SELECT 1 FROM harnesses WHERE id = ?", harness.id):
            names = [entry.name for entry in harness.entries]
            names += [f"edit {edit.id[:6]} of {edit.file}" for edit in harness.edits]
            files = {
                kind: list(map(self._put_file, each)) for kind, each in asdict(harness).items()
            }
            row = harness.id, ", ".join(names) or "baseline", json.dumps(files)
            self._run("INSERT OR IGNORE INTO harnesses VALUES (?, ?, ?)", *row)

    def harness(self, name: str) -> Json | None:
        if not (rows := self._run("SELECT files FROM harnesses WHERE id = ?", name)):
            return None
        return {
            kind: [self._get_file(file, "A harness") for file in files]
            for kind, files in json.loads(rows[0][0]).items()
        }

    def forget_episodes(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._run("DELETE FROM episodes WHERE key = ?", key)
            self._run("DELETE FROM listing WHERE key = ?", key)

    def episode_count(self, sweep: int) -> int:
        return int(self._run("SELECT COUNT(*) FROM episodes WHERE sweep = ?", sweep)[0][0])

    def cached(self, key: str) -> Any:
        """A model reply or an embedding, or None."""
        rows = self._run("SELECT value FROM cache WHERE key = ?", key)
        return json.loads(rows[0][0]) if rows else None

    def add_cached(self, key: str, value: Any) -> None:
        self._run("INSERT OR IGNORE INTO cache VALUES (?, ?)", key, json.dumps(value))

    def forget_cached(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._run("DELETE FROM cache WHERE key = ?", key)

    def add_spend(self, sweep: int, stage: str, role: str, spend: Spend) -> None:
        self._run(
            "INSERT INTO spend VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE SET "
            "calls = calls + ?4, input_tokens = input_tokens + ?5, "
            "output_tokens = output_tokens + ?6, cost = cost + ?7, "
            "cached_tokens = cached_tokens + ?8",
            *(sweep, stage, role, *astuple(spend)),
        )

    def spend_by_stage(self, sweep: int) -> dict[str, Spend]:
        rows = self._run(
            "SELECT stage, SUM(calls), SUM(input_tokens), SUM(output_tokens), TOTAL(cost), "
            "SUM(cached_tokens) FROM spend WHERE sweep = ? GROUP BY stage",
            sweep,
        )
        return {stage: Spend(*amounts) for stage, *amounts in rows}

    def add_metered(self, sweep: int, tokens: float, cost: float, seconds: float) -> None:
        self._run(
            "INSERT INTO meters VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET "
            "tokens = tokens + ?2, cost = cost + ?3, seconds = seconds + ?4",
            *(sweep, tokens, cost, seconds),
        )

    def metered(self, sweep: int) -> tuple[float, ...]:
        """The tokens and cost reserved by calls that have not reported, and the seconds run."""
        rows = self._run("SELECT tokens, cost, seconds FROM meters WHERE sweep = ?", sweep)
        return tuple(rows[0]) if rows else (0, 0, 0)

    def spend(self, sweep: int | None = None) -> Spend:
        """What one sweep spent, or the whole project."""
        [(calls, read, written, cost, cached)] = self._run(
            "SELECT TOTAL(calls), TOTAL(input_tokens), TOTAL(output_tokens), TOTAL(cost), "
            "TOTAL(cached_tokens) FROM spend WHERE ?1 IS NULL OR sweep = ?1",
            sweep,
        )
        return Spend(int(calls), int(read), int(written), cost, int(cached))

    def add_confirm_use(self, attempt: str, tasks: Sequence[str]) -> None:
        sql = "INSERT OR IGNORE INTO confirm_uses SELECT value, ? FROM json_each(?)"
        self._run(sql, attempt, json.dumps(tasks))

    def confirm_uses(self, before: str) -> dict[str, set[str]]:
        """For each task, the attempts that ran it before this one began."""
        rows = self._run(
            "SELECT task, attempt FROM confirm_uses WHERE rowid < "
            "IFNULL((SELECT MIN(rowid) FROM confirm_uses WHERE attempt = ?), rowid + 1)",
            before,
        )
        uses = defaultdict(set)
        for task, attempt in rows:
            uses[task].add(attempt)
        return dict(uses)


@dataclass(frozen=True)
class Store:
    """One generation's typed records. Those of the whole sweep are kept with generation 1."""

    ledger: Ledger
    sweep: int
    generation: int = 1

    def has(self, name: str) -> bool:
        return self.ledger.has_record(self.sweep, self._key(name))

    def get(self, name: str, kind: type[T]) -> T:
        return TypeAdapter(kind).validate_python(self.ledger.record(self.sweep, self._key(name)))

    def find(self, name: str, kind: type[T]) -> T | None:
        return self.get(name, kind) if self.has(name) else None

    def salvage(self, name: str, kind: type[T]) -> T | None:
        """For a reader that can do without the record. `Ledger.damage` names what is lost."""
        try:
            return self.find(name, kind)
        except DamagedFile:
            return None

    def generations(self, having: str = "crossover") -> Iterator["Store"]:
        """The stores of this sweep's generations that have that record."""
        stores = (Store(self.ledger, self.sweep, number) for number in count(1))
        return takewhile(lambda store: store.has(having), stores)

    def remember(self, name: str, kind: type[T], compute: Callable[[], T]) -> T:
        """The stored value, which is computed and stored first if there is none."""
        adapter = TypeAdapter(kind)
        stored = self.ledger.remember(
            self.sweep, self._key(name), lambda: adapter.dump_python(compute(), mode="json")
        )
        return adapter.validate_python(stored)

    def _key(self, name: str) -> str:
        return name if self.generation == 1 else f"{self.generation}/{name}"
