"""The built-in graders that compare an answer with the expected one."""

import json
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from papergraft.harness import Json

# A code such as 007 is not a number.
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?(e[-+]\d{1,3})?")
_MEANINGFUL_FORMS = ("<super>", "<sub>", "<fraction>")  # 10² is not 102.


def exact(task: Json, run: Json) -> bool:
    return _matches(task["expected"], run["answer"], _essence)


def same_text(task: Json, run: Json) -> bool:
    return _matches(task["expected"], run["answer"], _plain)


def _matches(expected: Any, answer: str, form: Callable[[str], object]) -> bool:
    accepted = expected if isinstance(expected, list) else [expected]
    # An answer may also be the whole list.
    return any(form(answer) == form(_written(each)) for each in [*accepted, expected])


def _written(value: Any) -> str:
    if isinstance(value, float):
        return f"{Decimal(repr(value)):f}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _essence(text: str) -> object:
    """A number by its value, JSON by its structure, and anything else as plain text."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return _structure(json.loads(text.strip().removesuffix(".")))
    plain = _plain(text)
    return Decimal(plain.replace(",", "")) if _NUMBER.fullmatch(plain) else plain


def _structure(value: Any) -> object:
    if isinstance(value, dict):
        return {_plain(name): _structure(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_structure(item) for item in value]
    return ("text", _plain(value)) if isinstance(value, str) else _essence(_written(value))


def _plain(text: str) -> str:
    """Without differences of case, spacing, letter width or a last full stop."""
    letters = (
        letter
        if unicodedata.decomposition(letter).startswith(_MEANINGFUL_FORMS)
        else unicodedata.normalize("NFKC", letter)
        for letter in text
    )
    folded = unicodedata.normalize("NFC", "".join(letters)).casefold()
    return " ".join(folded.replace("\N{MINUS SIGN}", "-").split()).removesuffix(".")
