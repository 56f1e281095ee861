"""A module's card, which is read from its source without running it."""

import ast
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from papergraft.harness.contracts import SLOTS, HarnessError, Slot
from papergraft.harness.messages import Json

MAX_SOURCE_CHARS = 200_000
ORIGINS = ("library", "paper", "traces", "files")


@dataclass(frozen=True, kw_only=True)
class Card:
    """What a module is and where it came from. Write it as `CARD = Card(...)`, all literals."""

    name: str
    slot: Slot
    mechanism: str
    paper_id: str = ""
    paper_title: str = ""
    departures: str = ""
    origin: Literal["library", "paper", "traces", "files"] = "files"
    addresses: tuple[str, ...] = ()  # Failure categories of the audit.
    settings: Json = field(default_factory=dict)  # Every setting, with its default.
    refit: bool = False  # The artifact depends on the rest of the harness.
    revision: int = 1  # Of a library module. It rises when an earlier one was unsafe.
    rebuilds: bool = False  # It is safe with empty state in the middle of a conversation.


@lru_cache(maxsize=64)
def read_card(source: str) -> Card:
    """The card in a module's source. The proxy asks for it with every request."""
    if len(source) > MAX_SOURCE_CHARS:
        raise HarnessError(f"A module may have {MAX_SOURCE_CHARS:,} characters. Shorten this one.")
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise HarnessError(f"The module is not valid Python: {error}") from None
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name("CARD")], ast.Call(args=[], keywords=keywords)):
                return _card(keywords)
    raise HarnessError(
        'The module has no card. Add CARD = Card(name="...", slot="...", mechanism="...").'
    )


def _card(keywords: list[ast.keyword]) -> Card:
    try:
        card = Card(**{str(k.arg): ast.literal_eval(k.value) for k in keywords})
    except ValueError:
        raise HarnessError("Write every value in CARD as a literal.") from None
    except TypeError as error:
        raise HarnessError(f"Fix the fields of CARD: {error}") from None
    texts = (card.name, card.mechanism, card.paper_id, card.paper_title, card.departures)
    if not isinstance(card.addresses, tuple | list):
        raise HarnessError('Write CARD\'s addresses as a tuple, such as ("wrong_tool",).')
    if not all(isinstance(text, str) for text in (*texts, *card.addresses)):
        raise HarnessError("CARD's name, mechanism, paper, departures and addresses must be text.")
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,59}", card.name):
        raise HarnessError("CARD's name must be up to 60 lower-case letters, digits and _.")
    if type(card.revision) is not int:
        raise HarnessError("CARD's revision must be a whole number.")
    if card.slot not in SLOTS:
        raise HarnessError(f"CARD's slot must be one of: {', '.join(SLOTS)}.")
    if card.origin not in ORIGINS:
        raise HarnessError(f"CARD's origin must be one of: {', '.join(ORIGINS)}.")
    if not isinstance(card.settings, dict) or not _is_setting(card.settings):
        raise HarnessError("CARD's settings must map names to text, numbers, booleans or lists.")
    return card


def _is_setting(value: object) -> bool:
    """Whether both JSON and TOML can hold the value."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_setting(item) for key, item in value.items())
    if isinstance(value, list):
        return all(map(_is_setting, value))
    return isinstance(value, str | int | float)
