"""Measurements of one harness that are no sweep. Each runs on the sweep's own runner."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from papergraft import plugins
from papergraft.config import BUILTIN_MODEL, CONFIG, Budget, EnvironmentConfig, ModelConfig
from papergraft.errors import BudgetReached, InputError, OutageError
from papergraft.flows.operations.evaluate import find_harness
from papergraft.flows.orchestration.startup import batch_runner
from papergraft.flows.stats.looks import record_look
from papergraft.harness.bundle import Bundle, read_folder
from papergraft.ledger import NO_SWEEP, Spend
from papergraft.project import Project
from papergraft.sandbox.environments import Task
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.tasks.loading import load_tasks

Play = Callable[[str, Sequence[Task], int], list[Result]]


@contextmanager
def playing(project: Project, harness: Bundle) -> Iterator[Play]:
    """Yield a function that plays tasks with this harness. All its calls share one [budget]."""
    with project.exclusive(), batch_runner(project) as runner:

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
    """Record a look at the confirm split, if any of the tasks are in it."""
    if held_out := [task for task in tasks if task.split == "confirm"]:
        record_look(project.ledger, f"study/{harness.id}/{project.config.seed}", held_out)


def project_and_harness(root: Path | None, harness: str | None) -> tuple[Project, Bundle]:
    """The project's model and champion. Outside a project, the built-in model and the baseline."""
    project = Project.open_or_default(root)
    if root or Path(CONFIG).exists():
        return project, find_harness(project, harness)
    bundle = read_folder(harness) if harness else Bundle()
    return project.changed(models={"task": BUILTIN_MODEL}), bundle


def in_environment(project: Project, **environment: Any) -> Project:
    """The project's models and limits, in a built-in environment."""
    reset = {name: section.default for name, section in plugins.SECTIONS.merged().items()}
    update = {"environment": EnvironmentConfig(**environment), "agent": None, **reset}
    return replace(project, config=project.config.model_copy(update=update))


def play_data_set(
    project: Project, harness: Bundle, use: str, data: Sequence[Path], trials: int, split: str = ""
) -> tuple[list[Task], list[Result]]:
    """Play the tasks in `data`, or else the project's own. With `split`, only that split's."""
    is_swept = project.config.environment.use == use
    if data:
        project = in_environment(project, use=use, data=[str(path.absolute()) for path in data])
    elif not is_swept:
        raise InputError("Name the data set's folder with --data.")
    if not (tasks := [task for task in load_tasks(project) if split in ("", task.split)]):
        raise InputError("That holds only training tasks. Name test.jsonl, or its folder.")
    with playing(project, harness) as play:
        note_look(project, harness, tasks if is_swept else ())
        return tasks, play("Running the tasks", tasks, trials)


def with_thinking(project: Project, on: bool | None) -> Project:
    """The project with thinking on or off: by reasoning_effort, or else in the chat template."""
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


def with_model(project: Project, model: ModelConfig, start: Spend) -> Project:
    """The project with another task model, and with its caps less the spend since `start`."""
    now, left = project.ledger.spend(NO_SWEEP), project.config.budget.model_dump(exclude_none=True)
    tokens = now.input_tokens + now.output_tokens - start.input_tokens - start.output_tokens
    for name, spent in (("tokens", tokens), ("cost", now.cost - start.cost)):
        if name in left:
            left[name] -= spent
            if left[name] <= 0:
                raise BudgetReached(f"The cap [budget] {name} is spent. Run again to go on.")
    changed = project.changed(models={"task": model.model_dump(exclude_unset=True)})
    return replace(changed, config=changed.config.model_copy(update={"budget": Budget(**left)}))
