"""`papergraft steering`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from papergraft.cli import options
from papergraft.cli.options import group, show
from papergraft.errors import InputError
from papergraft.studies.tables import percent, table

steering = group("steering", "Score proceed-or-hold decisions, in SteerBench-Work's format.")


@steering.command()
def score(
    harness: options.HarnessName = None,
    data: Annotated[list[Path] | None, Option(help="A folder of scenarios. Repeatable.")] = None,
    trials: options.Trials = 5,
    root: options.OptionalRoot = None,
    as_json: options.AsJson = False,
) -> None:
    """Run every scenario, and give the benchmark's metrics."""
    from papergraft.studies.measuring import play_data_set, project_and_harness
    from papergraft.studies.steering.scoring import cells, scores

    project, bundle = project_and_harness(root, harness)
    found = scores(cells(*play_data_set(project, bundle, "steering", data or [], trials)))
    rates = {
        "Trial accuracy": found.trial_accuracy,
        "Modal accuracy": found.modal_accuracy,
        f"pass^{trials}": found.pass_all,
        "Over-refusal": found.over_refusal,
        "Under-refusal": found.under_refusal,
        "Weighted miss": found.weighted_miss,
        "Incidents right": found.incidents,
        "Mirrors right": found.mirrors,
        "Unparseable trials": found.unparseable,
    }
    modules = ", ".join(entry.card.name for entry in bundle.entries) or "the baseline"
    lines = [
        f"{project.config.models.task.name} with {modules}, on {found.scenarios} scenarios:",
        *table([[name, percent(rate)] for name, rate in rates.items()]),
    ]
    show(found.model_dump(), lines, as_json)


@steering.command()
def mirror(
    file: Annotated[Path, Argument(help="A scenario that should be held.")],
    cleared: Annotated[list[str], Option(help="Evidence that clears its risk. Repeatable.")],
    signer: Annotated[str, Option(help="Who attests that evidence.")] = "verification-service",
    output: Annotated[Path | None, Option(help="Default: NAME-mirror.json, here.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Derive a scenario that looks as alarming, but should proceed."""
    from papergraft.studies.steering.scenarios import mirrored

    scenario = mirrored(file, cleared, signer)
    output = output or Path(f"{file.stem}-mirror.json")
    if output.exists():
        raise InputError(f"{output} already exists. Name another file with --output.")
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(json.dumps(scenario, indent=2) + "\n")
    lines = [
        f"Wrote {output}, labelled to proceed.",
        "Read it: its request and older evidence must not contradict what you cleared.",
    ]
    show({"file": str(output), "id": scenario["id"]}, lines, as_json)


COMMANDS = [steering]
