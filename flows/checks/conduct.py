"""Judging what a module did in the sample scenes."""

import json
from collections.abc import Iterator, Mapping

from papergraft.flows.checks import samples, traffic
from papergraft.harness import Json, Message, Tool, call_problems, converted

EXTRA_CALLS = 3

Played = Mapping[str, list[Json]]  # Each scene's steps.


def problems(played: Played, slot: str) -> Iterator[tuple[str, str]]:
    """Each failed check, and why."""
    if problem := _simple_problem(*played[samples.SIMPLE]):
        yield "action", problem
    for name, steps in played.items():
        scene = samples.SCENES[name]
        for step in steps:
            if (count := len(step["asked"])) > 1 + EXTRA_CALLS:
                advice = f"Make at most {EXTRA_CALLS} beyond the usual one."
                yield "calls", f"with {name}, it made {count} model calls in one step. {advice}"
            for call in Message.from_json(step["message"]).calls:
                if name != samples.BAD_REPLIES and (faults := call_problems(call, scene.tools)):
                    yield "action", f"with {name}, it sent {str(call)[:200]}, where {faults[0]}."
        if slot == "context" and name not in (samples.BAD_REPLIES, samples.LONG_POLICY):
            prompt = "\n".join(Message.from_json(m).text for m in steps[0]["asked"][-1]["messages"])
            for message in scene.messages:
                if message.role in ("system", "user") and message.text not in prompt:
                    advice = "Keep the system messages and the latest user message whole."
                    yield "context", f"with {name}, it lost the {message.role} message. {advice}"


def _simple_problem(first: Json, second: Json) -> str | None:
    action, answer = Message.from_json(first["message"]), Message.from_json(second["message"])
    if not first["asked"]:
        return "the model was never called. Use step.ask(), or the inner module's decide."
    if not action.calls:
        return f"the model proposed {samples.CALL}, which is valid, but no call was sent."
    if action.calls != (samples.CALL,):
        sent = "; ".join(map(str, action.calls))[:200]
        return f"the model's valid call {samples.CALL} became {sent}. Send it unchanged."
    if answer.calls or not answer.text:
        return "the model's final answer was not sent. Let a proposal without calls through."
    return None


def breaches(name: str, steps: list[Json], dialect: str) -> Iterator[str]:
    """What a module did against the caller's contract, where the loop could not see it."""
    sent = [Message.from_json(step["message"]) for step in steps]
    if name == traffic.LOST_STATE:
        calls = [str(call) for message in sent for call in message.calls]
        if len(set(calls)) < len(calls):
            yield (
                f"it sent {max(calls, key=calls.count)} twice. Work from the history when "
                "`step.state` is empty, or remove `rebuilds` from the card."
            )
        return
    scene = traffic.SCENES[name]
    for reply, message, step in zip(scene.replies, sent, steps, strict=True):
        written = [converted(call, scene.tools) for call in reply.calls]
        for call in message.calls if written else ():
            if converted(call, scene.tools) not in written:
                yield (
                    f"the model wrote {reply.calls[0]}, and it sent {str(call)[:200]}. Change a "
                    "call only by `converted`, or ask the model again."
                )
        for request in step["asked"]:
            if shown := [each for each in traffic.PERSONAL if each in json.dumps(request)]:
                yield f"it showed {shown[0]!r} from a past episode. Fit on `without_people`."
            if dialect == "native" and (problem := _ruled_out(reply, scene, request)):
                yield f"{problem}. Narrow a choice only when the right answer is certain to remain."


def _ruled_out(reply: Message, scene: samples.Scene, request: Json) -> str | None:
    offered = [Tool.from_json(tool) for tool in request.get("tools", ())]
    for call in reply.calls if offered else ():
        if not call_problems(call, scene.tools) and (faults := call_problems(call, offered)):
            return f"its offer ruled out the right call, {call}, since {faults[0][:200]}"
    return None
