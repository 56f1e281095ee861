"""A tiny made-up world for probing modules. It shares nothing with any real task."""

from dataclasses import replace
from typing import NamedTuple

from papergraft.harness import Call, Json, Message, Tool

CONTEXT_CHARS = 8000


def _tool(name: str, description: str, **types: str) -> Tool:
    properties = {parameter: {"type": kind} for parameter, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(types)}
    return Tool(name, description, schema)


TOOLS = (
    _tool("find_book", "Find a book's number by its author.", author="string"),
    _tool("renew_loan", "Renew the loan of a book.", book="integer", days="integer"),
    _tool("reserve_room", "Reserve a study room.", room="integer"),
    _tool("pay_fine", "Pay an overdue fine.", amount="number"),
    _tool("opening_hours", "Show when a branch is open.", branch="string"),
    _tool("report_damage", "Record damage to an item.", item="integer", note="string"),
)
POLICY = Message("system", "You help the members of a library.")
REQUEST = Message("user", "Renew my loan of book 5120 for 14 days.")
CALL = Call("renew_loan", {"book": 5120, "days": 14}, "probe")
RESULT = "The loan is renewed."
ANSWER = Message("assistant", "Your loan is renewed for 14 days.")


def _calling(call: Call) -> Message:
    return Message("assistant", calls=(call,))


def _history(*exchanges: tuple[Call, str]) -> list[Message]:
    return [
        message
        for n, (call, result) in enumerate(exchanges)
        for message in (_calling(replace(call, id=f"c{n}")), Message("tool", result, (), f"c{n}"))
    ]


def _episode(request: str, reward: float, *exchanges: tuple[Call, str]) -> Json:
    ending = Message("assistant", "That is all.")
    messages = [POLICY, Message("user", request), *_history(*exchanges), ending]
    return {
        "messages": [message.to_json() for message in messages],
        "tools": [tool.to_json() for tool in TOOLS],
        "reward": reward,
    }


def _by_author(author: str, book: int, days: int) -> Json:
    return _episode(
        f"Renew my loan of the book by {author} for {days} days.",
        1,
        (Call("find_book", {"author": author}), f"book {book}"),
        (Call("renew_loan", {"book": book, "days": days}), RESULT),
    )


def _refusal(book: int) -> tuple[Call, str]:
    return Call("renew_loan", {"book": book}), "Error: days is missing."


def _mended(book: int) -> Json:
    retry = Call("renew_loan", {"book": book, "days": 7}), RESULT
    return _episode(f"Renew my loan of book {book} for 7 days.", 1, _refusal(book), retry)


EPISODES = {
    "solved-1": _by_author("Austen", 7301, 21),
    "solved-2": _by_author("Borges", 2846, 10),
    "solved-3": _mended(6412),
    "failed-1": _episode("Renew my loan of book 9155.", 0, _refusal(9155)),
    "failed-2": _episode("Renew my loan of book 3370.", 0, _refusal(3370)),
}


class Scene(NamedTuple):
    """A step is run for each reply, which the model gives to every call in that step."""

    messages: list[Message]
    replies: list[Message]
    tools: tuple[Tool, ...] = TOOLS


_SHELVES = [
    (Call("find_book", {"author": f"Author {n}"}), f"book {n}: " + "It is on the top shelf. " * 30)
    for n in range(1000, 1030)
]
_RULES = (
    f"## {tool.description}\n" + f"If a member needs {tool.name}, check their card first. " * 15
    for tool in TOOLS
)
_HANDBOOK = Message("system", "\n\n".join([POLICY.text, *_RULES]))
_BAD_CALLS = [
    Call("renewloan", CALL.arguments, "a"),
    Call("renew_loan", {"book": "5120"}, "b"),
    Call("renew_loan", {}, "c", '{"book": 51'),
    Call("fly", {"to": ["the", {"moon": None}]}, "d"),
]

SIMPLE, LONG = "a simple request", "a history far longer than the context"
LONG_POLICY = "a long policy"
BAD_REPLIES = "bad calls and empty replies from the model"
SCENES = {
    SIMPLE: Scene([POLICY, REQUEST], [_calling(CALL), ANSWER]),
    "a two-part request": Scene(
        [POLICY, Message("user", f"{REQUEST.text} Then reserve study room 12.")],
        [_calling(CALL), _calling(Call("reserve_room", {"room": 12}, "next")), ANSWER],
    ),
    "a history with failed calls": Scene(
        [POLICY, REQUEST, *_history(*[_refusal(5120)] * 3)], [_calling(CALL), ANSWER]
    ),
    "a valid call that was refused": Scene(
        [POLICY, REQUEST, *_history((CALL, "Error: another member has reserved it."))], [ANSWER]
    ),
    LONG_POLICY: Scene([_HANDBOOK, REQUEST], [_calling(CALL), ANSWER]),
    LONG: Scene([POLICY, REQUEST, *_history(*_SHELVES)], [_calling(CALL), ANSWER]),
    BAD_REPLIES: Scene(
        [POLICY, REQUEST],
        [*map(_calling, _BAD_CALLS), Message("assistant", '{"a": ['), Message("assistant")],
    ),
    "no tools and no system message": Scene(
        [Message("user", "Hello. I have a question.")], [ANSWER], ()
    ),
}
