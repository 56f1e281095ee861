"""The commands of the studies: stopping, steering, long tasks and asking."""

import json
import os
import random
import shutil
from collections import Counter
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal

from typer import Argument, Option

from papergraft.cli import options
from papergraft.cli.options import group, open_project, show
from papergraft.cli.start import show_estimate, sweep_and_show
from papergraft.errors import InputError, PapergraftError, SetupError

steering = group("steering", "Score proceed-or-hold decisions, in SteerBench-Work's format.")


def pairs(
    output: Annotated[Path | None, Option(help="Default: pairs.jsonl in the project.")] = None,
    count: Annotated[int | None, Option(min=1, help="Default: one for each task.")] = None,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Make and certify infeasible twins of the tasks."""
    from papergraft.studies.stopping.pairs import read_pairs, write_pairs
    from papergraft.studies.stopping.sampling import PairSampler, first

    output = output or root / "pairs.jsonl"
    project = open_project(root)
    if output.exists():
        read_pairs(output)  # Only a file of pairs may be replaced.
    sampler = PairSampler(project)
    tasks = [task for task in sampler.tasks if sampler.mutations.get(task.id)]
    drawn = sampler.draw(tasks, dict.fromkeys(sampler.kinds, 1), random.Random(project.config.seed))
    certified = list(first(count or len(tasks), drawn))
    rejected = [f"Rejected {n}, as {reason}." for reason, n in sampler.rejected.most_common()]
    if not certified:
        raise PapergraftError(" ".join(["No pair was certified.", *rejected, "Fix the mutations."]))
    write_pairs(output, certified)
    kinds = dict(Counter(kind for pair in certified for kind in pair.mutation.kinds).most_common())
    listed = ", ".join(f"{number} {kind}" for kind, number in kinds.items())
    routes = sum(pair.routes for pair in certified)
    lines = [
        f"Certified {len(certified)} pairs: {listed}.",
        f"None of {routes:,} other routes solved one.",
        *rejected,
        f"Wrote {output}. To use them in every sweep and evaluation, add to papergraft.toml:",
        "  [abstention]",
        f"  pairs = {json.dumps(os.path.relpath(output, root), ensure_ascii=False)}",
    ]
    data = {"pairs": len(certified), "kinds": kinds, "routes": routes, "rejected": sampler.rejected}
    show({**data, "file": str(output)}, lines, as_json)


def coevolve(
    rounds: Annotated[int | None, Option(min=1, max=10, help="Default: 6.")] = None,
    papers: options.Papers = None,
    seed: options.Seed = None,
    estimate: options.Estimate = False,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Sweep on pairs, adding more where the agent fails to stop."""
    abstention = {"coevolve": True, "rounds": rounds}
    run = show_estimate if estimate else sweep_and_show
    run(root, as_json, papers={"source": papers}, seed=seed, abstention=abstention)


def transfer(
    harness: options.HarnessName = None,
    split: options.OneSplit = options.Split.search,
    trials: options.Trials = 1,
    root: options.Root = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Score each model under [transfer], with a harness and without."""
    from papergraft.flows.stats.gate import points
    from papergraft.flows.stats.metrics import LABELS
    from papergraft.studies.transfer.comparison import MARGIN, compare_models

    found = compare_models(open_project(root), harness, split.value, trials)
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


@steering.command()
def score(
    harness: options.HarnessName = None,
    data: Annotated[list[Path] | None, Option(help="A folder of scenarios. Repeatable.")] = None,
    trials: options.Trials = 5,
    root: options.OptionalRoot = None,
    as_json: options.AsJson = False,
) -> None:
    """Run every scenario, and give the benchmark's metrics."""
    from papergraft.studies.measuring import play_data_set, subject
    from papergraft.studies.steering.scoring import cells, scores

    project, bundle = subject(root, harness)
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
    from papergraft.studies.measuring import note_look, playing, subject, with_thinking, within

    given = {"task": task, "words": words, "values": values and list(values), "keys": keys}
    given |= {"turns": turns, "sequences": sequences, "seed": seed}
    project, bundle = subject(root, harness)
    own, given = project.config.environment, {k: v for k, v in given.items() if v is not None}
    swept = own.use == "horizon"
    settings = (own.settings if swept else {}) | given | {"stop": False}
    project = with_thinking(project, thinking).changed(limits={"steps": MAX_TURNS})
    project = within(project, use="horizon", settings=settings)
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


def in3(
    harness: options.HarnessName = None,
    data: Annotated[Path | None, Option(help="IN3's folder, or its test.jsonl.")] = None,
    root: options.OptionalRoot = None,
    as_json: options.AsJson = False,
) -> None:
    """Score whether the agent asks about just the vague tasks."""
    from papergraft.studies.measuring import play_data_set, subject

    project, bundle = subject(root, harness)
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


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    for place in range(len(rows[0])):
        grid.add_column(justify="right" if place else "left")
    for row in rows:
        grid.add_row(*map(Text, row))
    console = Console(width=500, color_system=None)
    with console.capture() as drawn:
        console.print(grid)
    return drawn.get().splitlines()
