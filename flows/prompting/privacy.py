"""Finding people, stand-ins and quotations from the user's tasks in what is about to be published.

The writers see traces without their people. This second guard catches what was missed there, and
what a person wrote.
"""

import ast
import json
import logging
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from papergraft import harness, modules
from papergraft.errors import SetupError
from papergraft.harness.stand_ins import PersonalValues, is_stand_in
from papergraft.harness.words import folded, folded_words, is_common, is_unspaced, plain
from papergraft.helpers.downloads import fetch
from papergraft.helpers.people import People
from papergraft.sandbox.hosts.embedder import MODEL as ENCODER

log = logging.getLogger(__name__)

RUN = 8  # So many words in a row are a quotation, even if each is public.
GAP = "[…]"

_WORD = re.compile(r"[^\W_]+")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+\b|(?<=\")[A-Z][a-z]+(?=\")")
_FULL_NAME = re.compile(r"\b(?=([A-Z][a-z]+ [A-Z][a-z]+)\b)")


@cache
def _our_words() -> frozenset[str]:
    """Those of the catalogue, and the names in the code that modules build on."""
    texts = [(Path(__file__).parents[1] / "papers/catalogue.jsonl").read_text("utf-8")]
    for package in (harness, modules):
        texts += map(_code_only, Path(package.__path__[0]).rglob("*.py"))
    return frozenset(word for text in texts for word in folded_words(text))


def _code_only(file: Path) -> str:
    """Without its strings, whose examples can hold people's names."""
    tree = ast.parse(file.read_text("utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = ""
    return ast.unparse(tree)


@cache
def _dictionary() -> frozenset[str]:
    """The sentence encoder's words: some 20,000 of the most common in English."""
    try:
        file = fetch(ENCODER, ["tokenizer.json"], "1 MB")["tokenizer.json"]
    except SetupError:
        # With no list the check is stricter, so nothing private gets through for want of it.
        log.warning(
            "The list of common words could not be downloaded from huggingface.co, so the privacy "
            "check may take an ordinary word in a module for a name from your tasks."
        )
        return frozenset()
    return frozenset(filter(str.isascii, json.loads(file.read_bytes())["model"]["vocab"]))


def _is_public(word: str) -> bool:
    if word.isdecimal():
        return len(word.rstrip("0")) < 3 or (len(word) < 6 and int(word).bit_count() == 1)
    return is_common(word) or word in _our_words()


def _is_ordinary(word: str) -> bool:
    return len(word) <= 3 if word.isdecimal() else word.isalpha() and word in _dictionary()


def _runs(words: list[str], length: int) -> Iterator[tuple[str, ...]]:
    return zip(*(words[n:] for n in range(length)), strict=False)


def strings(value: Any) -> Iterator[str]:
    """Every text and number in some JSON."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)
    elif isinstance(value, str | int):
        yield str(value)


class PrivateText:
    def __init__(self, texts: Iterable[str] = (), people: People | None = None) -> None:
        self._own = people.own if people else set()
        self._made_up_ids = people.made_up_ids if people else set()
        self._listed = PersonalValues(people.listed if people else (), self._own)
        words: set[str] = set()
        names: set[str] = set()
        lower_case: set[str] = set()
        self._full_names: set[str] = set()
        self._runs: set[int] = set()  # Hashes, as traces can be large.
        for text in set(texts):
            words.update(each := folded_words(text))
            names.update(name.casefold() for name in _NAME.findall(text))
            lower_case.update(word for word in _WORD.findall(text) if word.islower())
            self._full_names.update(_FULL_NAME.findall(text))
            self._runs.update(map(hash, _runs(each, RUN)))
        self._words = {word for word in words - self._own if not _is_public(word)}
        coded = {word for word in self._words if len(word) > 3 and re.search(r"\d", word)}
        self._marks = coded | (names & self._words)
        self._only_names = names - lower_case
        # Scripts without spaces make whole sentences into one word.
        self._unspaced = " ".join(filter(is_unspaced, self._words))

    def found(self, text: str) -> list[str]:
        """The listed values, stand-ins, names, ids and quotations in a text.

        A word that a trace has with a capital may be in any text by chance, so an ordinary one
        counts only if no trace has it in lower case.
        """
        text = plain(text)
        words = folded_words(text)
        found = [folded(text[start:end]) for start, end, _ in self._listed.find(text)]
        found += (
            w for w in words if is_stand_in(w) or (w in self._made_up_ids and not _is_public(w))
        )
        found += (
            word
            for word in words
            if word in self._marks and (word in self._only_names or not _is_ordinary(word))
        )
        found += (w for w in words if len(w) > 1 and is_unspaced(w) and w in self._unspaced)
        found += (
            name.casefold()
            for name in _FULL_NAME.findall(text)
            if name in self._full_names and not self._own.issuperset(folded_words(name))
        )
        found += (" ".join(run) for run in _runs(words, RUN) if hash(run) in self._runs)
        return list(dict.fromkeys(found))

    def unusual_in(self, text: str) -> list[str]:
        """A text's words from the traces that are neither the agent's own nor ordinary English."""
        return [
            word
            for word in folded_words(text)
            if word in self._words and (word in self._only_names or not _is_ordinary(word))
        ]

    def redacted(self, text: str) -> str:
        """The text with a gap for each word that is `found`."""
        banned = {word for piece in self.found(text) for word in folded_words(piece)}
        kept = _WORD.sub(lambda m: m[0] if banned.isdisjoint(folded_words(m[0])) else GAP, text)
        return re.sub(rf"{re.escape(GAP)}(\W{{0,2}}{re.escape(GAP)})+", GAP, kept)
