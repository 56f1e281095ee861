"""Playing one episode: the harness in one sandbox, the environment in another, and us between."""

import os
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from papergraft.apis import APIS, TOKEN_COUNTS, Api
from papergraft.apis.inner import Notes, RequestRefused
from papergraft.config import Role
from papergraft.gateway.faults import TOO_SLOW
from papergraft.harness import Json, Message
from papergraft.harness.bundle import Bundle
from papergraft.project import Project
from papergraft.sandbox.edits.applying import EditedCopies, Rewording
from papergraft.sandbox.environments import Task
from papergraft.sandbox.episodes.answering import Answering, Loader, can_stream
from papergraft.sandbox.episodes.conversations import Place, States, Timeline
from papergraft.sandbox.episodes.helpers import HelperModels
from papergraft.sandbox.episodes.steps import StepLog
from papergraft.sandbox.episodes.traffic import AgentRequest, Traffic
from papergraft.sandbox.hosts.agent import AgentProcess
from papergraft.sandbox.hosts.cell import Cells
from papergraft.sandbox.hosts.environment import (
    EnvironmentFault,
    EnvironmentProcess,
    environment_files,
)
from papergraft.sandbox.hosts.harness import Model, SandboxedHarness, routed, running
from papergraft.sandbox.isolation.process import GuestFault, Services

SLOW_MODEL = "the model was too slow"
LOOKUPS_A_STEP = 50  # Counts of tokens are free, but an agent must not ask for ever.
SHORTEST_SECRET = 6  # A shorter value, such as 1 or true, would be found in any text.


@dataclass
class EpisodeState:
    """An episode so far. It is filled in as it goes, so a crash keeps what came before."""

    harness: Bundle
    task: Task
    environment: EnvironmentProcess
    models: Mapping[Role, Model]
    steps: int  # The most allowed.
    resume_from: Json | None = None  # For the session's `resume`.
    transcript: Json = field(default_factory=lambda: {"messages": [], "tools": []})
    outcome: Json = field(default_factory=dict)
    module_seconds: float = 0.0
    counts: Counter[str] = field(default_factory=Counter)  # By the proxy's names for them.
    out_of_steps: bool = False
    record: Any = None
    snapshots: Json = field(default_factory=dict)  # By the number of messages so far.
    task_calls: int = 0
    lookups: int = 0
    steps_taken: int = 0
    live_calls: list[int] = field(default_factory=list)  # Those that the proxy could stream.
    log: StepLog = field(default_factory=StepLog)

    def ask_task_model(self, request: Json) -> Json:
        response = self.models["task"](request)
        self.task_calls += 1
        return response

    def count_step(self, is_live: bool) -> None:
        self.steps_taken += 1
        if is_live and self.task_calls:
            self.live_calls.append(self.task_calls - 1)


