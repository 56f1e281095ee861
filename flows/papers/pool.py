"""A pool of papers, and reading one from a JSONL file."""

import calendar
import html
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from papergraft.config import Papers, Record
from papergraft.errors import InputError
from papergraft.helpers.row_limits import check_length
from papergraft.helpers.text import column_name, read_text

CATALOGUE_FILE = Path(__file__).with_name("catalogue.jsonl")
MAX_BYTES = 500 * 2**20

_PAPER = r"(\w+ )?(paper|article|manuscript|submission|preprint|work|draft|version)"
# A notice has no condition. To be withdrawn from a conference is not to be gone from arXiv.
_FOR_GOOD = r"\b(?! (if|when|unless|once)\b| from (?!arxiv)(?-i:[A-Z]\w*[A-Z]))"
_GONE = rf"(withdrawn|retracted){_FOR_GOOD}"
# A notice speaks of the paper itself. An abstract may be about other things that are retracted.
_NOTICE = re.compile(
    rf"^\W*({_PAPER} )?{_GONE}( ?[.:;!*()\[\]]| -|$| (due|because|for|pending|owing)\b"
    r"| by( \w+){0,2} (author|arxiv))"
    rf"|(\bthis|(^|[.:] )(the|our)) {_PAPER}( \([^)]*\)|,[^,]*,| arxiv:\S+| (of|by)( \S+){{1,4}})?"
    rf"( (has|have|had|is|was|been|being|will|be|now|hereby|\w+ly))+ {_GONE}"
    rf"|(?<!when )(?<!if )\b(we|i|authors?)( \w+){{0,4}} (withdr[ae]w|retract)(n|s|ed|ing)? "
    rf"(this|the|our|my) {_PAPER}\b",
    re.I,
)
_COMMENT = re.compile(
    rf"\bwithdrawn{_FOR_GOOD}(?! \w{{4,}}s\b| arxiv:)"
    rf"|\bwithdraw(ing|al of)? (this|the|our) {_PAPER}",
    re.I,
)
_ARXIV_ID = re.compile(
    r"(?:arxiv:\s*|(?:https?://)?(?:\w+\.)?arxiv\.org/(?:abs|pdf)/)?"
    r"(\d{4}\.\d{4,5}|[a-z.-]+/\d{7})(?:v\d+)?(?:\.pdf)?",
    re.I,
)


class Paper(Record):
    id: str
    title: str
    abstract: str
    published: date | None = None  # The first submission.
    links: list[str] = []
    withdrawn: bool = False
    file: str = ""  # Its full text, relative to the source's folder.

    def in_window(self, window: Papers) -> bool:
        """With no date, an arXiv id gives the month. A paper with neither is always in."""
        if self.published:
            return window.admits(self.published, self.published)
        if month := re.fullmatch(r"(?:.+/)?(\d\d)(0[1-9]|1[0-2])[\d.]+", arxiv_id(self.id) or ""):
            year, number = 1991 + (int(month[1]) - 91) % 100, int(month[2])
            last = calendar.monthrange(year, number)[1]
            return window.admits(date(year, number, 1), date(year, number, last))
        return True


class Pool(Record):
    papers: list[Paper]  # In order of id, whatever the source's order.
    skipped: int = 0  # Duplicates, withdrawn papers, and records with no abstract.
    unreadable: dict[str, str] = {}  # Files, and why.
    withdrawn: list[str] = []


def arxiv_id(text: str) -> str | None:
    """The id without its version, from any usual way of writing it."""
    found = _ARXIV_ID.fullmatch(text)
    return found[1] if found else None


def is_withdrawn(comment: str, abstract: str) -> bool:
    """Whether a paper's comment or abstract says that the paper itself has been withdrawn."""
    texts = (" ".join(text.split()) for text in (comment, abstract))
    return bool(_COMMENT.search(comment)) or any(map(_NOTICE.search, texts))


def pooled(records: Sequence[Paper]) -> Pool:
    papers: list[Paper] = []
    seen = {("id", paper.id) for paper in records if paper.withdrawn}
    for paper in sorted(records, key=lambda p: (p.id, -len(p.abstract), p.abstract, p.title)):
        names = {("id", paper.id), ("title", re.sub(r"\W", "", paper.title.lower()))}
        if paper.abstract and seen.isdisjoint(names):
            papers.append(paper)
            seen |= names
    withdrawn = sorted({paper.id for paper in records if paper.withdrawn})
    return Pool(papers=papers, skipped=len(records) - len(papers), withdrawn=withdrawn)


def read_pool(path: Path) -> Pool:
    records = [
        _paper(line, f"{path}, line {number}")
        for number, line in enumerate(read_text(path, MAX_BYTES).split("\n"), 1)
        if line.strip()
    ]
    if records and not any(paper.abstract for paper in records):
        raise InputError(f'No paper in {path} has an "abstract". Add one to each line.')
    return pooled(records)


def _paper(line: str, where: str) -> Paper:
    check_length(len(line), where)
    try:
        # An id typed as a number must keep its last zeros: 2504.01400.
        record = json.loads(line, parse_float=str, parse_int=str)
        fields = {column_name(name): value for name, value in record.items()}
    except (ValueError, AttributeError, RecursionError):
        raise InputError(
            f'{where} is not a JSON object. Write one paper a line, with "id", "title" and '
            '"abstract".'
        ) from None
    name, title = _text(fields.get("id") or fields.get("arxiv_id")), _text(fields.get("title"))
    if not name or not title:
        raise InputError(f'{where} has no "{"title" if name else "id"}". Add it, as text.')
    abstract = _text(fields.get("abstract") or fields.get("summary"))
    return Paper(
        id=arxiv_id(name) or name[:100],
        title=title[:300],
        abstract=abstract[:5000],
        published=_day(_text(fields.get("published")), where),
        withdrawn=is_withdrawn(_text(fields.get("comment")), abstract[:5000]),
        file=_text(fields.get("file") or fields.get("pdf")),
    )


def _text(value: Any) -> str:
    text = html.unescape(value) if isinstance(value, str) else ""
    return " ".join(text.encode(errors="replace").decode().split())


def _day(text: str, where: str) -> date | None:
    """Any spelling that cannot be misread: the year first, or the month by name."""
    if not text:
        return None
    months = [name.lower() for name in calendar.month_abbr]
    named = [months.index(m) for m in re.findall(r"\b([a-z]{3})", text.lower()) if m in months]
    numbers = list(map(int, re.findall(r"\d+", text)))
    with suppress(ValueError, IndexError, OverflowError):
        if named:
            return date(max(numbers[:2]), named[0], min(numbers[:2]))
        if found := re.match(r"(\d{4})\D?(\d\d?)\D?(\d\d?)(?!\d)", text):
            return date(*map(int, found.groups()))
    raise InputError(f'{where}: "published" is {text[:30]!r}, which is unclear. Use YYYY-MM-DD.')
