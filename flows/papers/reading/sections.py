"""From a PDF's lines to its title and sections."""

import re
from collections import Counter
from collections.abc import Sequence

from papergraft.flows.papers.reading.document import Document, Section, Unreadable
from papergraft.flows.papers.reading.pdf import Line

MIN_CHARS = 200

_STAMP = re.compile(r"arXiv:\s?(\d{4}\.\d{4,5}|[a-z.-]+/\d{7})v\d+ ?\[")
_NUMBERED = re.compile(
    r"(?:Appendix )?(\d{1,2}|[A-Z]|[IVX]{2,4})((?:\.\d{1,2}){0,3})[.:]? (?=\W?[A-Z]|\d+\D)"
)
_DROPPED = r"references|bibliography|works cited|acknowledge?ments?"
_APPENDIX = r"appendi(x|ces)|supplementa(ry|l)( materials?)?"
_NAMED = re.compile(
    rf"(abstract|introduction|limitations|conclusions?|{_DROPPED}|{_APPENDIX})[.:]?", re.I
)
_ROMAN = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"]
_GARBLED = re.compile(r"(?=.*\d)(?=.*[A-Z]{4})[^a-z ]{8,}")


def document(lines: list[Line], pages: int) -> Document:
    stamp = next((found for line in lines[:300] if (found := _STAMP.match(line.text))), None)
    lines = _without_furniture(lines)
    _require_prose(" ".join(line.text for line in lines))
    sizes: Counter[float] = Counter()
    for line in lines[:250]:
        sizes[line.size] += len(line.text)
    starts = _headings(lines, body=sizes.most_common(1)[0][0])
    front = lines[: starts[0] if starts else None]

    sections: list[Section] = []
    appendix = False
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        heading, *rest = lines[start:end]
        name = heading.text
        if rest and rest[0].size == heading.size and _set_apart(rest[0]) and len(name) > 30:
            name += f" {rest.pop(0).text}"  # A heading that runs over two lines.
        bare = _NUMBERED.sub("", name, 1).rstrip(".: ")
        appendix = appendix or bool(re.match(_APPENDIX, bare, re.I))
        if re.fullmatch(_DROPPED, bare, re.I):
            appendix = appendix or not bare.lower().startswith("ack")
        else:
            sections.append(Section(heading=name, text=_joined(rest), appendix=appendix))
    if not sections or sum(len(line.text) for line in front) > 4000:
        sections.insert(0, Section(heading="Opening", text=_joined(front)))
    abstract = next((s for s in sections if s.heading.lower().startswith("abs")), sections[0])
    title = _title([line for line in front or lines if line.page == lines[0].page])
    prose = abstract.text.lower()
    return Document(
        # Kerning splits a word in small capitals, as in "REAC T".
        title=re.sub(
            r"\b([A-Z]{2,}) ([B-HJ-Z])\b",
            lambda m: m[1] + m[2] if (m[1] + m[2]).lower() in prose else m[0],
            title,
        ),
        id=stamp[1] if stamp else "",
        abstract=" ".join(abstract.text.split())[:2500],
        sections=sections,
        pages=pages,
    )


def _without_furniture(lines: list[Line]) -> list[Line]:
    """Without page numbers, running heads, the arXiv stamp, and figure text in scrambled fonts."""
    by_page: dict[int, list[Line]] = {}
    for line in lines:
        by_page.setdefault(line.page, []).append(line)
    edges = [line for page in by_page.values() for line in (page[0], page[-1])]
    times = Counter((line.text, line.size) for line in edges)
    numbers = {id(line) for line in edges if line.text.isdecimal()}
    return [
        line
        for line in lines
        if times[line.text, line.size] < 4
        and id(line) not in numbers
        and not (_STAMP.match(line.text) or _GARBLED.fullmatch(line.text))
    ]


def _require_prose(text: str) -> None:
    if len(text) < MIN_CHARS:
        raise Unreadable("it has next to no text, and may be a scan")
    words = text.split()
    usual = sum(bool(re.fullmatch(r"\W?[^\W\d_]{2,20}\W{0,2}", word)) for word in words)
    if usual < 0.3 * len(words):
        raise Unreadable("its text is scrambled, as its fonts do not say which letters they draw")


def _set_apart(line: Line) -> bool:
    return (line.bold or line.text.isupper()) and not _NUMBERED.match(line.text)


def _headings(lines: Sequence[Line], body: float) -> list[int]:
    """Named headings, and the longest run of numbered ones that count up properly."""
    styled = [
        n
        for n, line in enumerate(lines)
        if body - 0.3 <= line.size <= 2.2 * body
        and len(line.text) < 110
        and (line.bold or line.text.isupper() or line.size > body + 0.5)
    ]
    named = [n for n in styled if _NAMED.fullmatch(lines[n].text)]
    roman = any(lines[n].text.startswith("II. ") for n in styled)
    numbers = {n: number for n in styled if (number := _number(lines[n].text, roman))}
    runs: list[list[int]] = []
    for n in numbers:
        before = [run for run in runs[-200:] if _follows(numbers[run[-1]], numbers[n])]
        if before or numbers[n] == (1,):
            runs.append([*max(before, key=len, default=[]), n])
    if len(numbered := max(runs, key=len, default=[])) < 2:
        # With no numbers, a heading is a short line in the same type as the named ones.
        types = {(lines[n].size, lines[n].bold) for n in named}
        numbered = [n for n in styled if (lines[n].size, lines[n].bold) in types and n > named[0]]
    return sorted({*named, *numbered})


def _number(text: str, roman: bool) -> tuple[int, ...] | None:
    """The heading's number. Appendix A counts as 101."""
    if not (found := _NUMBERED.match(text)):
        return None
    first, rest = found[1], map(int, found[2].split(".")[1:])
    if roman:
        return (_ROMAN.index(first) + 1,) if first in _ROMAN else None
    if first.isdecimal():
        return (int(first), *rest)
    return (ord(first) - ord("A") + 101, *rest) if len(first) == 1 else None


def _follows(before: tuple[int, ...], after: tuple[int, ...]) -> bool:
    """Whether the second comes next, allowing for one heading that we missed."""
    if after[0] in (101, 102) and before[0] < 100:
        return True
    padded = (*before, 0, 0, 0)
    level = next((n for n, number in enumerate(after) if number != padded[n]), None)
    return (
        level is not None
        and 0 < after[level] - padded[level] <= 2
        and max(after[level + 1 :], default=1) == 1
    )


def _title(lines: Sequence[Line]) -> str:
    """The first lines in the largest type. Figures come later, and can have larger."""
    largest = max(line.size for line in lines[:6])
    start = next(n for n, line in enumerate(lines) if line.size == largest)
    end = next((n for n in range(start, len(lines)) if lines[n].size != largest), start + 1)
    return " ".join(line.text for line in lines[start : min(end, start + 4)])[:300]


def _joined(lines: Sequence[Line]) -> str:
    """Words broken across lines are mended, unless the paper also writes them with a hyphen."""
    text = "\n".join(line.text for line in lines)
    hyphenated = set(re.findall(r"\b[a-z]+-[a-z]+\b", text.lower()))

    def mend(found: re.Match[str]) -> str:
        whole = f"{found[1]}-{found[2]}"
        return whole if whole.lower() in hyphenated else found[1] + found[2]

    return re.sub(r"\b([A-Za-z]+)-\n([a-z]+)", mend, text)
