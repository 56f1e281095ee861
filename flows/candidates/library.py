"""Where candidate modules come from: the reviewed library, and the user's own files."""

from pathlib import Path

from papergraft import modules
from papergraft.config import Candidates
from papergraft.errors import InputError
from papergraft.harness import HarnessError
from papergraft.harness.bundle import Entry
from papergraft.helpers.text import read_text

MAX_BYTES = 2**20
# Modules that have left the library, with their papers. A stored config may still name one.
RETIRED = {"error_lessons": "2308.10144"}


def library() -> dict[str, Entry]:
    files = sorted(Path(modules.__file__).parent.glob("*/*.py"))
    return {file.stem: Entry(read_text(file, MAX_BYTES)) for file in files}


def origin(entry: Entry) -> str:
    """Judged by content, since any file can claim to be from the library."""
    return "library" if entry.source in {e.source for e in library().values()} else "files"


def candidate_entries(config: Candidates, root: Path) -> dict[str, Entry]:
    """Every candidate, by the name on its card."""
    reviewed = library()
    wanted = config.library if isinstance(config.library, list) else [*reviewed] * config.library
    wanted = [name for name in wanted if name not in RETIRED]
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
            if entries.setdefault(name, entry) != entry:
                raise InputError(f"{file}: another candidate is named {name}. Rename it in CARD.")
    for name, settings in config.settings.items():
        if name in entries:
            entries[name] = Entry(entries[name].source, settings)
        elif name not in RETIRED:
            raise InputError(f"[candidates.settings] names {name}, which is no candidate.")
    return entries
