"""Scoring one harness on one split."""

import logging
import secrets
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

from papergraft.errors import InputError, OutageError
from papergraft.flows.git.repository import Repository
from papergraft.flows.git.revisions import at_revision
from papergraft.flows.orchestration.startup import batch_runner
from papergraft.flows.stats.looks import record_look
from papergraft.flows.stats.metrics import mean_metrics
from papergraft.flows.stats.trials import Trial, rates
from papergraft.harness import Json
from papergraft.harness.bundle import Bundle, digest, read_folder
from papergraft.project import Project
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.hosts.environment import borrowed_environment
from papergraft.sandbox.tasks.loading import load_tasks

STATUSES = ("solved", "failed", "crashed", "unscored")


def score_harness(
    project: Project,
    harness: str | Bundle | None,
    split: str,
    trials: int,
    export: Path | None = None,
    wait: bool = False,
    afresh: bool = False,
) -> tuple[Json, list[Result]]:
    """A summary, and each trial. A benchmark's own files are written to the folder `export`."""
    about = project.config.environment.about
    benchmark = bool(about and about.is_benchmark)
    if export and not benchmark:
        raise InputError("--export is for benchmarks, such as tau2. Use --output for other tasks.")
    with project.exclusive(wait):
        tasks = [task for task in load_tasks(project) if task.split == split]
        if isinstance(harness, Bundle):
            bundle = harness
        else:
            project, bundle = _with_its_agent(project, harness)
        if not tasks:
            raise InputError(f"The {split} split has no tasks. Choose another, or change [splits].")
        if export and any(task.twin for task in tasks):
            raise InputError("The benchmark has no mutated tasks. Remove [abstention] pairs first.")
        # Two harnesses share no replies here, so their files are fit for `compare`.
        phase = f"evaluate/{bundle.id}/{project.config.seed}"
        phase += f"/{secrets.token_hex()}" if afresh else ""
        with batch_runner(project, records=benchmark) as runner:
            if split == "confirm":
                # A look is free only if it names the champion, and another agent is a change.
                attempt = f"{phase}/{trials}/{runner.keys.setting}"
                record_look(project.ledger, digest(attempt) if project.revision else attempt, tasks)
            jobs = [Job(bundle, task, phase, trial) for task in tasks for trial in range(trials)]
            results = runner.run(f"Running the {split} split", jobs)
            runner.require_model_calls(results)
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
        "modules": [entry.name for entry in bundle.entries],
        "split": split,
        "tasks": len(tasks),
        "scored_tasks": len(rewards),
        "episodes": len(results),
        "reused": runner.reused,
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
    project: Project, folder: Path, runner: BatchRunner, played: Iterable[tuple[Job, Result]]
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
    models = {role: model.name for role, model in project.config.all_models.items()}
    with borrowed_environment(project) as environment:
        files = environment.call("export", {"episodes": episodes, "models": models})
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")


def _with_its_agent(project: Project, harness: str | None) -> tuple[Project, Bundle]:
    """A git revision brings its own agent, prompts and model."""
    found = find_harness(project, harness)
    if found.advice:
        logging.getLogger(__name__).warning("%s", found.advice)
    if harness and not Path(harness).is_dir():
        commit = str(Repository(project).commit(harness))
        return at_revision(project, commit, keep_uncommitted=True), found
    return project, found


def find_harness(project: Project, harness: str | None) -> Bundle:
    """In a folder or at a git revision, or else the champion."""
    if harness and Path(harness).is_dir():
        return read_folder(Path(harness))
    repository = Repository(project)
    commit = repository.commit(harness) if harness else repository.base()
    if commit is None:
        raise InputError(f"{harness} is neither a harness folder nor a git revision.")
    return repository.harness(commit)
