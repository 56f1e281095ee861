"""Measurements of one harness that are no sweep. Each runs on the sweep's own runner."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from papergraft.errors import OutageError
from papergraft.flows.cluster import where_to_play
from papergraft.flows.promote.looks import record_look
from papergraft.gateway.gateway import Gateway
from papergraft.harness.bundle import Bundle
from papergraft.ledger import NO_SWEEP
from papergraft.project import Project
from papergraft.sandbox.environments import Task
from papergraft.sandbox.results import Result
from papergraft.sandbox.runner import Job, Runner

Play = Callable[[str, Sequence[Task], int], list[Result]]


@contextmanager
def playing(project: Project, harness: Bundle) -> Iterator[Play]:
    """Give what it yields a label, tasks and a number of trials. All runs share one [budget]."""
    with project.exclusive(), closing(Gateway(project, NO_SWEEP)) as gateway:
        runner = Runner(project, gateway, NO_SWEEP, play=where_to_play(project))

        def play(label: str, tasks: Sequence[Task], trials: int) -> list[Result]:
            phase = f"study/{project.config.seed}"
            jobs = [Job(harness, task, phase, trial) for task in tasks for trial in range(trials)]
            results = runner.run(label, jobs)
            if unscored := [result for result in results if result.reward is None]:
                raise OutageError(f"The environment failed: {unscored[0].error}\nFix it first.")
            if all(result.status == "crashed" for result in results):
                project.ledger.forget_episodes(result.key for result in results)
                raise OutageError(
                    f"Every episode crashed: {results[0].error}\n"
                    "Check [models.task], [limits] and the harness."
                )
            return results

        yield play


def note_look(project: Project, harness: Bundle, tasks: Sequence[Task]) -> None:
    """Scoring a whole data set, in a project that sweeps it, is a look at its confirm split."""
    if held_out := [task for task in tasks if task.split == "confirm"]:
        record_look(project.ledger, f"study/{harness.id}/{project.config.seed}", held_out)
