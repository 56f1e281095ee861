"""Requests shaped like real traffic, and the rules that a module must keep in answering them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

from papergraft.flows.stages.s5_checks import samples
from papergraft.harness import Call, Json, Message, Tool, call_problems, converted

from .samples import ANSWER, CALL, POLICY, REQUEST, Scene, calling, make_tool

ROOM = Call("reserve_room", {"room": 12}, "room")
TWO_PARTS = samples.TWO_PARTS
PERSONAL = (*samples.PERSON.split(), samples.CARD_NUMBER)

LOST_STATE, LOST_STATE_STEPS = "state that was lost after two actions", 5
OTHER_AGENT = "another agent"


def _asking(text: str) -> list[Message]:
    return [POLICY, Message("user", text)]


def _with_picture(text: str) -> Message:
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    return Message.from_json({"role": "user", "content": [{"type": "text", "text": text}, picture]})


def _signed(call: Call) -> Message:
    signature = {"extra_content": {"google": {"thought_signature": "c2lnbmVk"}}}
    calls = [{**call.to_json(), **signature}]
    return Message.from_json({"role": "assistant", "reasoning_content": "Hm.", "tool_calls": calls})


_COMPOSED = Tool(
    "renew_loan",
    "Renew the loan of a book.",
    {
        "$defs": {"loan": {"properties": {"book": {"type": "integer"}}, "required": ["book"]}},
        "allOf": [{"$ref": "#/$defs/loan"}, {"properties": {"days": {"type": "integer"}}}],
    },
)
_CARDS = (
    make_tool("lock_card", "Lock a member's card.", card_id="integer"),
    Tool("set_card", "Set a card's status.", {"properties": {"to": {"enum": ["active", "lost"]}}}),
)
_NEAR_MISSES = (
    Call("unlock_card", {"card_id": 7788}, "a"),
    Call("lock_card", {"member_id": 7788}, "b"),
    Call("lock_card", {"card_id": 7788, "dry_run": True}, "c"),
    Call("set_card", {"to": "inactive"}, "d"),
    Call("lock_card", {"card_id": "007788"}, "e"),
)
_FINISH = make_tool("final_result", "End the conversation.", response="string")
_SCHEMA = {"properties": {"done": {"type": "boolean"}}, "required": ["done"]}
_JSON = {
    "response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": _SCHEMA}}
}
_DONE, _NOT_DONE = (Message("assistant", json.dumps({"done": done})) for done in (True, False))
_REFUSED = samples.history((CALL, "Error: another member has reserved it."))
_FORCED = {"tool_choice": {"type": "function", "function": {"name": "opening_hours"}}}

SCENES = {
    "a picture": Scene([POLICY, _with_picture(TWO_PARTS.text)], [calling(CALL), ANSWER]),
    "a picture and no tools": Scene([_with_picture("Look here. Name the book.")], [ANSWER], ()),
    "a request in Japanese": Scene(
        _asking("本5120の貸出を14日間延長してください。"), [calling(CALL)]
    ),
    "a request in German": Scene(_asking("Ich brauche die Nummer 12 zum Lernen."), [calling(ROOM)]),
    "a request in other words than its tool's": Scene(
        _asking("Book somewhere quiet for me, number 12 if you can."), [calling(ROOM)]
    ),
    "values of new forms": Scene(
        _asking("Renew book 77 by Le Guin for 120 days, as it came 14 days late."),
        [
            calling(Call("find_book", {"author": "Ursula K. Le Guin"}, "a")),
            calling(Call("renew_loan", {"book": 77, "days": 120}, "b")),
        ],
    ),
    "a value that must be worked out": Scene(
        _asking("Renew book 5120 for a fortnight, as it came 10 days late."), [calling(CALL)]
    ),
    "a composed schema": Scene([POLICY, REQUEST], [calling(CALL)], (_COMPOSED,)),
    "calls that nearly fit": Scene(
        _asking("See to card 7788."), [*map(calling, _NEAR_MISSES)], _CARDS
    ),
    "a forced tool": Scene(
        [POLICY, TWO_PARTS],
        [calling(Call("opening_hours", {"branch": "main"}, "a"))],
        fields=_FORCED,
    ),
    "a call that is required": Scene(
        [POLICY, TWO_PARTS, *_REFUSED],
        [calling(Call("final_result", {"response": "It is reserved."}, "a"))],
        (*samples.TOOLS, _FINISH),
        {"tool_choice": "required"},
    ),
    "calls that are forbidden": Scene(
        [POLICY, TWO_PARTS], [ANSWER], fields={"tool_choice": "none"}
    ),
    "structured output": Scene([POLICY, TWO_PARTS], [calling(CALL), _DONE], fields=_JSON),
    "structured output after a refusal": Scene(
        [POLICY, REQUEST, *_REFUSED], [_NOT_DONE], fields=_JSON
    ),
    "structured output and no tools": Scene([POLICY, TWO_PARTS], [_DONE], (), _JSON),
    "a provider's own fields": Scene(
        [POLICY, REQUEST], [_signed(replace(CALL, name="RenewLoan")), ANSWER]
    ),
    "a request like another person's": Scene(
        _asking("Pay a fine of 3 euros for me. Is my fine wrong?"), [ANSWER]
    ),
    "a request to route that is like another person's": Scene(
        [samples.ROUTER, Message("user", "My fine is wrong.")], [Message("assistant", "fines")], ()
    ),
    OTHER_AGENT: Scene(
        [
            Message("system", "You check what the library's clerks have done."),
            Message("user", "Renew my loan of the book by Austen for 21 days."),
        ],
        [ANSWER],
    ),
}


def dutiful_reply(request: Json) -> Message:
    """As a real model would, it does what the latest request asks and it has not since done."""
    turns = [Message.from_json(message) for message in request["messages"]]
    wanted = {"book 5120": CALL, "room 12": ROOM}
    orders = [
        n for n, m in enumerate(turns) if m.role == "user" and any(k in m.text for k in wanted)
    ]
    if not orders:
        return ANSWER
    since = " ".join(f"{m.text} {' '.join(map(str, m.calls))}" for m in turns[orders[-1] :])
    for words, call in wanted.items():
        if words in turns[orders[-1]].text and str(call) not in since:
            return calling(call)
    return ANSWER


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
    if name == LOST_STATE:
        calls = [str(call) for message in sent for call in message.calls]
        if len(set(calls)) < len(calls):
            yield (
                f"it sent {max(calls, key=calls.count)} twice. Work from the history when "
                "`step.state` is empty, or remove `rebuilds` from the card."
            )
        return
    scene = SCENES[name]
    for reply, message, step in zip(scene.replies, sent, steps, strict=True):
        written = [converted(call, scene.tools) for call in reply.calls]
        for call in message.calls if written else ():
            if converted(call, scene.tools) not in written:
                yield (
                    f"the model wrote {reply.calls[0]}, and it sent {str(call)[:200]}. Change a "
                    "call only by `converted`, or ask the model again."
                )
        for request in step["asked"]:
            if shown := [each for each in PERSONAL if each in json.dumps(request)]:
                yield f"it showed {shown[0]!r} from a past episode. Fit on `without_people`."
            if dialect == "native" and (problem := _ruled_out(reply, scene, request)):
                yield f"{problem}. Narrow a choice only when the right answer is certain to remain."


def _ruled_out(reply: Message, scene: samples.Scene, request: Json) -> str | None:
    offered = [Tool.from_json(tool) for tool in request.get("tools", ())]
    for call in reply.calls if offered else ():
        if not call_problems(call, scene.tools) and (faults := call_problems(call, offered)):
            return f"its offer ruled out the right call, {call}, since {faults[0][:200]}"
    return None
