"""One step: a chat-completion request goes in, and one assistant message comes out."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike

from papergraft.harness.bundle import Bundle, read_folder
from papergraft.harness.chains import build_chain
from papergraft.harness.contracts import (
    CORRECTOR,
    Context,
    Kind,
    Memory,
    Offer,
    Profile,
    Proposal,
    Skills,
    Step,
    Tools,
    Workflow,
)
from papergraft.harness.dialects import DIALECTS
from papergraft.harness.errors import HarnessError
from papergraft.harness.messages import Json, Message, Tool, without_orphans

Model = Callable[[Json], Json]  # A chat-completion request, to its response.


@dataclass(frozen=True)
class StepResult:
    """The assistant message, and the state to pass to the conversation's next step."""

    message: Json
    state: Json
    kind: Kind


class Harness:
    """Five chains of modules. Get one from `load_harness`."""

    def __init__(self, bundle: Bundle) -> None:
        self._tools: Tools = build_chain(bundle.chain("tools"))
        self._memory: Memory = build_chain(bundle.chain("memory"))
        self._skills: Skills = build_chain(bundle.chain("skills"))
        self._context: Context = build_chain(bundle.chain("context"))
        self._workflow: Workflow = build_chain(bundle.chain("workflow"))

    def step(
        self, request: Json, model: Model, state: Json | None = None, profile: Profile | None = None
    ) -> StepResult:
        """Decide the next assistant message. `state` is not changed."""
        loop = _Loop(self, request, model, _copied(state or {}), profile or Profile())
        messages = tuple(map(Message.from_json, request["messages"]))
        tools = tuple(map(Tool.from_json, request.get("tools") or ()))

        step = loop.prepare(Step(request, messages, tools, loop.profile, loop))
        proposal = self._workflow.decide(step)
        proposal = self._tools.act(replace(step, proposal=proposal))

        private = loop.offered - {tool.name for tool in tools}
        if leaked := [call.name for call in proposal.calls if call.name in private]:
            raise HarnessError(f"{leaked[0]} is a module's own tool. Resolve it in `act`.")
        calls = tuple(
            call if call.id else replace(call, id=f"call_{len(messages)}_{position}")
            for position, call in enumerate(proposal.calls)
        )
        state = {key: value for key, value in loop.states.items() if value}
        message = replace(proposal, calls=calls).message
        return StepResult(message.to_json(), _copied(state), proposal.kind)


class _Loop:
    """What lasts for one step: the modules' states, and the rules on calling the model."""

    def __init__(
        self, harness: Harness, request: Json, model: Model, states: Json, profile: Profile
    ) -> None:
        self.harness, self.request, self.model = harness, request, model
        self.states, self.profile = states, profile
        self.calls_left = profile.max_calls
        self.offered: set[str] = set()

    def prepare(self, step: Step) -> Step:
        harness = self.harness
        step = replace(step, offer=harness._tools.offer(step))
        step = replace(step, evidence=tuple(harness._memory.recall(step)))
        step = replace(step, skills=tuple(harness._skills.match(step)))
        return replace(step, prompt=tuple(harness._context.compose(step)))

    def consult(self, messages: Sequence[Message]) -> str:
        if not self.profile.corrector:
            raise HarnessError("There is no corrector. Check `step.profile.corrector` first.")
        self._count()
        request = DIALECTS["text"].encode({"model": CORRECTOR}, messages, Offer(), self.profile)
        return Message.from_json(self.model(request)["choices"][0]["message"]).text

    def _count(self) -> None:
        if self.calls_left <= 0:
            raise HarnessError(
                f"A step may call the model {self.profile.max_calls} times. "
                "Check `step.calls_left` before asking again."
            )
        self.calls_left -= 1

    def ask(self, messages: Sequence[Message], offer: Offer, sampling: Json) -> Proposal:
        self._count()
        self.offered.update(tool.name for tool in offer.tools)
        dialect = DIALECTS[self.profile.dialect]
        # The model and every other field stay the caller's.
        request = {**self.request, **sampling}
        response = self.model(
            dialect.encode(request, without_orphans(messages), offer, self.profile)
        )
        return dialect.decode(response["choices"][0]["message"], offer)


def _copied(state: Json) -> Json:
    try:
        return dict(json.loads(json.dumps(state, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise HarnessError(f"Keep only JSON values in `step.state`: {error}") from None


def load_harness(folder: str | PathLike[str]) -> Harness:
    """Load a harness folder. Its modules run in this process: load only what you have merged."""
    return Harness(read_folder(folder))
