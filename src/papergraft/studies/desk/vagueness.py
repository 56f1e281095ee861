"""Requests that leave a value out, and the users who answer questions about them."""

import random
import re

from papergraft.harness import Json, Message
from papergraft.sandbox.environments import ask_model

# For each value: how a wording writes it, what can stand in its place, and how to ask for it.
_VALUES = {
    "city": (
        r"\{city\}",
        ("the new address", "the usual place", "where they live now", "the other office"),
        r"city|where|address|destination|place",
    ),
    "amount": (
        r"\$\{amount\}|\{amount\} dollars",
        ("the agreed sum", "what we promised", "the difference", "part of the price"),
        r"amount|how much|sum|dollars",
    ),
    "agent": (
        r"\{agent\}",
        ("my colleague", "the new hire", "the right person", "our specialist"),
        r"agent|\bwho|colleague|person",
    ),
    "order": (
        r"(?<=[Oo]rder) (number |#)?\{order\}",
        (" from yesterday", " that we discussed", " in my email", " from last week"),
        r"order",
    ),
    "ticket": (
        r"(?<=[Tt]icket) (number |#)?\{ticket\}",
        (" from yesterday", " that we discussed", " in my email", " from last week"),
        r"ticket",
    ),
}
_OPEN = re.compile(r"missing|(anything|what) else|clarify|more detail|what do you mean", re.I)
_ROLE = (
    "You asked a service desk: {request}\nYou meant: {intent}\nAnswer its question in one "
    "sentence. Tell it only what it asks for."
)


def blurred(share: float, wording: str, values: Json, rng: random.Random) -> Json:
    """For about that share of tasks: a request without one of its values, and what was meant."""
    if rng.random() >= share:
        return {}
    options = [
        (re.sub(pattern, rng.choice(phrases), wording), name)
        for name, (pattern, phrases, _) in _VALUES.items()
    ]
    hidden = [(text, n) for text, n in options if text != wording and f"{{{n}}}" not in text]
    if not hidden:
        return {}
    text, name = rng.choice(hidden)
    return {"request": text.format(**values), "intent": wording.format(**values), "hidden": name}


def scripted(data: Json, question: str) -> str:
    """It says what it meant if asked about that, or asked openly. Otherwise it has no news."""
    hidden = data.get("hidden")
    if hidden and (_OPEN.search(question) or re.search(_VALUES[hidden][2], question, re.I)):
        return str(data["intent"])
    return str(data["request"])


def simulated(data: Json, question: str) -> str:
    role = _ROLE.format(request=data["request"], intent=data.get("intent", data["request"]))
    messages = [Message("system", role).to_json(), Message("user", question).to_json()]
    reply = ask_model("simulator", {"messages": messages})["choices"][0]["message"]
    return Message.from_json(reply).text


USERS = {"scripted": scripted, "model": simulated}
