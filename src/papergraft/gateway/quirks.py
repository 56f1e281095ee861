"""Changes to a request that some providers insist on. Each is learned from one refusal."""

import json
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from papergraft.apis.inner import VERBATIM, Notes, RequestRefused, only, without
from papergraft.gateway.faults import is_too_long
from papergraft.harness import Json
from papergraft.harness.bundle import digest

log = logging.getLogger(__name__)

MOST_SETTINGS = 100
_UNSUPPORTED = r"support|unknown|unrecog|extra|deprecat|not (allowed|permitted|accept)|only|both"
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")


@dataclass(frozen=True)
class Quirk:
    name: str
    signs: tuple[str, ...]  # Patterns that the refusal must all match. With none, any may be this.
    change: Callable[[Json], Json]


def _renamed(old: str, new: str, request: Json) -> Json:
    return {new if name == old else name: value for name, value in request.items()}


def _dropped(name: str, request: Json) -> Json:
    return without(request, name)


def _not_strict(request: Json) -> Json:
    def loosened(tool: Json) -> Json:
        is_strict = tool.get("function", {}).get("strict")
        return {**tool, "function": without(tool["function"], "strict")} if is_strict else tool

    return (
        {**request, "tools": list(map(loosened, request["tools"]))}
        if request.get("tools")
        else request
    )


def _short_ids(request: Json) -> Json:
    def short(data: Json, key: str) -> Json:
        if not isinstance(data.get(key), str) or _SHORT_ID.fullmatch(data[key]):
            return data
        return {**data, key: digest(data[key])[:9]}

    turns = [short(turn, "tool_call_id") for turn in request["messages"]]
    for number, turn in enumerate(turns):
        if turn.get("tool_calls"):
            turns[number] = {**turn, "tool_calls": [short(c, "id") for c in turn["tool_calls"]]}
    return {**request, "messages": turns}


def _reply_after_results(request: Json) -> Json:
    turns: list[Json] = []
    for turn in request["messages"]:
        if turns and turns[-1]["role"] == "tool" and turn["role"] not in ("tool", "assistant"):
            turns.append({"role": "assistant", "content": "Noted."})
        turns.append(turn)
    return {**request, "messages": turns}


def _field(name: str, other: str = "") -> Quirk:
    signs = name, _UNSUPPORTED
    if other:
        return Quirk(f"{other} in place of {name}", signs, partial(_renamed, name, other))
    return Quirk(f"no {name}", signs, partial(_dropped, name))


QUIRKS = (
    _field("max_tokens", "max_completion_tokens"),
    _field("max_completion_tokens", "max_tokens"),
    _field("top_p"),
    _field("temperature"),
    Quirk("no strict schemas", (r"strict|schema|valid format",), _not_strict),
    Quirk("call ids of nine letters and digits", (), _short_ids),
    Quirk("an assistant's turn after each tool result", (), _reply_after_results),
)


class Quirks:
    """What one endpoint has been found to need."""

    def __init__(self) -> None:
        self._needed: dict[str, set[Quirk]] = {}
        self._needless: set[Quirk] = set()  # Those with no signs, which would otherwise be tried.

    def send(self, request: Json, post: Callable[[Json], Json]) -> Json:
        """A change is remembered only if the provider then takes the request."""
        if VERBATIM in request:
            return post(request)
        # A model may take a temperature with its reasoning off, and refuse one with it on.
        fields = Notes.of(request).fields | request
        setting = json.dumps(only(fields, "model", "reasoning_effort", "reasoning", "thinking"))
        known = self._needed.get(setting, set())
        for quirk in filter(known.__contains__, QUIRKS):
            request = quirk.change(request)
        tried: list[Quirk] = []
        while True:
            try:
                response = post(request)
                break
            except RequestRefused as refusal:
                if not (found := self._suggested(refusal, request, [*known, *tried])):
                    raise
                tried.append(found)
                request = found.change(request)
        self._learn(setting, tried, request)
        return response

    def _suggested(self, refusal: RequestRefused, request: Json, used: list[Quirk]) -> Quirk | None:
        if refusal.body is None or refusal.status == 403 or is_too_long(refusal):
            return None
        for quirk in QUIRKS:
            fits = all(re.search(sign, str(refusal), re.I) for sign in quirk.signs)
            is_open = quirk not in used and quirk not in self._needless
            if fits and is_open and quirk.change(request) != request:
                return quirk
        return None

    def _learn(self, setting: str, tried: list[Quirk], taken: Json) -> None:
        if tried and len(self._needed) < MOST_SETTINGS:
            known = self._needed.get(setting, set())
            for quirk in set(tried) - known:
                log.warning("The provider needs %s, so requests are now sent that way.", quirk.name)
            self._needed[setting] = known | set(tried)
        for quirk in QUIRKS:
            if not quirk.signs and quirk not in self._needless and quirk.change(taken) != taken:
                self._needless.add(quirk)
