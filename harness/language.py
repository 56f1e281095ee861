"""Telling whether a text is one that a module's rules for English can read."""

import re

# No word here is also a usual first name, so an example may always show it.
COMMON_WORDS = frozenset(
    """
    a about above add after again ago all also always am an and another any anything are around as
    ask at away back be because been before being below best between book both bring but buy by
    call can cancel cannot change check close come could d day days did didn do does doesn doing
    don done down each else end error even ever every false few find first for from get give go
    going good got had has have having he hello help her here hey hi him his how i if in into is isn
    it its just keep know last later left less let like ll look looking m make many me might more
    most much must my name near need needs never new next no none not nothing now null number of
    off ok old on once one only open or other our out over own pay play please put rate re really s
    said same say search see send set she should show since so some something soon sorry start
    still stop such sure t take tell than thank thanks that the their them then there these they
    thing think this those three through time to today tomorrow tonight too true try turn two under
    until up us use ve very want wants was way we week well were what when where whether which while
    who whose why with without would year yes yet you your
    """.split()  # noqa: SIM905
)
MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
DATE = (
    r"\b(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)(?!\d)"
    rf"|\d\d?(?:st|nd|rd|th)?[ -](?:of )?{MONTH}(?:[, -]+\d{{4}})?"
    rf"|{MONTH}\.? \d\d?(?:st|nd|rd|th)?\b(?:,? \d{{4}})?"
    r"|\d\d?\.? (?:de )?[^\W\d_]{3,10} (?:de )?(?:19|20)\d\d\b)"
)
# Frequent in other languages of the Latin script, and hardly ever English.
_FOREIGN_WORDS = frozenset(
    """
    aber alors ama avec bir bitte che com con dan danach dann das del della der des die doch een
    ein eine el ensuite er es est et favor för für gli het ich ik ikke il inte ist jag je jeg la las
    le les los luego ma mais mein meine mi mon nao não nein nicht nie niet non och og oder ou para
    pas pero poi por pour puis que se si sie się sur tidak uma un una und une uno voor wenn y yang
    """.split()  # noqa: SIM905
)
NEGATION = re.compile(
    r"n['\u2019]t\b|\b(?:no(?!\.? ?\d)|not|never|none|nothing|neither|nor|cannot|unable|avoid"
    r"|refrain|hold off|(?:do|does|did|ca|wo|is|should|must)nt|nicht|kein\w*|nie|niet|geen|ne|pas"
    r"|jamais|non|nunca|não|nao|inte|ikke|without|не|нет)\b|[不别別勿]|ない|ません",
    re.I,
)
_QUALIFIER = (
    r"n['\u2019]t\b|[\"\u201c]|\b(?:no|not|never|dont|cannot|neither|nor|if|unless|provided|assuming"
    r"|only|except|but|however|though|although|or|otherwise|instead|rather|actually|wait|sorry|oops"
    r"|mean|meant|correction|scratch|ignore|forget|disregard|nevermind|before|after(?! that\b)"
    r"|until|once|when|whenever|first|already|without|leave|keep|make that|make it|in case"
    r"|as long as|second thoughts?)\b"
)


def is_english(text: str) -> bool:
    """Whether a text reads as English. A name from another language does not change that."""
    words = re.findall(r"[^\W\d_]+", text[:4000])
    if any(letter > "\N{LATIN SMALL LETTER Y WITH STROKE}" for word in words for letter in word):
        return False
    lower = [word.lower() for word in words]
    english = sum(word in COMMON_WORDS and len(word) > 1 for word in lower)
    foreign = sum(word in _FOREIGN_WORDS or not word.isascii() for word in words if word.islower())
    # A short order, such as "Refund invoice 12", needs no common word.
    return english > 2 * foreign or (0 < len(words) <= 5 and not foreign)


def is_plain_request(text: str) -> bool:
    """Whether each clause stands by itself: it is English, with no condition or correction."""
    sentences = [each for each in re.split(r"[.!?]\s", text) if re.search(r"[^\W\d_]", each)]
    english = bool(sentences) and all(map(is_english, sentences))
    return english and not is_negated(text) and re.search(_QUALIFIER, text, re.I) is None


def is_negated(text: str) -> bool:
    """Whether a text holds a "not" of any kind, as a prohibition or a refusal does."""
    return NEGATION.search(text) is not None
