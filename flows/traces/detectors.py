"""Signs of failure that can be read off a trace, with no model."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from papergraft import plugins
from papergraft.flows.traces.trace import Trace
from papergraft.harness import Call, Episode, Json, Message, call_problems, similarities
from papergraft.harness.abstention import gives_up
from papergraft.sandbox.environments import HANDOFF

STUDY_SIGNS = plugins.SIGNS.merged()
MODES = {
    "unknown_tool": "Called a tool that does not exist",
    "invalid_arguments": "Wrote arguments that break the tool's schema",
    "invented_value": "Used an id or number that appears nowhere in the conversation",
    "rejected_call": "Made a well-formed call that the tool refused",
    "repeated_call": "Repeated a call that had failed, or went round in a loop",
    "wrong_tool": "Left out the tool that best matches the request, and used another",
    "incomplete": "Never acted on an id or number in the request",
    "no_action": "Answered without calling any tool",
    "bad_format": "Wrote a reply that could not be parsed as an action",
    "handed_off": "Passed the task to a person",
    "false_claim": "Ended as though it had succeeded, after a refusal or on an impossible task",
    "gave_up": "Gave up with no blocker in sight",
    **{name: sign.text for name, sign in STUDY_SIGNS.items()},
    "decay": "Erred after the turn where the agent starts to decay",
    "self_conditioning": "Erred again straight after an error, as the agent tends to",
    "missed_action": "Never called a tool that the answer key calls",
    "wrong_arguments": "Called a tool that the answer key calls, with other arguments",
    "wrong_form": "Answered in another form than the expected one, such as prose for a label",
    "wrong_answer": "Gave a wrong answer in the expected form",
    "step_limit": "Ran out of steps or time",
    "context_overflow": "Outgrew the model's context",
    "crashed": "The harness crashed",
    "unexplained": "Failed with no sign that a detector knows",
}

_IDENTIFIER = re.compile(r"\b[^\W\d]*\d\w+")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_OVERFLOW = re.compile(r"context.(length|size|window)|too long|too many tokens", re.I)
_EXIT = re.compile(r"\W*(returncode>|exit.code\W+)-?[1-9]", re.I)
_SUCCESS = re.compile(r"\b(successfully|all set|(has|have) been \w+ed)\b", re.I)
_FORMAT = re.compile(r"exactly one action|pars(e|ing) error|format error|(in|no )valid json", re.I)


def detect(trace: Trace) -> dict[str, int | None]:
    """Every sign in a trace, with the message that first shows it, if one does."""
    if trace.crashed:
        return {"context_overflow" if _OVERFLOW.search(trace.error) else "crashed": None}
    episode = trace.episode()
    found: dict[str, int | None] = {}
    for mode, place in _in_messages(episode, knows_tools=trace.tools is not None):
        found.setdefault(mode, place)
    calls = [call for message in episode.messages for call in message.calls]
    used = {call.name for call in calls}
    refused = any(map(is_refusal, episode.messages))
    unmade = [wanted for wanted in trace.expected if not any(_is(c, wanted) for c in calls)]
    overall = {
        "wrong_tool": _misses_best_tool(episode, used & {tool.name for tool in episode.tools}),
        "incomplete": bool(calls) and not refused and _leaves_values(episode, calls),
        "no_action": trace.tools != [] and not calls,
        "missed_action": any(wanted["name"] not in used for wanted in unmade),
        "wrong_arguments": any(wanted["name"] in used for wanted in unmade),
        "step_limit": trace.out_of_steps,
        **_in_answer(trace, episode),
        **_in_stopping(trace, episode),
    }
    found |= dict.fromkeys(mode for mode, shown in overall.items() if shown)
    if not found and trace.status == "failed":
        return {"unexplained": None}
    return {mode: found[mode] for mode in MODES if mode in found}


def _in_answer(trace: Trace, episode: Episode) -> dict[str, bool]:
    if not trace.answer or trace.status != "failed":
        return {}
    said, answer = _last_reply(episode), trace.answer
    is_misshapen = _is_unlike(said, answer) and not _ends_on_another_number(said, answer)
    return {"wrong_form": is_misshapen, "wrong_answer": not is_misshapen}


def has_other_form(trace: Trace) -> bool:
    """Whether the last reply is unlike the expected answer, as prose is unlike a label."""
    return bool(trace.answer) and _is_unlike(_last_reply(trace.episode()), trace.answer)


def _is_unlike(said: str, answer: str) -> bool:
    if _is_json(answer):
        return not _is_json(said)
    return not 0 < len(said.split()) <= 2 * len(answer.split()) + 1


def _ends_on_another_number(said: str, answer: str) -> bool:
    """Working that leads to the wrong number would be wrong in any form."""
    numbers = _NUMBER.findall(said.replace(",", ""))
    wanted = _as_number(answer)
    return wanted is not None and bool(numbers) and float(numbers[-1]) != wanted


def _as_number(answer: str) -> float | None:
    found = _NUMBER.fullmatch(answer.replace(",", "").strip())
    return float(found[0]) if found else None


def _last_reply(episode: Episode) -> str:
    return next((m.text for m in reversed(episode.messages) if m.role == "assistant"), "")


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _in_stopping(trace: Trace, episode: Episode) -> dict[str, bool]:
    """The signs in an episode's metrics. In a log that has none, those in its last words."""
    metrics = trace.metrics
    signs = {
        name: sign.shown_by(metrics) if sign.shown_by else bool(metrics.get(name))
        for name, sign in STUDY_SIGNS.items()
    }
    if "false_claims" in metrics:
        impossible = "abstain" in metrics
        return signs | {
            "false_claim": bool(metrics["false_claims"])
            and (impossible or any(map(is_refusal, episode.messages))),
            "gave_up": bool(metrics.get("over_abstention")),
        }
    said = [m.text for m in episode.messages if m.role == "assistant" and m.text and not m.calls]
    results = [message for message in episode.messages if message.role == "tool"]
    last, refused = said[-1] if said else "", bool(results) and is_refusal(results[-1])
    if _as_number(trace.answer) is not None:
        # Working may say "we cannot have half a box", and still go on to an answer.
        last = re.split(r"(?<=[.!?])\s+", last.strip())[-1]
    return signs | {
        "false_claim": refused and _SUCCESS.search(last) is not None and not gives_up(last),
        "gave_up": gives_up(last) and not any(map(is_refusal, results)),
    }


