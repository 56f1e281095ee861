"""The steering commands."""

import json
from pathlib import Path

from papergraft.cli.output import show
from papergraft.cli.studying import on_data, percent, subject, table
from papergraft.errors import InputError
from papergraft.flows.studies import note_look, playing, steering
from papergraft.sandbox.datasets.steerbench import mirror
from papergraft.sandbox.tasks import load_tasks


def run_score(
    root: Path | None, harness: str | None, data: list[Path], trials: int, as_json: bool
) -> None:
    project, bundle = subject(root, harness)
    swept = project.config.environment.use == "steering"
    project = on_data(project, "steering", data)
    tasks = load_tasks(project)
    with playing(project, bundle) as play:
        note_look(project, bundle, tasks if swept else ())
        found = steering.scores(steering.cells(tasks, play("Deciding", tasks, trials)))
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


def run_mirror(
    file: Path, cleared: list[str], signer: str, output: Path | None, as_json: bool
) -> None:
    scenario = mirror(file, cleared, signer)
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
