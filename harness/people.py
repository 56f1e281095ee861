"""Taking the people out of episodes when no model has said where they are.

A name cannot be told from other words by its look, so the rule is the other way round. A word stays
only if it is common, or is the agent's own. How many tasks hold it counts for nothing.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from papergraft.harness.contracts import Episode
from papergraft.harness.language import COMMON_WORDS, DATE, MONTH
from papergraft.harness.messages import Tool
from papergraft.harness.stand_ins import Disguise, Kind, Personal, PersonalValues, is_stand_in
from papergraft.harness.words import folded, folded_words, is_common, plain, words_in

OLDEST_YEAR = 2019  # An earlier date is taken for a date of birth.

# Common words that are also names.
_NAME_WORDS = frozenset(
    """
    april art august autumn bell best bill bird black brown carry case chance chase chip cook cross
    day dawn drew early field fish ford free frost gold golden good grant gray green grey guy hall
    hill hope house hunt june king lake little long love mark may miles moon north page park penny
    pound power price rice rich river rock sharp short sky small snow spring star stone storm strong
    summer swift wall west white will winter wise wood young
    """.split()  # noqa: SIM905
)
_DATE = re.compile(DATE, re.I)
_BIRTH = re.compile(r"born|birth|\bdob\b|\bgeb|\bnac|\bnasc|\bnaiss|\bnée? |\bnat[oa] |рожд", re.I)
# Numbers that are facts: times, amounts, measures, and the stand-ins of masking.
_FACT = re.compile(
    r"T?\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:Z| ?[ap]m)?|[$€£¥] ?\d[\d,.]*"
    r"|\b\d{1,9}[.,]\d\d?\b(?![.,]\d)"
    r"|\b\d[\d,.]* ?(?:[$€£¥%]|(?:usd|eur|gbp|dollars?|euros?|pounds?|cents?)\b)"
    r"|(?:amount|price|total|cost|balance|fee)\w*\W{1,6}\d[\d,.]*"
    r"|\b\d{1,4}(?:st|nd|rd|th|[ap]m|[kmgtc][gbm]|[dhkmsx])\b"
    r"|\bperson\d+@|\b9[0 ().-]{5,}\d{1,4}\b",
    re.I,
)
_NAME = r"([^\W\d_]+(?:[ '-][^\W\d_]+){0,2})"
_STREET = "street|st|road|rd|lane|ln|avenue|ave|drive|boulevard|blvd|court|terrace|square|crescent"
# These end a street's name only after a house number.
_PLACE = (
    "bank|bridge|circle|close|corner|cottages?|end|fields?|gardens?|gate|green|grove|heights|hill"
    "|house|loop|meadows?|mews|parade|park|path|place|rise|row|side|trail|view|walk|way|yard"
)
_HOUSE = r"(?<![\w#$])\d{1,5}[a-z]?,? (?:(?!(?:a|an|at|in|of|on|one|per|to) )[^\W\d_]+ ){1,3}"
_BODY = r"(?:back|hand|head|chest|heart|memory|sight|vision|hearing|speech|balance|mobility)s?"
_SAID: tuple[tuple[Kind, str], ...] = (
    ("name", rf"\b(?:name is|name's|named|signed by|mr|mrs|ms|dr)[.:,]? {_NAME}"),
    ("name", rf"(?:regards|sincerely|cheers),?\s+{_NAME}\W*$"),
    ("address", rf"({_HOUSE}(?:{_STREET}|{_PLACE}))\b"),
    ("address", rf"\b(?:on|in|at|to) ((?:[^\W\d_]+ ){{1,2}}(?:{_STREET}))\b"),
    ("address", rf"\b(?:liv\w+ (?:at|in|on)|address(?: is)?:?) (\d\w*,? {_NAME})"),
    ("health", rf"\b(?:suffer\w* from|diagnosed with|allergic to|treated for) (?:an? )?{_NAME}"),
    ("health", rf"\b(?:recovering from|medication for|off work with) (?:an? )?{_NAME}"),
    ("health", rf"\b((?:bad|sore|broken|weak|poor|hard of|loss of) {_BODY})\b"),
    ("health", rf"\b({_BODY} (?:loss|problems?|trouble|condition|operation|issues?|aids?))\b"),
    ("id", r"(\d{2,4}(?:[ -]\d{2,4}){3,})"),
)
_INTRODUCED = re.compile(r"\b(?:this is|i am|i'm|it's|from|for|thanks,) (\w+)|(\w+) here\b", re.I)
_FIELD = re.compile(r"""(\w+)\\?["']?: \\?["']([^"\\\n]{1,200}?)\\?["'](?!\w)""")
_FIELD_KINDS: tuple[tuple[Kind, str], ...] = (
    ("name", r"(first|last|full|given|family|sur|user|customer|passenger|patient|holder)_?name"),
    ("address", r"address|street|zip|post(al)?_?code"),
    ("health", r"diagnos|medic|allerg|symptom|prescription"),
)


def disguised(episodes: Sequence[Episode]) -> list[Episode]:
    own = own_words(episodes)
    lists = [[v for text in texts_of(e) for v in possible_people(text, own)] for e in episodes]
    everyone = PersonalValues((value for values in lists for value in values), own)
    return [
        Disguise([PersonalValues(values, own, True), everyone], len(e.request)).episode(e)
        for e, values in zip(episodes, lists, strict=True)
    ]


def texts_of(episode: Episode) -> Iterator[str]:
    """All that was said in it or expected, without its policies."""
    for message in episode.messages:
        if not message.is_policy:
            yield message.text
            yield from (call.malformed or as_text(call.arguments) for call in message.calls)
    if episode.expected is not None:
        yield as_text(episode.expected)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def own_words(episodes: Iterable[Episode]) -> set[str]:
    """The folded words of the agent's prompts, tools and labels, and its calls' argument names.

    A prompt can be filled in for each customer. So a word of it counts only if it is in every
    prompt that comes with those tools.
    """
    played = [episode for episode in episodes if episode.messages]
    names = _labels(played)
    prompts: dict[frozenset[str], set[str]] = defaultdict(set)
    for episode in played:
        described = "\n".join([_policy(episode), *map(_described, episode.tools)])
        prompts[frozenset(tool.name for tool in episode.tools)].add(described)
        for call in (call for message in episode.messages for call in message.calls):
            names.update([call.name, *call.arguments])
    own = set(folded_words(" ".join(names)))
    for texts in prompts.values():
        own |= set.intersection(*(set(folded_words(text)) for text in texts))
    return own


def _labels(episodes: Sequence[Episode]) -> set[str]:
    """The answers that the agent chooses among, and the names in expected objects and calls."""
    answers = Counter(as_text(e.expected) for e in episodes if e.expected is not None)
    named: dict[str, set[str]] = defaultdict(set)
    labels: set[str] = set()
    for episode in episodes:
        labels.update(re.findall(r"(\w+)[(=]", as_text(episode.expected)))
        if isinstance(episode.expected, dict):
            labels.update(filter(str.isidentifier, episode.expected))
        elif isinstance(episode.expected, str) and episode.expected in _policy(episode):
            named[_policy(episode)].add(episode.expected)
    labels.update(label for each in named.values() if len(each) > 2 for label in each)
    # A policy need not name them. Then they are few, and nobody in the episodes has said them.
    if len(answers) <= answers.total() / 3:
        told = (m.text for e in episodes for m in e.messages if m.role != "assistant")
        heard = {word for text in set(told) for word in folded_words(text)}
        labels.update(a for a in answers if a.isidentifier() and set(folded_words(a)) - heard)
    return labels


def _policy(episode: Episode) -> str:
    return "\n".join(message.text for message in episode.messages if message.is_policy)


def _described(tool: Tool) -> str:
    return f"{tool.name} {tool.description} {as_text(tool.parameters)}"


def possible_people(text: str, own: Collection[str]) -> Iterator[Personal]:
    """Whatever in a text might tell of a person. Recent dates, amounts and small numbers do not."""
    text = plain(text)
    for date in _DATE.finditer(text):
        year = re.search(r"\d{4}", date[0])
        if _BIRTH.search(text, max(0, date.start() - 30), date.start()) or (
            year and int(year[0]) < OLDEST_YEAR
        ):
            yield Personal(date[0], "birth date")
    text = _FACT.sub(" . ", _DATE.sub(" . ", text))
    for kind, pattern in _SAID:
        for value in re.findall(pattern, text, re.I):
            yield Personal(_until_small_word(value) if kind == "name" else value, kind)
    for field, value in _FIELD.findall(text):
        yield from (Personal(value, kind) for kind, f in _FIELD_KINDS if re.search(f, field, re.I))
    yield from (Personal(name, "name") for name in _names(text, own))
    for word in (found[0] for found in words_in(text)):
        if _is_rare(folded(word), own) and not (word.isdecimal() and len(word) < 4):
            yield Personal(word, "id" if re.search(r"\d", word) else "other")


def _is_rare(word: str, own: Collection[str]) -> bool:
    is_round = word.isdecimal() and (len(word.rstrip("0")) < 3 or re.fullmatch(r"20[2-9]\d", word))
    return not (word in own or is_common(word) or is_round or is_stand_in(word))


def _until_small_word(phrase: str) -> str:
    """In "anna and I", the name ends before "and"."""
    first, *rest = phrase.split(" ")
    ends = [n for n, word in enumerate(rest) if word.lower() in COMMON_WORDS - _NAME_WORDS]
    is_small = first.lower() in COMMON_WORDS - _NAME_WORDS
    return "" if is_small else " ".join([first, *rest[: min(ends, default=len(rest))]])


def _names(text: str, own: Collection[str]) -> Iterator[str]:
    """Common words that are used as names: introduced, beside another name, or with a capital."""
    for found in _INTRODUCED.finditer(text):
        if (word := found[1] or found[2]).lower() in _NAME_WORDS - COMMON_WORDS:
            yield word
    words = [found for found in words_in(text) if found[0].isalpha()]
    capitalised = [found for found in words if _has_a_names_capital(found, own)]
    yield from (found[0] for found in capitalised)
    places = {found.start() for found in capitalised}
    for first, second in pairwise(words):
        if text[first.end() : second.start()] not in (" ", "-", "_", "."):
            continue
        pair = [folded(first[0]), folded(second[0])]
        could_be_name = all(word in _NAME_WORDS or _is_rare(word, own) for word in pair)
        goes_on = first.start() in places and second[0].istitle() and len(second[0]) > 1
        if goes_on or (could_be_name and not _NAME_WORDS.isdisjoint(pair)):
            yield text[first.start() : second.end()]


def _has_a_names_capital(found: re.Match[str], own: Collection[str]) -> bool:
    word, before = folded(found[0]), found.string[max(0, found.start() - 2) : found.start()]
    is_ordinary = word in own or word in COMMON_WORDS or re.match(rf"{MONTH}|\w+day$", word)
    return found[0].istitle() and re.fullmatch(r"[\w,] ", before) is not None and not is_ordinary
