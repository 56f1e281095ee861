"""Two episodes side by side, with their turns aligned."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import NamedTuple

from papergraft.flows.viewer.episodes import Block


class Row(NamedTuple):
    left: Block | None
    right: Block | None
    differs: bool


def aligned(left: list[Block], right: list[Block]) -> Iterator[Row]:
    """Turns that are the same stand level. Those between them are paired in order."""
    old, new = ([(block.title, *block.lines) for block in side] for side in (left, right))
    for kind, *ends in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        start, end, other_start, other_end = ends
        for one, other in zip_longest(left[start:end], right[other_start:other_end]):
            yield Row(one, other, kind != "equal")
