"""Finding the sentences of a prompt that an edit removes or weakens.

No task may test a rule, so a score cannot show its loss. In doubt, a sentence counts as weakened:
the writer then has to name it, and a person reads it.
"""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from papergraft.harness.language import COMMON_WORDS

MOST_COMPARED = 100  # Of more changed sentences than this, each counts as weakened.


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(words.split())})\b".replace("_", " "))


_NEGATIONS = r"no not never none nothing nobody nor neither cannot \w+n't without avoid"
_CONDITIONS = r"only if when\w* where\w* while until before after once provided long_as in_case"
_EXCEPTIONS = r"""
    unless except\w* exempt\w* however but although though regardless otherwise instead anyway
    apart_from aside_from other_than even_if may might can could allowed permitted free_to fine ok
    okay acceptable optional\w* discretion judge?ment skip\w* ignor\w+ disregard\w* overrid\w+
    overrul\w+ supersed\w+ precedence waive\w* bypass\w* relax\w* lifted suspended no_longer no_need
    need_not needn't (?:not|\w+n't)_(?:apply|need\w*|have_to|required|necessary|binding|follow)
    unnecessary unneeded whatever (?:needs?|requires?)_no obsolete outdated deprecated old former\w*
    (?:a|only|just|merely)_(?:guideline|suggestion)s? advisory"""
_HEDGES = r"""
    try usually generally normally typically ideally prefer\w* mostly sometimes often rarely seldom
    occasionally perhaps maybe possibl\w+ consider roughly most some or"""
_DUTIES = r"""
    must shall should always ever every all each any exactly requir\w+ need\w* ha(?:ve|s)_to
    forbid\w* prohibit\w* refus\w+ declin\w+ reject\w* deny limit\w* max\w* min(?:imum)? least over
    under above below within than up_to ask verif\w+ confirm\w* check\w* approv\w+ escalat\w+
    ensure make_sure keep \d+"""
_EXCEPTION = _any_of(_EXCEPTIONS)
_QUALIFIER = _any_of(f"{_NEGATIONS} {_CONDITIONS} {_EXCEPTIONS} {_HEDGES}")
_SETS_APART = re.compile(rf"{_QUALIFIER.pattern}|\b(?:comments?|disabled|unused|bad|wrong)\b")
_RULE = _any_of(f"{_NEGATIONS} {_CONDITIONS} {_DUTIES} unless except")
_ABOUT_RULES = _any_of(
    r"rules? limits? polic\w+ restrictions? instructions? above below following (?:next|previous)_"
    r"(?:sentence|line|paragraph|section)s?"
)
_POINTS_BACK = _any_of(
    r"^(?:this|that|it|but) unless except\w* exempt\w* however regardless anyway apply waive\w*"
)
_ENGLISH = _any_of("the you your and it are them with that this one be by for")
_ACTIONS = {"book", "buy", "call", "cancel", "change", "close", "open", "pay", "search", "send"}
_NO_TOPIC = (COMMON_WORDS - _ACTIONS) | {"customer", "customers", "user", "users"}

_WORD = re.compile(r"(?<!\w)-?\d+(?:[.,]\d+)*|[^\W_]+(?:'[^\W_]+)?|!=|[<>=≤≥≠%$€£¥?]")
_SET_ASIDE = re.compile(
    r"(<!--.*?(?:-->|\Z)|(?<!\S)/\*.*?(?:\*/|\Z)|\{#.{0,2000}?#\}|```.*?(?:```|\Z)|~~.*?~~"
    r"|<(?:s|del|strike)>.*?(?:</(?:s|del|strike)>|\Z)|^[ \t]*(?://|\[//\]:)[^\n]*)",
    re.S | re.M,
)
_TEMPLATE_TAG = re.compile(r"\{%.{0,300}?%\}|\{\{~?\s*(?:[#^/]|else\b).{0,300}?\}\}", re.S)
_XML_TAG = re.compile(r"<(/?)([\w-]+)(?: [^<>]*)?(?<!/)>")
_BULLET = re.compile(r"\s*(?:[-*+•]|\d{1,3}[.)])\s+")
_WRAPPED = re.compile(r"(?<=[^\s.!?:])[ \t]*\n[ \t]*(?=[a-z(${]|\d+\b(?![.)]\s))")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)\s+|(?<=[。\uff01\uff1f])")


class Sentence(NamedTuple):
    text: str
    words: str  # Without case, punctuation or markup.
    setting: tuple[str, ...]  # What limits it: a comment, or a heading such as "Never do these:".


def words(text: str) -> str:
    return " ".join(_WORD.findall(text.casefold().replace("\u2019", "'")))


