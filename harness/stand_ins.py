"""Finding known personal values in a text, and putting stand-ins of the same kind in their place.

A stand-in is numbered, and not derived from its value, so nothing can be learned from it.
"""

import random
import re
import string
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from papergraft.harness.contracts import Episode
from papergraft.harness.messages import Call, Message
from papergraft.harness.words import folded, folded_words, is_common, is_unspaced, plain, words_in

Kind = Literal["name", "address", "birth date", "health", "id", "other"]

_OPENINGS = ("av", "bex", "cov", "dax", "ev", "fex", "gav", "hov", "jex", "kov", "lav", "mex")
_MIDDLES = ("ub", "og", "ib", "uz")
_ENDINGS: dict[Kind, str] = {
    "name": "rane",
    "address": "wyck",
    "health": "rosis",
    "other": "qua",
}
_STAND_IN = re.compile(
    f"(?:{'|'.join(_OPENINGS)})(?:{'|'.join(_MIDDLES)})*(?:{'|'.join(_ENDINGS.values())})s?"
)


class Personal(NamedTuple):
    value: str
    kind: Kind


class Found(NamedTuple):
    """One word of a personal value, by its place in a text."""

    start: int
    end: int
    kind: Kind


def is_stand_in(word: str) -> bool:
    return _STAND_IN.fullmatch(word.lower()) is not None


class PersonalValues:
    """Values to look for, whatever their case, accents and punctuation.

    The telling words of a name or an id are also found by themselves. Other words, such as Will,
    are found by themselves only `within_episode`, where they are likely to mean the same person.
    """

    def __init__(
        self, values: Iterable[Personal], own: Collection[str], within_episode: bool = False
    ) -> None:
        """`own` holds the folded words of the agent's prompts, tools and labels."""
        self._phrases: dict[str, dict[tuple[str, ...], Kind]] = defaultdict(dict)
        self._as_written: dict[str, Kind] = {}
        self._unspaced: dict[str, Kind] = {}
        for value, kind in values:
            words = folded_words(value)
            if is_unspaced(value):
                parts = [part for part in plain(value).split() if len(part) > 1]
                self._unspaced |= dict.fromkeys([plain(value), *parts], kind)
                continue
            if len(words) > 1:
                self._phrases[words[0]][tuple(words)] = kind
            for word in words:
                stands_alone = within_episode or len(words) == 1 or kind in ("name", "id")
                if stands_alone and _is_telling(word) and word not in own:
                    self._phrases[word].setdefault((word,), kind)
                elif within_episode and len(words) == 1 and not re.fullmatch(r"\d{1,3}", word):
                    self._as_written[plain(value).strip(string.punctuation + " ")] = kind
                if within_episode and kind == "name" and len(word) > 1 and word.isalpha():
                    self._as_written |= {word.capitalize(): kind, word.upper(): kind}

    def find(self, text: str) -> Iterator[Found]:
        """In a text that is already `plain`."""
        matches = list(words_in(text))
        words = [folded(match[0]) for match in matches]
        for place, (match, word) in enumerate(zip(matches, words, strict=True)):
            for phrase, kind in self._phrases.get(word, {}).items():
                if tuple(words[place : place + len(phrase)]) == phrase:
                    yield from (
                        Found(*m.span(), kind) for m in matches[place : place + len(phrase)]
                    )
            # A login is often a name with a number, as in anna84.
            letters = word.strip(string.digits)
            if as_part := self._phrases.get(letters, {}).get((letters,)):
                yield Found(*match.span(), as_part)
            if as_written := self._as_written.get(match[0]):
                yield Found(*match.span(), as_written)
        for value, kind in self._unspaced.items() if is_unspaced(text) else ():
            yield from (Found(*m.span(), kind) for m in re.finditer(re.escape(value), text))


def _is_telling(word: str) -> bool:
    """Whether a word could point to a person by itself."""
    if word.isdecimal():
        return len(word) > 4
    return len(word) > 2 and not is_common(word)


class Disguise:
    """For one episode. A word always gets the same stand-in, so that its steps still fit."""

    def __init__(self, values: Sequence[PersonalValues], seed: int) -> None:
        """The `seed` keeps the people of different episodes from all having one name."""
        self._values, self._random = values, random.Random(seed)
        self._first_number = seed % len(_OPENINGS)
        self._stand_ins: dict[tuple[str, bool], str] = {}

    @property
    def made_up_ids(self) -> set[str]:
        """Those that are too long to turn up by chance. Other stand-ins are known by their look."""
        return {
            each for (_, is_date), each in self._stand_ins.items() if len(each) > 3 and not is_date
        }

    def episode(self, episode: Episode) -> Episode:
        """Its policies and tools stay."""
        messages = tuple(m if m.is_policy else self.message(m) for m in episode.messages)
        expected = self.value(episode.expected)
        return replace(episode, messages=messages, expected=expected, is_anonymous=True)

    def message(self, message: Message) -> Message:
        """Built afresh, since a provider's own fields can hold names and reasoning."""
        calls = tuple(map(self._call, message.calls))
        return Message(message.role, self.text(message.text), calls, message.call_id)

    def _call(self, call: Call) -> Call:
        arguments = {name: self.value(value) for name, value in call.arguments.items()}
        return Call(call.name, arguments, call.id, call.malformed and self.text(call.malformed))

    def value(self, value: Any) -> Any:
        """Any JSON."""
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if type(value) in (int, float) and (hidden := self.text(str(value))) != str(value):
            return hidden if "e" in str(value) else type(value)(hidden)
        return self.text(value) if isinstance(value, str) else value

    def text(self, text: str) -> str:
        text = plain(text)
        found = [each for values in self._values for each in values.find(text)]
        pieces, done = [], 0
        for start, end, kind in sorted(found, key=lambda each: (each.start, -each.end)):
            if start >= done:
                pieces += [text[done:start], self._stand_in(text[start:end], kind)]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _stand_in(self, word: str, kind: Kind) -> str:
        key = (folded(word), kind == "birth date")
        if key not in self._stand_ins:
            self._stand_ins[key] = self._new_stand_in(key[0], kind)
        stand_in = self._stand_ins[key]
        if word.isupper():
            return stand_in.upper()
        return stand_in.capitalize() if word[0].isupper() else stand_in

    def _new_stand_in(self, word: str, kind: Kind) -> str:
        if kind == "birth date":
            return _early_date_part(word)
        if re.search(r"\d", word) or (kind == "id" and len(word) < 3):
            return self._same_shape(word)
        rest, opening = divmod(self._first_number + len(self._stand_ins), len(_OPENINGS))
        middle = ""
        while rest:
            rest, syllable = divmod(rest - 1, len(_MIDDLES))
            middle += _MIDDLES[syllable]
        return _OPENINGS[opening] + middle + _ENDINGS.get(kind, _ENDINGS["other"])

    def _same_shape(self, word: str) -> str:
        """Other digits and letters. Where there is room, they are no other word's."""
        taken = {word, *self._stand_ins.values()}
        for _ in range(20):
            choices = ("123456789" if each.isdigit() else string.ascii_lowercase for each in word)
            if (drawn := "".join(map(self._random.choice, choices))) not in taken:
                break
        return drawn


def _early_date_part(word: str) -> str:
    """Everyone was born on 1 January 1901, written in the same format."""
    if not word.isdecimal():
        return "1st" if word[0].isdigit() else "january" if len(word) > 2 else word
    return "19010101"[: len(word)] if len(word) > 2 else "1".zfill(len(word))
