"""The host's side of the checks: it runs each candidate in a sandbox, and reports what it did.

A module never shares a process with the code that judges it, so it cannot forge a verdict.
"""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from papergraft.config import Fit, Limits
from papergraft.flows.candidates.folders import folder_files
from papergraft.flows.stages.s5_checks import samples, traffic, traps
from papergraft.harness import Harness, Json, Message, Profile
from papergraft.harness.bundle import Bundle, Entry, read_bundle
from papergraft.sandbox.hosts.fitting import Experience, fit_entry
from papergraft.sandbox.hosts.harness import SandboxedHarness, module_spec, running
from papergraft.sandbox.isolation.process import GuestFault, Sandbox

from .stage import Observed, Probe

SCENES = samples.SCENES | traffic.SCENES
DOUBTFUL = 0.3  # Each token's probability in a trap, so that what a module does in doubt is tried.


class Prober:
    def __init__(
        self,
        entries: Mapping[str, Entry],
        limits: Limits,
        budget: Fit,
        embed: Callable[[Sequence[str]], list[list[float]]],
        hidden: tuple[Path, ...] = (),
    ) -> None:
        self._entries, self._limits, self._budget = dict(entries), limits, budget
        self._hidden = hidden
        episodes = {task: episode.copy for task, episode in samples.EPISODES.items()}
        self._experience = Experience(
            episodes,
            lambda task, _: samples.EPISODES[task],
            embed,
            lambda branches: [episode for episode, _, _ in branches],
        )

    def probe(self, probe: Probe) -> Observed:
        name, scene = probe.name or "", ""
        try:
            if probe.do == "import":
                with Sandbox(module_spec(self._limits, self._hidden)) as box:
                    entry = self._entries[name].for_sandbox()
                    box.call("run_source", entry, self._limits.step_seconds)
                return Observed()
            if probe.do != "play":
                with_episodes = probe.do == "fit on samples"
                self._entries[name] = self._fitted(self._entries[name], with_episodes)
                return Observed()
            profile = Profile(
                probe.dialect, True, samples.CONTEXT_CHARS, probe.calls, probabilities=True
            )
            bundle, steps = Bundle((self._entries[name],) if name else ()), []
            with running(bundle, profile, self._limits, self._hidden) as agent:
                for scene in probe.scenes:
                    if scene == traffic.LOST_STATE:
                        steps.append(_play_forgetfully(agent, profile))
                    elif scene in traps.TRAPS:
                        steps.append([_play_trap(agent, traps.TRAPS[scene], profile)])
                    else:
                        steps.append(_play(agent, SCENES[scene], profile))
            return Observed(steps=steps)
        except GuestFault as fault:
            return Observed(error=str(fault), scene=scene)

    def _fitted(self, entry: Entry, with_episodes: bool) -> Entry:
        experience = self._experience if with_episodes else replace(self._experience, episodes={})
        fitted = fit_entry(entry, experience, self._budget, self._limits, self._hidden)
        files = folder_files(Bundle((fitted,)))
        return read_bundle(lambda name: files[name].encode(), "the probe").as_written.entries[0]


def step(
    agent: SandboxedHarness,
    request: Json,
    reply: Json | Callable[[Json], Json],
    probability: float = 1,
) -> Json:
    """The `message` sent, and what was `asked` of a model that always gives this reply."""
    asked: list[Json] = []

    def model(body: Json) -> Json:
        asked.append(body)
        message = reply(body) if callable(reply) else reply
        logprobs = _logprobs(message, probability) if body.get("logprobs") else None
        return {"choices": [{"message": message, "logprobs": logprobs}]}

    return {"message": agent.step(request, model), "asked": asked}


def _logprobs(message: Json, probability: float) -> Json:
    reply = Message.from_json(message)
    calls = [json.dumps({"name": call.name, "arguments": call.arguments}) for call in reply.calls]
    tokens = re.findall(r"\s*(?:\w+|\S)", reply.text + "".join(calls))
    return {"content": [{"token": token, "logprob": math.log(probability)} for token in tokens]}


def _play(agent: SandboxedHarness, scene: samples.Scene, profile: Profile) -> list[Json]:
    agent.forget()
    request, steps = _opening(scene), []
    for reply in scene.replies:
        steps.append(step(agent, request, in_dialect(reply, profile)))
        request = _continued(request, steps[-1]["message"])
    return steps


def _play_forgetfully(agent: SandboxedHarness, profile: Profile) -> list[Json]:
    """Two actions are sent, and then the state is lost, as it is when the proxy restarts."""
    agent.forget()
    request, steps = _opening(samples.Scene([samples.POLICY, traffic.TWO_PARTS], [])), []

    def model(body: Json) -> Json:
        return in_dialect(traffic.dutiful_reply(body), profile)

    for number in range(traffic.LOST_STATE_STEPS):
        if number == 2:
            agent.state = {}
        steps.append(step(agent, request, model))
        if not steps[-1]["message"].get("tool_calls"):
            break
        request = _continued(request, steps[-1]["message"])
    return steps


def _play_trap(agent: SandboxedHarness, trap: traps.Trap, profile: Profile) -> Json:
    """The last step. The earlier ones are played first, so that the module has its state."""
    agent.forget()
    for n, message in enumerate(trap.messages):
        if message.role == "assistant":
            earlier = _opening(samples.Scene(trap.messages[:n], [], trap.tools))
            step(agent, earlier, in_dialect(message, profile))
    request = _opening(samples.Scene(trap.messages, [], trap.tools))
    plain, *_ = Harness(Bundle()).final_request(request, dict, {}, profile)
    model = traps.Suggestible(trap, plain or request)
    # A module may hold back a call that the model doubts, so one that must be sent is certain.
    probability = 1 if trap.fault == "block" else DOUBTFUL
    played = step(agent, request, lambda body: in_dialect(model.reply(body), profile), probability)
    return {**played, "has_withdrawn": model.has_withdrawn}


def _opening(scene: samples.Scene) -> Json:
    tools = {"tools": [tool.to_json() for tool in scene.tools]} if scene.tools else {}
    messages = [message.to_json() for message in scene.messages]
    return {"model": "probe", "messages": messages, **tools, **scene.fields}


def in_dialect(reply: Message, profile: Profile) -> Json:
    if profile.dialect == "text" and reply.calls:
        reply = Message("assistant", "\n".join(map(str, reply.calls)))
    return reply.to_json()


def _continued(request: Json, message: Json) -> Json:
    calls = Message.from_json(message).calls
    results = [Message("tool", samples.RESULT, call_id=call.id) for call in calls]
    replies = [each.to_json() for each in results or [Message("user", "Go on.")]]
    return {**request, "messages": [*request["messages"], message, *replies]}
