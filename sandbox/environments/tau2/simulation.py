"""One tau2-bench episode. Its orchestrator leads, so it runs on a thread that waits for us."""

import queue
import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tau2.agent.llm_agent import LLMAgent, LLMSoloAgent
from tau2.config import DEFAULT_LLM_ARGS_USER
from tau2.data_model import simulation as records
from tau2.data_model.message import AssistantMessage, ToolCall
from tau2.evaluator.evaluator import EvaluationType, evaluate_simulation
from tau2.orchestrator.orchestrator import Orchestrator
from tau2.registry import registry
from tau2.run import get_tasks, load_task_splits
from tau2.user.user_simulator import DummyUser, UserSimulator
from tau2.utils.utils import get_now

from papergraft.harness import Call, Json, Message, Tool
from papergraft.sandbox.environments import Opening, Outcome


@dataclass(frozen=True)
class Rules:
    domain: str
    solo: bool
    max_steps: int
    max_errors: int
    simulator_url: str

    def environment(self) -> Any:
        return registry.get_env_constructor(self.domain)(solo_mode=self.solo)


class _Ended(BaseException):
    """Unwinds the orchestrator, past its own handlers."""


def load(domain: str) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The tasks by id, and the ids in each official split."""
    tasks = get_tasks(domain, task_split_name="full" if domain == "telecom" else "base")
    return {task.id: task for task in tasks}, load_task_splits(domain)


class Simulation:
    def __init__(self, rules: Rules, task: Any) -> None:
        self._rules, self._task, self._started = rules, task, get_now()
        self._heard: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._said: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._run: Any = None  # Set once the episode is over.
        world = rules.environment()
        theirs = world.get_user_tools() if world.user_tools else None
        given = {"domain_policy": world.get_policy(), "llm": "papergraft"}
        if rules.solo:
            tools = [*world.get_tools(), *(theirs or ())]
            self._agent, user = LLMSoloAgent(tools=tools, task=task, **given), DummyUser()
        else:
            self._agent = LLMAgent(tools=world.get_tools(), **given)
            to_bridge = {"api_base": rules.simulator_url, "api_key": "none", "timeout": 86_400}
            user = UserSimulator(
                tools=theirs,
                instructions=str(task.user_scenario),
                llm="openai/simulator",
                llm_args={**DEFAULT_LLM_ARGS_USER, **to_bridge},
            )
        self._agent.generate_next_message = self._take_turn
        # It gets no seed, which it would pass to the simulator and so make every trial alike.
        self._orchestrator = Orchestrator(
            domain=rules.domain,
            agent=self._agent,
            user=user,
            environment=world,
            task=task,
            max_steps=rules.max_steps,
            max_errors=rules.max_errors,
            solo_mode=rules.solo,
        )
        self._thread = threading.Thread(target=self._orchestrate, daemon=True)

    def opening(self) -> Opening:
        self._thread.start()
        first, policy = self._listen(), self._agent.system_prompt
        if self._rules.solo:
            # Modules, and many chat templates, look for the request in a user's turn.
            policy = policy.rpartition("<ticket>")[0].rstrip()
            turns = [Message("user", self._task.ticket)]
        elif self._run:
            raise RuntimeError("the simulated user left before the agent had spoken")
        else:
            turns = [*map(_ours, self._orchestrator.agent_state.messages), *first]
        tools = [Tool.from_json(tool.openai_schema) for tool in self._agent.tools]
        return Opening([Message("system", policy), *turns], tools)

    def respond(self, message: Message) -> Sequence[Message]:
        if not message.calls and not message.text.strip():
            self.end("agent_error")  # The orchestrator would raise, and look like an outage.
            return ()
        self._said.put(message)
        return self._listen()

    def grade(self) -> Outcome:
        self.end("max_steps")
        self._run.reward_info = evaluate_simulation(
            simulation=self._run,
            task=self._task,
            evaluation_type=EvaluationType.ALL,
            solo_mode=self._rules.solo,
            domain=self._rules.domain,
        )
        return Outcome(self._run.reward_info.reward, {"tool_errors": self._orchestrator.num_errors})

    def record(self) -> Json:
        if self._run is None:  # The harness crashed.
            self.end("agent_error")
            self.grade()
        return dict(self._run.model_dump(mode="json"))

    def end(self, reason: str) -> None:
        """Stop an episode that the orchestrator has not finished."""
        if self._run is None:
            self._said.put(None)
            self._thread.join()
            self._run = records.SimulationRun(
                id=str(uuid.uuid4()),
                task_id=self._task.id,
                start_time=self._started,
                end_time=get_now(),
                duration=0,
                termination_reason=reason,
                messages=self._orchestrator.get_trajectory(),
            )

    def _orchestrate(self) -> None:
        try:
            self._heard.put(self._orchestrator.run())
        except BaseException as error:
            self._heard.put(error)

    def _listen(self) -> list[Message]:
        heard = self._heard.get()
        if isinstance(heard, BaseException):
            raise heard
        if isinstance(heard, records.SimulationRun):
            self._run = heard
            return []
        return list(map(_ours, getattr(heard, "tool_messages", [heard] if heard else [])))

    def _take_turn(self, message: Any, state: Any) -> tuple[Any, Any]:
        self._heard.put(message)
        if (said := self._said.get()) is None:
            raise _Ended
        # Built only now, since the grader sorts messages by when they were made.
        if self._rules.solo and any(c.name == LLMSoloAgent.STOP_FUNCTION_NAME for c in said.calls):
            return AssistantMessage(role="assistant", content=LLMSoloAgent.STOP_TOKEN), state
        calls = [ToolCall(id=c.id, name=c.name, arguments=c.arguments) for c in said.calls]
        text = said.text or None
        return AssistantMessage(role="assistant", content=text, tool_calls=calls or None), state


def _ours(message: Any) -> Message:
    if message.role == "tool":
        return Message("tool", message.content or "", call_id=message.id)
    calls = tuple(Call(c.name, c.arguments, c.id) for c in message.tool_calls or ())
    return Message(message.role, message.content or "", calls)


def results(rules: Rules, tasks: dict[str, Any], episodes: list[Json], models: Json) -> str:
    """The benchmark's results file. Of the models it holds only names, so never a key."""
    runs = [records.SimulationRun(**each["record"] | {"trial": each["trial"]}) for each in episodes]
    info = records.Info(
        git_commit="unknown",
        num_trials=1 + max(run.trial for run in runs),
        max_steps=rules.max_steps,
        max_errors=rules.max_errors,
        user_info=records.UserInfo(
            implementation="dummy_user" if rules.solo else "user_simulator",
            llm=None if rules.solo else models.get("simulator"),
        ),
        agent_info=records.AgentInfo(
            implementation="llm_agent_solo" if rules.solo else "llm_agent", llm=models["task"]
        ),
        environment_info=rules.environment().get_info(),
    )
    played = [tasks[name] for name in dict.fromkeys(run.task_id for run in runs)]
    return str(records.Results(info=info, tasks=played, simulations=runs).model_dump_json(indent=1))
