"""Rows from CSV or JSONL, as people save them."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from papergraft.errors import InputError
from papergraft.helpers.text import column_name, read_text

TITLE_LINES = 20
GROUP_COLUMNS = ("group", "group_id", "group_name", "task_group", "groups")
_SUMMARY = re.compile(
    r"(grand |sub.?|overall )?(totals?|sum|summary|overall|mean|average|avg|median|sd|std|stdev)"
    r"([ _](rewards?|scores?|dev|of .*|\(.*\)))?[:.]?",
    re.I,
)

Row = tuple[int, dict[str, Any]]  # A line number, and its values by column.
Needed = Sequence[Sequence[str]]  # For each column that a header must have, its names.


def read_rows(path: Path, max_bytes: int, needed: Needed) -> Iterator[Row]:
    text = read_text(path, max_bytes)
    if _is_json(path, text):
        return _json_rows(text, path)
    csv.field_size_limit(max_bytes)
    return _csv_rows(text, path, needed)


def group_of(row: dict[str, Any], where: str) -> str:
    """The name of a row's group, or nothing."""
    columns = [name for name in GROUP_COLUMNS if name in row]
    if "group" not in row and len(columns) > 1:
        raise InputError(f"{where} has both {' and '.join(columns)}. Rename one to group.")
    value = row[columns[0]] if columns else None
    return "" if value is None else str(value).strip()


def refuse_summary(path: Path, last_name: str) -> None:
    """A spreadsheet's row of totals would count as one more task."""
    if _SUMMARY.fullmatch(last_name):
        raise InputError(
            f"{path} ends with a {last_name} row. Remove it, or move it up if it is a task."
        )


def has_decimal_commas(path: Path, max_bytes: int, needed: Needed) -> bool:
    """Whether a comma in a number can be its decimal point, as it is no separator here."""
    text = read_text(path, max_bytes)
    return (
        not _is_json(path, text) and _after_header(text, path, needed)[0].dialect.delimiter != ","
    )


def _is_json(path: Path, text: str) -> bool:
    return path.suffix.lower() in (".jsonl", ".json") or text.lstrip().startswith(("{", "["))


def _json_rows(text: str, path: Path) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                yield number, {column_name(name): v for name, v in json.loads(line).items()}
            except (ValueError, AttributeError, RecursionError):
                raise InputError(
                    f"{path}, line {number} is not a JSON object. Write one object a line."
                ) from None


def _csv_rows(text: str, path: Path, needed: Needed) -> Iterator[Row]:
    try:
        reader, columns = _after_header(text, path, needed)
        for cells in reader:
            if any(cell.strip() for cell in cells[len(columns) :]):
                raise InputError(
                    f"{path}, line {reader.line_num} has more cells than the header. "
                    "Quote any value that holds the separator."
                )
            if any(map(str.strip, cells)) and list(map(column_name, cells)) != columns:
                yield reader.line_num, {n: c for n, c in zip(columns, cells, strict=False) if n}
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}. Check its quotes.") from None


def _after_header(text: str, path: Path, needed: Needed) -> tuple[Any, list[str]]:
    """The header is the widest row with our columns, which also settles the separator."""
    found: list[tuple[int, str, int]] = []
    for separator in ",;\t|":
        for skipped, cells in zip(range(TITLE_LINES), _reader(text, separator), strict=False):
            columns = set(map(column_name, cells)) - {""}
            if all(columns.intersection(names) for names in needed):
                found.append((len(columns), separator, skipped))
                break
    if not found:
        wanted = " and ".join(names[0] for names in needed)
        raise InputError(f"{path} has no header with {wanted}. Add one, or use JSONL.")
    _, separator, skipped = max(found, key=lambda header: header[0])
    reader = _reader(text, separator, strict=True)
    header = [column_name(cell) for cell in [next(reader) for _ in range(skipped + 1)][-1]]
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path} has two {twice[0]} columns. Keep one.")
    return reader, header


def _reader(text: str, separator: str, strict: bool = False) -> Any:
    """Unless it is strict, a quote that is never closed swallows every row after it."""
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
