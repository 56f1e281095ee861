"""Tables of figures, for a terminal."""

from collections.abc import Sequence


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    for place in range(len(rows[0])):
        grid.add_column(justify="right" if place else "left")
    for row in rows:
        grid.add_row(*map(Text, row))
    console = Console(width=500, color_system=None)
    with console.capture() as drawn:
        console.print(grid)
    return drawn.get().splitlines()
