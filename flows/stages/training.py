"""The evolve-only services that a module may use while it is fitted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from papergraft.apis.inner import RequestRefused, without
from papergraft.config import Config
from papergraft.errors import OutageError
from papergraft.harness import Json, Message
from papergraft.harness.bundle import MAIN_ROLE, MAX_CHAIN, Bundle, Entry
from papergraft.harness.loop import PROBABILITY_FIELDS, tokens_of
from papergraft.helpers.workers import in_parallel
from papergraft.sandbox.environments import Task
from papergraft.sandbox.episodes.batches import BatchRunner
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.episodes.steps import stored_steps
from papergraft.sandbox.episodes.transcripts import of_role
from papergraft.sandbox.hosts.fitting import Experience


@dataclass
class Trainer:
    runner: BatchRunner
    harness: Bundle
    entry: Entry  # The module that is fitted.
    tasks: dict[str, Task]  # By id.
    phase: str

    def experience(
        self, results: Sequence[Result], embed: Callable[[Sequence[str]], list[list[float]]]
    ) -> Experience:
        episodes = {r.task: partial(self.episode, r, 0) for r in results if r.reward is not None}
        return Experience(episodes, self._rollout, embed, probabilities=self._probabilities)

    def _rollout(self, task: str, trial: int) -> Json:
        job = Job(self.harness, self.tasks[task], self.phase, trial)
        return self.episode(self.runner.run("A rollout for fitting", [job])[0], trial)

    def _probabilities(self, episodes: list[Json]) -> list[list[float]]:
        project = self.runner.project
        if not project.config.profile_of(self.entry.role).probabilities:
            return [[] for _ in episodes]
        results = [episode["result"] for episode in episodes]
        label = "Reading the model's probabilities"
        return in_parallel(label, results, self._first_probabilities, project.workers)

    def _first_probabilities(self, result: Result) -> list[float]:
        """Those of another reply would say nothing of the one that was graded."""
        role, steps = self.entry.role, stored_steps(self.runner.ledger, result.key)
        first = next((call for step in steps for call in step.calls if call.role == role), None)
        if first is None or first.reply is None:
            return []
        request = first.request if first.request["tools"] else without(first.request, "tools")
        talk = self.runner.gateway.conversation(role, [self.phase, result.task, 0])
        try:
            choice = talk.complete(request | PROBABILITY_FIELDS)["choices"][0]
        except RequestRefused:
            return []
        if _said(choice["message"]) != _said(first.reply):
            return []
        return [probability for _, probability in tokens_of(choice)]

    def episode(self, result: Result, trial: int) -> Json:
        """The stored episode, as `Experience` gives it."""
        if result.reward is None:
            raise OutageError(f"The environment failed: {result.error}\nFix it and run again.")
        outcome = result.model_dump(include={"reward", "metrics"})
        role, expected = self.entry.role, None
        transcript = of_role(self.runner.ledger.transcript(result.key), role)
        if role == MAIN_ROLE:  # A task's answer is not what its router, say, should have replied.
            expected = expected_answer(self.tasks[result.task], self.runner.project.config)
        return {**transcript, **outcome, "expected": expected, "result": result, "trial": trial}


def _said(reply: Json) -> list[str]:
    """Without the ids of its calls, which differ each time."""
    message = Message.from_json(reply)
    return [message.text, *map(str, message.calls)]


def expected_answer(task: Task, config: Config) -> Any:
    """The answer of an evolve task, if it has one. No other split's may be learned from."""
    expected = task.data.get("expected") if task.split == "evolve" else None
    # These graders accept any item of a list.
    if (
        isinstance(expected, list)
        and config.environment.tasks
        and config.environment.grader in ("exact", "text")
    ):
        return expected[0] if expected else None
    return expected


def with_entry(harness: Bundle, entry: Entry) -> Bundle:
    """The harness with the entry, in place of its earlier version or outermost in its slot."""
    chain = harness.of_role(entry.role).chain(entry.card.slot)
    same = [each for each in chain if each.card.name == entry.card.name]
    if not same and len(chain) < MAX_CHAIN:
        return Bundle((*harness.entries, entry), harness.edits)
    entries = (entry if each is (same or chain)[-1] else each for each in harness.entries)
    return Bundle(tuple(entries), harness.edits)
