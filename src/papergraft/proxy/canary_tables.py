"""The tables of the canary's database, the form in which they hold secrets, and their upgrade."""

import json
import re
import sqlite3

from papergraft.harness import Json
from papergraft.harness.bundle import digest
from papergraft.helpers.masking import masked

FORMAT = 2
# How many requests may go on from one step, as retries and forks do. Any more start conversations
# of their own, or a reply that the agent has cached would put all traffic on one side.
STEP_USES = 5
_PLAIN_ID = re.compile(r"[0-9a-f]{32}|[a-z_-]{0,16}\d{0,6}")
_FILE = re.compile(r"data:[\w/+.;=-]{0,100};base64,[\w+/=]*")

_FORMAT_1 = """
    CREATE TABLE trials (
        id INTEGER PRIMARY KEY, old TEXT, new TEXT, attempt INTEGER, about TEXT, share REAL,
        used REAL, lost TEXT DEFAULT '', standing TEXT DEFAULT '{}', UNIQUE (old, new, attempt));
    CREATE TABLE conversations (
        trial INTEGER, id TEXT, is_new INTEGER, share REAL, is_served_new INTEGER,
        steps INTEGER DEFAULT 0, erred INTEGER DEFAULT 0, fell_back INTEGER DEFAULT 0,
        tokens REAL DEFAULT 0, cost REAL DEFAULT 0, seconds REAL DEFAULT 0, used REAL,
        PRIMARY KEY (id, trial));
    CREATE TABLE steps (key TEXT UNIQUE, conversation TEXT);
    CREATE TABLE rewards (trial INTEGER, id TEXT, reward REAL, PRIMARY KEY (trial, id));
    CREATE TABLE texts (trial INTEGER, id TEXT, text TEXT, UNIQUE (trial, id));
    CREATE TABLE readings (trial INTEGER, count INTEGER, gain REAL, low REAL, high REAL)
"""
# A canary has a trial for each champion that it meets, and is known by the id of its first.
_FORMAT_2 = f"""
    ALTER TABLE trials ADD canary INTEGER;
    UPDATE trials SET (canary, lost) = (
        SELECT MIN(id), MAX(lost) FROM trials same
        WHERE same.new = trials.new AND same.attempt = trials.attempt);
    ALTER TABLE conversations ADD open_requests INTEGER DEFAULT 0;
    ALTER TABLE steps RENAME TO old_steps;
    CREATE TABLE steps (key TEXT, canary INTEGER, conversation TEXT, uses_left INTEGER);
    INSERT INTO steps SELECT DISTINCT key, canary, conversation, {STEP_USES} FROM old_steps
        JOIN conversations ON conversations.id = conversation JOIN trials ON trials.id = trial
        ORDER BY old_steps.rowid;
    DROP TABLE old_steps;
    CREATE INDEX steps_by_key ON steps (key, canary, uses_left)
"""
# Format 1 held texts and ids as they came, also in free pages and in the write-ahead log.
_MASK_FORMAT_1 = """
    BEGIN IMMEDIATE;
    UPDATE texts SET text = stored_text(text), id = stored_id(id);
    UPDATE conversations SET id = stored_id(id) WHERE id != stored_id(id);
    UPDATE rewards SET id = stored_id(id) WHERE id != stored_id(id);
    UPDATE steps SET conversation = stored_id(conversation)
        WHERE conversation != stored_id(conversation);
    COMMIT;
    VACUUM;
    PRAGMA wal_checkpoint(TRUNCATE);
"""


def stored_id(name: str) -> str:
    """A caller's id may be an address or a session's token, so all but the plainest are hashed."""
    return name if _PLAIN_ID.fullmatch(name) else digest(name)[:32]


def without_files(written: str) -> str:
    """JSON without the content of its pictures and files, which cannot be masked."""
    return _FILE.sub("data:,", written)


def stored_text(text: Json) -> str:
    return json.dumps(masked(text))


def upgrade(db: sqlite3.Connection, version: int) -> None:
    """Several processes may do this at once, and one that is killed leaves it to the next."""
    db.execute("PRAGMA journal_mode = WAL")
    if version == 1:
        db.create_function("stored_id", 1, stored_id)
        db.create_function("stored_text", 1, lambda t: stored_text(json.loads(without_files(t))))
        db.executescript(_MASK_FORMAT_1)
    with db:
        db.execute("BEGIN IMMEDIATE")
        [version] = db.execute("PRAGMA user_version").fetchone()
        for script in (_FORMAT_1, _FORMAT_2)[version:]:
            for statement in script.split(";"):
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {FORMAT}")
