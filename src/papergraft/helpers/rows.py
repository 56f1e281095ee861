"""Rows from CSV, an Excel workbook or JSON, as people save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from papergraft.errors import InputError
from papergraft.helpers.json_rows import json_rows
from papergraft.helpers.row_limits import check_cells, check_length, check_width
from papergraft.helpers.text import column_name, read_text
from papergraft.helpers.workbooks import Line, is_workbook, read_sheets

TITLE_LINES = 20
HEADING_CHARS = 1000
GROUP_COLUMNS = ("group", "group_id", "group_name", "task_group", "groups")
# These keep their underscores, since __expected does not mean what expected does.
_PROMPTFOO = re.compile(r"\s*__(expected|prefix|suffix|threshold|providerOutput|config)", re.I)
_SUMMARY = re.compile(
    r"(grand |sub.?|overall )?(totals?|sum|summary|overall|mean|average|avg|median|sd|std|stdev)"
    r"([ _](rewards?|scores?|dev|of .*|\(.*\)))?[:.]?",
    re.I,
)

Row = tuple[int, dict[str, Any]]  # A line number, and its values by column.
Needed = Sequence[Sequence[str]]  # For each column that a header must have, its names.


class _Header(NamedTuple):
    line: int
    columns: list[str]  # Up to the last that has a name.
    width: int  # With any empty cells after that.


def read_rows(path: Path, max_bytes: int, needed: Needed) -> Iterator[Row]:
    if is_workbook(path):
        return _sheet_rows(path, max_bytes, needed)
    text = read_text(path, max_bytes)
    if _is_json(path, text):
        return json_rows(text, path)
    separator, header = _csv_header(text, path, max_bytes, needed)
    return _csv_rows(text, path, separator, header)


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
    if is_workbook(path):
        return False
    text = read_text(path, max_bytes)
    return not _is_json(path, text) and _csv_header(text, path, max_bytes, needed)[0] != ","


def _is_json(path: Path, text: str) -> bool:
    # A bracket alone could begin a title, such as "[Draft] Tasks".
    opening = re.match(r"\s*+(\{|\[\s*+[\[\]{])", text)
    return path.suffix.lower() in (".jsonl", ".json") or opening is not None


def _sheet_rows(path: Path, max_bytes: int, needed: Needed) -> Iterator[Row]:
    """From the one sheet that has our columns."""
    sheets = read_sheets(path, max_bytes)
    headers = {name: found for name, lines in sheets.items() if (found := _header(lines, needed))}
    if not headers:
        raise InputError(f"{path} has no header with {_wanted(needed)} on any sheet. Add one.")
    if len(headers) > 1:
        raise InputError(
            f"{path} has {_wanted(needed)} on several sheets: {', '.join(map(repr, headers))}. "
            "Hide or delete all but one."
        )
    [(name, header)] = headers.items()
    width = len(header.columns)
    check_cells(len(sheets[name]) * width, str(path))
    # A workbook leaves out the empty cells at the end of a row.
    lines = ((number, cells + [""] * (width - len(cells))) for number, cells in sheets[name])
    return _rows_under(header, lines, path, "Give every column a heading.")


def _csv_header(text: str, path: Path, max_bytes: int, needed: Needed) -> tuple[str, _Header]:
    """The header is the widest row with our columns, which also settles the separator."""
    for number, line in enumerate(text.split("\n"), 1):
        check_length(len(line), f"{path}, line {number}")
    csv.field_size_limit(max_bytes)
    headers = {
        separator: found
        for separator in ",;\t|"
        if (found := _header(_csv_lines(text, separator), needed))
    }
    if not headers:
        raise InputError(f"{path} has no header with {_wanted(needed)}. Add one, or use JSONL.")
    separator = max(headers, key=lambda each: len(set(headers[each].columns) - {""}))
    return separator, headers[separator]


def _csv_rows(text: str, path: Path, separator: str, header: _Header) -> Iterator[Row]:
    lines = _csv_lines(text, separator, strict=True)
    try:
        yield from _rows_under(header, lines, path, "Quote any value that holds the separator.")
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}. Check its quotes.") from None


def _csv_lines(text: str, separator: str, strict: bool = False) -> Iterator[Line]:
    """Unless it is strict, a quote that is never closed swallows every row after it."""
    file = io.StringIO(text)
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict)
    for cells in reader:
        # A table that was copied from a chat ends with its code fence.
        if any(map(str.strip, cells)) and cells != ["```"]:
            yield reader.line_num, cells


def _header(lines: Iterable[Line], needed: Needed) -> _Header | None:
    for number, cells in islice(lines, TITLE_LINES):
        names = {cell: _heading(cell) for cell in set(cells)}
        if all(set(spellings).intersection(names.values()) for spellings in needed):
            columns = [names[cell] for cell in cells]
            while not columns[-1]:
                columns.pop()
            return _Header(number, columns, len(cells))
    return None


def _rows_under(header: _Header, lines: Iterable[Line], path: Path, advice: str) -> Iterator[Row]:
    """`advice` is for a row that is wider than the header."""
    columns = header.columns
    check_width(len(columns), str(path))
    if twice := [name for name, count in Counter(columns).items() if name and count > 1]:
        raise InputError(f"{path} has two {twice[0]} columns. Keep one.")
    for number, cells in lines:
        if number <= header.line:
            continue
        where = f"{path}, line {number}"
        check_length(sum(map(len, cells)), where)
        if any(map(str.strip, cells[header.width :])):
            raise InputError(f"{where} has more cells than the header. {advice}")
        row = {name: cell for name, cell in zip(columns, cells, strict=False) if name}
        # Files that were joined repeat their header.
        if len(cells) < len(columns) or any(_heading(cell) != name for name, cell in row.items()):
            yield number, row


def _heading(cell: str) -> str:
    """Any cell is tried as a heading, and one can hold a whole document."""
    name = column_name(cell[:HEADING_CHARS])
    return f"__{name}" if _PROMPTFOO.match(cell) else name


def _wanted(needed: Needed) -> str:
    return " and ".join(names[0] for names in needed)
