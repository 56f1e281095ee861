"""The transfer command."""

from pathlib import Path

from papergraft.cli.output import show
from papergraft.cli.studying import percent, table
from papergraft.flows.promote.metrics import LABELS
from papergraft.flows.promote.wording import points
from papergraft.flows.studies.transfer import MARGIN, transfer
from papergraft.project import Project


def run_transfer(root: Path, harness: str | None, split: str, trials: int, as_json: bool) -> None:
    found = transfer(Project.open(root), harness, split, trials)
    names = [name for name in LABELS if any(name in row.metrics for row in found.rows)]
    head = ["Model", "Harness", "Reward", *map(LABELS.__getitem__, names), "Tokens", "Cost"]
    rows = [
        [
            row.model,
            "with" if row.harness else "without",
            *map(percent, [row.reward, *map(row.metrics.get, names)]),
            f"{row.tokens:,.0f}",
            "-" if row.cost is None else f"{row.cost:.5f}",
        ]
        for row in found.rows
    ]
    swaps = [
        f"{swap.cheap} with the harness costs {swap.saving:.0%} less than {swap.dear} without, for "
        f"{points(swap.gain)} points ({points(swap.low)} to {points(swap.high)}). A loss of "
        f"{100 * MARGIN:g} points is {'' if swap.matches else 'not '}ruled out."
        for swap in found.swaps
    ]
    none = "No priced model with the harness is cheaper than another without it."
    lines = [*table([head, *rows]), "Tokens and cost are for one episode.", "", *(swaps or [none])]
    show(found.model_dump(), lines, as_json)
