"""The horizon command."""

from pathlib import Path
from statistics import fmean

from papergraft.cli.output import show
from papergraft.cli.studying import subject, within
from papergraft.flows.studies import horizon, note_look, playing
from papergraft.flows.studies.horizon_plot import plot
from papergraft.harness import Json
from papergraft.project import Project
from papergraft.sandbox.environments.horizon import MAX_TURNS
from papergraft.sandbox.tasks import load_tasks


def run_horizon(
    root: Path | None,
    harness: str | None,
    given: Json,
    thinking: bool | None,
    experiments: bool,
    picture: Path,
    as_json: bool,
) -> None:
    project, bundle = subject(root, harness)
    own, given = project.config.environment, {k: v for k, v in given.items() if v is not None}
    swept = own.use == "horizon"
    settings = (own.settings if swept else {}) | given | {"stop": False}
    project = _thinking(project, thinking).changed(limits={"steps": MAX_TURNS})
    project = within(project, use="horizon", settings=settings)
    tasks = load_tasks(project)
    turns, keys = tasks[0].data["turns"], tasks[0].data["keys"]
    picture.parent.mkdir(parents=True, exist_ok=True)
    with playing(project, bundle) as play:
        note_look(project, bundle, tasks if swept and "seed" not in given else ())
        results = play("Running sequences", tasks, 1)
        found = horizon.curves([result.turns for result in results], turns, keys)
        capacity = horizon.capacity(play, tasks) if experiments else None
        conditioning = horizon.self_conditioning(play, tasks) if experiments and turns > 2 else None
    picture.write_text(plot(found, conditioning))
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


def _thinking(project: Project, on: bool | None) -> Project:
    """By reasoning_effort where the request has it, or else by the chat template's switch."""
    if on is None:
        return project
    model = project.config.models.task
    request = dict(model.request)
    if effort := request.get("reasoning_effort"):
        request["reasoning_effort"] = ("medium" if effort == "none" else effort) if on else "none"
    else:
        switches = request.get("chat_template_kwargs", {})
        request["chat_template_kwargs"] = {**switches, "enable_thinking": on}
    task = {**model.model_dump(exclude_unset=True), "request": request}
    return project.changed(models={"task": task})
