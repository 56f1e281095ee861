"""Judging what a module did in the sample scenes."""

from collections.abc import Iterator, Mapping

from papergraft.flows.checks import samples
from papergraft.harness import Json, Message, call_problems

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