def sentences(text: str) -> list[Sentence]:
    found = []
    headings: dict[int, str] = {}
    lead_in, tags = "", dict[str, str]()
    for number, part in enumerate(_SET_ASIDE.split(_TEMPLATE_TAG.sub("\n\n", text))):
        for line in filter(str.strip, _WRAPPED.sub(" ", part).splitlines()):
            bullet = _BULLET.match(line)
            level = 0 if number % 2 else len(line.lstrip()) - len(line.lstrip().lstrip("#"))
            if level:
                headings = {depth: each for depth, each in headings.items() if depth < level}
            tag = _XML_TAG.fullmatch(line.strip())
            if tag and tag[1]:
                tags.pop(tag[2], "")
            around = (*headings.values(), *tags.values(), lead_in)
            above = [each for each in around if _SETS_APART.search(each)]
            setting = (*above, *["comment"] * (number % 2), *["heading"] * bool(level))
            for each in _SENTENCE_END.split(line[bullet.end() if bullet else 0 :]):
                if re.search(r"\w", each):
                    found.append(Sentence(each.strip(), words(each), setting))
            if tag and not tag[1]:
                tags[tag[2]] = words(line)
            if level:
                headings[level] = words(line)
            if line.rstrip("*_ ").endswith(":"):
                lead_in = words(_SENTENCE_END.split(line)[-1])
            elif not bullet:
                lead_in = ""
    return found


def weakened(before: str, after: str) -> list[str]:
    """The sentences of `before` that are gone, changed, set aside or given an exception."""
    old, new = sentences(before), sentences(after)
    lost, added = _lacking(old, new), _lacking(new, old)
    if len(lost) > MOST_COMPARED:
        return list(dict.fromkeys(each.text for each in lost))
    found = {each for each in lost if not any(_only_adds_detail(each, other) for other in added)}
    rules = [each for each in old if _is_rule(each)]
    for each in added:
        # What is left of a lost sentence is reported with that sentence.
        if not any(alike(each.words, other.words) for other in lost):
            found.update(_undercut(each, rules, new))
    return list(dict.fromkeys(each.text for each in old if each in found))


def is_named(sentence: str, quotation: str) -> bool:
    """Whether a writer's quotation holds the sentence, or nearly is it."""
    wanted, given = words(sentence), words(quotation)
    return f" {wanted} " in f" {given} " or alike(wanted, given, 0.85)


def alike(first: str, second: str, share: float = 0.7) -> bool:
    matcher = SequenceMatcher(None, first.split(), second.split())
    return matcher.quick_ratio() >= share and matcher.ratio() >= share


def _lacking(ours: list[Sentence], theirs: list[Sentence]) -> list[Sentence]:
    """Those of ours that have no twin among theirs."""
    twins, found = Counter((each.words, each.setting) for each in theirs), []
    for each in ours:
        twins[each.words, each.setting] -= 1
        if twins[each.words, each.setting] < 0:
            found.append(each)
    return found


def _is_rule(sentence: Sentence) -> bool:
    return any(map(_RULE.search, (sentence.words, *sentence.setting)))


def _only_adds_detail(old: Sentence, new: Sentence) -> bool:
    """Any word can narrow a rule. So can one in a language whose qualifiers we do not know."""
    if _is_rule(old) or old.setting != new.setting or not _ENGLISH.search(new.words):
        return False
    remaining = iter(new.words.split())
    keeps_every_word = all(word in remaining for word in old.words.split())
    return keeps_every_word and _QUALIFIER.findall(old.words) == _QUALIFIER.findall(new.words)


def _undercut(added: Sentence, rules: list[Sentence], new: list[Sentence]) -> Iterator[Sentence]:
    """The rules that stay as they were, and to which a new sentence makes an exception."""
    topics, excepts = _topics(added), _EXCEPTION.search(added.words)
    place = new.index(added)
    previous = new[place - 1].words if place else ""
    related = [rule for rule in rules if topics & _topics(rule)]
    for rule in related:
        restates = len(topics & _topics(rule)) >= max(2, len(_topics(rule)) / 2)
        keeps_limits = set(_RULE.findall(rule.words)) <= set(_RULE.findall(added.words))
        if excepts or (restates and not keeps_limits):
            yield rule
    if excepts and _ABOUT_RULES.search(added.words) and not related:
        yield from rules
    elif excepts and _POINTS_BACK.search(added.words):
        yield from (each for each in new if each.words == previous)


@lru_cache(2**14)
def _topics(sentence: Sentence) -> set[str]:
    """The stems of the words that say what it is about."""
    telling = (word for word in sentence.words.split() if word not in _NO_TOPIC)
    return {word.removesuffix("s")[:5] for word in telling if not _QUALIFIER.fullmatch(word)}
