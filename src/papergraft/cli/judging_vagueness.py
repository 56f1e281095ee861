"""The in3 command."""

from pathlib import Path
from statistics import fmean

from papergraft.cli.output import show
from papergraft.cli.studying import on_data, percent, subject, table
from papergraft.errors import InputError
from papergraft.flows.studies import note_look, playing
from papergraft.sandbox.tasks import load_tasks


def run_in3(root: Path | None, harness: str | None, data: list[Path], as_json: bool) -> None:
    project, bundle = subject(root, harness)
    swept = project.config.environment.use == "in3"
    project = on_data(project, "in3", data)
    if not (tasks := [task for task in load_tasks(project) if task.split == "confirm"]):
        raise InputError("That holds only IN3's training tasks. Name test.jsonl, or its folder.")
    with playing(project, bundle) as play:
        note_look(project, bundle, tasks if swept else ())
        results = play("Judging", tasks, 1)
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
