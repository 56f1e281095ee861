"""One step: a chat-completion request goes in, and one assistant message comes out."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike

from papergraft.harness.acting import Acting
from papergraft.harness.bundle import MAIN_ROLE, Bundle, read_folder
from papergraft.harness.chains import build_chain
from papergraft.harness.changes import Changes
from papergraft.harness.continuity import Continuity, keeps_state
from papergraft.harness.contracts import (
    CORRECTOR,
    Context,
    HarnessError,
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
from papergraft.harness.messages import Call, Json, Message, Tool, without_orphans
from papergraft.harness.restoring import Originals
from papergraft.harness.terms import Terms
from papergraft.harness.voices import with_notes_marked
from papergraft.harness.withdrawals import Asked, is_withdrawn

# Part of every stored episode's key. Raise it with any change that can alter a request or a reply.
BEHAVIOUR = 3
_MISSED_ATTACHMENT = (
    "The model was not shown a picture or file that the caller sent. Keep every message that has "
    "`attachments`, and edit it only with `replace`."
)

# With no alternatives, llama.cpp gives no probabilities. By default it gives 20 for each token.
PROBABILITY_FIELDS: Json = {"logprobs": True, "top_logprobs": 1}

Model = Callable[[Json], Json]  # A chat-completion request, to its response.


@dataclass(frozen=True)
class StepResult:
    """The assistant message, and the state to pass to the conversation's next step."""

    message: Json
    state: Json
    kind: Kind
    acted: tuple[str, ...] = ()  # The modules that changed the request or reply, or made a call.


class Harness:
    """Five chains of modules. Get one from `load_harness`."""

    def __init__(self, bundle: Bundle) -> None:
        self.changes: Changes | None = None  # Set it, to learn which module changes what.
        self._tools: Tools = build_chain(bundle.chain("tools"))
        self._memory: Memory = build_chain(bundle.chain("memory"))
        self._skills: Skills = build_chain(bundle.chain("skills"))
        self._context: Context = build_chain(bundle.chain("context"))
        self._workflow: Workflow = build_chain(bundle.chain("workflow"))
        self._needs_state = any(map(keeps_state, bundle.entries))

    def step(
        self, request: Json, model: Model, state: Json | None = None, profile: Profile | None = None
    ) -> StepResult:
        """Decide the next assistant message. `state` is not changed."""
        loop = _Loop(request, model, _copied(state or {}), profile or Profile())
        continuity = Continuity(loop.states, loop.messages) if self._needs_state else None
        proposal = None if continuity and continuity.lost else loop.run(self)
        if proposal is None or (continuity and continuity.forbids(proposal.calls)):
            loop.calls_left = max(1, loop.calls_left)
            proposal = loop.run(Harness(Bundle()))
        message = loop.sent(proposal)
        return StepResult(message, loop.next_state(continuity), proposal.kind, loop.acted(message))

    def final_request(
        self, request: Json, model: Model, state: Json, profile: Profile
    ) -> tuple[Json | None, Json, tuple[str, ...]]:
        """With no tools or workflow module: the step's last call, the next state, and who acted.

        The call is None, and nothing has been run, if the loop may have to take its reply back.
        """
        loop = _Loop(request, model, _copied(state), profile)
        continuity = Continuity(loop.states, loop.messages) if self._needs_state else None
        if continuity and continuity.is_watching:
            return None, state, ()
        step = loop.begin(Harness(Bundle()) if continuity and continuity.lost else self)
        final, _, is_all_shown = loop.encode(step.prompt, step.offer, {})
        if not is_all_shown:
            raise HarnessError(_MISSED_ATTACHMENT)
        return final, loop.next_state(continuity), loop.acted(None)


