"""One batch: fork each history under the present adapter, and make lessons of the rollouts."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from papergraft.harness import Episode, Json, Message
from papergraft.ledger import Ledger
from papergraft.sandbox.episodes.steps import stored_steps
from papergraft.sandbox.hosts.fitting import Experience
from papergraft.studies.asking.cleat.estimator import PASS, Fork, Outcome, advantages, plan_forks
from papergraft.studies.asking.cleat.policy import Lesson, Policy, Reply, Rollout
from papergraft.studies.asking.modules import ask_controller as controller

HISTORIES_IN_A_STEP = 8
_MENU = "Before you act, should you ask about one of these: {targets}? Reply with it, or PASS."


class History(NamedTuple):
    """An evolve task, at the agent's first turn."""

    played: Json  # The champion's episode, which can be forked.
    at: int
    targets: list[str]
    prompt: list[Json]  # What the model was sent there.

    @property
    def messages(self) -> tuple[Message, ...]:
        return _episode(self.played).messages[: self.at]

    @property
    def choices(self) -> list[str]:
        return [PASS, *self.targets]

    @property
    def menu(self) -> list[Reply]:
        if not self.targets:
            return []
        *earlier, request = map(Message.from_json, self.prompt)
        offer = _MENU.format(targets=", ".join(self.targets))
        asked = [*earlier, replace(request, text=f"{request.text}\n\n{offer}")]
        prompt = [message.to_json() for message in asked]
        return [Reply(prompt, choice, ended=False) for choice in self.choices]


def histories(experience: Experience, ledger: Ledger, settings: Json | None) -> list[History]:
    """A history for each evolve episode. Without the controller's `settings`, it has no targets."""
    found = []
    for played in (episode() for episode in experience.episodes.values()):
        episode, replies = _episode(played), _replies(ledger, played, None)
        if not (replies and (at := controller.next_turn(episode, 0))):
            continue
        said, targets = episode.messages[:at], []

        def ask(question: Message, said: tuple[Message, ...] = said) -> str:
            is_wanted = settings and settings["list_with_model"]
            return experience.ask([m.to_json() for m in (*said, question)]) if is_wanted else ""

        if settings:
            targets = controller.menu(said, episode.tools, ask, settings["targets"])
        found.append(History(played, at, targets, replies[0].prompt))
    return found


@dataclass(frozen=True)
class Batch:
    groups: list[list[Lesson]]  # One for each step of the optimiser.
    estimates: list[controller.Estimate]
    returns: list[float]


@dataclass(frozen=True)
class Sampler:
    policy: Policy
    ledger: Ledger
    questions: int  # That the controller may ask.
    cost: float  # Of each.
    max_tokens: int | None

    def batch(
        self, chosen: Sequence[History], experience: Experience, weights: Json, rng: random.Random
    ) -> Batch:
        """Fork the histories, guided by the controller's `weights`, and make their lessons."""
        starts = range(0, len(chosen), HISTORIES_IN_A_STEP)
        asking = [history for history in chosen if history.targets]
        menus = iter(self.policy.choose([each.menu for each in asking]) if asking else ())
        plans = [
            self._plan(history, next(menus) if history.targets else [1], weights, rng)
            for history in chosen
        ]
        assert experience.fork
        played = iter(
            experience.fork(
                [
                    (history.played, history.at, _question(fork.choice))
                    for history, forks in zip(chosen, plans, strict=True)
                    for fork in forks
                ]
            )
        )
        lessons, estimates, returns = [], [], []
        for history, forks in zip(chosen, plans, strict=True):
            rollouts = [next(played) for _ in forks]
            lessons.append(self._lesson(history, forks, rollouts))
            estimates += self._estimates(history, forks, rollouts)
            returns += [controller.net_return(_episode(each)) for each in rollouts]
        return Batch([lessons[n : n + HISTORIES_IN_A_STEP] for n in starts], estimates, returns)

    def _plan(
        self, history: History, menu: list[float], weights: Json, rng: random.Random
    ) -> list[Fork]:
        values = {
            target: controller.value_of(
                weights, controller.features_of(history.messages, target, self.questions)
            )
            for target in history.targets
        }
        return plan_forks(dict(zip(history.choices, menu, strict=True)), values, rng)

    def _lesson(self, history: History, forks: list[Fork], played: list[Json]) -> Lesson:
        replies = [_replies(self.ledger, each, self.max_tokens) for each in played]
        outcomes = []
        for fork, each, said in zip(forks, played, replies, strict=True):
            net = controller.net_return(_episode(each))
            # Rounded, so that a failure leaves no advantage at all.
            of_replies = round(net + self.cost * (fork.choice != PASS), 6)
            outcomes.append(Outcome(net, of_replies, said[0].prompt if said else None))
        rollouts = [
            Rollout(
                history.choices.index(fork.choice),
                # Scoring replies that have no advantage is wasted time.
                said if gain.of_replies else [],
                fork.weight,
                gain,
            )
            for fork, said, gain in zip(forks, replies, advantages(forks, outcomes), strict=True)
        ]
        return Lesson(history.menu, rollouts)

    def _estimates(
        self, history: History, forks: list[Fork], played: list[Json]
    ) -> list[controller.Estimate]:
        arms: dict[str, list[Episode]] = {}
        for fork, each in zip(forks, played, strict=True):
            arms.setdefault(fork.choice, []).append(_episode(each))
        passing = arms.pop(PASS)
        return [
            controller.estimate(history.at, target, self.questions, asking, passing)
            for target, asking in arms.items()
        ]


def _episode(played: Json) -> Episode:
    return Episode.from_json({**played, "task": ""})


def _question(choice: str) -> Json | None:
    if choice == PASS:
        return None
    return Message("assistant", controller.question_about(choice)).to_json()


def _replies(ledger: Ledger, played: Json, max_tokens: int | None) -> list[Reply]:
    """All that the task model wrote in an episode, with exactly what it had been sent."""
    calls = (call for step in stored_steps(ledger, played["result"].key) for call in step.calls)
    return [
        Reply(
            call.request["messages"], call.reply["content"] or "", call.output_tokens != max_tokens
        )
        for call in calls
        if call.role == "task" and call.reply
    ]
