"""The JSON values of a log, one at a time, however large the file and wherever it is cut.

The standard decoder is run over a window of the file. Streaming parsers reject the NaN that Python
writes, and cannot go on after a broken line.
"""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from papergraft.errors import InputError
from papergraft.helpers.row_limits import CROWDED, is_crowded
from papergraft.proxy.tracelog import MARK

MAX_CHARS = 32 * 2**20  # Of one record.
CHUNK = 2**20
# A larger object is read an item at a time, if it has one of these lists.
LONG_LISTS = ("samples", "simulations", "resourceSpans", "batches", "data", "spans", "traces")

Records = Iterator[tuple[str, Any]]  # Each with where it is.

_PADDING = re.compile(r"[\s\ufeff\0]*")
_UNDECODED = re.compile("[\udc80-\udcff]")
# An older proxy wrote its next line straight after a cut one.
_NEXT_RECORD = re.compile(rf'(?<=\n)[{{\[]|\{{"{MARK}"')


class _Damage(Exception):
    """The message says what is wrong with the record."""


class _TooLong(_Damage):
    def __init__(self, problem: str = "") -> None:
        super().__init__(problem or f"is over the limit of {MAX_CHARS // 2**20} MB for one record")


_BROKEN = "is not valid JSON, and may be cut short"


def read_records(file: Path, is_turn: Callable[[Any], bool], notes: list[str]) -> Records:
    """An array gives its items, unless they are the turns of one conversation.

    A record that cannot be parsed adds to `notes`. If none can be, that is an error.
    """
    try:
        # A line may be cut inside a character, so bad bytes count only in a whole record.
        with file.open(encoding="utf-8-sig", errors="surrogateescape") as text:
            yield from _surviving(_Window(text, file), is_turn, notes)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from None


def _surviving(window: "_Window", is_turn: Callable[[Any], bool], notes: list[str]) -> Records:
    found_any, first_damage = False, ""
    if _UNDECODED.match(window.peek()):
        raise window.not_text()
    while window.peek():
        try:
            for record in _top_level(window, is_turn):
                found_any = True
                yield record
        except _Damage as damage:
            problem = f"{window.file}, line {window.line} {damage}."
            first_damage = first_damage or problem
            goes_on = window.skip_to_next_record()
            rest = f"Reading went on at line {window.line}" if goes_on else "Reading ended there"
            notes.append(f"{problem} {rest}.")
        # What is left of a broken array that has an item on each line.
        while first_damage and (window.take(",") or window.take("]")):
            pass
    if first_damage and not found_any:
        raise InputError(f"{first_damage} Fix it, or export the log again.")


def _top_level(window: "_Window", is_turn: Callable[[Any], bool]) -> Records:
    file, line = window.file, window.line
    if window.peek() == "[":
        start, items = window.offset, _items(window)
        for number, item in enumerate(items, 1):
            if number == 1 and is_turn(item):
                turns = [item]
                for turn in items:
                    window.require_room(start)
                    turns.append(turn)
                yield f"{file}, line {line}", turns
            else:
                array = f"{file}, line {line}" if line > 1 else file
                yield f"{array}, item {number}", item
        return
    try:
        record = window.value()
    except _TooLong:
        if not window.take("{"):
            raise
        yield from _long_object(window)
    else:
        is_document = line == 1 and window.line > 1
        yield str(file) if is_document else f"{file}, line {line}", record


def _items(window: "_Window") -> Iterator[Any]:
    window.take("[")
    while not window.take("]"):
        yield window.value()
        if not window.take(",") and window.peek() != "]":
            raise _Damage(_BROKEN)


def _long_object(window: "_Window") -> Records:
    """Copies of the object, each with one item of its long list and the fields before that."""
    fields: dict[str, Any] = {}
    start, number = window.offset, 0
    while not window.take("}"):
        name = str(window.value())
        if not window.take(":"):
            raise _Damage(_BROKEN)
        if name in LONG_LISTS and window.peek() == "[":
            for item in _items(window):
                number += 1
                yield f"{window.file}, item {number}", {**fields, name: [item]}
            start = window.offset
        else:
            fields[name] = window.value()
            window.require_room(start)
        window.take(",")
    if not number:
        raise _TooLong


class _Window:
    """A position in a file, and the text just after it."""

    def __init__(self, source: TextIO, file: Path) -> None:
        self.file, self.line, self.offset = file, 1, 0
        self._source, self._text, self._at = source, "", 0
        self._decoder = json.JSONDecoder()

    def peek(self) -> str:
        """The next character that is not padding, or nothing at the end of the file."""
        while True:
            padding = _PADDING.match(self._text, self._at)
            self._advance(padding.end() if padding else self._at)
            if self._at < len(self._text) or not self._extend():
                return self._text[self._at : self._at + 1]

    def take(self, mark: str) -> bool:
        if self.peek() != mark:
            return False
        self._advance(self._at + 1)
        return True

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # With a line break after it, the fault is in the file and not the window's edge.
                if self._text.find("\n", error.pos) >= 0:
                    raise _Damage(_BROKEN) from None
                if len(self._text) - self._at >= MAX_CHARS:
                    raise _TooLong from None
                if not self._extend():
                    raise _Damage(_BROKEN) from None
                if is_crowded(self._text):
                    raise _TooLong(CROWDED) from None
            except (RecursionError, ValueError):
                raise _Damage("is not valid JSON: it is too deep, or a number too long") from None
            else:
                if end == len(self._text) and self._extend():
                    continue  # A number may go on past the edge.
                if not self._text.isascii() and _UNDECODED.search(self._text, self._at, end):
                    raise self.not_text()
                self._advance(end)
                return value

    def skip_to_next_record(self) -> bool:
        while not (found := _NEXT_RECORD.search(self._text, self._at + 1)):
            # The start of a record may lie across the edge.
            self._advance(max(self._at, len(self._text) - len(MARK) - 4))
            if not self._extend():
                self._advance(len(self._text))
                return False
        self._advance(found.start())
        return True

    def require_room(self, start: int) -> None:
        if self.offset - start > MAX_CHARS:
            raise _TooLong

    def not_text(self) -> InputError:
        return InputError(f"{self.file} is not UTF-8 text. Save it as UTF-8.")

    def _advance(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self.offset += to - self._at
        self._at = to

    def _extend(self) -> bool:
        """It doubles, so that a long record is parsed only a few times."""
        held = len(self._text) - self._at
        more = self._source.read(max(CHUNK, min(held, MAX_CHARS - held)))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
