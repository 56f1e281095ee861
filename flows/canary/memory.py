"""What a sweep takes from production: rewarded conversations, and harnesses that lost there."""

import re
from collections.abc import Iterable

from papergraft.flows.traces.trace import Trace
from papergraft.harness.bundle import Bundle
from papergraft.helpers.masking import masked
from papergraft.project import Project
from papergraft.proxy.canary_store import CanaryStore, CanaryTrial
from papergraft.sandbox.environments import Task
from papergraft.sandbox.tasks.copies import substance

AUDITED = 200


def lost_trials(project: Project) -> list[CanaryTrial]:
    """The canaries that were rolled back, leaving out any whose harness was tried again later."""
    with CanaryStore.of(project) as store:
        latest = {trial.new: trial for trial in store.trials()} if store else {}
    return [trial for trial in latest.values() if trial.lost]


def production_traces(project: Project, champion: Bundle, tasks: Iterable[Task]) -> list[Trace]:
    """The champion's, apart from any that asks what a held-out task asks."""
    held_out = {asking(task.data.get("input")) for task in tasks if task.split != "evolve"}
    with CanaryStore.of(project) as store:
        texts = store.rewarded_texts(champion.as_written.id, AUDITED) if store else []
    traces = (Trace(**text, reward=reward) for text, reward in texts)
    return [trace for trace in traces if held_out.isdisjoint(asked_in(trace))]


def asked_in(trace: Trace) -> set[str]:
    return {asking(turn.text) for turn in trace.episode().messages if turn.role == "user"}


def asking(text: object) -> str:
    """The same before and after masking, whose stand-ins are numbered as they are met."""
    if isinstance(text, str):
        text = re.sub(r"(masked-|person)\d+", r"\1", masked(text))
    return substance(Task("", {"input": text}))
