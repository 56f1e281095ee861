"""A harness as data: the entries in each slot, and the folder that stores them."""

import json
import os.path
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Any

from papergraft.harness.advisories import known_fault
from papergraft.harness.cards import Card, read_card
from papergraft.harness.contracts import SLOTS, HarnessError, Slot
from papergraft.harness.messages import Json

FORMAT = 1
ROLES_FORMAT = 2  # Of a manifest in which an entry names a role.
MANIFEST = "harness.toml"
MAX_CHAIN = 3
MAIN_ROLE = "task"  # An agent may call several models. Each is a role.


def digest(value: Any) -> str:
    """A stable hash of any JSON value."""
    import hashlib  # Slow to load, and no episode's sandbox needs it.

    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def in_role(module: str, role: str) -> str:
    """What a module is called in one role, as `call_repair@router`."""
    return module if role == MAIN_ROLE else f"{module}@{role}"


@dataclass(frozen=True)
class Entry:
    """A module with its settings, and its artifact: `format`, `source_tasks` and `data`."""

    source: str
    settings: Json = field(default_factory=dict)
    artifact: Json | None = None
    role: str = MAIN_ROLE  # It acts only on the requests to this role's model.

    @cached_property
    def card(self) -> Card:
        return read_card(self.source)

    @property
    def name(self) -> str:
        return in_role(self.card.name, self.role)

    @cached_property
    def id(self) -> str:
        role = [] if self.role == MAIN_ROLE else [self.role]
        return digest([self.source, self.full_settings, self.artifact, *role])

    @property
    def full_settings(self) -> Json:
        if unknown := sorted(self.settings.keys() - self.card.settings.keys()):
            known = ", ".join(self.card.settings) or "none"
            raise HarnessError(f"{self.card.name} has no setting {unknown[0]!r}. It has: {known}.")
        # A copy, since one card serves many requests and a module could change a list in it.
        return deepcopy({**self.card.settings, **self.settings})

    def for_sandbox(self) -> Json:
        """The entry without its source task ids, which a module must not learn."""
        artifact = self.artifact and {"data": self.artifact["data"]}
        return {"source": self.source, "settings": self.settings, "artifact": artifact}


@dataclass(frozen=True)
class Edit:
    """A replacement in one of the user's own files. It fits only the text it was written for."""

    file: str
    written_for: str  # The hash of the file's whole text.
    old: str
    new: str

    @property
    def id(self) -> str:
        return digest([self.file, self.old, self.new])

    @property
    def tokens(self) -> int:
        """About how many it adds to a request."""
        return (len(self.new.encode()) - len(self.old.encode())) // 4


@dataclass(frozen=True)
class Bundle:
    """Every entry of a harness. Within a slot, each wraps the one before it.

    Only a candidate has edits. Once they are merged, they are part of the user's files.
    """

    entries: tuple[Entry, ...] = ()
    edits: tuple[Edit, ...] = ()
    # If unsafe entries were left out, all that its folder holds.
    written: tuple[Entry, ...] = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        for slot in SLOTS:
            chain = [(e.source, e.full_settings, e.artifact, e.role) for e in self.chain(slot)]
            roles = [entry.role for entry in self.chain(slot)]
            is_full = any(roles.count(role) > MAX_CHAIN for role in roles)
            if is_full or any(chain.count(entry) > 1 for entry in chain):
                raise HarnessError(f"The {slot} slot may hold {MAX_CHAIN} entries, all different.")

    def of_role(self, role: str) -> "Bundle":
        """The part that answers one role's requests."""
        return self._roles.get(role, _NO_MODULES)

    @cached_property
    def _roles(self) -> dict[str, "Bundle"]:
        roles = {entry.role for entry in self.entries}
        if len(roles) == 1:
            return dict.fromkeys(roles, self)
        return {role: Bundle(tuple(e for e in self.entries if e.role == role)) for role in roles}

    def chain(self, slot: Slot) -> tuple[Entry, ...]:
        return tuple(entry for entry in self.entries if entry.card.slot == slot)

    @cached_property
    def id(self) -> str:
        """The content hash. Comments, file names and line endings do not change it."""
        modules = digest([[entry.id for entry in self.chain(slot)] for slot in SLOTS])
        return digest([modules, sorted(edit.id for edit in self.edits)]) if self.edits else modules

    def without_unsafe(self) -> "Bundle":
        safe = tuple(entry for entry in self.entries if not known_fault(entry.card))
        return self if safe == self.entries else Bundle(safe, self.edits, self.entries)

    @cached_property
    def as_written(self) -> "Bundle":
        """The harness with its unsafe entries, whose id stored records name. Never run it."""
        return Bundle(self.written or self.entries, self.edits)

    @property
    def unsafe(self) -> dict[str, str]:
        """The modules that were left out, each with its fault."""
        return {e.card.name: fault for e in self.written if (fault := known_fault(e.card))}

    @property
    def advice(self) -> str:
        """A sentence for each unsafe module, and the remedy. It is empty if all are safe."""
        faults = [
            f"The merged copy of {name} is unsafe, so it is not run: it {fault}."
            for name, fault in self.unsafe.items()
        ]
        remedy = "Remove such copies, or merge a sweep's pull request, which does."
        return " ".join([*faults, remedy]) if faults else ""


