"""Show the model the right answers to similar requests, even if it has never solved one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from papergraft.harness import (
    Card,
    Episode,
    Evidence,
    Json,
    Memory,
    Message,
    Setup,
    Step,
    Training,
    agent_key,
    expected_reply,
    likeness,
    without_people,
)

CARD = Card(
    name="worked_examples",
    slot="memory",
    origin="library",
    paper_id="2602.12123",
    paper_title="Meta-Sel: Efficient Demonstration Selection for In-Context Learning via "
    "Supervised Meta-Learning",
    mechanism="Shows the model the most similar of your own tasks, each with its expected answer "
    "or calls.",
    departures="Ranks by TF-IDF likeness alone, where the paper fits a regression that also weighs "
    "length. People in the examples have stand-ins, and an unlike request gets no example.",
    addresses=("wrong_form", "wrong_answer", "no_action", "missed_action", "wrong_arguments"),
    settings={"examples": 4, "capacity": 500, "max_chars": 1000},
    revision=2,
)


def fit(training: Training) -> Json:
    """For each agent, its examples as conversations."""
    examples: dict[str, list[list[Json]]] = defaultdict(list)
    for episode in without_people([_with_answer(episode) for episode in training.episodes]):
        turns = _turns(episode)
        size = sum(len(turn.text) + len(str(turn.calls)) for turn in turns)
        if turns and size <= training.settings["max_chars"]:
            key = agent_key(episode.messages, episode.tools)
            examples[key].append([turn.to_json() for turn in turns])
    return {key: each[: training.settings["capacity"]] for key, each in examples.items()}


def _with_answer(episode: Episode) -> Episode:
    """The request, and the reply that it should have had. The agent's own attempt is left out."""
    asked = [message for message in episode.messages if message.role == "user"]
    turns = [message for message in episode.messages if message.is_policy] + asked[:1]
    if len(asked) == 1 and (answer := expected_reply(episode)):
        turns.append(answer)
    return replace(episode, messages=tuple(turns))


def _turns(episode: Episode) -> list[Message]:
    turns = [message for message in episode.messages if not message.is_policy]
    if len(turns) < 2:
        return []
    results = [Message("tool", "ok", call_id=call.id) for call in turns[-1].calls]
    return [*turns, *results, Message("assistant", "Done.")] if results else turns


class Module:
    def __init__(self, setup: Setup[Memory]) -> None:
        self.inner, self.count = setup.inner, setup.settings["examples"]
        self.examples: dict[str, list[list[Json]]] = setup.artifact or {}

    def recall(self, step: Step) -> Sequence[Evidence]:
        examples = self.examples.get(agent_key(step.messages, step.tools), [])
        if not step.allows_prose and not step.tools:
            examples = [turns for turns in examples if turns[1]["content"].startswith(("{", "["))]
        scores = likeness(step.task, [turns[0]["content"] for turns in examples])
        nearest = sorted(range(len(examples)), key=lambda n: -scores[n])[: self.count]
        found = [
            Evidence(turns=tuple(map(Message.from_json, examples[n])), score=scores[n])
            for n in reversed(nearest)
            if scores[n]
        ]
        return [*self.inner.recall(step), *found]
