"""What a message asks, apart from who greets, who signs and which reference they quote."""

import re
import unicodedata
from collections.abc import Container

from papergraft.harness.language import COMMON_WORDS

EDGE = 300  # Characters at each end that may be a greeting or a signature.

_CAPITALISED = r"(?-i:[A-ZÀ-ÖØ-ÞĀ-ſΑ-ΩА-Я])(?:\.|[^\W\d_]*(?:['\u2019-][^\W\d_]+)*\b)"  # noqa: RUF001
_UNCOMMON = rf"(?!(?:{'|'.join(sorted(COMMON_WORDS))})\b)"
_PARTICLE = r"(?:van|von|de|der|da|di|del|la|bin|al)"
_TITLE = r"(?:(?:mrs?|ms|dr)\.? )?"
_NAME = rf"{_TITLE}{_UNCOMMON}{_CAPITALISED}(?: (?:{_PARTICLE} ){{0,2}}{_CAPITALISED}){{0,3}}"
_LOWER_WORD = rf"{_UNCOMMON}[^\W\d_]{{1,15}}(?:['-][^\W\d_]+)?\b"
_ANY_NAME = rf"(?:{_NAME}|{_TITLE}{_LOWER_WORD}(?: (?:{_PARTICLE} ){{0,2}}{_LOWER_WORD})?)"
_KIND = r"(?:order|ticket|case|ref|reference|invoice|booking|account|customer|tracking)"
_NUMBER = rf"(?:\b{_KIND}(?: (?:id|no|number))?(?: is)?[ .:#]+|#)((?=[\w-]*\d)\w[\w-]{{2,}})"
_REFERENCE = rf"[(\[]?(?:re: )?(?:my )?{_NUMBER}[)\]]?"
_CONTACT = r"[(<]?(?:[\w.+-]+@[\w.-]+|(?:tel|phone)\W+[\d ()+-]{7,}|\+\d[\d ()-]{7,})[)>]?"
_HELLO = r"(?:hi|hello|hey|dear|greetings|good (?:morning|afternoon|evening)|hallo|bonjour|hola)\b"
_THANKS = (
    r"(?:(?:(?:many )?thanks|thank you)(?: a lot| in advance| again| \w+ much| for your \w+)?|thx"
    r"|cheers|(?:yours )?(?:sincerely|faithfully|truly)|(?:(?:best|kind|warm) )?(?:regards|wishes)"
    r"|(?:(?:all the )?best|yours|love|warmly|take care)(?=[,\n])|signed|sent by"
    r"|danke|(?:viele )?grüße|merci|cordialement|gracias|saludos)\b"
)
_WHO = (
    rf"(?:my name is {_ANY_NAME}|(?:this is|i am|i.m|it.s|from:?|name:) {_NAME}|{_ANY_NAME} here)"
    rf"(?: from {_NAME})?"
)
_DASH = r"(?:--?|[~\u2013\u2014])"
# Such as a job, a firm and an address, under a name.
_DETAILS = (
    rf"(?:[,|\s]+(?:{_CONTACT}|{_REFERENCE})|(?:\n|, | \| | of | at | from ){_NAME}| \({_NAME}\))"
    r"{0,5}"
)
_AFTER_SENTENCE = r"(?:(?<=[.?!)])\s+|(?<!:)\n)"

_OPENING = re.compile(
    rf"(?:{_HELLO}(?: (?:there|all|team|support|{_NAME})){{0,2}}(?=[,.!:\n]| {_DASH})|{_HELLO}"
    rf"|(?:{_WHO}|{_REFERENCE})(?=[,.!:\n]| and | {_DASH})(?: and)?|\[{_NUMBER}\])"
    r"[\s,.!:\u2013\u2014-]+",
    re.I,
)
_CLOSING = re.compile(
    rf"(?=[\s,])(?:(?:{_AFTER_SENTENCE}|, ){_THANKS}"
    rf"(?:[,.!:]?\s+(?:from |{_DASH} ?)?{_NAME}(?: \d+)?|(?:,\s*|\n){_ANY_NAME})?"
    rf"|\s(?:{_THANKS}(?:,\s*|\n){_NAME}|(?:thanks|thx|cheers),? {_ANY_NAME})"
    rf"|{_AFTER_SENTENCE}(?:{_REFERENCE}|sent from my [\w ]+|{_WHO})| (?=\(){_REFERENCE})"
    rf"{_DETAILS}[.!]*\Z",
    re.I,
)
# With no word of farewell, what looks like a name may be the thing that is asked about.
_BARE_NAME = re.compile(
    rf"(?=\s)(?:{_AFTER_SENTENCE}(?P<dash>{_DASH}\s*){_ANY_NAME}"
    rf"|(?:{_AFTER_SENTENCE}| {_DASH} ?)(?:{_NAME}|\({_NAME}\)|{_CONTACT})){_DETAILS}\.?\Z",
    re.I,
)
_POINTS_AHEAD = re.compile(r"\b(this|these|following|below)\b|:|\n-", re.I)
_PERSONAL = re.compile(r"\b(i|my|me|we|our|you|your)\b", re.I)


def request_in(message: str) -> str:
    """Without its greeting and signature, and without differences of case or spacing."""
    lines = (" ".join(line.split()) for line in unicodedata.normalize("NFC", message).splitlines())
    text = "\n".join(filter(None, lines))
    for _ in range(4):  # A message may have several of each.
        opening = _OPENING.match(text[:EDGE])
        shorter = _unsigned(text[opening.end() :] if opening else text)
        if shorter in ("", text):
            break
        text = shorter
    return " ".join(text.casefold().split()).rstrip(".?!, ")


def _unsigned(text: str) -> str:
    start = max(0, len(text) - EDGE)
    if closing := _CLOSING.search(text, start):
        return text[: closing.start()]
    if name := _BARE_NAME.search(text, start):
        body = text[: name.start()]
        has_surname = body.endswith("?") and len(name[0].split()) > 1
        is_likely = name["dash"] or has_surname or _PERSONAL.search(body)
        if is_likely and not _POINTS_AHEAD.search(body):
            return body
    return text


def without_numbers(request: str, kept: Container[str] = ()) -> str:
    """With a mark in place of each order number or the like, apart from those `kept`."""
    return re.sub(_NUMBER, lambda found: found[0] if found[1] in kept else "#", request)
