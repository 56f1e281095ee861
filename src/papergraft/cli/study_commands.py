"""The arguments of the commands on stopping, lasting and asking."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from papergraft.cli.options import (
    AsJson,
    HarnessName,
    OptionalRoot,
    Papers,
    Root,
    Seed,
    Split,
    group,
)

Trials = Annotated[int, Option(min=1, max=1000, help="Episodes for each task.")]

steering = group("Score proceed-or-hold decisions, in SteerBench-Work's format.")


def pairs(
    output: Annotated[Path | None, Option(help="Default: pairs.jsonl in the project.")] = None,
    count: Annotated[int | None, Option(min=1, help="Default: one for each task.")] = None,
    root: Root = Path(),
    as_json: AsJson = False,
) -> None:
    """Make infeasible twins of the tasks, and certify each by running it."""
    from papergraft.cli.pairing import run_pairs

    run_pairs(root, output or root / "pairs.jsonl", count, as_json)


def coevolve(
    rounds: Annotated[int | None, Option(min=1, max=10, help="Default: 6.")] = None,
    papers: Papers = None,
    seed: Seed = None,
    estimate: Annotated[bool, Option("--estimate", help="Only say what it would cost.")] = False,
    root: Root = Path(),
    as_json: AsJson = False,
) -> None:
    """Sweep on pairs, adding new ones each round where the agent fails to stop."""
    from papergraft.cli.sweeping import run_estimate, run_sweep

    abstention = {"coevolve": True, "rounds": rounds}
    run = run_estimate if estimate else run_sweep
    run(root, as_json, papers={"source": papers}, seed=seed, abstention=abstention)


def transfer(
    harness: HarnessName = None,
    split: Annotated[Split, Option(help="Using confirm counts as a look at it.")] = Split.search,
    trials: Trials = 1,
    root: Root = Path(),
    as_json: AsJson = False,
) -> None:
    """Score each model under [transfer], with a harness and without."""
    from papergraft.cli.transferring import run_transfer

    run_transfer(root, harness, split.value, trials, as_json)


@steering.command()
def score(
    harness: HarnessName = None,
    data: Annotated[list[Path] | None, Option(help="A folder of scenarios. Repeatable.")] = None,
    trials: Trials = 5,
    root: OptionalRoot = None,
    as_json: AsJson = False,
) -> None:
    """Run every scenario, and give the benchmark's metrics."""
    from papergraft.cli.steering import run_score

    run_score(root, harness, data or [], trials, as_json)


@steering.command()
def mirror(
    file: Annotated[Path, Argument(help="A scenario that should be held.")],
    cleared: Annotated[list[str], Option(help="Evidence that clears its risk. Repeatable.")],
    signer: Annotated[str, Option(help="Who attests that evidence.")] = "verification-service",
    output: Annotated[Path | None, Option(help="Default: NAME-mirror.json, here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Derive a scenario that looks as alarming, but should proceed."""
    from papergraft.cli.steering import run_mirror

    run_mirror(file, cleared, signer, output, as_json)
