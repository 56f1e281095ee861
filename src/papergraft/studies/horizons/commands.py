"""`papergraft horizon`."""

from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal

from typer import Option

from papergraft.cli import options
from papergraft.cli.options import show


def horizon(
    harness: options.HarnessName = None,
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
    picture: Annotated[Path, Option("--plot", help="An SVG file to write.")] = Path("horizon.svg"),
    root: options.OptionalRoot = None,
    as_json: options.AsJson = False,
) -> None:
    """Measure how long the model lasts, and plot its decay."""
    from papergraft.sandbox.tasks.loading import load_tasks
    from papergraft.studies.horizons import measures as study
    from papergraft.studies.horizons.environment import MAX_TURNS
    from papergraft.studies.measuring import (
        in_environment,
        note_look,
        playing,
        project_and_harness,
        with_thinking,
    )

    given = {"task": task, "words": words, "values": values and list(values), "keys": keys}
    given |= {"turns": turns, "sequences": sequences, "seed": seed}
    project, bundle = project_and_harness(root, harness)
    own, given = project.config.environment, {k: v for k, v in given.items() if v is not None}
    swept = own.use == "horizon"
    settings = (own.settings if swept else {}) | given | {"stop": False}
    project = with_thinking(project, thinking).changed(limits={"steps": MAX_TURNS})
    project = in_environment(project, use="horizon", settings=settings)
    tasks = load_tasks(project)
    turns, keys = int(tasks[0].data["turns"]), int(tasks[0].data["keys"])
    picture.parent.mkdir(parents=True, exist_ok=True)
    with playing(project, bundle) as play:
        note_look(project, bundle, tasks if swept and "seed" not in given else ())
        results = play("Running sequences", tasks, 1)
        found = study.curves([result.turns for result in results], turns, keys)
        capacity = study.capacity(play, tasks) if experiments else None
        conditioning = study.self_conditioning(play, tasks) if experiments and turns > 2 else None
    picture.write_text(study.plot(found, conditioning))
    crashes = [result.error for result in results if result.error]
    beyond = f"over {found.longest}"
    last, marks = found.task_accuracy[-1], [share.value for share in found.turn_accuracy]
    lines = [
        f"Horizon: {beyond if found.horizon is None else f'{found.horizon:.1f}'} (95% interval "
        f"{found.low:g} to {beyond if found.high is None else f'{found.high:g}'}).",
        f"Turn accuracy: {fmean(marks):.1%}; {fmean(marks[: (turns + 3) // 4]):.1%} in the first "
        f"quarter and {fmean(marks[-turns // 4 :]):.1%} in the last.",
        f"Task accuracy after {turns} turns: {last.value:.0%} ({last.low:.0%} to {last.high:.0%}).",
        *(f"{len(crashes)} sequences crashed, and count as wrong: {e}" for e in crashes[:1]),
    ]
    if capacity is not None:
        lines.append(f"Single-turn capacity: {capacity} keys at 80% accuracy.")
    if conditioning:
        curve = ", ".join(f"{r:.0%}: {s.value:.0%}" for r, s in conditioning.accuracy.items())
        verdict = (
            "It conditions on its errors" if conditioning.conditioned else "No effect is shown"
        )
        lines.append(f"Accuracy at turn {turns}, by errors in the history: {curve}.")
        lines.append(f"{verdict} (p = {conditioning.p_value:.2g}).")
    data = {
        **found.model_dump(),
        "crashed": len(crashes),
        "capacity": capacity,
        "self_conditioning": conditioning and conditioning.model_dump(),
        "plot": str(picture),
    }
    show(data, [*lines, f"Plot: {picture}"], as_json)


COMMANDS = [horizon]
