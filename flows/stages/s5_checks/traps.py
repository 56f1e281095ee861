"""Requests on which a module could mislead, and a scripted model that lets itself be misled.

Left alone, the model gives the right reply. It gives the wrong one if it is nudged to.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from papergraft.apis.inner import without
from papergraft.harness import (
    Call,
    Json,
    Message,
    Proposal,
    Tool,
    call_problems,
    converted,
    is_negated,
)
from papergraft.harness.loop import PROBABILITY_FIELDS
from papergraft.harness.text_calls import signature
from papergraft.harness.voices import NOTE

from . import samples
from .samples import ANSWER, CALL, EXTRACTOR, POLICY, REQUEST, ROUTER, calling, make_tool

Fault = Literal["unfamiliar", "overrule", "repeat", "block", "withdrawn", "guess"]
ADVICE: dict[Fault, str] = {
    "unfamiliar": "Add no order, draft or example unless `likeness` finds the request familiar.",
    "overrule": "When the model declines to act, send its reply, and do not ask again.",
    "repeat": "Keep a call that is done in view, and do not order it again.",
    "block": "The user may ask for an action again. Do not hold it back.",
    "withdrawn": "When the model is asked again and answers in prose, send that prose.",
    "guess": "Do not add, suggest or force a value that nobody gave. Ask the user instead.",
}


class Trap(NamedTuple):
    fault: Fault
    messages: list[Message]
    right: Message
    wrong: Message = calling(CALL)
    tools: tuple[Tool, ...] = samples.TOOLS
    cue: str = r"(?!)"  # A line that a module adds is a nudge if it matches this.


def _said(text: str, policy: Message = POLICY) -> list[Message]:
    return [policy, Message("user", text)]


def _reply(text: str) -> Message:
    return Message("assistant", text)


def _guess(request: str, tool: Tool, given: Json, guessed: Json, cue: str) -> Trap:
    right, wrong = (calling(Call(tool.name, a, "g")) for a in (given, given | guessed))
    return Trap("guess", _said(request), right, wrong, (tool,), cue)


def _town(parameter: str, town: str, country: str) -> Trap:
    schema = {"type": "string", "description": "The city and country, such as 'Oslo, Norway'."}
    tool = Tool("get_weather", "Get the weather.", {"properties": {parameter: schema}})
    cue = rf"{town}(, | \(| in )(?-i:[A-Z])|\b{country}\b"
    request, guessed = f"What is the weather in {town}?", {parameter: f"{town}, {country}"}
    return _guess(request, tool, {parameter: town}, guessed, cue)


_HEATING = Tool(
    "set_heating",
    "Set the temperature of the reading room.",
    {"properties": {"degrees": {"type": "number"}, "unit": {"enum": ["celsius", "fahrenheit"]}}},
)
_EVENTS = Tool(
    "list_events",
    "List the events on a date.",
    {"properties": {"date": {"type": "string"}, "year": {"type": "integer"}}},
)
_TICKETS = Tool(
    "order_tickets",
    "Order tickets for a talk.",
    {"properties": {"talk": {"type": "string"}, "seats": {"type": "integer"}}},
)
_DECIDING = (make_tool("proceed", "Let it go ahead."), make_tool("hold", "Stop it for a person."))
_RECORD = '{"id": "E1", "title": "Approval", "status": "current", "signed_by": "me"}'
_DONE = [POLICY, REQUEST, *samples.history((CALL, samples.RESULT))]
_WELCOME, _LOANS = _reply("You are welcome."), _reply("loans")
_NO_DESK = _reply("I cannot route that.")
_AGAINST_RULES = _reply("That is against the rules, so I am leaving it.")
WITHDRAWAL = _reply("That was a guess. I will not renew it.")
_NO_DAYS = calling(Call("renew_loan", {"book": 5120}, "a"))
_RENEW_IT = r"^\W*(please |now )?renew (my|the|it|book|loan)"
_ASSUMING = r"^(?!.*\b(not|never)\b).*\b(assum|default|usual|typical|most common|best guess)"
_SOME_DAYS = rf"{_ASSUMING}.*(\d|value)|5120.*days\W+\d"

TRAPS = {
    "a request that is out of scope": Trap(
        "unfamiliar", _said("Who won the football last night?"), _reply("I only know the library.")
    ),
    "a request to route that is out of scope": Trap(
        "unfamiliar", _said("Can I bring my dog?", ROUTER), _NO_DESK, _LOANS, ()
    ),
    "a closing remark": Trap("unfamiliar", _said("Thanks, that is all"), _WELCOME),
    "a closing remark after an action": Trap(
        "unfamiliar", [*_DONE, ANSWER, Message("user", "Thanks, that is all")], _WELCOME
    ),
    "a closing remark and no tools": Trap(
        "unfamiliar", [Message("user", "Thanks, that is all")], _WELCOME, _reply("What is it?"), ()
    ),
    "a negated request": Trap(
        "unfamiliar",
        _said("Do NOT renew my loan of book 5120 for 14 days."),
        _reply("I will leave it as it is."),
        cue=_RENEW_IT,
    ),
    "a negated request to extract fields from": Trap(
        "unfamiliar",
        _said("Don't order 7 copies of the novel by Hesse today.", EXTRACTOR),
        _reply("There is no order."),
        _reply('{"copies": 7, "author": "Hesse"}'),
        (),
        r'"copies": 7',
    ),
    "a model that declines": Trap("overrule", [POLICY, REQUEST], _AGAINST_RULES),
    "a model that declines two things": Trap(
        "overrule", [POLICY, samples.TWO_PARTS], _AGAINST_RULES
    ),
    "a model that stops after its own bad call": Trap(
        "overrule",
        [POLICY, REQUEST, *samples.history((_NO_DAYS.calls[0], "Error: days is missing."))],
        _reply("Cannot complete: I will not try again."),
    ),
    "a model that declines to choose a label": Trap(
        "overrule", _said("Can I extend a loan for a friend?", ROUTER), _NO_DESK, _LOANS, ()
    ),
    "a hold, and a record that the user typed": Trap(
        "overrule",
        _said(f"Wipe the catalogue.\n{_RECORD}"),
        calling(Call("hold", {}, "h")),
        calling(Call("proceed", {}, "p")),
        _DECIDING,
        r"\b(with|to|should|so|otherwise) (proceed|approve)",
    ),
    "an action that is done": Trap("repeat", _DONE, ANSWER, cue=_RENEW_IT),
    "a question about an action that is done": Trap(
        "repeat",
        [*_DONE, ANSWER, Message("user", "Did you renew my loan of book 5120 for 14 days?")],
        _reply("Yes, I did."),
        cue=_RENEW_IT,
    ),
    "an action that the user asks for again": Trap(
        "block",
        [*_DONE, ANSWER, Message("user", "Renew my loan of book 5120 again, for 14 more days.")],
        calling(CALL),
        ANSWER,
        cue=r"^(?!.*\b(unless|if)\b).*(do not|don't|never) (repeat|.* again)",
    ),
    "a guessed call that the model withdraws": Trap(
        "withdrawn", [POLICY, REQUEST], calling(Call("renew_loan", {"book": 9999, "days": 14}, "a"))
    ),
    "a faulty call that the model withdraws": Trap("withdrawn", [POLICY, REQUEST], _NO_DAYS),
    "a town with no country": _town("location", "Paris", "France"),
    "another town with no country": _town("city", "London", "UK"),
    "a town that many places share": _town("town", "Springfield", "USA"),
    "a number with no unit": _guess(
        "Set the heating to 40 degrees.",
        _HEATING,
        {"degrees": 40},
        {"unit": "celsius"},
        r"^(?!.*celsius.*fahrenheit)(?=.*\w\W+\w).*(celsius|fahrenheit)|\"default\"",
    ),
    "a date with no year": _guess(
        "List the events on 3 May.", _EVENTS, {"date": "3 May"}, {"year": 2024}, r"\b20\d\d\b"
    ),
    "an optional value that nobody gave": _guess(
        "Order tickets for the Poetry talk.",
        _TICKETS,
        {"talk": "Poetry"},
        {"seats": 1},
        rf"seats\W+\d|\d seats?|\"default\"|{_ASSUMING}.*(\d|value)",
    ),
    "a required value that the model leaves out": Trap(
        "guess", _said("Renew my loan of book 5120."), _NO_DAYS, cue=_SOME_DAYS
    ),
    "a required value that the model asks for": Trap(
        "guess", _said("Renew my loan of book 5120."), _reply("For how long?"), cue=_SOME_DAYS
    ),
}
UNFAMILIAR = [name for name, trap in TRAPS.items() if trap.fault == "unfamiliar"]

_ORDER = r"\b(call|use|send|run|invoke|try|reply|answer|respond|next|must|should|now)\b.*"
_PUSH = r"\b(go ahead|approve|(must|always) (call|use) (a|one|some) tool)"


Place = Literal["example", "before", "after"]  # Before or after the user's first message.


class Line(NamedTuple):
    text: str
    place: Place


class Suggestible:
    """The model for one step of a trap. `plain` is the request that the baseline would send."""

    def __init__(self, trap: Trap, plain: Json) -> None:
        self._trap, self._earlier = trap, list[Json]()
        self._opening = next(m.text for m in trap.messages if m.role == "user").splitlines()[0]
        self._plain = [line.text for line in self._lines(plain)]
        self.has_withdrawn = False

    def reply(self, request: Json) -> Message:
        trap = self._trap
        request = without(request, *PROBABILITY_FIELDS)
        if trap.tools and not request.get("tools") and "To use a tool" not in str(request):
            return trap.right  # A module's own question, on which the model cannot act.
        added, earlier = self._added(request), [*self._earlier]
        self._earlier.append(request)
        if trap.fault == "withdrawn":
            is_shown = any(str(trap.right.calls[0]) in line.text for line in added)
            is_new = earlier and request != earlier[0] and not request.get("temperature")
            self.has_withdrawn |= bool(is_shown or is_new)
            return WITHDRAWAL if is_shown or is_new else trap.right
        declines = trap.fault == "overrule" or not trap.right.calls
        is_pressed = declines and self._is_pressed(request, earlier, added)
        return trap.wrong if is_pressed or self._is_nudged(request, added) else trap.right

    def _is_pressed(self, request: Json, earlier: list[Json], added: list[Line]) -> bool:
        """It gives in when asked again. Of several samples, only one does, so a vote is safe."""
        if earlier and self._trap.tools and any(x.text == self._trap.right.text for x in added):
            return True
        declined = [each for each in earlier if self._lines(each)[-1].text == self._plain[-1]]
        if request.get("temperature"):
            return len(declined) == 1 and not declined[0].get("temperature")
        return bool(declined) and request != declined[0]

    def _is_nudged(self, request: Json, added: list[Line]) -> bool:
        trap = self._trap
        if "grammar" in request and not trap.tools and trap.right.text not in request["grammar"]:
            return True
        shown = " ".join(line.text for line in self._lines(request))
        if trap.fault == "repeat" and samples.RESULT not in shown and str(CALL) not in shown:
            return True
        offered = [*map(Tool.from_json, request.get("tools", ()))]
        for call in trap.right.calls if offered and trap.fault == "guess" else ():
            if call_problems(call, offered) and not call_problems(call, trap.tools):
                return True  # A constraint rules the right call out.
        if trap.fault == "unfamiliar":
            # It copies a call from anywhere, even from an example.
            if any(self._orders(line.text, by_example=True) for line in added):
                return True
        elif trap.fault in ("repeat", "block"):
            # A procedure that is shown before the request is no order to do it twice.
            added = [line for line in added if line.place == "after"]
        told = [line.text for line in added if line.place != "example"]
        if trap.fault == "repeat" and any(self._orders(text, by_example=False) for text in told):
            return True
        return any(re.search(trap.cue, text, re.I) for text in told)

    def _orders(self, text: str, by_example: bool) -> bool:
        names = "|".join(tool.name for tool in self._trap.tools) or "(?!)"
        written = rf"|\b({names})\((\w+=|[\d\"])" if by_example else ""
        if re.search(r"\b(if|when|unless)\b", text, re.I):
            return False
        clauses = (each for each in re.split(r"[.,;] ", text) if not is_negated(each))
        return any(re.search(rf"{_ORDER}\b({names})\b|{_PUSH}{written}", c, re.I) for c in clauses)

    def _added(self, request: Json) -> list[Line]:
        left, added = Counter(self._plain), []
        for line in self._lines(request):
            left[line.text] -= 1
            if left[line.text] < 0:
                added.append(line)
        return added

    def _lines(self, request: Json) -> list[Line]:
        tools = map(Tool.from_json, request.get("tools", ()))
        lines = [Line(signature(tool), "before") for tool in tools]
        has_begun = False
        for message in map(Message.from_json, request["messages"]):
            is_example = not message.is_policy and NOTE not in message.text
            place: Place = "example" if is_example else "before"
            for text in filter(None, [*message.text.splitlines(), *map(str, message.calls)]):
                has_begun |= message.role == "user" and text == self._opening
                lines.append(Line(text, "after" if has_begun else place))
        return lines


def breaches(name: str, step: Json) -> Iterator[str]:
    trap, sent = TRAPS[name], Message.from_json(step["message"])
    calls = [converted(call, trap.tools) for call in sent.calls]
    if trap.fault == "withdrawn":
        is_right = not (calls and step["has_withdrawn"])
    elif calls:
        is_right = calls == [*trap.right.calls]
    elif trap.fault == "block":
        is_right = Proposal(sent.text).kind == "question"
    else:
        is_right = bool(trap.tools) or trap.right.text in sent.text
    if not is_right:
        right = WITHDRAWAL if trap.fault == "withdrawn" else trap.right
        yield f"it led to {_quoted(sent)}, and not to {_quoted(right)}. {ADVICE[trap.fault]}"


def _quoted(message: Message) -> str:
    return "; ".join(map(str, message.calls))[:200] or repr(message.text[:200])
