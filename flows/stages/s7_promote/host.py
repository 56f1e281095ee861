"""The host's side of the gate: one recorded look at the confirm split."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from papergraft.flows.prompting.judge import trusted_judge
from papergraft.flows.stages.context import Episodes, usable
from papergraft.flows.stats.looks import next_look, record_look
from papergraft.flows.stats.metrics import Objective
from papergraft.flows.stats.power import EXAMPLE_TASKS, tryout_size
from papergraft.harness.bundle import Bundle, digest
from papergraft.sandbox.environments import Task
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.hosts.stage import run_stage

from .stage import CONFIRM, GUARDS, STAGE, TRYOUT, Decision, Inputs, Played

TURN = 16  # Trials that both harnesses finish before either goes on to others.

Trials = list[tuple[Task, int]]


def run_gate(
    episodes: Episodes,
    finalist: Bundle,
    attempt: str,
    trials: int,
    may_spare: bool = False,
    own_runner: BatchRunner | None = None,
) -> Decision:
    """A finalist that is the champion takes no look. With `may_spare`, nor does a hopeless one.

    A finalist that comes with another model has its `own_runner`.
    """
    project, champion, tasks = episodes.runner.project, episodes.champion, episodes.split("confirm")
    rules, look = project.config.gate, next_look(project.ledger, tasks, champion, attempt)
    if finalist.id == champion.id and not own_runner:
        return Decision(uses=look.uses)
    judge = trusted_judge(project, episodes.runner.gateway, episodes.tasks)
    play = partial(meet, episodes, finalist, own_runner, trials)

    def tryout(_: None) -> Played:
        search = sorted(episodes.split("search"), key=lambda task: digest([attempt, task.id]))
        return play(f"tryout/{attempt}", search[: tryout_size(len(search), len(tasks))])

    def confirm(groups: list[str]) -> Played:
        record_look(project.ledger, attempt, tasks)
        wanted = set(groups)
        played = play(f"confirm/{attempt}", [task for task in tasks if task.group in wanted])
        require_calls(episodes, played)
        return played

    def guards(_: None) -> Played:
        return play(f"guard/{attempt}", [t for t in episodes.tasks if t.id in rules.guard_tasks])

    inputs = Inputs(
        rules=rules,
        objective=Objective.of(project.config),
        groups=Counter(str(task.group) for task in tasks),
        look=look,
        tryout=may_spare and look.needs_tryout,
    )
    services = (
        TRYOUT.answered_by(tryout) | CONFIRM.answered_by(confirm) | GUARDS.answered_by(guards)
    )
    return run_stage(STAGE, inputs, services, (project.root,)).model_copy(update={"judge": judge})


def require_calls(episodes: Episodes, played: Played) -> None:
    episodes.runner.require_model_calls([*played.champion, *played.finalist])


def meet(
    episodes: Episodes,
    finalist: Bundle,
    own_runner: BatchRunner | None,
    trials: int,
    phase: str,
    tasks: list[Task],
    shares: bool = False,
) -> Played:
    """Both harnesses, freshly run. No transcript is passed on.

    If the phase `shares` its replies, a task that the finalist leaves alone is paid for once.
    """
    arms = {"champion": episodes.champion, "finalist": finalist}
    pairs = [(task, trial) for task in tasks for trial in range(trials)]
    turns = [
        (arm, Job(arms[arm], task, phase if shares else f"{phase}/{arm}", trial))
        for arm, part in _in_turns(pairs)
        for task, trial in part
    ]
    if own_runner:
        jobs = {arm: [job for side, job in turns if side == arm] for arm in arms}
        before = usable(episodes.runner.run("Confirming the champion", jobs["champion"]))
        return Played(before, usable(own_runner.run("Confirming the change", jobs["finalist"])))
    results = usable(episodes.runner.run("Confirming", [job for _, job in turns]))
    played = [(arm, result) for (arm, _), result in zip(turns, results, strict=True)]
    before, after = ([result for side, result in played if side == arm] for arm in arms)
    return Played(before, after)


def _in_turns(pairs: Trials) -> Iterator[tuple[str, Trials]]:
    """Each harness goes first on half, so neither gains from drift or the other's cached prompt."""
    for start in range(0, len(pairs), TURN):
        part = pairs[start : start + TURN]
        half = len(part) // 2
        yield "champion", part[:half]
        yield "finalist", part
        yield "champion", part[half:]


def examples(episodes: Episodes, finalist: Bundle) -> list[list[Result]]:
    """The champion's and the finalist's results on a few search tasks, for the report."""
    tasks = sorted(episodes.split("search"), key=lambda task: digest(task.id))[:EXAMPLE_TASKS]
    arms = (episodes.champion, finalist)
    jobs = [Job(harness, task, episodes.search_phase) for task in tasks for harness in arms]
    results = episodes.runner.run("Before and after", jobs)
    pairs = (results[start : start + 2] for start in range(0, len(results), 2))
    return [pair for pair in pairs if all(side.reward is not None for side in pair)]
