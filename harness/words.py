"""Splitting a text into words, and telling the common ones.

common_words.txt holds everyday English. It leaves out most names, and words for the body,
illnesses and medicines.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from pathlib import Path

# A word ends where camelCase starts a new one. The letter of an escape in JSON text is no word.
_WORD = re.compile(r"\\[nrt]|([^\W_](?:(?!(?<=[a-z])[A-Z][a-zß-ÿ])[^\W_])*)")
_ESCAPED_LETTER = re.compile(r"\\u(?!00[0-7]|d[89a-f])([0-9a-f]{4})", re.I)
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_ENDINGS = (
    *(("s", ""), ("es", ""), ("ies", "y"), ("ied", "y"), ("ed", ""), ("ed", "e")),
    *(("ing", ""), ("ing", "e"), ("ly", ""), ("est", ""), ("ion", ""), ("ion", "e")),
    *(("ation", "e"), ("ment", ""), ("able", "")),
)


def plain(text: str) -> str:
    """The text with one spelling for each letter, however it was escaped or composed."""
    unescaped = _ESCAPED_LETTER.sub(lambda found: chr(int(found[1], 16)), text)
    return unicodedata.normalize("NFC", unescaped)


def words_in(text: str) -> Iterator[re.Match[str]]:
    return (found for found in _WORD.finditer(text) if found[1])


def folded(word: str) -> str:
    """The word in lower case, without its accents."""
    if word.isascii():
        return word.lower()
    letters = unicodedata.normalize("NFKD", word.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def folded_words(text: str) -> list[str]:
    return [folded(found[0]) for found in words_in(plain(text))]


def is_unspaced(text: str) -> bool:
    """Whether it is in a script that does not put a space after each word."""
    return _UNSPACED.search(text) is not None


def is_common(word: str) -> bool:
    """Whether a folded word is on the list, as it stands or without its ending."""
    if word in _common_words() or (len(word) == 1 and word.isascii()):
        return True
    for ending, replacement in _ENDINGS:
        stem = word.removesuffix(ending)
        # A short stem is too easily found in a name: "James" is not "jam".
        if stem != word and len(stem) > (2 if ending in ("s", "ed", "ing") else 3):
            undoubled = stem[:-1] if stem[-1] == stem[-2] else stem
            if not _common_words().isdisjoint((stem + replacement, undoubled + replacement)):
                return True
    return False


@cache
def _common_words() -> frozenset[str]:
    return frozenset(Path(__file__).with_name("common_words.txt").read_text("utf-8").split())
