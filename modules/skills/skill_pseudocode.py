"""Turn call sequences that keep working into typed pseudocode."""

from collections import defaultdict
from collections.abc import Sequence

from papergraft.harness import (
    Card,
    Episode,
    Json,
    Setup,
    Skill,
    Skills,
    Step,
    Training,
    agent_key,
    likeness,
    without_people,
)

CARD = Card(
    name="skill_pseudocode",
    slot="skills",
    origin="library",
    paper_id="2605.27955",
    paper_title="Skill-as-Pseudocode: Refactoring Skill Libraries to Pseudocode for LLM Agents",
    mechanism="Finds sequences of calls that recur in solved episodes, and shows the model the "
    "one that suits the request, as a template.",
    departures="Skills are mined from call sequences, not converted from Markdown. Of the paper's "
    "four checks, only binding is kept: each value is an input or comes from an earlier result.",
    addresses=("incomplete", "wrong_tool", "invented_value"),
    settings={"min_support": 2, "max_length": 4, "min_similarity": 0.3},
    revision=3,
)


def fit(training: Training) -> Json:
    """For each agent, its skills and the requests that used them."""
    support: dict[tuple[str, str, str], dict[str, str]] = defaultdict(dict)
    for episode in (episode for episode in without_people(training.episodes) if episode.solved):
        key = agent_key(episode.messages, episode.tools)
        count = sum(not result.failed for _, result in episode.exchanges)
        # A single call is a tool, not a skill.
        for length in range(2, min(count, training.settings["max_length"]) + 1):
            for start in range(count - length + 1):
                name, text = _pseudocode(episode, start, length)
                support[key, name, text][episode.task] = episode.request[:300]
    skills: dict[str, list[Json]] = defaultdict(list)
    for (key, name, text), requests in support.items():
        if len(requests) >= training.settings["min_support"]:
            skills[key].append({"name": name, "text": text, "requests": [*requests.values()][:10]})
    return skills


def _pseudocode(episode: Episode, start: int, length: int) -> tuple[str, str]:
    accepted = [(call, result) for call, result in episode.exchanges if not result.failed]
    steps = accepted[start : start + length]
    inputs: dict[str, tuple[str, str]] = {}
    lines = []
    for number, (call, _) in enumerate(steps):
        bound = []
        for name, value in call.arguments.items():
            sources = [n for n in range(number) if str(value) in steps[n][1].text]
            if sources and str(value) not in episode.request:
                bound.append(f"{name}=<from step {sources[-1] + 1}>")
                continue
            taken = any(variable == name for variable, _ in inputs.values())
            fresh = (f"{name}_{number + 1}" if taken else name, type(value).__name__)
            bound.append(f"{name}={inputs.setdefault(repr(value), fresh)[0]}")
        lines.append(f"  {number + 1}. {call.name}({', '.join(bound)})")
    name = "_then_".join(call.name for call, _ in steps)
    signature = ", ".join(f"{variable}: {kind}" for variable, kind in inputs.values())
    return name, "\n".join([f"Procedure for ({signature}):", *lines])


class Module:
    def __init__(self, setup: Setup[Skills]) -> None:
        self.inner, self.floor = setup.inner, setup.settings["min_similarity"]
        self.skills: dict[str, list[Json]] = setup.artifact or {}

    def match(self, step: Step) -> Sequence[Skill]:
        skills = self.skills.get(agent_key(step.messages, step.tools), [])
        cases = [(request, skill) for skill in skills for request in skill["requests"]]
        scores = likeness(step.task, [request for request, _ in cases])
        found = [
            Skill(skill["name"], skill["text"], score)
            for (_, skill), score in zip(cases, scores, strict=True)
            if score and score >= self.floor
        ]
        found.sort(key=lambda skill: (skill.score, len(skill.text)))
        return [*self.inner.match(step), *found[-1:]]
