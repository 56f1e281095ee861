"""tau2-bench, through its own orchestrator and grader. It runs in the benchmark's Python."""

import os
import random
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from papergraft.harness import Json, Message
from papergraft.harness.bundle import digest
from papergraft.sandbox.environments import Split, Task, host_calls
from papergraft.sandbox.environments.registry import About
from papergraft.sandbox.guests import bridge

DOMAINS = ("telecom", "airline", "retail")
# The paper's evolve tasks: how many of each kind, from those outside the base set.
SAMPLE_SEED, SAMPLE = 2026, {"service_issue": 18, "mobile_data_issue": 60, "mms_issue": 172}


class Tau2:
    def __init__(
        self,
        domain: str = "telecom",
        solo: bool = False,
        max_steps: int = 200,
        max_errors: int = 10,
    ) -> None:
        if domain not in DOMAINS:
            raise ValueError(f"set domain to one of {', '.join(DOMAINS)}")
        if solo and domain != "telecom":
            raise ValueError("only telecom has a solo mode")
        self._replies: dict[str, Json] = {}
        roles = ("simulator", "judge")
        url = bridge.serve(
            {f"/{role}/chat/completions": partial(self._ask, role) for role in roles}
        )
        # Some retail tasks have a judge, which takes its address from these variables.
        os.environ.update(OPENAI_BASE_URL=f"{url}/judge", OPENAI_API_BASE=f"{url}/judge")
        os.environ.update(OPENAI_API_KEY="none", LITELLM_LOCAL_MODEL_COST_MAP="True")
        os.environ.update(LOGURU_LEVEL="CRITICAL")
        from papergraft.sandbox.environments.tau2 import simulation

        self._simulation = simulation
        self._rules = simulation.Rules(domain, solo, max_steps, max_errors, f"{url}/simulator")
        self.originals, official = simulation.load(domain)  # The benchmark's own, by id.
        self.domain, self._splits = domain, _splits(domain, list(self.originals), official)
        self._session: Any = None

    def tasks(self) -> Iterable[Task]:
        return [
            Task(name, {"hash": digest(self.originals[name].model_dump(mode="json"))}, split=split)
            for name, split in self._splits.items()
        ]

    def start(self, task: Task) -> Any:
        return self.simulate(self.originals[task.id])

    def simulate(self, theirs: Any, solo: bool = False) -> Any:
        """A session of one of the benchmark's own task objects. With `solo`, it has no user."""
        if self._session:
            self._session.end("agent_error")
        self._replies.clear()
        rules = replace(self._rules, solo=True) if solo else self._rules
        self._session = self._simulation.Simulation(rules, theirs)
        return self._session

    def _ask(self, role: Any, request: Json, headers: Json) -> tuple[int, Json]:
        """The benchmark keeps only a turn's text and calls, so its signatures are put back."""
        turns = [
            self._replies.get(_turn_key(turn), turn) if turn["role"] == "assistant" else turn
            for turn in request["messages"]
        ]
        response = host_calls.ask_model(role, {**request, "messages": turns})
        reply = response["choices"][0]["message"]
        self._replies[_turn_key(reply)] = reply
        return 200, {"model": role, **response}  # It needs some name.

    def export(self, episodes: list[Json], models: Json) -> dict[str, str]:
        return {
            "results.json": self._simulation.results(self._rules, self.originals, episodes, models)
        }


def _turn_key(message: Json) -> str:
    turn = Message.from_json(message)
    return repr([call.id for call in turn.calls] or turn.text)


def _splits(domain: str, names: list[str], official: dict[str, list[str]]) -> dict[str, Split]:
    splits: dict[str, Split] = dict.fromkeys(official["test"], "confirm")
    splits |= dict.fromkeys(official["train"], "search")
    if domain != "telecom":  # These have no tasks beyond the base set.
        return splits | dict.fromkeys(sorted(official["train"], key=digest)[::2], "evolve")
    rng = random.Random(SAMPLE_SEED)
    for kind, count in SAMPLE.items():
        unused = sorted(n for n in names if n.startswith(f"[{kind}]") and n not in splits)
        splits |= dict.fromkeys(rng.sample(unused, count), "evolve")
    return splits


ABOUT = About(Tau2, is_benchmark=True, simulator_has_tools=True)
