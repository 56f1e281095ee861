"""Trying a project's set-up, for next to nothing, before a sweep spends on it."""

import random
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Literal, get_args

from papergraft.apis.inner import LIMITS, RequestRefused
from papergraft.config import Record, Role
from papergraft.errors import PapergraftError
from papergraft.flows.candidates.editable import editable_files, suggestion
from papergraft.flows.git.remote import Remote
from papergraft.flows.git.repository import Repository
from papergraft.flows.operations.evaluate import find_harness
from papergraft.flows.operations.export import stale_exports
from papergraft.flows.prompting.judge import rate_labelled
from papergraft.flows.stats.agreement import Agreement
from papergraft.flows.sweep.inputs import SweepInputs, check_splits, unedited_notices
from papergraft.flows.sweep.plan import Plan, first_plan, sample_episodes
from papergraft.gateway.gateway import Gateway
from papergraft.harness import HarnessError, Json, Message, Profile, Tool
from papergraft.harness.bundle import Bundle
from papergraft.ledger import NO_SWEEP
from papergraft.onboarding.trying_provider import ProviderTry
from papergraft.project import Project
from papergraft.sandbox.environments import Split, Task
from papergraft.sandbox.episodes.batches import NEVER_CALLED, BatchRunner
from papergraft.sandbox.episodes.loading import require_roles
from papergraft.sandbox.episodes.rehearsal import rehearse
from papergraft.sandbox.episodes.results import Result
from papergraft.sandbox.hosts.agent import NO_NETWORK, lacks_network
from papergraft.sandbox.hosts.harness import running
from papergraft.sandbox.tasks.loading import load_tasks

Level = Literal["ok", "warning", "failed"]
Verdict = tuple[Level, str]

JUDGED = 10  # Tasks to try when each costs a call to the judge, or the start of a runner.
IDLE_STEPS = 4
WEAK_GAIN = 0.2
_FOR_A_CONVERSATION = {"sandbox", "git", "task model", "corrector model"}
_PING = Tool("ping", "Check the line.")


class Check(Record):
    name: str
    level: Level
    message: str


