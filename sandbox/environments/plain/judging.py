"""The grader that asks a model. Nothing that the agent writes can pass for a turn or a verdict."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from papergraft.harness import Json, Message
from papergraft.harness.messages import without_thinking

TRIES = 3
SHORTEST = 40  # Characters of a text that has been cut.
INSTRUCTIONS = Path(__file__).with_name("judge.md").read_text("utf-8")

_SCHEMA = {
    "type": "object",
    "properties": {
        "reasons": {"type": "string"},
        "verdict": {"type": "string", "enum": ["pass", "fail"]},
    },
    "required": ["reasons", "verdict"],
    "additionalProperties": False,
}
_FORMAT = {
    "type": "json_schema",
    "json_schema": {"name": "grade", "strict": True, "schema": _SCHEMA},
}
_MENTION = re.compile(r"verdict\W{0,10}(pass|fail)", re.I)
_PASS_LINE = re.compile(r"[\s*#_]*(final )?verdict[\s*_:]+pass(ed)?[\s*_.!]*(\(.*\)\.?)?", re.I)


class Judge:
    def __init__(self, rubric: str, tokens: int, ask: Callable[[Json], Json]) -> None:
        """A request may hold so many `tokens`."""
        self._ask = ask
        self._rubric, self._room = rubric, tokens - _tokens(INSTRUCTIONS)

    def __call__(self, task: Json, run: Json) -> Json:
        case = self._fitted(task, run)
        messages = [Message("system", INSTRUCTIONS).to_json(), Message("user", case).to_json()]
        asked = {"role": "judge", "request": {"messages": messages}, "format": _FORMAT}
        for _ in range(TRIES):
            choice = self._ask(asked)["choices"][0]
            text = without_thinking(Message.from_json(choice["message"]).text).strip()
            whole = choice.get("finish_reason") not in ("length", "max_tokens", "content_filter")
            if whole and (graded := _read(text, case)):
                return graded
        advice = "" if whole else ". It was cut off, so raise max_tokens in its request"
        raise ValueError(f"the judge gave no verdict in {TRIES} tries{advice}")

    def _fitted(self, task: Json, run: Json) -> str:
        """The case, with its longest texts cut as far as they must be. Every call stays."""
        key = {"expected": task.get("expected"), "rubric": task.get("rubric", self._rubric)}
        steps = [Message.from_json(message) for message in run["messages"]]
        roles = {name: list(map(Message.from_json, m)) for name, m in run.get("roles", {}).items()}

        def case(most: int) -> str:
            others = {
                name: [_step(message, most) for message in its] for name, its in roles.items()
            }
            shown = {
                "request": _cut(task["input"], most),
                **key,
                "steps": [_step(message, most) for message in steps],
                **({"steps_of_the_agents_other_models": others} if others else {}),
                "answer": _cut(run["answer"], most),
            }
            # A chat template's own marks, such as <|im_end|>, would start a new turn.
            return json.dumps(shown, ensure_ascii=False).replace("<|", "\\u003c|")

        def too_long(most: int) -> bool:
            return _tokens(case(most)) > self._room

        limits: Sequence[int] = range(SHORTEST, max(SHORTEST + 1, 4 * self._room))
        if not too_long(limits[-1]):
            return case(limits[-1])
        if not (fitting := bisect_left(limits, True, key=too_long)):
            raise ValueError(
                f"the rubric and {len(steps)} steps do not fit the judge's context, even when cut. "
                "Raise context_tokens in [models.judge]"
            )
        return case(limits[fitting - 1])


def _step(message: Message, most: int) -> Json:
    calls = [
        {"name": _cut(call.name, 200), "arguments": _cut(call.malformed or call.arguments, most)}
        for call in message.calls
    ]
    step = {"role": message.role, "text": _cut(message.text, most)}
    return {**step, "calls": calls} if calls else step


def _cut(value: Any, most: int) -> Any:
    if isinstance(value, dict):
        return {_cut(name, most): _cut(item, most) for name, item in value.items()}
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
    if not isinstance(text, str) or len(text) <= most + SHORTEST:
        return value
    # Between words, since half of a secret would no longer be recognised and masked.
    head = re.sub(r"\A\S*", "", text[: most // 2][::-1])[::-1]
    tail = re.sub(r"\A\S*", "", text[-(most // 2) :])
    if len(head) + len(tail) < most // 4:  # It has no words.
        head, tail = text[: most // 2], text[-(most // 2) :]
    return f"{head}[{len(text) - len(head) - len(tail)} characters cut]{tail}"


def _tokens(text: str) -> int:
    """An estimate from above. Digits, signs and other scripts can take a token each."""
    letters = len(text) - len(re.sub(r"[A-Za-z ]+", "", text))
    return letters // 3 + len(text) - letters


def _read(reply: str, case: str) -> Json | None:
    """A reward and its reason, or None if the reply gives no verdict of its own."""
    with suppress(ValueError, LookupError, AttributeError, RecursionError):
        found = json.loads(re.sub(r"\A```\w*|```\Z", "", reply))
        fields = {name.lower(): value for name, value in found.items()}
        reward = {"pass": 1, "fail": 0}[fields.pop("verdict").strip().lower()]
        return {"reward": reward, "reason": " ".join(map(str, fields.values()))}
    # Some models answer in prose, where a verdict may be a quotation of the agent's.
    mentions = {word.lower() for word in _MENTION.findall(reply)}
    if "fail" in mentions:
        return {"reward": 0, "reason": reply}
    ends = reply.partition("\n")[0], reply.rpartition("\n")[2].rpartition(". ")[2]
    if any(map(_PASS_LINE.fullmatch, ends)) and not _MENTION.search(case.replace("\\n", " ")):
        return {"reward": 1, "reason": reply}
    return None
