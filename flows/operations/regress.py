"""The regression check: two revisions of the user's agent, on the same tasks."""

import secrets
from typing import NamedTuple

from papergraft.errors import InputError, OutageError
from papergraft.flows.git.repository import Repository
from papergraft.flows.git.revisions import at_revision
from papergraft.flows.git.untracked import shared_mounts
from papergraft.flows.orchestration.startup import batch_runner
from papergraft.flows.report.regression import Comparison, Side
from papergraft.flows.stats.harm import Arms
from papergraft.flows.stats.power import fewest_groups
from papergraft.flows.stats.regression import TRIALS, check_regression
from papergraft.harness.bundle import MANIFEST, Bundle, read_folder
from papergraft.helpers.text import counted
from papergraft.project import Project
from papergraft.sandbox.environments import Task
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.tasks.loading import load_tasks

MOST_UNSCORED = 0.2  # Past this share, a loss could hide among the unscored episodes.


class _Version(NamedTuple):
    name: str
    project: Project
    harness: Bundle
    commit: str = ""  # Empty for the work tree.


def compare_revisions(
    project: Project, names: tuple[str | None, str | None], split: str, trials: int | None
) -> Comparison:
    """With no names, the base branch and the work tree. Nothing stored is reused."""
    if split == "confirm":
        raise InputError("A regression check must not wear out confirm. Choose another --split.")
    with project.exclusive():
        versions = _base(project, names[0]), _new(project, names[1])
        everything, rules = load_tasks(project), project.config.gate
        tasks = [task for task in everything if task.split == split or task.id in rules.guard_tasks]
        if unknown := set(rules.guard_tasks) - {task.id for task in tasks}:
            raise InputError(f"[gate] guard_tasks names {min(unknown)}, which is no task. Fix it.")
        if not (compared := {task.id for task in tasks if task.split == split}):
            raise InputError(f"The {split} split has no tasks. Choose another, or change [splits].")
        # With guard tasks it still runs, to say whether those fail.
        if len(compared) < (least := fewest_groups(rules.alpha)) and not rules.guard_tasks:
            raise InputError(
                f"The {split} split has {counted(len(compared), 'task')}, and no loss can be "
                f"confirmed on fewer than {least}. Add tasks, choose another --split, or change "
                "[splits]."
            )
        sides = [version.project for version in versions]
        shared = shared_mounts(sides, versions[0].commit, versions[1].commit or None)
        repeats_itself = all(version.project.config.deterministic for version in versions)
        trials = trials or (1 if repeats_itself else TRIALS)
        before, after = (_play(version, tasks, trials) for version in versions)

    def among(wanted: set[str]) -> Arms:
        return [r for r in before if r.task in wanted], [r for r in after if r.task in wanted]

    found = check_regression(among(compared), rules, among(set(rules.guard_tasks)))
    base, new = (
        Side(version.name, version.project.config.models.task.name, results)
        for version, results in zip(versions, (before, after), strict=True)
    )
    return Comparison(base, new, found, split, trials, shared)


def _base(project: Project, name: str | None) -> _Version:
    repository = Repository(project)
    if not (commit := repository.commit(name) if name else repository.base()):
        raise InputError(f"{name} is not a git revision here. Check its spelling, or fetch it.")
    label = f"{name or project.config.git.base} at {commit[:8]}"
    return _Version(label, at_revision(project, commit), repository.harness(commit), commit)


def _new(project: Project, name: str | None) -> _Version:
    if name:
        return _base(project, name)
    folder = project.root / project.config.git.harness
    harness = read_folder(folder) if (folder / MANIFEST).exists() else Bundle()
    return _Version("the work tree", project, harness)


def _play(version: _Version, tasks: list[Task], trials: int) -> list[Result]:
    # A stored run that was lucky would fail every later change.
    phase = f"regress/{secrets.token_hex()}"
    jobs = [Job(version.harness, task, phase, trial) for task in tasks for trial in range(trials)]
    with batch_runner(version.project) as runner:
        results = runner.run(f"Running {version.name}", jobs)
        runner.require_model_calls(results)
    unscored = [result for result in results if result.reward is None]
    if len(unscored) > MOST_UNSCORED * len(results):
        raise OutageError(
            f"With {version.name}, {len(unscored)} of {len(results)} episodes could not be scored: "
            f"{unscored[0].error}\nFix that, and run the check again."
        )
    return results