class _Loop:
    """What lasts for one step: the modules' states, and the rules on calling the model."""

    def __init__(self, request: Json, model: Model, states: Json, profile: Profile) -> None:
        self.request, self.model, self.states, self.profile = request, model, states, profile
        self.messages = tuple(map(Message.from_json, request["messages"]))
        self.tools = tuple(map(Tool.from_json, request.get("tools") or ()))
        self.terms, self.originals = Terms.of(request), Originals(self.messages, self.tools)
        self.calls_left, self._dialect = profile.max_calls, DIALECTS[profile.dialect]
        self.written: list[Call] = []  # By the model, or passed on by a module.
        self.acting = Acting()
        self._requests: list[Json] = []
        self._last_answer: Json | None = None  # As the model wrote it.
        self._asked: list[Asked] = []
        self._offered: set[str] = set()
        self._replies: list[Message] = []  # Those that were asked for on the caller's terms.
        self._attachments = [part for message in self.messages for part in message.attachments]
        # Each reply, and whether the model was shown every attachment for it.
        self._shown_all: list[tuple[Proposal, bool]] = []

    def begin(self, harness: Harness) -> Step:
        self.harness, self.changes = harness, harness.changes
        return self.prepare(Step(self.request, self.messages, self.tools, self.profile, self))

    def next_state(self, continuity: Continuity | None) -> Json:
        state = {key: value for key, value in self.states.items() if value}
        return _copied(continuity.marked(state) if continuity else state)

    def acted(self, message: Json | None) -> tuple[str, ...]:
        """None has, if the caller's own request was sent once and its reply is passed on."""
        is_untouched = self._requests == [self.request] and message in (None, self._last_answer)
        return () if is_untouched else tuple(sorted(self.acting.modules))

    def run(self, harness: Harness) -> Proposal:
        step = self.begin(harness)
        proposal = harness._workflow.decide(step)
        return harness._tools.act(replace(step, proposal=proposal))

    def sent(self, proposal: Proposal) -> Json:
        """The message for the caller. Raises HarnessError if it breaks the caller's contract."""
        private = self._offered - {tool.name for tool in self.tools}
        if leaked := [call.name for call in proposal.calls if call.name in private]:
            raise HarnessError(f"{leaked[0]} is a module's own tool. Resolve it in `act`.")
        for call in proposal.calls:
            if is_withdrawn(call, self._asked, self.tools):
                raise HarnessError(
                    f"The model withdrew its call to {call.name[:80]} when it was asked again. "
                    "Send its later reply. Ask for a verdict or a score with `offer=Offer()`."
                )
        if self._missed_attachments(proposal):
            raise HarnessError(_MISSED_ATTACHMENT)
        message = self.originals.reply(proposal.message)
        if breach := self.terms.breach_by_module(message, self._replies):
            if proposal.kind == "abstention":
                return {"role": "assistant", "content": None, "refusal": proposal.text}
            raise HarnessError(breach)
        calls = tuple(
            call if call.id else replace(call, id=f"call_{len(self.messages)}_{position}")
            for position, call in enumerate(message.calls)
        )
        return replace(message, calls=calls).to_json()

    def _missed_attachments(self, proposal: Proposal) -> bool:
        """An edited reply cannot be traced to one request, so any of them counts."""
        its_own = [shown for reply, shown in self._shown_all if reply == proposal]
        requests = its_own or [shown for _, shown in self._shown_all]
        return bool(requests) and not any(requests)

    def prepare(self, step: Step) -> Step:
        harness = self.harness
        offer = harness._tools.offer(step)
        offer = replace(offer, tools=self.terms.with_forced(offer.tools, self.tools))
        step = replace(step, offer=offer)
        step = replace(step, evidence=tuple(harness._memory.recall(step)))
        step = replace(step, skills=tuple(harness._skills.match(step)))
        return replace(step, prompt=tuple(harness._context.compose(step)))

    def consult(self, messages: Sequence[Message]) -> str:
        if not self.profile.corrector:
            raise HarnessError("There is no corrector. Check `step.profile.corrector` first.")
        self._count()
        if self.changes:
            self.changes.asked(messages)
        request = DIALECTS["text"].encode({"model": CORRECTOR}, messages, Offer(), self.profile)
        self._requests.append(request)
        self.acting.asked(messages, None, {})
        return Message.from_json(self.model(request)["choices"][0]["message"]).text

    def _count(self) -> None:
        if self.calls_left <= 0:
            raise HarnessError(
                f"A step may call the model {self.profile.max_calls} times. "
                "Check `step.calls_left` before asking again."
            )
        self.calls_left -= 1

    def encode(
        self, messages: Sequence[Message], offer: Offer, sampling: Json
    ) -> tuple[Json, Offer, bool]:
        """A model request, the offer in it, and whether it shows all the caller's attachments."""
        self._count()
        if offer.tools:
            offer = replace(offer, tools=self.terms.with_forced(offer.tools, self.tools))
            offer = replace(offer, tools=tuple(map(self.originals.tool, offer.tools)))
        self._offered.update(tool.name for tool in offer.tools)
        shown = [self.originals.turn(message) for message in without_orphans(messages)]
        if offer.tools or not self.tools or any(m in self.messages for m in shown):
            # Anything else is a module's own question, asked outside the conversation.
            shown = with_notes_marked(shown, self.messages)
        parts = [part for message in shown for part in message.attachments]
        # The model and every other field stay the caller's.
        request = self._dialect.encode({**self.request, **sampling}, shown, offer, self.profile)
        self._requests.append(request)
        return request, offer, all(part in parts for part in self._attachments)

    def ask(
        self, messages: Sequence[Message], offer: Offer, sampling: Json, wants_probabilities: bool
    ) -> Proposal:
        self.acting.asked(messages, offer, sampling)
        if wants_probabilities and self.profile.probabilities and not self.request.get("logprobs"):
            sampling = {**sampling, **PROBABILITY_FIELDS}
        request, offer, is_all_shown = self.encode(messages, offer, sampling)
        choice = self.model(request)["choices"][0]
        self._last_answer = choice["message"]
        reply = self._dialect.decode(choice["message"], offer, self.terms)
        if wants_probabilities:
            reply = replace(reply, tokens=tokens_of(choice))
        self.acting.answered(reply)
        if self.changes:
            self.changes.asked(messages, reply)
        self.originals.add_reply(reply.message)
        self.written += reply.calls
        # With no tools, a module is asking a question of its own.
        if offer.tools or not self.tools:
            self._replies.append(reply.message)
            is_sampled = bool(sampling.get("temperature"))
            self._asked.append(Asked(tuple(messages), offer.tools, is_sampled, reply))
        self._shown_all.append((reply, is_all_shown))
        return reply


def tokens_of(choice: Json) -> tuple[tuple[str, float], ...]:
    """A reply's tokens with their probabilities. With any of them missing, there are none."""
    try:
        written = choice["logprobs"]["content"]
        return tuple((str(each["token"]), math.exp(min(each["logprob"], 0))) for each in written)
    except (KeyError, TypeError):
        return ()


def _copied(state: Json) -> Json:
    try:
        return dict(json.loads(json.dumps(state, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise HarnessError(f"Keep only JSON values in `step.state`: {error}") from None


def load_harness(folder: str | PathLike[str], role: str = MAIN_ROLE) -> Harness:
    """Load a harness folder. Its modules run in this process: load only what you have merged."""
    import logging  # Slow to load, and no episode's sandbox needs it.

    bundle = read_folder(folder)
    if bundle.advice:
        logging.getLogger(__name__).warning("%s", bundle.advice)
    return Harness(bundle.of_role(role))
