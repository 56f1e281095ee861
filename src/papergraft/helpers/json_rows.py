"""The objects in a JSON file: one after another, as in JSONL, or in one array."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from papergraft.errors import InputError
from papergraft.helpers.row_limits import check_depth, check_length, check_width, too_deep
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


def _object_at(text: str, start: int, where: str) -> tuple[dict[str, Any], int]:
    try:
        value, end = json.JSONDecoder().raw_decode(text, start)
    except RecursionError:
        raise too_deep(where) from None
    except ValueError as error:
        raise InputError(f"{where} is not a JSON object ({error}). {_ADVICE}") from None
    check_length(end - start, where)
    if not isinstance(value, dict):
        raise InputError(f"{where} is not a JSON object. {_ADVICE}")
    check_width(len(value), where)
    check_depth(value, where)
    return value, end
