"""Induce a reusable workflow from each kind of solved episode."""

import re
from collections import Counter, defaultdict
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
    name="workflow_memory",
    slot="skills",
    origin="library",
    paper_id="2409.07429",
    paper_title="Agent Workflow Memory",
    mechanism="Shows the model the steps that solved the most similar earlier task, with that "
    "task's own values taken out.",
    departures="Induction is offline and by rule, one workflow per distinct sequence of tools. "
    "The paper mainly has a model write sub-routines, and can also learn online.",
    addresses=("wrong_tool", "incomplete", "no_action"),
    settings={"max_steps": 12, "min_similarity": 0.4},
    revision=3,
)


def fit(training: Training) -> Json:
    """For each agent, pairs of a goal and its steps."""
    cases: dict[str, list[list[str]]] = defaultdict(list)
    seen: Counter[tuple[str, str]] = Counter()
    for episode in (episode for episode in without_people(training.episodes) if episode.solved):
        goal, steps = _abstracted(episode)
        key, workflow = agent_key(episode.messages, episode.tools), ", then ".join(steps)
        seen[key, workflow] += 1
        if 0 < len(steps) <= training.settings["max_steps"] and seen[key, workflow] <= 10:
            cases[key].append([goal, workflow])
    return cases


def _abstracted(episode: Episode) -> tuple[str, list[str]]:
    goal, steps = episode.request[:300], []
    for call, result in episode.exchanges:
        if not result.failed:
            steps.append(f"{call.name} with {' and '.join(call.arguments) or 'no arguments'}")
            for name, value in call.arguments.items():
                if str(value):
                    goal = f"<{name}>".join(re.split(rf"\b{re.escape(str(value))}\b", goal))
    return goal, steps


class Module:
    def __init__(self, setup: Setup[Skills]) -> None:
        self.inner, self.floor = setup.inner, setup.settings["min_similarity"]
        self.cases: dict[str, list[list[str]]] = setup.artifact or {}

    def match(self, step: Step) -> Sequence[Skill]:
        cases = self.cases.get(agent_key(step.messages, step.tools), [])
        scores = likeness(step.task, [re.sub(r"<\w+>", "", goal) for goal, _ in cases])
        found = [
            Skill(steps, f'For "{goal}", call {steps}.', score)
            for (goal, steps), score in zip(cases, scores, strict=True)
            if score and score >= self.floor
        ]
        found.sort(key=lambda skill: skill.score)
        return [*self.inner.match(step), *found[-1:]]
