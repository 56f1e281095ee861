"""Where candidate modules come from: the reviewed library, and the user's own files."""

import logging
from pathlib import Path

from papergraft import modules
from papergraft.config import Candidates
from papergraft.errors import InputError
from papergraft.harness import HarnessError
from papergraft.harness.advisories import UNSAFE, known_fault
from papergraft.harness.bundle import Entry
from papergraft.helpers.text import read_text

log = logging.getLogger(__name__)

MAX_BYTES = 2**20
# A module that knows one study's data is a candidate only in that study's environment.
STUDY_MODULES = {"evidence_gate": "steering"}


def library() -> dict[str, Entry]:
    folder = Path(modules.__file__).parent
    files = [*folder.glob("*/*.py"), *folder.with_name("studies").glob("*/modules/*.py")]
    entries = [Entry(read_text(file, MAX_BYTES)) for file in files]
    return {e.card.name: e for e in sorted(entries, key=lambda e: (e.card.slot, e.card.name))}


def origin(entry: Entry) -> str:
    """Judged by content, since any file can claim to be from the library."""
    return "library" if entry.source in {e.source for e in library().values()} else "files"


def _suited(environment: str | None) -> dict[str, Entry]:
    entries = library().items()
    return {n: e for n, e in entries if STUDY_MODULES.get(n, environment) == environment}


def candidate_entries(
    config: Candidates, root: Path, environment: str | None = None
) -> dict[str, Entry]:
    """Every candidate, by the name on its card."""
    reviewed = _suited(environment)
    wanted = config.library if isinstance(config.library, list) else [*reviewed] * config.library
    # A stored config may still name a module that has left the library, or is another study's.
    left_out = {*UNSAFE, *STUDY_MODULES} - reviewed.keys()
    for name in sorted(left_out & {*wanted}):
        log.warning("%s is no longer a candidate here. Remove it from [candidates] library.", name)
    wanted = [name for name in wanted if name not in left_out]
    if unknown := sorted(set(wanted) - reviewed.keys()):
        raise InputError(f"The library has no {unknown[0]!r}. It has: {', '.join(reviewed)}.")
    entries = {name: reviewed[name] for name in wanted}
    for named in (root / name for name in config.files):
        for file in sorted(named.glob("[!_.]*.py")) if named.is_dir() else [named]:
            entry = Entry(read_text(file, MAX_BYTES))
            try:
                name = entry.card.name
            except HarnessError as error:
                raise InputError(f"{file}: {error}") from None
            if fault := known_fault(entry.card):
                log.warning("%s is no candidate, as it is an unsafe copy: it %s.", file, fault)
                left_out.add(name)
            elif entries.setdefault(name, entry) != entry:
                raise InputError(f"{file}: another candidate is named {name}. Rename it in CARD.")
    for name, settings in config.settings.items():
        if name in entries:
            entries[name] = Entry(entries[name].source, settings)
        elif name not in left_out:
            raise InputError(f"[candidates.settings] names {name}, which is no candidate.")
    return entries