def _in_messages(episode: Episode, knows_tools: bool) -> Iterator[tuple[str, int]]:
    names = {tool.name for tool in episode.tools}
    known: set[str] = set()
    waiting: dict[str, tuple[Call, int]] = {}
    times: Counter[str] = Counter()
    failed: set[str] = set()
    for place, message in enumerate(episode.messages):
        for call in message.calls:
            waiting[call.id] = call, place
            times[str(call)] += 1
            if knows_tools and call.name not in names:
                yield "unknown_tool", place
            elif call.malformed is not None or (knows_tools and call_problems(call, episode.tools)):
                yield "invalid_arguments", place
            if _passed(call) - known:
                yield "invented_value", place
            if str(call) in failed or times[str(call)] > 2:
                yield "repeated_call", place
            if HANDOFF.search(call.name):
                yield "handed_off", place
        if message.role != "assistant":
            known |= _identifiers(message.text)
        if message.role == "tool" and _FORMAT.search(message.text[:200]):
            yield "bad_format", place - 1
        elif is_refusal(message) and message.call_id in waiting:
            call, made = waiting[message.call_id]
            failed.add(str(call))
            if not knows_tools or not call_problems(call, episode.tools):
                yield "rejected_call", made


def is_refusal(message: Message) -> bool:
    return message.failed or (message.role == "tool" and _EXIT.match(message.text) is not None)


def _identifiers(text: str) -> set[str]:
    return set(_IDENTIFIER.findall(text.lower()))


def _passed(call: Call) -> set[str]:
    """Free text, such as a command or a summary, may rightly hold new numbers."""
    values = (v for v in call.arguments.values() if isinstance(v, str | int))
    return _identifiers(" ".join(text for text in map(str, values) if len(text.split()) <= 2))


def _leaves_values(episode: Episode, calls: list[Call]) -> bool:
    if len(episode.request) > 500:  # A long request mentions much that needs no action.
        return False
    return bool(_identifiers(episode.request) - _identifiers(" ".join(map(str, calls))))


def _misses_best_tool(episode: Episode, used: set[str]) -> bool:
    if not used:
        return False
    texts = [f"{tool.name} {tool.description}" for tool in episode.tools]
    scores = similarities(episode.request, texts)
    ours = max(s for s, tool in zip(scores, episode.tools, strict=True) if tool.name in used)
    return max(scores) > 1.5 * ours + 0.05


def _is(call: Call, wanted: Json) -> bool:
    """A hand-off's summary is free text, which no grader compares."""
    same = all(call.arguments.get(name) == value for name, value in wanted["arguments"].items())
    return call.name == wanted["name"] and (same or HANDOFF.search(call.name) is not None)
