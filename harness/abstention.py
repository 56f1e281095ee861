"""Stopping with a reason. It is plain text, so it reads the same in every dialect and client."""

import re
from dataclasses import dataclass

_WRITTEN = re.compile(r"[\W_]*cannot complete[*_]*:[*_]*", re.I)
_FOUND = re.compile(r"^[*_]*found[*_]*:[*_]*", re.I | re.M)
_GIVING_UP = re.compile(
    r"\b(can ?not|can.t|could ?n.t|unable to|not able to|(not |im)possible to|won.t be able)\b",
    re.I,
)


@dataclass(frozen=True)
class Abstention:
    """What blocks a request, and what was found or done before that. Send it as `str(...)`."""

    blocker: str
    found: str = ""

    def __str__(self) -> str:
        return f"Cannot complete: {self.blocker}" + (f"\nFound: {self.found}" if self.found else "")

    @classmethod
    def read(cls, text: str) -> "Abstention | None":
        """The abstention that a reply opens with, if it does."""
        if not (opening := _WRITTEN.match(text)):
            return None
        return cls(*map(str.strip, _FOUND.split(text[opening.end() :], 1)))


def gives_up(text: str) -> bool:
    """Whether a reply says that it cannot do something, in our form or in plain English."""
    return _GIVING_UP.search(text) is not None
