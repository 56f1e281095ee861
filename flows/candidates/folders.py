"""Writing a harness as a folder. The reader is in `papergraft.harness.bundle`."""

import json
from pathlib import Path

import tomli_w

from papergraft.harness import Json
from papergraft.harness.bundle import FORMAT, MAIN_ROLE, MANIFEST, ROLES_FORMAT, Bundle
from papergraft.harness.contracts import SLOTS

HEADER = "# In each slot, an entry wraps the one before it. An empty slot is the baseline.\n"


def folder_files(bundle: Bundle) -> dict[str, str]:
    """Each file's text, by its path in the folder."""
    files: dict[str, str] = {}
    has_roles = any(entry.role != MAIN_ROLE for entry in bundle.entries)
    manifest = f"{HEADER}format = {ROLES_FORMAT if has_roles else FORMAT}\n"
    for slot in SLOTS:
        for position, entry in enumerate(bundle.chain(slot), 1):
            stem = f"{slot}/{entry.card.name}"
            if f"{stem}.py" in files:
                stem += f"-{position}"
            table: Json = {"module": f"{stem}.py"}
            files[table["module"]] = entry.source
            if entry.role != MAIN_ROLE:
                table["role"] = entry.role
            if entry.artifact is not None:
                table["artifact"] = f"{stem}.json"
                files[table["artifact"]] = json.dumps(entry.artifact, indent=1) + "\n"
            manifest += f"\n[[{slot}]]\n{tomli_w.dumps(table)}"
            if entry.settings:
                manifest += tomli_w.dumps({slot: {"settings": entry.settings}})
    return {MANIFEST: manifest, **files}


def write_folder(bundle: Bundle, folder: Path) -> None:
    for name, text in folder_files(bundle).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
