"""The sheets of an Excel workbook, with each cell as the text that a CSV file would hold."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from papergraft.errors import InputError
from papergraft.helpers.row_limits import check_cells
from papergraft.helpers.text import ZIP_START, read_bytes

MAX_ROWS = 2**20  # Excel's own limit.
# Real sheets unpack to some 10 or 20 times their size. A small one may do as it likes.
MAX_GROWTH, SMALL_BYTES = 200, 10 * 2**20

_OLD_OFFICE_START = b"\xd0\xcf\x11\xe0"
_OTHER_FORMATS = {
    "xl/workbook.bin": "a binary Excel workbook",
    "content.xml": "an OpenDocument file",
    "Index/Document.iwa": "an Apple Numbers file",
    "word/document.xml": "a Word document",
}
_SAVE_AS = "Save the table as .xlsx or CSV."

Line = tuple[int, list[str]]  # A row's number, and its cells.


def is_workbook(path: Path) -> bool:
    """By its content. It is also true of formats that `read_sheets` can only give advice on."""
    try:
        if not path.is_file():  # Looking into a pipe would use up its first bytes.
            return False
        with path.open("rb") as file:
            return file.read(4) in (ZIP_START, _OLD_OFFICE_START)
    except OSError:
        return False


def read_sheets(path: Path, max_bytes: int) -> dict[str, list[Line]]:
    """The rows of each sheet that is not hidden, without the empty ones."""
    import openpyxl  # It is slow to import, and most commands never need it.

    data = read_bytes(path, max_bytes)
    if data.startswith(_OLD_OFFICE_START):
        raise InputError(
            f"{path} is an old .xls workbook, or has a password. Save the table as .xlsx with no "
            "password, or as CSV."
        )
    try:
        _check_archive(data, path, max_bytes)
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
            values = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            formulas = openpyxl.load_workbook(io.BytesIO(data), read_only=True)
            return {
                sheet.title: list(_lines(sheet, formulas[sheet.title], path))
                for sheet in values.worksheets
                if sheet.sheet_state == "visible"
            }
    except InputError:
        raise
    except Exception:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise InputError(f"{path} is damaged or cut short. {_SAVE_AS}") from None


def _check_archive(data: bytes, path: Path, max_bytes: int) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names, members = archive.namelist(), archive.infolist()
        for sign, kind in _OTHER_FORMATS.items():
            if sign in names:
                raise InputError(f"{path} is {kind}. {_SAVE_AS}")
        if "xl/workbook.xml" not in names:
            raise InputError(f"{path} is a zip archive. Unpack it, and name the file in it.")
        limit = min(max_bytes, max(SMALL_BYTES, MAX_GROWTH * len(data)))
        if sum(member.file_size for member in members) > limit:
            raise InputError(
                f"{path} unpacks to over {limit / 2**20:.0f} MB, the limit for a workbook of its "
                "size. Save the sheet as CSV."
            )
        # The stated sizes could be false. Only these two methods can be tested a piece at a time.
        methods = {member.compress_type for member in members}
        if methods - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED} or archive.testzip():
            raise zipfile.BadZipFile


def _lines(values: Any, formulas: Any, path: Path) -> Iterator[Line]:
    where, count = f"{path}, sheet {values.title!r}", 0
    # Some programs state a sheet's size wrongly, which would hide rows.
    values.reset_dimensions()
    formulas.reset_dimensions()
    for number, (row, written) in enumerate(zip(values.rows, formulas.rows, strict=True), 1):
        count += len(row)
        check_cells(count, where)
        if number > MAX_ROWS:
            raise InputError(f"{where} is over the limit of {MAX_ROWS:,} rows. Cut it down.")
        for cell, source in zip(row, written, strict=True):
            # A formula that gave empty text has the type "str".
            if source.data_type == "f" and cell.value is None and cell.data_type != "str":
                raise InputError(
                    f"{where}: the formula in {source.coordinate} has no saved value. Open the "
                    "file in a spreadsheet program, and save it."
                )
        cells = [_text(cell) for cell in row]
        if any(map(str.strip, cells)):
            yield number, cells


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, cell.number_format)
        case datetime():
            return value.isoformat(" ").removesuffix(" 00:00:00")
        case date() | time():
            return value.isoformat()
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            sign = "-" if value < timedelta() else ""
            return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    # Excel spells a carriage return in this way.
    return re.sub(r"(_x000D_|\r)\n?", "\n", str(value))


def _number(value: float, style: str) -> str:
    """With every digit that it has, however few the cell shows."""
    # Excel keeps 15 digits, so that 0.1 + 0.2 is 0.3.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    if "%" in re.sub(r'"[^"]*"|[\\_*].', "", style):  # A quoted sign is only a label.
        return f"{number.scaleb(2):f}%"
    if re.fullmatch("0+", style):  # Such as a postal code, with its leading zeros.
        return f"{number:f}".zfill(len(style))
    return f"{number:f}"
