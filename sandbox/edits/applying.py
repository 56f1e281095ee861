"""Applying edits: to a file's text, to what a sandbox is given, and to a past conversation."""

import re
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from papergraft.errors import PapergraftError
from papergraft.harness.bundle import Edit, digest
from papergraft.sandbox.edits import passages, templates


def span(edit: Edit, text: str) -> range:
    start = text.index(edit.old)
    return range(start, start + len(edit.old))


def overlap(first: Edit, second: Edit, text: str) -> bool:
    """`text` is that of the first one's file."""
    if first.file != second.file:
        return False
    one, other = span(first, text), span(second, text)
    return one == other or (one.start < other.stop and other.start < one.stop)


def applied(edits: Iterable[Edit], text: str) -> str:
    """One file's edits, which must not overlap."""
    edits = list(edits)
    if stale := [edit.file for edit in edits if edit.written_for != digest(text)]:
        raise PapergraftError(
            f"{stale[0]} has changed since its edits were written, so they cannot be applied. "
            "Run the command again."
        )
    edited = text
    for edit in sorted(edits, key=lambda edit: -span(edit, text).start):
        place = span(edit, text)
        edited = edited[: place.start] + edit.new + edited[place.stop :]
    return edited


def file_text(path: Path) -> str:
    """With its line endings and any byte order mark, so that an edit changes nothing else."""
    return path.read_bytes().decode()


def edited_texts(root: Path, edits: Sequence[Edit]) -> dict[str, str]:
    return {
        name: applied((edit for edit in edits if edit.file == name), file_text(root / name))
        for name in sorted({edit.file for edit in edits})
    }


def places(path: Path, mounts: Mapping[str, Path]) -> list[str]:
    """Each path at which a sandbox with these mounts sees a file."""
    real = path.resolve()
    return [
        str(inside / real.relative_to(source.resolve()))
        for inside, source in mounts.items()
        if real.is_relative_to(source.resolve())
    ]


class EditedCopies:
    """Copies of the project's files with edits applied. The files themselves are never written."""

    def __init__(self, root: Path) -> None:
        self._root, self._lock = root, threading.Lock()
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def over(self, mounts: Mapping[str, Path], edits: Sequence[Edit]) -> dict[str, Path]:
        """More mounts, each of which covers a file that a sandbox would see unedited."""
        return {
            inside: self._copy(name, text)
            for name, text in edited_texts(self._root, edits).items()
            for inside in places(self._root / name, mounts)
        }

    def _copy(self, name: str, text: str) -> Path:
        with self._lock:
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="papergraft-")
            copy = Path(self._folder.name, digest([name, text]))
            if not copy.exists():
                copy.write_bytes(text.encode())
                shutil.copymode(self._root / name, copy)
            return copy


class Rewording:
    """Turns text that an agent sent under some edits into what it would send under others."""

    def __init__(self, root: Path, given: Sequence[Edit], wanted: Sequence[Edit]) -> None:
        before, after = edited_texts(root, given), edited_texts(root, wanted)
        self._changes: list[tuple[re.Pattern[str], str]] = []
        for name in sorted({*before, *after}):
            original = file_text(root / name)
            for old, new in _pieces(name, before.get(name, original), after.get(name, original)):
                # An agent may indent, dedent or trim what it reads.
                pattern = re.compile(r"\s+".join(map(re.escape, old.split())))
                self._changes.append((pattern, new.strip().replace("\\", r"\\")))

    def __call__(self, value: Any) -> Any:
        """Any JSON."""
        if isinstance(value, dict):
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self, value))
        for pattern, replacement in self._changes if isinstance(value, str) else ():
            value = pattern.sub(replacement, value, count=1)
        return value


def _pieces(name: str, before: str, after: str) -> Iterator[tuple[str, str]]:
    """Each stretch between placeholders that differs."""
    readings = (passages.read(name, text).passages for text in (before, after))
    for old, new in zip(*readings, strict=False):
        renderers = templates.renderers_of(old.text, old.renderers)
        with suppress(ValueError):  # A person's own edit may have changed the placeholders.
            pieces = [templates.parse(each.text, renderers).pieces for each in (old, new)]
            pairs = [(was.text, now.text) for was, now in zip(*pieces, strict=True)]
            yield from ((was, now) for was, now in pairs if was != now and was.strip())
