"""Playing one episode: the harness in one sandbox, the environment in another, and us between."""

import os
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from papergraft.apis.inner import TOO_SLOW, RequestRefused
from papergraft.harness import Json, Message
from papergraft.harness.bundle import MAIN_ROLE
from papergraft.project import Project
from papergraft.sandbox.edits.applying import EditedCopies, Rewording
from papergraft.sandbox.episodes.answering import can_stream
from papergraft.sandbox.episodes.helpers import HelperModels
from papergraft.sandbox.episodes.serving import Serving
from papergraft.sandbox.episodes.state import EpisodeState
from papergraft.sandbox.episodes.traffic import Traffic
from papergraft.sandbox.episodes.transcripts import by_role
from papergraft.sandbox.hosts.agent import NO_NETWORK, AgentProcess, Work, lacks_network
from papergraft.sandbox.hosts.cell import Cells
from papergraft.sandbox.hosts.environment import (
    EnvironmentFault,
    environment_files,
)
from papergraft.sandbox.hosts.harness import SandboxedHarness, running
from papergraft.sandbox.isolation.process import GuestFault, Services
from papergraft.sandbox.runners import OUT_OF_STEPS
from papergraft.sandbox.runners.process import RunnerProcess

SLOW_MODEL = "the model was too slow"
SHORTEST_SECRET = 6  # A shorter value, such as 1 or true, would be found in any text.


class EpisodeRunner:
    def __init__(self, project: Project) -> None:
        self.project, self._limits = project, project.config.limits
        self._model, agent = project.config.models.task, project.config.agent
        self.profile = project.config.profile
        self._command = AgentProcess(project, agent) if agent else None
        runner = project.config.runner
        self._runner = RunnerProcess(project, runner) if runner else None
        self._traffic = Traffic(project.config.agent_models)
        self._helpers = HelperModels(project.config)
        self._copies = EditedCopies(project.root)

    def files(self) -> dict[str, Path]:
        """The project's files that episodes read."""
        return environment_files(self.project) | (self._command.files if self._command else {})

    def play(self, episode: EpisodeState) -> EpisodeState:
        try:
            runner = self._runner
            graded = self._through_runner(runner, episode) if runner else self._played(episode)
            episode.snapshots = graded.pop("snapshots", {})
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

    def _played(self, episode: EpisodeState) -> Json:
        with closing(Cells(episode.environment)) as cells, ExitStack() as stack:
            services: Services = {
                "model": partial(self._helpers.ask, episode.models),
                "cell": cells.run,
            }

            def call(name: str, body: Any = None) -> Any:
                return episode.environment.call(name, body, services)

            opening = self._edited(episode, call("start", asdict(episode.task)), services)
            if self._command:
                return self._run_command(self._command, episode, opening, call)
            episode.transcript = {name: opening[name] for name in ("messages", "tools")}
            self._converse(episode, self._start(episode, stack), call)
            return dict(call("grade"))

    def _through_runner(self, runner: RunnerProcess, episode: EpisodeState) -> Json:
        # The scorer reads the edited files too, and must hold the agent to the user's own rules.
        unedited = Rewording(self.project.root, episode.harness.edits, ())

        def ask_judge(request: Json) -> Json:
            asked = {"role": "judge", "request": unedited(request)}
            return self._helpers.ask(episode.models, asked)

        root, judge = self.project.root, ask_judge if "judge" in episode.models else None
        sources = {str(root / name): path for name, path in self.files().items()}
        seen = self._copies.over(sources, episode.harness.edits)
        try:
            with closing(Serving(self.project, self._traffic, episode)) as serving:
                graded = runner.play(episode.task, serving, judge, episode.environment.stop, seen)
        except EnvironmentFault:
            if episode.out_of_steps:  # The runner failed because we refused it a further step.
                return {"reward": 0, "reason": OUT_OF_STEPS}
            raise
        if not episode.counts["requests"]:
            raise EnvironmentFault(
                "the runner scored it with no call to our model, so no harness could change it. "
                "Have it use the model that it is started with, and no recorded output"
            )
        return graded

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
            running(episode.harness.of_role(MAIN_ROLE), self.profile, self._limits, hidden, stop)
        )
        harness.notes_changes = True
        return harness

    def _converse(self, episode: EpisodeState, harness: SandboxedHarness, call: Any) -> None:
        request = {"model": self._model.name, **self._model.request}
        model, taken = episode.model_for(MAIN_ROLE, self.project.config), 0
        modules = episode.harness.of_role(MAIN_ROLE)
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
            episode.count_step(MAIN_ROLE, can_stream(modules, self.profile, episode.transcript))
            episode.transcript["messages"].append(message)
            episode.module_seconds = harness.seconds
            if not (replies := call("respond", message)):
                return
            episode.transcript["messages"] += replies
        episode.out_of_steps = True

    def _run_command(
        self, command: AgentProcess, episode: EpisodeState, opening: Json, call: Any
    ) -> Json:
        """Runs the user's agent, and grades what it did."""
        work = Work(episode.task, episode.id, episode.environment.stop)
        command.set_up(work)
        given = {"models": self._traffic.names, "tools": opening["tools"]}
        given["tool_instructions"] = opening["tool_instructions"]
        services = {name: partial(call, name) for name in ("hear", "use_tool")}
        edited = self._copies.over(command.mounts, episode.harness.edits)
        try:
            with closing(Serving(self.project, self._traffic, episode)) as serving:
                run = command.run(work, given, serving, services, edited)
            if run["status"] and not episode.out_of_steps:
                raise GuestFault(f"the agent exited with status {run['status']}: {run['errors']}")
        except GuestFault as fault:
            if not episode.counts["requests"]:
                raise EnvironmentFault(
                    f"before any model call, {fault}\n{command.advice(episode.task, str(fault))}"
                ) from None
            if lacks_network(self.project.config.agent, str(fault)):
                raise GuestFault(f"{fault}\n{NO_NETWORK}") from None
            raise
        if self.project.config.environment.test:
            return command.tested(work)
        # A judge must hold the agent to the user's own rules, and not to an edit of them.
        unedited = Rewording(self.project.root, episode.harness.edits, ())
        roles = {
            role: [m if m["role"] == "assistant" else unedited(m) for m in its["messages"]]
            for role, its in by_role(episode.transcript).items()
        }
        done = {"answer": run["answer"], "files": run["files"], "episode": episode.id}
        call("adopt", {**done, "messages": roles.pop(MAIN_ROLE), "roles": roles})
        return dict(call("grade"))
