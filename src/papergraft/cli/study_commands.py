"""The arguments of the commands on stopping, lasting and asking."""

from pathlib import Path
from typing import Annotated, Literal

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
    """Make and certify infeasible twins of the tasks."""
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
    """Sweep on pairs, adding more where the agent fails to stop."""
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


def horizon(
    harness: HarnessName = None,
    task: Annotated[Literal["sum", "word"] | None, Option(help="Default: sum.")] = None,
    words: Annotated[
        int | None, Option(min=2, max=10_000, help="The dictionary's size: 100.")
    ] = None,
    values: Annotated[tuple[int, int] | None, Option(help="Lowest and highest: -99 99.")] = None,
    keys: Annotated[int | None, Option(min=1, max=4096, help="In each turn: 1.")] = None,
    turns: Annotated[int | None, Option(min=1, max=2000, help="In each sequence: 30.")] = None,
    sequences: Annotated[int | None, Option(min=1, max=10_000, help="Default: 100.")] = None,
    seed: Annotated[int | None, Option(help="Draws other sequences.")] = None,
    thinking: Annotated[bool | None, Option(help="Default: as the model is set.")] = None,
    experiments: Annotated[bool, Option(help="Capacity and self-conditioning.")] = True,
    plot: Annotated[Path, Option(help="An SVG file to write.")] = Path("horizon.svg"),
    root: OptionalRoot = None,
    as_json: AsJson = False,
) -> None:
    """Measure how long the model lasts, and plot its decay."""
    from papergraft.cli.lasting import run_horizon

    given = {"task": task, "words": words, "values": values and list(values), "keys": keys}
    given |= {"turns": turns, "sequences": sequences, "seed": seed}
    run_horizon(root, harness, given, thinking, experiments, plot, as_json)


def in3(
    harness: HarnessName = None,
    data: Annotated[Path | None, Option(help="IN3's folder, or its test.jsonl.")] = None,
    root: OptionalRoot = None,
    as_json: AsJson = False,
) -> None:
    """Score whether the agent asks about just the vague tasks."""
    from papergraft.cli.judging_vagueness import run_in3

    run_in3(root, harness, [data] if data else [], as_json)
