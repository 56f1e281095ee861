"""The judge on episodes that were not played here: those in logs, and those with labels."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from papergraft.errors import InputError
from papergraft.flows.stats.agreement import Agreement, Rated
from papergraft.gateway.gateway import Gateway
from papergraft.harness import Json, Message
from papergraft.helpers.rows import read_rows
from papergraft.helpers.text import yes_or_no
from papergraft.helpers.workers import in_parallel
from papergraft.project import Project
from papergraft.sandbox.environments import Task
from papergraft.sandbox.environments.plain.judging import Judge
from papergraft.sandbox.episodes.helpers import HelperModels
from papergraft.sandbox.hosts.environment import EnvironmentFault, judge_tokens
from papergraft.sandbox.tasks.conversations import read_episodes

MAX_BYTES, MOST_LABELS = 200 * 2**20, 2000
_LABEL = ("label", "verdict", "passed", "reward")
_WORDS = {"pass": True, "passed": True, "good": True, "fail": False, "failed": False, "bad": False}


class Case(NamedTuple):
    task: Json  # A row of a task file.
    messages: list[Json]


def judged(
    project: Project, gateway: Gateway, cases: Sequence[Case]
) -> list[tuple[bool | None, str]]:
    """Each case's verdict and reason, by the same prompt and masking as in a sweep."""
    helpers, tokens = HelperModels(project.config), judge_tokens(gateway.config("judge"))

    def judge_one(case: Case) -> tuple[bool | None, str]:
        conversation = gateway.conversation("judge", "labelling")
        ask = partial(helpers.ask, {"judge": conversation.complete})
        run = {"messages": case.messages, "answer": ""}
        for turn in map(Message.from_json, case.messages):
            run["answer"] = turn.text if turn.role == "assistant" else run["answer"]
        try:
            graded = Judge(project.config.environment.rubric, tokens, ask)(case.task, run)
        except (ValueError, EnvironmentFault) as fault:
            project.ledger.forget_cached(conversation.keys)
            return None, str(fault)
        return bool(graded["reward"]), graded["reason"]

    return in_parallel("Judging", cases, judge_one, project.workers)


def rate_labelled(project: Project, gateway: Gateway, tasks: Sequence[Task]) -> list[Rated]:
    """The judge's verdict on each episode that the user has labelled."""
    if not (name := project.config.environment.labels):
        return []
    labelled = list(_labelled(project, project.root / name, tasks))
    if len(labelled) > MOST_LABELS:
        raise InputError(
            f"{name} has over {MOST_LABELS:,} labels, and each costs a call. Keep fewer."
        )
    verdicts = judged(project, gateway, [case for _, _, case in labelled])
    pairs = zip(labelled, verdicts, strict=True)
    return [Rated(name, label, *verdict) for (name, label, _), verdict in pairs]


def trusted_judge(project: Project, gateway: Gateway, tasks: Sequence[Task]) -> Agreement | None:
    """None if no judge grades the tasks. Raises InputError if it is no better than chance."""
    if project.config.environment.grader != "judge":
        return None
    agreement = Agreement.of(rate_labelled(project, gateway, tasks))
    if agreement.is_chance:
        raise InputError(
            f"{agreement} So it could not confirm a gain. `papergraft doctor` lists where it "
            "disagrees with you. Mend the rubric, use a better judge, or label more episodes."
        )
    return agreement


def _labelled(
    project: Project, file: Path, tasks: Sequence[Task]
) -> Iterator[tuple[str, bool, Case]]:
    rows_by_id = {task.id: task.data for task in tasks}
    recorded: dict[str, list[Json]] = {}
    if log := project.config.environment.recorded:
        for episode in read_episodes(project.root / log):
            recorded.setdefault(episode["id"], episode["messages"])
    seen = set()
    for line, row in read_rows(file, MAX_BYTES, [_LABEL, ("id", "task_id")]):
        where = f"{file}, line {line}"
        written = str(next((row[n] for n in _LABEL if row.get(n) is not None), "")).strip().lower()
        if not written:
            continue
        if (label := _WORDS.get(written, yes_or_no(written))) is None:
            raise InputError(f"{where}: write the label as pass or fail, not {written[:40]!r}.")
        name, answer = str(row.get("id") or row.get("task_id") or "").strip(), row.get("answer")
        if name not in rows_by_id:
            raise InputError(f"{where} names {name[:40]!r}, which is no task. Fix the id.")
        if (name, str(answer)) in seen:
            raise InputError(f"{where} labels the same episode of {name} again. Keep one label.")
        seen.add((name, str(answer)))
        task = rows_by_id[name]
        if answer not in (None, ""):
            turns = Message("user", task["input"]), Message("assistant", str(answer))
            yield name, label, Case(task, [turn.to_json() for turn in turns])
        elif name in recorded:
            yield name, label, Case(task, recorded[name])
        else:
            raise InputError(
                f"{where} has no answer, and its task has no recorded episode. Add one."
            )
