"""Scoring one harness on one split."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from statistics import fmean

from papergraft.errors import InputError, OutageError
from papergraft.flows.cluster import where_to_play
from papergraft.flows.promote.looks import record_look
from papergraft.flows.promote.metrics import mean_metrics
from papergraft.flows.promote.rates import Trial, rates
from papergraft.flows.repository import Repository
from papergraft.gateway.gateway import Gateway
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle, read_folder
from papergraft.ledger import NO_SWEEP
from papergraft.project import Project
from papergraft.sandbox.results import Result
from papergraft.sandbox.runner import Job, Runner
from papergraft.sandbox.tasks import load_tasks
from papergraft.sandbox.world import borrowed_world

STATUSES = ("solved", "failed", "crashed", "unscored")
BENCHMARKS = ("tau2", "appworld")


def evaluate(
    project: Project,
    harness: str | Bundle | None,
    split: str,
    trials: int,
    export: Path | None = None,
    wait: bool = False,
) -> tuple[Json, list[Result]]:
    """A summary, and each trial. A benchmark's own files are written to the folder `export`."""
    benchmark = project.config.environment.use in BENCHMARKS
    if export and not benchmark:
        raise InputError("--export is for tau2 and appworld. Use --output for other tasks.")
    with project.exclusive(wait):
        bundle = harness if isinstance(harness, Bundle) else find_harness(project, harness)
        tasks = [task for task in load_tasks(project) if task.split == split]
        if not tasks:
            raise InputError(f"The {split} split has no tasks. Choose another, or change [splits].")
        if export and any(task.twin for task in tasks):
            raise InputError("The benchmark has no mutated tasks. Remove [abstention] pairs first.")
        # Two harnesses share no replies here, so their files are fit for `compare`.
        phase = f"evaluate/{bundle.id}/{project.config.seed}"
        with closing(Gateway(project, NO_SWEEP)) as gateway:
            runner = Runner(project, gateway, NO_SWEEP, benchmark, where_to_play(project))
            if split == "confirm":
                record_look(project.ledger, f"{phase}/{trials}/{runner.setting}", tasks)
            jobs = [Job(bundle, task, phase, trial) for task in tasks for trial in range(trials)]
            results = runner.run(f"Running the {split} split", jobs)
            if all(result.status in ("crashed", "unscored") for result in results):
                # The cause is the set-up, so these must run again once it is fixed.
                project.ledger.forget_episodes(result.key for result in results)
            if export:
                _export(project, export, runner, zip(jobs, results, strict=True))

    statuses: Counter[str] = Counter(result.status for result in results)
    rewards: dict[str, list[float]] = {}
    for result in results:
        if result.reward is not None:
            rewards.setdefault(result.task, []).append(result.reward)
    summary = {
        "harness": bundle.id,
        "modules": [entry.card.name for entry in bundle.entries],
        "split": split,
        "tasks": len(tasks),
        "scored_tasks": len(rewards),
        "episodes": len(results),
        "reward": fmean(map(fmean, rewards.values())) if rewards else None,
        **{status: statuses[status] for status in STATUSES},
        **rates(Trial(r.task, r.group, r.reward) for r in results).model_dump(),
        "metrics": mean_metrics(results),
        "usage": {
            name: sum(result.usage.get(name, 0) for result in results)
            for name in dict.fromkeys(name for result in results for name in result.usage)
        },
    }
    return summary, results


def _export(
    project: Project, folder: Path, runner: Runner, played: Iterable[tuple[Job, Result]]
) -> None:
    episodes = [
        {"task": job.task.id, "trial": job.trial, "record": runner.record(result)}
        for job, result in played
    ]
    if missing := [each["task"] for each in episodes if each["record"] is None]:
        raise OutageError(
            f"Nothing was exported, as {len(missing)} episodes are unscored, such as one of "
            f"{missing[0]}. Run the command again to retry them."
        )
    models = {role: model.name for role, model in project.config.models if model}
    with borrowed_world(project) as world:
        files = world.call("export", {"episodes": episodes, "models": models})
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")


def find_harness(project: Project, harness: str | None) -> Bundle:
    """In a folder or at a git revision, or else the champion."""
    if harness and Path(harness).is_dir():
        return read_folder(Path(harness))
    repository = Repository(project)
    commit = repository.commit(harness) if harness else repository.base()
    if commit is None:
        raise InputError(f"{harness} is neither a harness folder nor a git revision.")
    return repository.harness(commit)
