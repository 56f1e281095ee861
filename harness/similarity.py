"""Text similarity that needs no model."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from papergraft.harness.language import NEGATION

FLOOR = 0.25
# Words that two requests can share, whatever each asks for.
_FILLER = frozenset(
    """
    a about again all also am an and any are as at be been but by bye can could d day days did do
    does for from get give goodbye great had has have he hello her here hey hi him his how i if in
    is it its just know let like ll m me much my need now of ok okay on or our please re s she
    should so some soon t tell thank thanks that the their them then there these they this those
    to today tomorrow tonight us ve very want was we were what when where which who why will with
    would yes you your
    """.split()  # noqa: SIM905
)
_THANKS = re.compile(r"\bthank(?:s| you)[\w ]{0,12}? for\b[^.,;!?\n]*", re.I)


def likeness(request: str, known: Sequence[str]) -> list[float]:
    """How like each known request this one is, from 0 to 1. Act only on what is above zero.

    It is zero where what they ask for is less alike than FLOOR, and where one of them is negated
    and the other is not, or not in the same thing.
    """
    topical = similarities(" ".join(_topic(request)), [" ".join(_topic(each)) for each in known])
    denied = _denied(request)
    return [
        score if topic >= FLOOR and _denied(each) == denied else 0.0
        for each, topic, score in zip(known, topical, similarities(request, known), strict=True)
    ]


def _topic(text: str) -> list[str]:
    """The words that say what is asked for. Thanks for something ask for nothing."""
    words = re.findall(r"[^\W\d_]+", _THANKS.sub(" ", text).lower())
    return [word for word in words if word not in _FILLER]


def _denied(text: str) -> set[str]:
    """The stem of the word that each negation bears on."""
    clauses = (re.split(r"[.,;!?\n]", rest)[0] for rest in NEGATION.split(text)[1:])
    return {"".join(_topic(clause)[:1])[:4] for clause in clauses}


def similarities(query: str, documents: Sequence[str]) -> list[float]:
    """Each document's likeness to the query, from 0 to 1.

    The cosine of TF-IDF over runs of four letters, so "cancelling" is near "cancel". Digits are
    ignored: two requests are alike for what they ask, not for the ids in them.
    """
    grams = [_grams(document) for document in documents]
    spread = Counter(gram for document in grams for gram in document)

    def unit(document: list[str]) -> dict[str, float]:
        weights = {gram: 1 + math.log((len(grams) + 1) / (spread[gram] + 1)) for gram in document}
        length = math.hypot(*weights.values()) or 1.0
        return {gram: weight / length for gram, weight in weights.items()}

    wanted = unit(_grams(query))
    return [sum(w * wanted.get(gram, 0.0) for gram, w in unit(d).items()) for d in grams]


def _grams(text: str) -> list[str]:
    words = (f" {word} " for word in re.findall(r"[^\W\d_]+", text.lower()))
    return list(dict.fromkeys(w[n : n + 4] for w in words for n in range(max(1, len(w) - 3))))
