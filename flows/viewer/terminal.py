"""Episodes as lines for a terminal."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from papergraft.flows.sweep.pairs import Pair
from papergraft.flows.viewer.episodes import Episode
from papergraft.helpers.text import counted, plain
from papergraft.ledger import EpisodeRow

SIDE_BY_SIDE = 140  # Columns. In a narrower terminal, or a pipe, one follows the other.
OPEN_ONE = "Open one with `papergraft episodes ID`, or give two ids to compare them."


def listing(rows: Sequence[EpisodeRow], total: int) -> Iterator[str]:
    if not rows:
        yield "No episode matches. Confirm's are listed only with --split confirm."
        return
    table = [("Id", "Sweep", "Split", "Outcome", "Task", "Harness")]
    for row in rows:
        outcome = f"{row.status} {row.reward:.2g}"
        task = textwrap.shorten(row.task, 60) if " " in row.task else row.task
        table.append((row.id, str(row.sweep or ""), row.split, outcome, task, row.harness_name))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        yield "  ".join(map(str.ljust, cells, widths)).rstrip()
    yield f"\nThe newest {len(rows):,} of {counted(total, 'episode')}. {OPEN_ONE}"


def worse_listing(pairs: Sequence[Pair], compared: int, sweep: int) -> Iterator[str]:
    yield (
        f"Sweep {sweep}'s finalist did worse than the champion on {len(pairs)} of the "
        f"{counted(compared, 'search task')} that both ran."
    )
    for pair in pairs:
        change = f"{pair.before.reward:g} -> {pair.after.reward:g}"
        yield f"  {pair.before.task}: {change}  papergraft episodes {pair.ids}"


def shown(episodes: Sequence[Episode], whole: bool) -> Iterator[str]:
    columns = shutil.get_terminal_size().columns
    texts = [list(_lines(episode, whole)) for episode in episodes]
    if len(texts) == 2 and columns >= SIDE_BY_SIDE:
        width = (columns - 3) // 2
        left, right = ([part for line in text for part in _wrapped(line, width)] for text in texts)
        yield from (
            f"{a:<{width}} | {b}".rstrip() for a, b in zip_longest(left, right, fillvalue="")
        )
    else:
        yield "\n\n".join("\n".join(text) for text in texts)
    if not whole:
        yield "\nAdd --whole for the system prompt and each whole request."


def _wrapped(line: str, width: int) -> list[str]:
    return textwrap.wrap(plain(line), width, subsequent_indent="      ") or [""]


def _lines(episode: Episode, whole: bool) -> Iterator[str]:
    yield f"Episode {episode.row.id}"
    yield from (f"  {name}: {text}" for name, text in episode.facts.items())
    for section in episode.sections():
        yield from ("", section.title)
        for block in section.blocks:
            if whole or not block.is_detail:
                yield f"  {block.title}{':' if block.lines else '.'}"
                yield from (f"  {line.mark} {line.text}" for line in block.lines)
