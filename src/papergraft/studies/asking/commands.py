"""`papergraft in3` and `papergraft train`."""

import json
import os
import shutil
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Annotated

from typer import Option

from papergraft.cli import options
from papergraft.cli.options import open_project, show
from papergraft.errors import InputError, SetupError
from papergraft.studies.tables import percent, table


def in3(
    harness: options.HarnessName = None,
    data: Annotated[Path | None, Option(help="IN3's folder, or its test.jsonl.")] = None,
    root: options.OptionalRoot = None,
    as_json: options.AsJson = False,
) -> None:
    """Score whether the agent asks about just the vague tasks."""
    from papergraft.studies.measuring import play_data_set, project_and_harness

    project, bundle = project_and_harness(root, harness)
    tasks, results = play_data_set(project, bundle, "in3", [data] if data else [], 1, "confirm")
    marks = [(task.data["vague"], r.reward == 1) for task, r in zip(tasks, results, strict=True)]
    vague, clear = ([right for kind, right in marks if kind == wanted] for wanted in (True, False))
    rates = {
        "accuracy": fmean(vague + clear),
        "balanced_accuracy": (fmean(vague) + fmean(clear)) / 2 if vague and clear else None,
        "vague_right": fmean(vague) if vague else None,
        "clear_right": fmean(clear) if clear else None,
    }
    lines = [
        f"{len(tasks)} tasks, {len(vague)} of them vague:",
        *table([[name.replace("_", " ").capitalize(), percent(r)] for name, r in rates.items()]),
        f"Always asking would score {len(vague) / len(tasks):.1%}, and 50% balanced.",
    ]
    show({"tasks": len(tasks), "vague": len(vague), **rates}, lines, as_json)


def train(
    batches: Annotated[int, Option(min=1, max=100_000, help="More go on from the last.")] = 120,
    tasks: Annotated[int, Option(min=1, max=64, help="In each batch.")] = 16,
    rate: Annotated[float, Option(min=1e-8, max=0.1, help="The learning rate.")] = 2e-5,
    layers: Annotated[int | None, Option(min=1, help="Adapt only the last so many.")] = None,
    controller: Annotated[bool, Option(help="Without it, the policy is trained alone.")] = True,
    weights: Annotated[Path | None, Option(help="A GGUF model's Hugging Face folder.")] = None,
    output: Annotated[Path | None, Option(help="Default: trained/ in the project.")] = None,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Train a local model's adapter with the ask controller, and gate them."""
    from papergraft.flows.candidates.folders import write_folder
    from papergraft.flows.report import wording

    project, output = open_project(root), output or root / "trained"
    if not all(map(find_spec, ("torch", "transformers", "peft"))):
        raise SetupError('Training needs the train extra: run `pip install ".[train]"` in a clone.')
    if output.exists():
        raise InputError(f"{output} already exists. Name another folder with --output.")

    from papergraft.studies.asking.cleat.training import Run, Schedule

    schedule = Schedule(
        batches=batches, tasks=tasks, rate=rate, layers=layers, controller=controller
    )
    with project.exclusive():
        run = Run(project, schedule, weights)
        trained = run.train()
        decision = run.gate(trained)
    assert decision.gate
    lines = [wording.describe(decision.gate), *wording.reasons(decision.gate), str(decision)]
    if promoted := decision.gate.promote:
        write_folder(trained.harness, output / "harness")
        adapter = os.path.relpath(shutil.copy(trained.adapter, output), root)
        lines += [
            f"Wrote {output}. The gate tested its two parts together, so adopt both:",
            f"  Replace {project.config.git.harness}/ with {output / 'harness'}.",
            f"  Add adapter = {json.dumps(adapter, ensure_ascii=False)} to [models.task].",
        ]
    data = {"promoted": promoted, "output": str(output) if promoted else None}
    show(
        {**data, "gate": decision.gate.model_dump(), "metrics": decision.metrics()}, lines, as_json
    )


COMMANDS = [in3, train]
