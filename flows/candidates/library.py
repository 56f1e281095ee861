"""Where candidate modules come from: the reviewed library, and the user's own files."""

import logging
from collections.abc import Collection
from pathlib import Path

from papergraft import modules, plugins
from papergraft.config import Candidates, Config
from papergraft.errors import InputError
from papergraft.harness import HarnessError
from papergraft.harness.advisories import UNSAFE, known_fault
from papergraft.harness.bundle import Entry
from papergraft.helpers.text import read_text
from papergraft.sandbox.environments import Task

log = logging.getLogger(__name__)

MAX_BYTES = 2**20


def library() -> dict[str, Entry]:
    """The core's modules and the studies', by name."""
    files = [*Path(modules.__file__).parent.glob("*/*.py"), *plugins.study_files("modules/*.py")]
    entries = [Entry(read_text(file, MAX_BYTES)) for file in files]
    return {e.card.name: e for e in sorted(entries, key=lambda e: (e.card.slot, e.card.name))}


def origin(entry: Entry) -> str:
    """Judged by content, since any file can claim to be from the library."""
    return "library" if entry.source in {e.source for e in library().values()} else "files"


def unsuited(config: Config, tasks: list[Task]) -> set[str]:
    """The modules of the studies that do not apply to this project."""
    studies = [s for s, applies in plugins.APPLIES.by_study().items() if not applies(config, tasks)]
    return {file.stem for s in studies for file in (plugins.FOLDER / s).glob("modules/*.py")}


def candidate_entries(
    config: Candidates, root: Path, only_if_named: Collection[str] = ()
) -> dict[str, Entry]:
    """Every candidate, by the name on its card."""
    reviewed = library()
    usual = [name for name in reviewed if name not in only_if_named or name in config.settings]
    wanted = config.library if isinstance(config.library, list) else usual * config.library
    # A stored config may still name a module that has left the library.
    left_out = UNSAFE.keys() - reviewed.keys()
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