class Doctor:
    def __init__(self, project: Project, most: int) -> None:
        self._project, self._most = project, most
        self._tasks: list[Task] = []
        self.free_tasks: list[str] = []
        self.plan: Plan | None = None
        self.judge: Json | None = None

    def checks(self) -> Iterator[Check]:
        """A check is left out if one that it needs has failed."""
        failed: set[str] = set()
        with closing(Gateway(self._project, NO_SWEEP)) as gateway:
            models = self._project.config.models
            roles = self._project.config.all_models
            is_judged = self._project.config.environment.grader == "judge"
            for_episodes = {"git", "splits", "idle agent"}
            for_episodes |= {f"{role} model" for role in self._project.config.episode_models}
            steps: list[tuple[str, Callable[[], Verdict], set[str]]] = [
                ("config", lambda: ("ok", "papergraft.toml is valid."), set()),
                ("sandbox", self._sandbox, set()),
                ("git", self._git, set()),
                ("modules", self._modules, {"git"}),
                ("edits", self._edits, {"git"}),
                ("pull requests", self._pulls, {"git"}),
                *((f"{r} model", partial(self._model, gateway, r), set()) for r in roles),
                *(
                    [("conversation", partial(self._conversation, gateway), _FOR_A_CONVERSATION)]
                    if not models.task.local
                    else []
                ),
                ("tasks", self._load_tasks, {"sandbox"}),
                ("splits", self._splits, {"tasks"}),
                ("idle agent", partial(self._idle, gateway), {"tasks", "judge model"}),
                *(
                    [("labels", partial(self._labels, gateway), {"tasks", "judge model"})]
                    if is_judged
                    else []
                ),
                ("real episodes", partial(self._real_episodes, gateway), for_episodes),
                ("plan", partial(self._plan, gateway), {"real episodes"}),
            ]
            for name, check, needs in steps:
                if needs & failed:
                    failed.add(name)
                    continue
                try:
                    level, message = check()
                except (PapergraftError, HarnessError) as error:
                    level, message = "failed", str(error)
                if level == "failed":
                    failed.add(name)
                yield Check(name=name, level=level, message=message)

    def _sandbox(self) -> Verdict:
        with running(Bundle(), Profile(), self._project.config.limits):
            return "ok", "bubblewrap starts."

    def _git(self) -> Verdict:
        repository = Repository(self._project)
        base = repository.base()
        repository.require_signing(base)
        modules = ", ".join(entry.name for entry in repository.harness(base).entries)
        branch = self._project.config.git.base
        return "ok", f"The champion, on {branch} at {base[:8]}, is {modules or 'the baseline'}."

    def _modules(self) -> Verdict:
        if advice := find_harness(self._project, None).advice:
            return "warning", advice
        require_roles(find_harness(self._project, None), self._project.config)
        if stale := stale_exports(self._project):
            return "warning", "\n".join(stale)
        return "ok", "The champion has none that is known to be unsafe."

    def _edits(self) -> Verdict:
        if not (files := editable_files(self._project)):
            return "ok", suggestion(self._project) or "No file is listed as editable."
        repository = Repository(self._project)
        if notices := unedited_notices(repository, repository.base(), files):
            return "warning", "\n".join(notices.values())
        return "ok", f"A sweep may edit the prose of {', '.join(files)}."

    def _pulls(self) -> Verdict:
        repository, wanted = Repository(self._project), self._project.config.git.push
        remote = Remote(self._project, repository)
        host = remote.host
        if remote.url and (not isinstance(host, str) if wanted is None else wanted):
            remote.push("papergraft/doctor", repository.base(), "--dry-run", "--no-verify")
        if isinstance(host, str):
            return "ok", f"None will be opened. {host}"
        host.find("papergraft/doctor")
        return "ok", "GitHub accepts the token for reading them."

    def _model(self, gateway: Gateway, role: Role) -> Verdict:
        config = gateway.config(role)
        tools = self._uses_tools(role)
        asked = "Call the ping tool." if tools else "Reply with one word."
        request = {"messages": [Message("user", asked).to_json()], **config.request}
        if config.local and not request.keys() & set(LIMITS):
            request["max_tokens"] = 4
        try:
            reply = gateway.uncached(
                role, request | ({"tools": [_PING.to_json()]} if tools else {})
            )
        except RequestRefused as refusal:
            other_way = ', or dialect = "text"' if role == "task" else ""
            remedy = f" It needs a model that takes tools{other_way}." if tools else ""
            return "failed", (
                f"{config.name} refused a simple request: {refusal}\n"
                f"Check request in [{self._project.config.section_of(role)}].{remedy}"
            )
        said = f"{config.name} answered in {reply.seconds:.1f} s"
        if tools and not reply.response["choices"][0]["message"].get("tool_calls"):
            remedy = 'Try dialect = "text".' if role == "task" else "This role needs tool calls."
            return "warning", f"{said}, without the call that we asked for. {remedy}"
        if not reply.input_tokens:
            return "warning", f"{said}, but reports no usage, so spend cannot be counted."
        if not config.local and not (config.input_price or config.output_price):
            return "ok", f"{said}. Set input_price and output_price to see what a sweep costs."
        return "ok", f"{said}."

    def _conversation(self, gateway: Gateway) -> Verdict:
        champion = find_harness(self._project, None)
        whole, streamed = (ProviderTry(self._project, gateway, champion, s) for s in (False, True))
        whole.play()
        streamed.play()
        if problems := whole.problems + streamed.problems:
            remedy = "Check api and request in [models.task], or remove the module at fault."
            return "failed", "\n".join([*problems, remedy])
        if not (whole.results and streamed.results):
            return "warning", "Nothing was refused, but no tool was called, so no result was tried."
        if not (streamed.has_streamed or streamed.is_held):
            return "warning", "Nothing was refused, but the provider did not stream when asked to."
        said = "The provider took a conversation with tools through the champion, streamed and not."
        if streamed.is_held:
            said += " The champion holds a stream until its step is complete."
        if whole.lost_thinking or streamed.lost_thinking:
            said += " The champion changes earlier turns, so the model lost some of its thinking."
        return "ok", said

    def _uses_tools(self, role: Role) -> bool:
        config = self._project.config
        about = config.environment.about
        return {
            "task": config.profile.dialect == "native",
            "coding": config.implement.agent is not None,
            "simulator": bool(about and about.simulator_has_tools),
        }.get(role, False)

    def _load_tasks(self) -> Verdict:
        self._tasks = load_tasks(self._project)
        groups = len({task.group for task in self._tasks})
        return "ok", f"{len(self._tasks)} tasks in {groups} groups."

    def _splits(self) -> Verdict:
        check_splits(self._tasks, self._project.config.gate)
        counts = {name: sum(task.split == name for task in self._tasks) for name in get_args(Split)}
        said = ", ".join(f"{count} {name}" for name, count in counts.items() if count) + "."
        names_by_group = defaultdict(list)
        for task in self._tasks:
            names_by_group[task.group].append(task.id)
        if len(largest := max(names_by_group.values(), key=len)) > 1:
            said += (
                " Copies and near-copies share a group and a split. The largest group has "
                f"{len(largest)} tasks, such as {largest[0]} and {largest[1]}."
            )
        return "ok", said

    def _idle(self, gateway: Gateway) -> Verdict:
        judged = self._project.config.environment.grader == "judge"
        is_dear = judged or self._project.config.runner
        count = min(len(self._tasks), self._most, JUDGED if is_dear else self._most)
        tasks = random.Random(0).sample(self._tasks, count)
        judge = (lambda request: gateway.uncached("judge", request).response) if judged else None
        # If the first fails, so will the rest.
        runs = rehearse(self._project, tasks[:1], IDLE_STEPS, judge)
        if not runs[0].error:
            runs += rehearse(self._project, tasks[1:], IDLE_STEPS, judge)
        if broken := [run for run in runs if run.reward is None]:
            return "failed", f"The task {broken[0].task} could not be scored: {broken[0].error}"
        if not any(run.requests for run in runs):
            return "failed", NEVER_CALLED
        stopping = {task.id for task in tasks if task.feasible is False}
        self.free_tasks = sorted(r.task for r in runs if r.reward and r.task not in stopping)
        if self.free_tasks:
            return "warning", (
                f"Doing nothing scores on {len(self.free_tasks)} of {len(runs)} tasks, such as "
                f"{', '.join(self.free_tasks[:5])}. Unless that is right, tighten their grading."
            )
        if crashed := [run for run in runs if run.error]:
            return "warning", f"Given a plain refusal for a reply, {crashed[0].error}"
        return "ok", f"Doing nothing scores on none of {len(runs)} tasks."

    def _labels(self, gateway: Gateway) -> Verdict:
        rated = rate_labelled(self._project, gateway, self._tasks)
        agreement, differing = Agreement.of(rated), [r for r in rated if r.verdict is not r.label]
        self.judge = {**agreement.model_dump(), "disagreements": [r._asdict() for r in differing]}
        words = {True: "pass", False: "fail", None: "nothing"}
        lines = [
            f"{name}: you say {words[label]}, and it says {words[verdict]}. "
            + textwrap.shorten(reason, 300)
            for name, label, verdict, reason in differing
        ]
        if agreement.is_chance:
            return "failed", "\n".join([f"{agreement} So it cannot confirm a gain.", *lines])
        return "ok" if agreement.is_measured else "warning", "\n".join([str(agreement), *lines])

    def _real_episodes(self, gateway: Gateway) -> Verdict:
        project, runner = self._project, BatchRunner(self._project, gateway, NO_SWEEP)
        results = sample_episodes(SweepInputs.read(project), runner)
        if broken := [result for result in results if result.reward is None]:
            return "failed", f"The task {broken[0].task} could not be scored: {broken[0].error}"
        runner.require_model_calls(results)
        graded = [result for result in results if result.status != "crashed"]
        if not graded:
            return "failed", f"All {len(results)} crashed. In {results[0].task}, {results[0].error}"
        # An agent may hand its tool's error to the model, and so never crash.
        cut_off = list(filter(self._lacked_network, graded))
        solved = sum(result.status == "solved" for result in results)
        if len(cut_off) == len(graded) and not solved:
            return "failed", NO_NETWORK
        said = f"The champion solved {solved} of {len(results)} evolve tasks."
        doubts = list(self._doubts(results))
        if cut_off:  # A coding agent may only have read about such an error.
            doubts.append(
                f"In {cut_off[0].task}, a tool speaks of a failed connection. {NO_NETWORK}"
            )
        return "warning" if doubts else "ok", "\n".join([said, *doubts])

    def _lacked_network(self, result: Result) -> bool:
        turns = self._project.ledger.transcript(result.key)["messages"]
        told = " ".join(Message.from_json(turn).text for turn in turns if turn["role"] == "tool")
        return lacks_network(self._project.config.agent, told)

    def _doubts(self, results: list[Result]) -> Iterator[str]:
        config = self._project.config
        if crashed := [result for result in results if result.status == "crashed"]:
            yield f"The task {crashed[0].task} crashed: {crashed[0].error}"
        if all(result.out_of_steps for result in results):
            yield f"Each was cut off at [limits] steps = {config.limits.steps}. Raise that."
        if not any(result.reward for result in results) and results[0].reason:
            reason = textwrap.shorten(results[0].reason, 300)
            yield f"Check that a right answer can pass. The grader said: {reason}"
        for role in config.agent_models if config.roles else ():
            if not any(result.usage.get(f"{role}/calls") for result in results):
                model = config.agent_models[role].name
                yield f"None called the role {role}. Your agent must ask for the model {model}."

    def _plan(self, gateway: Gateway) -> Verdict:
        runner = BatchRunner(self._project, gateway, NO_SWEEP)
        self.plan = first_plan(SweepInputs.read(self._project), runner)
        is_weak = self.plan.detectable_gain > WEAK_GAIN or not self.plan.searches
        return "warning" if is_weak else "ok", str(self.plan)
