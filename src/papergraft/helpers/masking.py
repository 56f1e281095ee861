"""Stand-ins for secrets, e-mail addresses, and card, phone and account numbers.

A value always gets the same stand-in, in the same shape. So JSON still parses, and a reader can
still tell whether the agent used the number that it was given.
"""

import re
from functools import cache
from itertools import pairwise
from typing import Any

from papergraft.harness.language import COMMON_WORDS

# Texts often hold JSON, whose escapes belong to no value. Patterns that start with this skip them,
# and name their real match `it`.
_ESCAPE = r"\\(?:u[0-9a-fA-F]{4}|.)|"
_SECRET_NAME = (
    r"pass(?:word|wd|phrase|code)|pwd|secret(?:[ _-]?(?:access[ _-]?)?key)?|credentials?"
    r"|(?:api|access|private|license)[ _-]?key|(?:auth|access|refresh|api|session|bot)[ _-]?token"
    r"|(?<![a-z])(?:token|pin(?:[ _]code)?|cv[vc]2?|otp|security[ _]code)"
)
_SECRET_FIELD = re.compile(rf"(?:{_SECRET_NAME})$", re.I)
_NAMED_SECRET = re.compile(
    rf"(?:{_SECRET_NAME})\b[\\\"']*(?: *[:=] *| +(?:is|was):? +| +(?:to +)?(?=[^\s\\]{{0,40}}\d))"
    r"(?:\\*[\"'`](?P<quoted>[^\"'`\\\n]{1,200})|(?P<bare>[^\s\"'`\\,;{}\[\]]{1,500}))"
    r"|\b(?:bearer|authorization: *basic) +(?P<header>[\w.~+/=-]{8,})"
    r"|://[^\s:/@]{0,100}:(?P<url>[^\s/\"'\\]{1,200})@",
    re.I,
)
# As in "the password is wrong".
_STATES = re.compile(
    r"[a-z]+(ed|ing|ly)|(in)?(correct|valid)|wrong|empty|reset|weak|string|integer"
)
_KEY_BLOCK = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----(?:\\+[nr]|[\w\s+/=:,])*"
)
_WORD = re.compile(rf"{_ESCAPE}(?P<it>[^\s\"'`\\,;{{}}\[\]]+)")
_EMAIL = re.compile(rf"{_ESCAPE}(?P<it>\w[\w.%+'-]{{0,63}}(?:@|%40)[\w-]{{1,63}}(?:\.[\w-]+)+)")
_TOKEN = re.compile(rf"{_ESCAPE}(?P<it>[A-Za-z0-9_+/=.~-]{{10,}}[A-Za-z0-9_=-])")
_KEY_PREFIX = re.compile(
    r"(?<![a-z])([spr]k|gh[pousr]|github_pat|hf|gsk|xai|xox\w|whsec)[_-](\S{16}|(?=\S*\d)\S{8})"
    r"|(?<![a-z])(tok|token|key|secret)[_-](?=\S*\d)\S{12}|AIza"
)
_DATE = r"(?:(?:19|20)\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:19|20)\d\d)(?![-/.]?\d)"
_GAP = r"[ ()./\xa0\u2009\u202f\u2010-\u2015-]{0,3}"
_PRICE = r"[$€£¥] ?\d{1,6}(?:,\d{3})*(?:\.\d\d?)?(?![-/ ]?\d)"
_YEARS = r"(?:19|20)\d\d ?[-/\u2013] ?(?:19|20)\d\d(?![-/. ]?\d)"
_NUMBER = re.compile(rf"{_ESCAPE}{_DATE}|{_YEARS}|{_PRICE}|(?P<it>\+?\d(?:{_GAP}\d){{6,}})")
_DECIMAL = re.compile(r"(?!\d{3}\.\d{4}$)\d{1,6}\.\d+")
_WRITTEN_AS_PERSONAL = re.compile(r"\+.{8,}|(?=.{10})(0\d+|\d+(\D+\d\d+){2,})|[2-6]\d{12,18}")
_NAMED_AS_PERSONAL = re.compile(r"phone|tel\b|mobile|cell|call|fax|card|account|iban|ssn", re.I)


def masked(value: Any, long_numbers: bool = True) -> Any:
    return Masker(long_numbers).mask(value)


def secrets_in(texts: list[str]) -> list[str]:
    """The keys, passwords and card numbers, as they are written. Addresses are no secrets."""
    masker, whole = Masker(), "\n".join(texts)
    masker.mask(texts)
    named = [value for value, mask in masker._stand_ins.items() if "@" not in mask]
    cards = re.findall(r"(?<![\d+])[2-6](?:[ -]?\d){12,18}\b", whole)
    return list(dict.fromkeys([*map(str.strip, _KEY_BLOCK.findall(whole)), *named, *cards]))


