"""Episodes against a model that does nothing. They try the set-up, and are never stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from papergraft.apis.inner import LOOKUP
from papergraft.config import Role
from papergraft.harness import Call, Json, Message
from papergraft.harness.bundle import Bundle, Edit
from papergraft.helpers.workers import work_through
from papergraft.project import Project
from papergraft.sandbox.environments import Task
from papergraft.sandbox.episodes.episode import EpisodeRunner
from papergraft.sandbox.episodes.state import EpisodeState
from papergraft.sandbox.hosts.environment import EnvironmentProcess, borrowed_environment
from papergraft.sandbox.hosts.harness import Model

WORKERS = 2


@dataclass(frozen=True)
class Rehearsal:
    task: str
    reward: float | None
    error: str
    requests: int  # To the agent's models.
    transcript: Json


def rehearse(
    project: Project,
    tasks: Sequence[Task],
    steps: int,
    judge: Model | None = None,
    edits: tuple[Edit, ...] = (),
) -> list[Rehearsal]:
    """Nothing is spent, unless the real judge is given."""
    runner = EpisodeRunner(project)

    def play(environment: EnvironmentProcess, task: Task) -> Rehearsal:
        turns = iter(["Hello."])

        def idle(request: Json) -> Json:
            if LOOKUP in request:
                return {"input_tokens": 0}
            return _saying(_giving_up(request))

        models: dict[Role, Model] = {
            **dict.fromkeys(project.config.agent_models, idle),
            "simulator": lambda _: _saying(Message("assistant", next(turns, "###STOP###"))),
            "judge": judge or (lambda _: _saying(Message("assistant", "Verdict: fail"))),
        }
        roles = {role: m for role, m in models.items() if role in project.config.episode_models}
        episode = EpisodeState(Bundle(edits=edits), task, environment, roles, steps)
        outcome = runner.play(episode).outcome
        ending = outcome["reward"], outcome.get("error", "")
        return Rehearsal(task.id, *ending, episode.calls.total(), episode.transcript)

    hold, count = partial(borrowed_environment, project), min(WORKERS, len(tasks) // 4 + 1)
    return work_through("Trying an agent that does nothing", tasks, hold, play, count)


def _giving_up(request: Json) -> Message:
    """Where stopping takes a call, as in tau2-bench's solo mode, it makes that call."""
    names = [tool.get("function", {}).get("name") for tool in request.get("tools") or ()]
    if "done" in names:
        return Message("assistant", calls=(Call("done", {}, "idle"),))
    return Message("assistant", "I cannot help with that.")


def _saying(message: Message) -> Json:
    choice = {"index": 0, "message": message.to_json(), "finish_reason": "stop"}
    usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    head = {"id": "idle", "object": "chat.completion", "created": 0, "model": "idle"}
    return {**head, "choices": [choice], "usage": usage}
