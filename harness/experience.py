"""Showing past episodes safely: without the people in them, and only to the same agent.

A name cannot be told from other words by its look, so the rule is the other way round. A word stays
only if it is common English, the agent's own, or was used in lower case in several tasks.
"""

import json
import random
import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from papergraft.harness.bundle import digest
from papergraft.harness.calls import call_problems, converted
from papergraft.harness.contracts import Episode
from papergraft.harness.language import COMMON_WORDS
from papergraft.harness.messages import Call, Message, Tool
from papergraft.harness.text_calls import parse_calls

MIN_TASKS = 3
STAND_INS = (
    *("Alder", "Birch", "Cedar", "Dune", "Elm", "Fjord", "Granite", "Harbor", "Indigo", "Juniper"),
    *("Kestrel", "Larch", "Maple", "Nimbus", "Onyx", "Pine", "Quartz", "Ridge", "Spruce", "Tundra"),
)

_CLOCK = (
    r"\b[0-9a-f-]{0,64}\d[0-9a-f-]{0,64}\b|\d+(?:st|nd|rd|th)?|\b(?:[ap]m|(?:mon|tues?|wed(?:nes)?|thu(?:rs)?"
    r"|fri|sat(?:ur)?|sun)(?:day)?|jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?"
    r"|aug(?:ust)?|sep(?:tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_TOKEN = r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|\w+"
_LONG_NUMBER = r"\d(?:[ ()./-]{0,2}\d){6,}"  # A phone or card number may come in short groups.
_INTRODUCTION = r"(?i)\b(?:name is|name's|named|this is|i am|i'm|mr|mrs|ms|dr)\W+(\w+)(?: (\w+))?"


def agent_key(messages: Sequence[Message], tools: Sequence[Tool]) -> str:
    """The same for one agent's requests. It covers their tools, and their policy but for dates."""
    policies = (re.sub(_CLOCK, " ", m.text.lower()) for m in messages if m.is_policy)
    words = sorted({" ".join(re.findall(r"\w+", policy)) for policy in policies})
    return digest([words, sorted(tool.name for tool in tools)])[:16]


def expected_reply(episode: Episode) -> Message | None:
    """The task's expected answer as a message. With tools, it must be valid calls to them."""
    expected = episode.expected
    if expected is None:
        return None
    if not episode.tools:
        text = expected if isinstance(expected, str) else json.dumps(expected, ensure_ascii=False)
        return Message("assistant", text)
    calls = [converted(call, episode.tools) for call in _calls_in(expected, episode.tools)]
    if not calls or any(call_problems(call, episode.tools) for call in calls):
        return None
    numbered = (Call(call.name, call.arguments, str(n)) for n, call in enumerate(calls))
    return Message("assistant", calls=tuple(numbered))


def _calls_in(expected: Any, tools: Sequence[Tool]) -> Sequence[Call]:
    """From `f(a=1)`, or from objects with a name and arguments, as JSON or as its text."""
    try:
        written = json.loads(expected) if isinstance(expected, str) else expected
    except (ValueError, RecursionError):
        return parse_calls(expected, tools)
    calls = []
    for each in written if isinstance(written, list) else [written]:
        match each:
            case {"function": {"name": str()}}:
                calls.append(Call.from_json(each))
            case {"name": str(), "arguments": _}:
                calls.append(Call.from_json({"function": each}))
            case str():
                calls += parse_calls(each, tools)
            case _:
                return ()
    return calls


def without_people(episodes: Sequence[Episode]) -> list[Episode]:
    """The episodes with stand-ins for names, ids, addresses and rare words, `expected` included.

    Policies stay as they are, for `agent_key`, and must not be shown. Episodes with pictures or
    files are left out.
    """
    vocabulary = _Vocabulary(episodes)
    plain = (e for e in episodes if not any(message.attachments for message in e.messages))
    return [_Disguise(episode, vocabulary).episode() for episode in plain]


class _Vocabulary:
    """The words that say nothing about any one person."""

    def __init__(self, episodes: Sequence[Episode]) -> None:
        policies: Counter[str] = Counter()
        answers: Counter[str] = Counter()
        ordinary: Counter[str] = Counter()
        capitalised: Counter[str] = Counter()
        self._own: set[str] = set()
        for episode in {episode.request: episode for episode in episodes}.values():
            policies.update(set(_words(m.text for m in episode.messages if m.is_policy)))
            self._own.update(
                _words(f"{t.name} {t.description} {t.parameters}" for t in episode.tools)
            )
            said = list(_said(episode))
            answers.update(set(_words(_texts(episode.expected))) - _heard(episode))
            ordinary.update({w for text in said for w in re.findall(_TOKEN, text) if w.islower()})
            capitalised.update({name for text in said for name in _names(text)})
        # A policy's words are the agent's own, unless they were filled in for one customer.
        self._own.update(word for word, count in policies.items() if count >= MIN_TASKS)
        # So are labels and keys, which recur in answers without anyone having said them.
        self._own.update(word for word, count in answers.items() if count >= MIN_TASKS)
        self._ordinary = {
            word for word, count in ordinary.items() if count >= MIN_TASKS + capitalised[word]
        }

    def is_public(self, word: str, as_name: bool) -> bool:
        if word in COMMON_WORDS:
            return True
        if "@" in word or as_name:
            return False
        if word.isdecimal():
            return len(word) <= 2
        return word in self._own or (word in self._ordinary and not re.search(r"\d", word))


class _Disguise:
    """Within an episode a word always gets the same stand-in, so that its steps still fit."""

    def __init__(self, episode: Episode, vocabulary: _Vocabulary) -> None:
        self._episode, self._stand_ins = episode, dict[str, str]()
        self._vocabulary = vocabulary
        self._random = random.Random(len(episode.request))
        said = list(_said(episode))
        heard = _heard(episode)
        names = {name for text in said for name in _names(text) if name in heard}
        names.update(_words(n for text in said for n in re.findall(_LONG_NUMBER, text)))
        unused = [name for name in STAND_INS if name.lower() not in heard] or list(STAND_INS)
        self._random.shuffle(unused)
        for word in dict.fromkeys(_words(said)):
            if not vocabulary.is_public(word, word in names):
                self._stand_ins[word] = self._stand_in(word, unused)

    def _stand_in(self, word: str, unused: list[str]) -> str:
        name = unused[len(self._stand_ins) % len(unused)].lower()
        if "@" in word:
            return f"{name}@example.com"
        if not re.search(r"\d", word):
            return name
        digits, letters = "123456789", string.ascii_lowercase
        kinds = (digits if c.isdigit() else letters if c.isalpha() else c for c in word)
        return "".join(map(self._random.choice, kinds))

    def episode(self) -> Episode:
        messages = tuple(m if m.is_policy else self._message(m) for m in self._episode.messages)
        return replace(
            self._episode, messages=messages, expected=self._value(self._episode.expected)
        )

    def _message(self, message: Message) -> Message:
        """Built afresh, since a provider's own fields can hold names and reasoning."""
        calls = tuple(Call(c.name, self._value(c.arguments), c.id) for c in message.calls)
        return Message(message.role, self._value(message.text), calls, message.call_id)

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._key(key): self._value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item) for item in value]
        if isinstance(value, str):
            return re.sub(_TOKEN, lambda found: self._word(found[0]), value)
        if type(value) in (int, float) and "e" not in str(value):
            return type(value)(self._value(str(value)))
        return value

    def _key(self, key: str) -> str:
        """The parameter `city` stays, even where "New York City" is replaced."""
        public = all(self._vocabulary.is_public(word, as_name=False) for word in _words([key]))
        return key if public else str(self._value(key))

    def _word(self, word: str) -> str:
        stand_in = self._stand_ins.get(word.lower())
        if stand_in is None:
            return word
        if word.isupper():
            return stand_in.upper()
        return stand_in.capitalize() if word[0].isupper() else stand_in


def _said(episode: Episode) -> Iterator[str]:
    for message in episode.messages:
        if not message.is_policy:
            yield message.text
            for call in message.calls:
                yield from _texts(call.arguments)
    yield from _texts(episode.expected)


def _heard(episode: Episode) -> set[str]:
    return set(_words(m.text for m in episode.messages if m.role in ("user", "tool")))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _words(texts: Iterable[str]) -> Iterator[str]:
    return (word.lower() for text in texts for word in re.findall(_TOKEN, text))


def _names(text: str) -> Iterator[str]:
    """Words that are written as names are: with a capital inside a sentence, or introduced."""
    for found in re.finditer(r"[^\W\d_]+", text):
        before = text[max(0, found.start() - 3) : found.start()].rstrip(" ")
        opens_sentence = not before or before[-1] in ".!?\n"
        capital_follows = text[found.end() : found.end() + 2].istitle()
        if found[0].istitle() and (capital_follows or not opens_sentence):
            yield found[0].lower()
    for words in re.findall(_INTRODUCTION, text):
        yield from (word.lower() for word in words if word)
