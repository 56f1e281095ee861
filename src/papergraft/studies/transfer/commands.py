"""`papergraft transfer`."""

from pathlib import Path

from papergraft.cli import options
from papergraft.cli.options import open_project, show
from papergraft.studies.tables import percent, table


def transfer(
    harness: options.HarnessName = None,
    split: options.OneSplit = "search",
    trials: options.Trials = 1,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Score each model under [transfer], with a harness and without."""
    from papergraft.flows.stats.gate import points
    from papergraft.flows.stats.metrics import LABELS
    from papergraft.studies.transfer.comparison import MARGIN, compare_models

    found = compare_models(open_project(root), harness, split, trials)
    names = [name for name in LABELS if any(name in row.metrics for row in found.rows)]
    head = ["Model", "Harness", "Reward", *map(LABELS.__getitem__, names)]
    head += ["Tokens", "Seconds", "Cost"]
    rows = [
        [
            row.model,
            "with" if row.harness else "without",
            *map(percent, [row.reward, *map(row.metrics.get, names)]),
            f"{row.tokens:,.0f}",
            f"{row.seconds:.2f}",
            "-" if row.cost is None else f"{row.cost:.5f}",
        ]
        for row in found.rows
    ]
    swaps = [
        f"{swap.cheap} with the harness costs {swap.saving:.0%} less than {swap.dear} without, for "
        f"{points(swap.gain)} points in the average group ({points(swap.low)} to "
        f"{points(swap.high)}). A loss of {100 * MARGIN:g} points is "
        f"{'' if swap.matches else 'not '}ruled out."
        for swap in found.swaps
    ]
    none = "No priced model with the harness is cheaper than another without it."
    lines = [
        *table([head, *rows]),
        "Tokens, seconds and cost are for one episode.",
        "",
        *(swaps or [none]),
    ]
    show(found.model_dump(), lines, as_json)


COMMANDS = [transfer]