_NO_MODULES = Bundle()


def read_folder(folder: str | PathLike[str]) -> Bundle:
    def read(name: str) -> bytes:
        with open(os.path.join(folder, name), "rb") as file:
            return file.read()

    return read_bundle(read, str(folder))


def read_bundle(read: Callable[[str], bytes], where: str) -> Bundle:
    """The harness whose files `read` returns, by their paths relative to the folder.

    Unsafe copies are left out here, so that what is measured is what is served.
    """
    # Imported here, as every episode's sandbox loads this file and none reads a folder.
    import tomllib
    from pathlib import PurePosixPath

    def text(name: str) -> str:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts:
            raise HarnessError(f"{name} is outside the harness folder. Move it inside.")
        try:
            return read(str(path)).decode("utf-8-sig").replace("\r\n", "\n")
        except (OSError, KeyError):
            raise HarnessError(f"{name} is missing. Restore it, or fix the path.") from None

    try:
        manifest = tomllib.loads(text(MANIFEST))
        _check_format(manifest, MANIFEST, ROLES_FORMAT)
        if unknown := sorted(manifest.keys() - {"format", *SLOTS}):
            raise HarnessError(f"{unknown[0]!r} is not a slot. Use: {', '.join(SLOTS)}.")
        return Bundle(
            tuple(_entry(slot, table, text) for slot in SLOTS for table in manifest.get(slot, ()))
        ).without_unsafe()
    except (HarnessError, ValueError, TypeError) as error:
        raise HarnessError(f"Cannot read the harness in {where}: {error}") from None


def _entry(slot: Slot, table: Any, text: Callable[[str], str]) -> Entry:
    keys = set(table) if isinstance(table, dict) else set()
    if not {"module"} <= keys <= {"module", "settings", "artifact", "role"}:
        raise HarnessError(
            f"Each [[{slot}]] needs `module`, and may have `settings`, `artifact` and `role`."
        )
    artifact = None
    if "artifact" in table:
        artifact = json.loads(text(table["artifact"]))
        _check_format(artifact, table["artifact"])
        if not {"source_tasks", "data"} <= artifact.keys():
            raise HarnessError(f"{table['artifact']} needs `source_tasks` and `data`.")
    role = str(table.get("role", MAIN_ROLE))
    entry = Entry(text(table["module"]), dict(table.get("settings", {})), artifact, role)
    if entry.card.slot != slot:
        raise HarnessError(f"{table['module']} belongs under [[{entry.card.slot}]].")
    return entry


def _check_format(document: Any, name: str, newest: int = FORMAT) -> None:
    found = document.get("format") if isinstance(document, dict) else None
    if isinstance(found, int) and found > newest:
        raise HarnessError(f"{name} has format {found}. Upgrade Papergraft to read it.")
    if found not in (FORMAT, newest):
        raise HarnessError(f"{name} must say that its format is {FORMAT}.")
