"""How large a user's table may be."""

from papergraft.errors import InputError

MAX_ROW_CHARS = 10 * 2**20
MAX_COLUMNS = 2000
MAX_CELLS = 10_000_000  # For a workbook, whose empty cells take no room in the file.
MAX_DEPTH = 50  # A task must fit in a message to a sandbox, which may nest 100 deep.
# Parsed, a list or an object takes up to 200 bytes, however short it is as text.
MAX_BRACKETS = 2_000_000
CROWDED = f"is over the limit of {MAX_BRACKETS:,} lists and objects for one record"


def is_crowded(text: str) -> bool:
    return text.count("[") + text.count("{") > MAX_BRACKETS


def check_length(chars: int, where: str) -> None:
    if chars > MAX_ROW_CHARS:
        raise InputError(
            f"{where} is over the limit of {MAX_ROW_CHARS >> 20} MB for one row. Cut it down."
        )


def check_width(columns: int, where: str) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{where} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Remove those "
            "that you do not need."
        )


def check_cells(cells: int, where: str) -> None:
    if cells > MAX_CELLS:
        raise InputError(
            f"{where} is over the limit of {MAX_CELLS:,} cells. Delete its unused rows and columns."
        )


def is_nested_over(most: int, value: object) -> bool:
    """Whether lists and objects lie more than `most` deep inside one another."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(most):
        contents = (outer.values() if isinstance(outer, dict) else outer for outer in level)
        level = [item for each in contents for item in each if isinstance(item, dict | list)]
        if not level:
            return False
    return True


def check_depth(value: object, where: str) -> None:
    if is_nested_over(MAX_DEPTH, value):
        raise too_deep(where)


def too_deep(where: str) -> InputError:
    return InputError(f"{where} is nested over the limit of {MAX_DEPTH} levels. Flatten it.")
