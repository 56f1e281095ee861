"""Show the model how similar requests were solved before."""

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
    likeness,
    without_people,
)

CARD = Card(
    name="episodic_recall",
    slot="memory",
    origin="library",
    paper_id="2101.06804",
    paper_title="What Makes Good In-Context Examples for GPT-3?",
    mechanism="Shows the model, as examples, the most similar requests that it has solved before.",
    departures="Examples are tool-use episodes with their failed calls removed, and stand-ins for "
    "names and ids. Nearness is by letter n-grams, not a sentence encoder.",
    addresses=("wrong_tool", "no_action", "invented_value", "incomplete"),
    settings={"examples": 1, "min_similarity": 0.15, "capacity": 200, "max_chars": 4000},
    revision=3,
)


def fit(training: Training) -> Json:
    """For each agent, its solved episodes."""
    settings = training.settings
    stories: dict[str, dict[str, list[Json]]] = defaultdict(dict)
    for episode in without_people(training.episodes):
        story = _clean(episode) if episode.solved and episode.request else []
        if 0 < sum(len(m.text) + len(str(m.calls)) for m in story) <= settings["max_chars"]:
            key = agent_key(episode.messages, episode.tools)
            stories[key][episode.request] = [message.to_json() for message in story]
    return {key: [*each.values()][: settings["capacity"]] for key, each in stories.items()}


def _clean(episode: Episode) -> list[Message]:
    """The conversation from the user's first message on, without the calls that failed."""
    refused = {message.call_id for message in episode.messages if message.failed}
    start = next(n for n, message in enumerate(episode.messages) if message.role == "user")
    kept = (
        replace(message, calls=tuple(call for call in message.calls if call.id not in refused))
        for message in episode.messages[start:]
        if not message.failed and not message.is_policy
    )
    return [message for message in kept if message.text or message.calls or message.call_id]


class Module:
    def __init__(self, setup: Setup[Memory]) -> None:
        self.inner, self.settings = setup.inner, setup.settings
        self.stories: dict[str, list[list[Json]]] = setup.artifact or {}

    def recall(self, step: Step) -> Sequence[Evidence]:
        stories = self.stories.get(agent_key(step.messages, step.tools), [])
        scores = likeness(step.task, [story[0]["content"] for story in stories])
        found = [
            Evidence(turns=tuple(map(Message.from_json, story)), score=score, source=CARD.name)
            for story, score in zip(stories, scores, strict=True)
            if score and score >= self.settings["min_similarity"]
        ]
        found.sort(key=lambda evidence: evidence.score)
        return [*self.inner.recall(step), *found[-self.settings["examples"] :]]