class Masker:
    def __init__(self, long_numbers: bool = True) -> None:
        """Without `long_numbers`, a number stays unless it is written or named as personal."""
        self._long_numbers, self._searching = long_numbers, False
        self._stand_ins: dict[str, str] = {}
        self._numbers: dict[str, int] = {}
        self._searched: set[tuple[str, str]] = set()  # Episodes repeat their policy and tools.

    def mask(self, value: Any) -> Any:
        """Any JSON. A value that gives itself away in one place is also replaced in the others."""
        self._searching = True
        self._replaced(value)
        self._searching = False
        return self._replaced(value)

    def mask_known(self, value: Any) -> Any:
        """Replaces only what `mask` has already found."""
        return self._replaced(value)

    def _replaced(self, value: Any, field: str = "") -> Any:
        if isinstance(value, dict):
            return {
                self._text(name): self._field(name, item, field) for name, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._replaced(item, field) for item in value]
        if isinstance(value, str):
            return self._secret(value) if _SECRET_FIELD.search(field) else self._text(value, field)
        digits = r"\d+" if _SECRET_FIELD.search(field) else r"\d{7,}"
        if type(value) in (int, float) and re.fullmatch(rf"{digits}(\.0)?", str(value)):
            return type(value)(self._replaced(str(int(value)), field))
        return value

    def _field(self, name: str, value: Any, parent: str) -> Any:
        is_tool_name = (parent, name) == ("function", "name")
        return value if is_tool_name else self._replaced(value, name)

    def _text(self, text: str, field: str = "") -> str:
        if text.startswith("data:image/") or (self._searching and (field, text) in self._searched):
            return text
        if self._searching:
            self._searched.add((field, text))
        text = _KEY_BLOCK.sub("masked-private-key ", text)
        text = _NAMED_SECRET.sub(self._named_secret, text)
        text = _EMAIL.sub(self._email, text)
        text = _TOKEN.sub(self._token, text)
        text = _NUMBER.sub(lambda found: self._number(found, field), text)
        return _WORD.sub(self._known_word, text)

    def _secret(self, value: str) -> str:
        if self._searching and value and value.lower() not in COMMON_WORDS:
            number = len(self._stand_ins) + 1
            digits = "9" + str(number).zfill(len(value) - 1)
            self._stand_ins.setdefault(value, digits if value.isdecimal() else f"masked-{number}")
        return self._stand_ins.get(value, value)

    def _named_secret(self, found: re.Match[str]) -> str:
        kind = str(found.lastgroup)
        value = found[kind].rstrip(".?)") if kind == "bare" else found[kind]
        if len(value) < 3 or _STATES.fullmatch(value):
            return found[0]
        start = found.start(kind) - found.start()
        return found[0][:start] + self._secret(value) + found[0][start + len(value) :]

    def _email(self, found: re.Match[str]) -> str:
        address = found[0].lower()
        if found["it"] and self._searching:
            self._stand_ins.setdefault(address, f"person{len(self._stand_ins) + 1}@example.com")
        return self._stand_ins.get(address, found[0])

    def _token(self, found: re.Match[str]) -> str:
        return self._secret(found[0]) if found["it"] and _looks_secret(found[0]) else found[0]

    def _known_word(self, found: re.Match[str]) -> str:
        """A plain word is not followed up, or "password: user" would rename every user's turn."""
        for word in (found[0], found[0].strip("(.?):"), found[0].strip("(.?):!*")):
            if word in self._stand_ins and not (word.isalpha() and word.islower()):
                return found[0].replace(word, self._stand_ins[word])
        return found[0]

    def _number(self, found: re.Match[str], field: str) -> str:
        written, digits = found[0], re.sub(r"\D", "", found[0])
        is_round = written.isdecimal() and len(digits.rstrip("0")) < 4
        if not found["it"] or is_round or _DECIMAL.fullmatch(written):
            return written
        # A phone number is the same with or without its country code.
        key = digits if len(digits) > 13 else digits[-9:]
        context = field + found.string[max(0, found.start() - 30) : found.start()]
        personal = _WRITTEN_AS_PERSONAL.fullmatch(written) or _NAMED_AS_PERSONAL.search(context)
        if self._searching and (self._long_numbers or personal):
            self._numbers.setdefault(key, len(self._numbers) + 1)
        if key not in self._numbers:
            return written
        made = iter("9" + str(self._numbers[key]).zfill(len(digits) - 1))
        return re.sub(r"\d", lambda _: next(made), written)


def _looks_secret(token: str) -> bool:
    start = token[:300]
    if _KEY_PREFIX.search(start) or any(form.search(start) for form in _known_forms()):
        return True
    return any(len(part) >= 16 and _is_random(part) for part in [token, *re.split(r"[/=.]", token)])


def _is_random(text: str) -> bool:
    """Random text keeps switching between digits, small letters and capitals. Names seldom do."""
    pairs = [(a, b) for a, b in pairwise(text) if a.isalnum() and b.isalnum()]
    with_digits = sum(a.isdigit() != b.isdigit() for a, b in pairs)
    to_capitals = sum(a.islower() and b.isupper() for a, b in pairs)
    unbroken = with_digits > 0 and re.search(r"[A-Za-z0-9]{20}", text) is not None
    return unbroken or with_digits >= 4 or with_digits + to_capitals >= 0.22 * len(text)


@cache
def _known_forms() -> list[re.Pattern[str]]:
    """The forms of providers' keys, as detect-secrets lists them. It is slow to import."""
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins.base import RegexBasedDetector

    plugins: dict[str, type] = get_mapping_from_secret_type_to_class()
    detectors = (plugin() for plugin in plugins.values())
    return [form for d in detectors if isinstance(d, RegexBasedDetector) for form in d.denylist]
