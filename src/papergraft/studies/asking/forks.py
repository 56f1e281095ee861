"""Forks: new episodes that branch from an earlier one, at a turn of the agent's."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from papergraft.apis.inner import RequestRefused
from papergraft.flows.stages.training import Trainer, with_entry
from papergraft.gateway.gateway import Conversation
from papergraft.harness import Json, Message, Offer
from papergraft.harness.bundle import digest
from papergraft.harness.dialects import Text
from papergraft.sandbox.episodes.jobs import Job
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.hosts.fitting import Experience


@dataclass
class ForkingTrainer(Trainer):
    """A trainer that also lets a module fork episodes, and ask the task model."""

    # Rival forks that share their luck are easier to compare, but are not independent.
    shared_luck: bool = True
    _times_played: Counter[str] = field(default_factory=Counter)

    def experience(
        self, results: Sequence[Result], embed: Callable[[Sequence[str]], list[list[float]]]
    ) -> Experience:
        talk = self.runner.gateway.conversation("task", [self.phase, "fitting"])
        given = super().experience(results, embed)
        return replace(given, fork=self._fork, ask=partial(self._ask, talk))

    def _fork(self, branches: list[tuple[Json, int, Json | None]]) -> list[Json]:
        unfitted, jobs = with_entry(self.harness, replace(self.entry, artifact=None)), []
        is_sampled = self.runner.project.config.models.task.request.get("temperature") != 0
        for parent, kept, message in branches:
            result, history = parent["result"], parent["messages"][:kept]
            fork = {"history": history, "trial": parent["trial"], "message": message}
            fork["snapshot"] = self.runner.snapshot(result, kept)
            # The same branch twice is two real samples, unless the model is deterministic.
            name = digest([result.task, history, message if self.shared_luck else None])
            self._times_played[name] += 1
            trial = self._times_played[name] * is_sampled
            jobs.append(Job(unfitted, self.tasks[result.task], self.phase, trial, fork))
        played = zip(self.runner.run("Forking episodes", jobs), branches, strict=True)
        return [self.episode(result, parent["trial"]) for result, (parent, _, _) in played]

    def _ask(self, talk: Conversation, messages: list[Json]) -> str:
        model, turns = self.runner.project.config.models.task, [*map(Message.from_json, messages)]
        request = Text().encode(model.request, turns, Offer(), self.runner.profile)
        try:
            return Message.from_json(talk.complete(request)["choices"][0]["message"]).text
        except RequestRefused:
            return ""
