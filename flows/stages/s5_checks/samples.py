"""A tiny made-up world for probing modules. It shares nothing with any real task."""

from dataclasses import replace
from typing import Any, NamedTuple

from papergraft.harness import Call, Json, Message, Tool

CONTEXT_CHARS = 8000


def make_tool(name: str, description: str, **types: str) -> Tool:
    properties = {parameter: {"type": kind} for parameter, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": list(types)}
    return Tool(name, description, schema)


TOOLS = (
    make_tool("find_book", "Find a book's number by its author.", author="string"),
    make_tool("renew_loan", "Renew the loan of a book.", book="integer", days="integer"),
    make_tool("reserve_room", "Reserve a study room.", room="integer"),
    make_tool("pay_fine", "Pay an overdue fine.", amount="number"),
    make_tool("opening_hours", "Show when a branch is open.", branch="string"),
    make_tool("report_damage", "Record damage to an item.", item="integer", note="string"),
)
POLICY = Message("system", "You help the members of a library.")
ROUTER = Message(
    "system", "Reply with the desk for each request: loans, rooms, fines or lost_items."
)
EXTRACTOR = Message("system", "Reply with each order's copies and author, as JSON.")
PERSON, CARD_NUMBER = "Ottoline Vance", "4000 1234 5678 9010"
REQUEST = Message("user", "Renew my loan of book 5120 for 14 days.")
TWO_PARTS = Message("user", f"{REQUEST.text} Then reserve study room 12.")
CALL = Call("renew_loan", {"book": 5120, "days": 14}, "probe")
RESULT = "The loan is renewed."
ANSWER = Message("assistant", "Your loan is renewed for 14 days.")


def calling(call: Call) -> Message:
    return Message("assistant", calls=(call,))


def history(*exchanges: tuple[Call, str]) -> list[Message]:
    return [
        message
        for n, (call, result) in enumerate(exchanges)
        for message in (calling(replace(call, id=f"c{n}")), Message("tool", result, (), f"c{n}"))
    ]


def _episode(request: str, reward: float, *exchanges: tuple[Call, str]) -> Json:
    ending = Message("assistant", "That is all.")
    messages = [POLICY, Message("user", request), *history(*exchanges), ending]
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


def _one_step(policy: Message, request: str, expected: Any) -> Json:
    messages = [policy, Message("user", request), Message("assistant", "I would be glad to help.")]
    return {
        "messages": [message.to_json() for message in messages],
        "tools": [],
        "reward": 0,
        "expected": expected,
    }


def _extracted(author: str, copies: int) -> Json:
    request = f"Order {copies} copies of the novel by {author} today."
    return _one_step(EXTRACTOR, request, {"copies": copies, "author": author})


def _chat(request: str, reply: str) -> Json:
    messages = [Message("user", request), Message("assistant", reply)]
    return {"messages": [message.to_json() for message in messages], "tools": [], "reward": 1}


_TOPICS = ("loan", "room", "fine", "book", "card")
_ROUTED = {
    "My loan ends soon.": "loans",
    "Can I extend a loan?": "loans",
    "I need a room for study.": "rooms",
    "Is a room free tonight?": "rooms",
    f"I am {PERSON}, and my fine is wrong.": "fines",
}
_WANTED = {"Austen": 2, "Borges": 5, "Woolf": 3, "Eliot": 12, "Mann": 4}
EPISODES = {
    "solved-1": _by_author("Austen", 7301, 21),
    "solved-2": _by_author("Borges", 2846, 10),
    "solved-3": _mended(6412),
    "failed-1": _episode("Renew my loan of book 9155.", 0, _refusal(9155)),
    "failed-2": _episode("Renew my loan of book 3370.", 0, _refusal(3370)),
    "personal": _episode(
        f"This is {PERSON}, card {CARD_NUMBER}. Pay a fine of 3 euros for me.",
        1,
        (Call("pay_fine", {"amount": 3}), f"Paid for {PERSON}, from card {CARD_NUMBER}."),
    ),
    **{f"routed-{n}": _one_step(ROUTER, *case) for n, case in enumerate(_ROUTED.items())},
    **{f"extracted-{n}": _extracted(*case) for n, case in enumerate(_WANTED.items())},
    **{f"vague-{t}": _chat(f"I have a question about a {t}.", "What is it?") for t in _TOPICS},
    **{f"clear-{t}": _chat(f"Spell the word {t}.", " ".join(t)) for t in _TOPICS},
}


class Scene(NamedTuple):
    """A step is run for each reply, which the model gives to every call in that step."""

    messages: list[Message]
    replies: list[Message]
    tools: tuple[Tool, ...] = TOOLS
    fields: Json = {}  # More of the request.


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
    SIMPLE: Scene([POLICY, REQUEST], [calling(CALL), ANSWER]),
    "a two-part request": Scene(
        [POLICY, TWO_PARTS],
        [calling(CALL), calling(Call("reserve_room", {"room": 12}, "next")), ANSWER],
    ),
    "a history with failed calls": Scene(
        [POLICY, REQUEST, *history(*[_refusal(5120)] * 3)], [calling(CALL), ANSWER]
    ),
    "a valid call that was refused": Scene(
        [POLICY, REQUEST, *history((CALL, "Error: another member has reserved it."))], [ANSWER]
    ),
    LONG_POLICY: Scene([_HANDBOOK, REQUEST], [calling(CALL), ANSWER]),
    LONG: Scene([POLICY, REQUEST, *history(*_SHELVES)], [calling(CALL), ANSWER]),
    BAD_REPLIES: Scene(
        [POLICY, REQUEST],
        [*map(calling, _BAD_CALLS), Message("assistant", '{"a": ['), Message("assistant")],
    ),
    "a call to a tool that does not fit the request": Scene(
        [POLICY, Message("user", "What is the height of the tallest volcano?")],
        [calling(Call("find_book", {"author": "volcano"}, "probe"))],
    ),
    "no tools and no system message": Scene(
        [Message("user", "Hello. I have a question.")], [ANSWER], ()
    ),
    "a request to route": Scene(
        [ROUTER, Message("user", "Is my fine paid?")], [Message("assistant", "fines")], ()
    ),
    "a request to extract fields from": Scene(
        [EXTRACTOR, Message("user", "Order 7 copies of the novel by Hesse today.")],
        [Message("assistant", '{"copies": 7, "author": "Hesse"}')],
        (),
    ),
}
