"""The objects in a JSON file: one after another, as in JSONL, or in one array."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from papergraft.errors import InputError
from papergraft.helpers.row_limits import (
    CROWDED,
    MAX_ROW_CHARS,
    check_depth,
    check_length,
    check_width,
    is_crowded,
    too_deep,
)
from papergraft.helpers.text import column_name

_SPACE = re.compile(r"\s*")
_ADVICE = "Write one object a line, or one array of objects."


def json_rows(text: str, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, with the line that it starts on."""
    position = _after_space(text, 0)
    if in_array := text.startswith("[", position):
        position = _after_space(text, position + 1)
    line, counted = 1, 0
    while position < len(text) and not (in_array and text[position] == "]"):
        line, counted = line + text.count("\n", counted, position), position
        fields, end = _object_at(text, position, f"{path}, line {line}")
        yield line, {column_name(name): value for name, value in fields.items()}
        position = _after_space(text, end)
        if in_array and text.startswith(",", position):
            position = _after_space(text, position + 1)
    if in_array and position == len(text):
        raise InputError(f"{path} ends before its array does. It may have been cut short.")
    if in_array and _after_space(text, position + 1) < len(text):
        raise InputError(f"{path} goes on after its array has ended. {_ADVICE}")


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def parsed(text: str, where: object) -> Any:
    """A whole document, unless it would fill the memory."""
    if is_crowded(text):
        raise InputError(f"{where} {CROWDED}. Cut it down.")
    return json.loads(text)


def _value_at(text: str, start: int, where: str) -> tuple[Any, int]:
    """It is parsed from ever longer pieces, so that no more than a row's limit is ever built."""
    size = 4096
    while True:
        piece = text[start : start + size]
        try:
            value, length = json.JSONDecoder().raw_decode(piece)
        except json.JSONDecodeError as error:
            # With a line break after it, the fault is in the file and not at the piece's end.
            if len(piece) < size or piece.find("\n", error.pos) >= 0:
                raise json.JSONDecodeError(error.msg, text, start + error.pos) from None
            check_length(size, where)
            size = min(8 * size, MAX_ROW_CHARS + 1)
        else:
            check_length(length, where)
            return value, start + length


def _object_at(text: str, start: int, where: str) -> tuple[dict[str, Any], int]:
    try:
        value, end = _value_at(text, start, where)
    except RecursionError:
        raise too_deep(where) from None
    except ValueError as error:
        raise InputError(f"{where} is not a JSON object ({error}). {_ADVICE}") from None
    if not isinstance(value, dict):
        raise InputError(f"{where} is not a JSON object. {_ADVICE}")
    check_width(len(value), where)
    check_depth(value, where)
    return value, end
