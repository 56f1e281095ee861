"""A PDF's lines of text, in reading order, with the type that each is set in."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import hypot
from typing import Any

from pypdf import PageObject, PdfReader
from pypdf.errors import DependencyError

from papergraft.flows.papers.reading.document import Unreadable

MAX_PAGES = 300
DRAWING_BYTES = 40_000  # A larger figure is slow to parse, and its labels say little.

_BOLD = re.compile(r"bold|medi|demi|black|cmbx|sfbx|TB\b", re.I)


@dataclass
class Line:
    text: str
    size: float
    bold: bool
    page: int
    right: bool  # It starts in the right half of the page.
    y: float


def clean(text: str) -> str:
    """Ligatures spelled out, and no NULs, lone surrogates or other invisible characters."""
    text = unicodedata.normalize("NFKC", text)
    return "".join(c for c in text if c in "\n\t" or unicodedata.category(c)[0] != "C")


def read_lines(path: str, pages: int | None) -> tuple[list[Line], list[str], int]:
    """The lines, the addresses that the first pages link to, and the number of pages."""
    with open(path, "rb") as file:
        head = file.read(1024)
        if not head:
            raise Unreadable("the file is empty")
        if b"%PDF-" not in head:
            raise Unreadable("it is not a PDF, and may be a saved error page")
        file.seek(max(0, file.seek(0, 2) - 4096))
        if b"%%EOF" not in file.read():
            raise Unreadable("it is cut short, as by an unfinished download")
    try:
        reader = PdfReader(path)
        if reader.is_encrypted and not reader.decrypt(""):
            raise Unreadable("it is encrypted with a password")
        if (count := len(reader.pages)) > MAX_PAGES:
            raise Unreadable(f"it has {count} pages, and the limit is {MAX_PAGES}")
        lines = [line for n, page in enumerate(reader.pages[:pages]) for line in _lines(page, n)]
        return lines, [link for page in reader.pages[:2] for link in _links(page)], count
    except DependencyError:
        raise Unreadable("it is encrypted in a way that we cannot open") from None
    except (Unreadable, MemoryError):
        raise
    except Exception as error:  # pypdf raises many kinds for a malformed file.
        raise Unreadable(f"it is damaged ({clean(str(error))[:100]})") from None


def _lines(page: PageObject, number: int) -> list[Line]:
    _drop_drawings(page)
    middle = float(page.mediabox.left + page.mediabox.right) / 2
    lines: list[Line] = []
    styles: list[Counter[tuple[float, bool]]] = []
    open_line = False

    def visit(text: str, cm: list[float], tm: list[float], font: Any, size: float) -> None:
        nonlocal open_line
        x, y = (tm[4] * cm[n] + tm[5] * cm[n + 2] + cm[n + 4] for n in (0, 1))
        size = round(size * hypot(tm[2], tm[3]) * hypot(cm[2], cm[3]), 1)
        bold = bool(_BOLD.search(str(font.get("/BaseFont", "")))) if font else False
        for place, piece in enumerate(clean(text).split("\n")):
            open_line = open_line and not place
            if piece.strip() and not open_line:
                lines.append(Line("", size, bold, number, x > middle - 10, y))
                styles.append(Counter())
                open_line = True
            if open_line:
                lines[-1].text += piece
                styles[-1][size, bold] += len(piece.strip())

    page.extract_text(visitor_text=visit)
    for line, counts in zip(lines, styles, strict=True):
        line.text = " ".join(line.text.split())
        # Small capitals are set smaller than the capital that starts them.
        usual = counts.most_common(1)[0][0]
        line.size = max(line.size, usual[0]) if line.text.isupper() else usual[0]
        line.bold = sum(n for (_, bold), n in counts.items() if bold) > 0.8 * counts.total()
    # TeX writes one column and then the other. Some programs alternate between them.
    if sum(a.right != b.right for a, b in pairwise(lines)) > max(8, len(lines) / 2):
        lines.sort(key=lambda line: line.right)
    return lines


def _drop_drawings(page: PageObject) -> None:
    if (contents := page.get_contents()) is None or len(contents.get_data()) < 300:
        return  # The whole page may be one embedded form.
    if not (forms := page.get("/Resources", {}).get("/XObject")):
        return
    for form in (reference.get_object() for reference in forms.get_object().values()):
        if form.get("/Subtype") == "/Form" and len(form.get_data()) > DRAWING_BYTES:
            form.pop("/Resources", None)  # pypdf skips a form with no fonts.


def _links(page: PageObject) -> Iterator[str]:
    for annotation in page.annotations or ():
        action = annotation.get_object().get("/A")
        if action and isinstance(address := action.get_object().get("/URI"), str):
            yield clean(address)