class EpisodeRunner:
    def __init__(self, project: Project) -> None:
        self.project, self._limits = project, project.config.limits
        self._model, agent = project.config.models.task, project.config.agent
        self.profile = project.config.profile
        self._command = AgentProcess(project, agent) if agent else None
        self._traffic = Traffic(self._model)
        self._helpers = HelperModels(project.config)
        self._copies = EditedCopies(project.root)

    def files(self) -> dict[str, Path]:
        """The project's files that episodes read."""
        return environment_files(self.project) | (self._command.files if self._command else {})

    def play(self, episode: EpisodeState) -> EpisodeState:
        try:
            with closing(Cells(episode.environment)) as cells, ExitStack() as stack:
                services: Services = {
                    "model": partial(self._helpers.ask, episode.models),
                    "cell": cells.run,
                }

                def call(name: str, body: Any = None) -> Any:
                    return episode.environment.call(name, body, services)

                opening = self._edited(episode, call("start", asdict(episode.task)), services)
                if self._command:
                    call("adopt", self._run_command(self._command, episode, opening, call))
                else:
                    episode.transcript = {name: opening[name] for name in ("messages", "tools")}
                    self._converse(episode, self._start(episode, stack), call)
                graded = call("grade")
            episode.snapshots = graded.pop("snapshots")
            status = "solved" if graded["reward"] >= 1 else "failed"
            episode.outcome = {**graded, "status": status, "out_of_steps": episode.out_of_steps}
        except GuestFault as fault:
            episode.outcome = {"status": "crashed", "reward": 0, "error": str(fault)}
        except RequestRefused as refusal:
            error = f"the model refused: {refusal}"
            episode.outcome = {"status": "crashed", "reward": 0, "error": error}
            if refusal.code == TOO_SLOW:  # The provider may only have been busy.
                episode.outcome = {
                    "status": "unscored",
                    "reward": None,
                    "error": f"{SLOW_MODEL}: {refusal}",
                }
        except EnvironmentFault as fault:
            episode.outcome = {"status": "unscored", "reward": None, "error": str(fault)}
        for name in episode.outcome.keys() & {"error", "reason"}:
            episode.outcome[name] = self._without_variables(episode.outcome[name])
        if episode.outcome["status"] == "crashed" and episode.task.feasible is not None:
            episode.outcome["metrics"] = {"act" if episode.task.feasible else "abstain": 0}
        return episode

    def _edited(self, episode: EpisodeState, opening: Json, services: Services) -> Json:
        """The opening, with the instructions and tools that the edited files give.

        Those come from a second environment. The one that plays and grades never sees an edit.
        """
        environment = episode.environment
        files = self._copies.over(environment.spec.sandbox.mounts, episode.harness.edits)
        if not files:
            return opening
        try:
            edited: Json = environment.seeing(files).call("start", asdict(episode.task), services)
        except EnvironmentFault as fault:
            raise GuestFault(f"the environment did not start with its edits: {fault}") from None
        instructions = [m for m in edited["messages"] if Message.from_json(m).is_policy]
        rest = [m for m in opening["messages"] if not Message.from_json(m).is_policy]
        return {**edited, "messages": instructions + rest}

    def record(self, episode: EpisodeState) -> None:
        """Add the benchmark's own account of an episode that has just been played."""
        try:
            if episode.outcome["status"] != "unscored":
                episode.record = episode.environment.call("record")
        except EnvironmentFault as fault:
            episode.outcome = {"status": "unscored", "reward": None, "error": str(fault)}

    def _without_variables(self, text: str) -> str:
        """A traceback can quote the secret that a program was passed."""
        config = self.project.config
        for name in [
            *config.environment.pass_env,
            *(config.agent.pass_env if config.agent else ()),
        ]:
            if len(value := os.environ.get(name, "")) >= SHORTEST_SECRET:
                text = text.replace(value, f"${name}")
        return text

    def _start(self, episode: EpisodeState, stack: ExitStack) -> SandboxedHarness:
        hidden, stop = (self.project.root,), episode.environment.stop
        harness = stack.enter_context(
            running(episode.harness, self.profile, self._limits, hidden, stop)
        )
        harness.notes_changes = True
        return harness

    def _routed(self, episode: EpisodeState) -> Model:
        config = self.project.config.models.corrector
        corrector = episode.models.get("corrector")
        corrector = corrector and episode.log.watching("corrector", corrector)
        return routed(episode.log.watching("task", episode.ask_task_model), corrector, config)

    def _converse(self, episode: EpisodeState, harness: SandboxedHarness, call: Any) -> None:
        request = {"model": self._model.name, **self._model.request}
        model, taken = self._routed(episode), 0
        if episode.resume_from:
            opened = len(episode.transcript["messages"])
            messages = call("resume", {"from": episode.resume_from, "opened": opened})
            episode.transcript["messages"] = messages
            if messages[-1]["role"] == "assistant":  # It had no reply, so the episode is over.
                return
            taken = sum(message["role"] == "assistant" for message in messages[opened:])
        for _ in range(episode.steps - taken):
            episode.log.begin({**request, **episode.transcript})
            message = harness.step({**request, **episode.transcript}, model)
            episode.log.end(message, harness.changes)
            episode.count_step(can_stream(episode.harness, self.profile, episode.transcript))
            episode.transcript["messages"].append(message)
            episode.module_seconds = harness.seconds
            if not (replies := call("respond", message)):
                return
            episode.transcript["messages"] += replies
        episode.out_of_steps = True

    def _run_command(
        self, command: AgentProcess, episode: EpisodeState, opening: Json, call: Any
    ) -> Json:
        """Runs the user's agent, and answers its requests as the proxy would."""
        task, traffic = episode.task.data["input"], self._traffic
        loader = Loader(self.project, stop=episode.environment.stop)
        loader.notes_changes = True
        timeline, states = Timeline(task), States()

        def serve(api: Api, body: Any, headers: Json) -> tuple[int, Json] | None:
            if episode.counts["requests"] >= episode.steps:
                episode.out_of_steps = True
                return None
            episode.counts["requests"] += 1
            try:
                asked = traffic.read(api, body, headers)
                response = self._answer(episode, asked, loader, states)
            except RequestRefused as refusal:
                if refusal.code == TOO_SLOW:
                    raise
                # The agent may know what to do, such as shorten its history.
                return 400, api.error(400, str(refusal), refusal.code)
            # The grader must also see the calls of a request that rests on stored history.
            is_unseen = Notes.of(asked.request).unseen
            if asked.is_step or (is_unseen and asked.request["model"] == self._model.name):
                timeline.add(asked.request, response)
            return 200, api.write_response(response, body)

        def look_up(path: str, body: Any, headers: Json) -> tuple[int, Json]:
            episode.lookups += 1
            if episode.lookups > LOOKUPS_A_STEP * episode.steps:
                raise GuestFault(f"it asked for {path[:50]} without end")
            try:
                return 200, traffic.look_up(path, body, headers, episode.models["task"])
            except RequestRefused as refusal:
                api = TOKEN_COUNTS.get(path, APIS["chat"])
                return refusal.status, api.error(refusal.status, str(refusal), refusal.code)

        try:
            given = {"input": task, "models": traffic.names, "tools": opening["tools"]}
            given["tool_instructions"] = opening["tool_instructions"]
            services = {name: partial(call, name) for name in ("hear", "use_tool")}
            edited = self._copies.over(command.mounts, episode.harness.edits)
            run = command.run(given, serve, look_up, services, episode.environment.stop, edited)
            if run["status"] and not episode.out_of_steps:
                raise GuestFault(f"the agent exited with status {run['status']}: {run['errors']}")
        except GuestFault as fault:
            if not episode.counts["requests"]:
                raise EnvironmentFault(
                    f"before any model call, {fault}\n{command.advice(task)}"
                ) from None
            raise
        finally:
            loader.close()
            states.close()
            episode.transcript = timeline.transcript
        # A judge must hold the agent to the user's own rules, and not to an edit of them.
        unedited = Rewording(self.project.root, episode.harness.edits, ())
        messages = episode.transcript["messages"]
        return {
            **run,
            "messages": [m if m["role"] == "assistant" else unedited(m) for m in messages],
        }

    def _answer(
        self, episode: EpisodeState, asked: AgentRequest, loader: Loader, states: States
    ) -> Json:
        """Where the proxy would go on with the baseline's answer, this raises GuestFault."""
        request, model = asked.request, self._routed(episode)
        answering = Answering(asked, episode.harness, model, lambda n: episode.counts.update([n]))
        if asked.is_step and episode.harness.entries:
            answering.place = Place("", request["messages"])
        episode.log.begin(request)
        try:
            response = answering.answer(loader, states)
        finally:
            if answering.fault and not isinstance(answering.fault, RequestRefused):
                raise answering.fault
        if answering.fault:
            raise GuestFault(
                f"the model refused its request, but not the agent's: {answering.fault}"
            )
        changes = []
        if asked.is_step and loader.sandboxed:
            changes, episode.module_seconds = loader.sandboxed.changes, loader.sandboxed.seconds
        episode.log.end(response["choices"][0]["message"], changes)
        episode.count_step(not asked.is_step or can_stream(episode.harness, self.profile, request))
        return response
