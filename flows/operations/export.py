"""Writing the merged harness, with what runs it, as a package that needs nothing installed."""

import json
import keyword
import re
import shutil
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel

import papergraft
from papergraft.errors import InputError
from papergraft.flows.candidates.folders import folder_files
from papergraft.flows.operations.evaluate import find_harness
from papergraft.harness.bundle import Bundle
from papergraft.ledger import NO_SWEEP
from papergraft.project import Project
from papergraft.sandbox.episodes.loading import require_roles

FORMAT = 1
RECORD = "export.json"
_RUNTIME = (
    *("harness/*.py", "harness/*.txt", "apis/*.py", "errors.py", "proxy/wrapping.py"),
    *(f"sandbox/episodes/{name}.py" for name in ("answering", "conversations", "traffic")),
)
_UNUSED = ("people.py", "stand_ins.py", "reading_streams.py")  # For fitting, and for the proxy.
_OPENING = '''"""This agent's harness. `papergraft export` wrote it, so do not edit it.

    client = wrap(OpenAI())

Its modules, in merged/, run in your process with no sandbox, as any code that you have merged.
"""

from pathlib import Path

from .proxy.wrapping import Wrapper

wrap = Wrapper(Path(__file__).parent).wrap
'''


class _Record(BaseModel):
    """What tells our record from another program's file of the same name."""

    format: int
    papergraft: str
    files: list[str]


def export(project: Project, folder: Path) -> Bundle:
    champion = find_harness(project, None)
    files = _files(project, champion)
    if not folder.name.isidentifier() or keyword.iskeyword(folder.name):
        raise InputError(f"Python cannot import {folder.name}. Use letters, digits and _.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        written = _written(folder)
        for name in (name for name in files if name not in written and (folder / name).exists()):
            raise InputError(f"{folder / name} is your own file, and is in the way. Move it.")
        for name in written:  # Only what we wrote, in case the user has added a file.
            (folder / name).unlink(missing_ok=True)
        for cache in list(folder.rglob("__pycache__")):
            shutil.rmtree(cache)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    known = project.ledger.note(NO_SWEEP, "exports") or []
    project.ledger.set_note(NO_SWEEP, "exports", sorted({*known, str(folder.absolute())}))
    return champion


def is_current(project: Project, folder: Path) -> bool:
    """Whether exporting again would change nothing, by a merge, a setting or an upgrade."""
    return all(
        (folder / name).is_file() and (folder / name).read_text("utf-8", "replace") == text
        for name, text in _files(project, find_harness(project, None)).items()
    )


def stale_exports(project: Project) -> list[str]:
    """A sentence for each export made from here that is out of date."""
    folders = map(Path, project.ledger.note(NO_SWEEP, "exports") or [])
    stale = (each for each in folders if (each / RECORD).exists() and not is_current(project, each))
    return [f"The export is out of date. Run `papergraft export {each}`." for each in stale]


def _written(folder: Path) -> list[str]:
    try:
        record = _Record.model_validate_json((folder / RECORD).read_bytes())
    except (OSError, ValueError):
        raise InputError(f"{folder} is not empty, and is no export. Name another folder.") from None
    names = [RECORD, *record.files]
    return [name for name in names if (folder / name).resolve().is_relative_to(folder.resolve())]


def _files(project: Project, champion: Bundle) -> dict[str, str]:
    config, package = project.config, Path(papergraft.__file__).parent
    require_roles(champion, config)
    if config.models.corrector and any("consult(" in entry.source for entry in champion.entries):
        raise InputError("A module asks [models.corrector], which only the proxy can reach.")
    files = {f"merged/{name}": text for name, text in folder_files(champion).items()}
    paths = sorted(path for pattern in _RUNTIME for path in package.glob(pattern))
    for path in (path for path in paths if path.name not in _UNUSED):
        name = path.relative_to(package)
        files[str(name)] = _relative(path.read_text("utf-8"), len(name.parts))
    files |= {f"{name}/__init__.py": "" for name in ("proxy", "sandbox", "sandbox/episodes")}
    files["__init__.py"] = _OPENING
    roles = {
        role: {
            "name": model.name,
            "request": model.request,
            "profile": asdict(config.profile_of(role)) | {"corrector": False},
        }
        for role, model in config.agent_models.items()
    }
    about = {"format": FORMAT, "papergraft": version("papergraft"), "harness": champion.id}
    return files | {
        RECORD: json.dumps({**about, "roles": roles, "files": sorted(files)}, indent=1) + "\n"
    }


def _relative(source: str, depth: int) -> str:
    """With its imports relative, so that the package works under any name and in any place."""
    return re.sub(r"(?m)^( *from )papergraft(?:\.|(?= ))", rf"\1{'.' * depth}", source)
