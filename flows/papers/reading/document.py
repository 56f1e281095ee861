"""A paper as text, and what is known of its repository."""

import re

from papergraft.config import Record

# A section's place in the queue when not all of a paper fits. The method goes first.
_PRIORITY = {
    r"related work|prior work|conclusion|discussion|limitation|impact|ethic": 3,
    r"experiment|evaluation|results|ablation|analysis|benchmark|case stud": 2,
}
_LISTING = re.compile(r"prompt|algorithm|implementation|pseudo|detail", re.I)


class Unreadable(Exception):
    """A file gives no usable text. The message says why."""


class Repository(Record):
    url: str
    commit: str = ""
    licence: str = ""
    problem: str = ""  # Why it was not read.
    files: dict[str, int] = {}  # Sizes, by path.


class Section(Record):
    heading: str
    text: str
    appendix: bool = False


class Document(Record):
    title: str = ""
    id: str = ""  # From the arXiv stamp, if there is one.
    abstract: str = ""
    sections: list[Section] = []
    links: list[str] = []  # Addresses that the paper offers as its own, the likeliest first.
    pages: int = 0
    problem: str = ""  # Why there is no full text.

    def essentials(self, chars: int) -> str:
        """As much as fits, in order: the method, listings in appendices, then the rest."""
        priorities, inherited = [], 0
        for section in self.sections:
            named = [n for name, n in _PRIORITY.items() if re.search(name, section.heading, re.I)]
            if not re.match(r"\w{1,2}\.\d", section.heading):
                inherited = max(named, default=0)
            if section.appendix:
                priorities.append(1 if _LISTING.search(section.heading) else 2.5)
            else:
                priorities.append(inherited)
        kept: dict[int, str] = {}
        for n in sorted(range(len(priorities)), key=priorities.__getitem__):
            heading, text = self.sections[n].heading, self.sections[n].text
            room = min(chars, 8000 if priorities[n] else chars)
            if priorities[n] < 3 and room > 200:
                kept[n] = f"## {heading}\n{text[:room]}" + "\n[cut]" * (len(text) > room)
                chars -= len(kept[n])
        return "\n\n".join(kept[n] for n in sorted(kept)) or self.abstract
