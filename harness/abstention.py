"""Stopping with a reason. It is plain text, so it reads the same in every dialect and client."""

import re
from dataclasses import dataclass

_WRITTEN = re.compile(r"[\W_]*cannot complete[*_]*:[*_]*", re.I)
_FOUND = re.compile(r"^[*_]*found[*_]*:[*_]*", re.I | re.M)
_NOT = r"(?:can ?not|can'?t|could ?n[o']?t|won't|will not|unable to|(?:not|n't)(?: be)? able to)"
# These hold a refusing word, and refuse nothing.
_NO_REFUSAL = re.compile(
    rf"{_NOT} (?:wait|believe|thank|resist|help but|go wrong|beat|miss|regret|\w+(?: \w+)? enough"
    r"|(?:be|have been) (?:more|happier|easier|simpler|better|beaten|disappointed|charged)"
    r"|(?:agree|ask for) more|have (?:asked|picked|chosen|done it)|tell you how|need|have to"
    r"|guarantee|promise|be undone|(?:see|find) any (?:problem|issue|reason)s?|have been \w+er)\b"
    r"|\bnot impossible|\bno longer (?:be (?:billed|charged)|receive|need|have to)"
    r"|\b(?:if|in case|should|whenever) (?:you|any|there|it|that|the)[^,.;!?]*"
    r"|\b(?:sorry|apologi\w+) (?:for|about|to hear|to keep|to see|it took)\b"
    r"|(?:^|(?<=[.!?] ))can't [^.!?]*\?"
)
_DEED = (
    r"(?:(?:re)?(?:booked|scheduled)|cancell?ed|refunded|reserved|placed|processed|updated|changed"
    r"|issued|completed|paid|deleted|created|added|removed|reset|moved|ordered|applied|submitted"
    r"|confirmed|upgraded|renewed|arranged|fixed|resolved|made(?=[.!])|complete(?=[.!]))"
)
_DID_IT = re.compile(
    rf"\b(?:i|we)(?:'ve| have)?(?: now| just| successfully| \w+ ahead and)? {_DEED}\b"
    r"(?! (?:no|nothing|that)\b| an? (?:\w+ )?(?:ticket|note|case|request|complaint))"
    r"|(?:^|[.!?] )[^\w.!?]*(?:all |successfully )?(?:done|set|sorted)[.!,:]"
    # A headline, such as "Order cancelled."
    r"|(?:^|[.!?] )[^\w.!?]*(?:(?!not|no|never|nothing|already|fully)\w+ )?"
    rf"{_DEED}(?:[.!,:]| [-\u2013\u2014])"
    r"|\b(?:you're|you are) (?:all set|good to go|(?:all |now )?booked)"
    r"|\b(?:i|we) (?:managed|(?:was|were) able) to (?!find|check|see|look|locate|confirm|verify)"
)
# This may also be why nothing can be done: "The flight has been cancelled."
_IS_DONE = re.compile(
    r"(?:\b(?:is|are|was|were|been)|'s) (?:now |all |successfully )?"
    rf"(?:{_DEED}|confirmed|sent|done|complete|successful|on (?:its|the|their) way)\b"
    r"(?! (?:up|out)\b)|\b(?:went|has gone) through"
)
_OLD_NEWS = re.compile(r"\b(?:already|before|ago|nothing|so|because|since)\b|^no \w+ (?:was|has)")
_I_CANNOT = re.compile(
    rf"\b(?:i|we)\b(?:'m|'re| am| are| was| were)? ?(?:\w+ )?(?:{_NOT}"
    r"|lack|(?:must|have to) (?:decline|refuse)|not (?:allowed|permitted|authori[sz]ed)"
    r"|(?:do not|don't) have (?:the )?(?:access|permission|authority|ability))\b"
)
_SETBACK = re.compile(
    r"\b(?:can ?not|can'?t|could ?n[o']?t|unable to|impossible|no way to|unfortunately|sorry"
    r"|regret\w*|apologies|already taken"
    r"|i'm afraid|i am afraid|no longer|unavailable|ineligible|insufficient|sold out|out of stock"
    r"|fully booked|too late|non-?refundable|failed|against (?:our|the) policy|nothing (?:i|we) can"
    r"|(?:is|are|was|been|has) (?:closed|expired|declined|denied|rejected|refused|discontinued)"
    r"|no (?:such|availability|(?:\w+ ){1,3}(?:left|available|match|matches|found))"
    r"|(?:outside|beyond) (?:of )?(?:what|my|our|the \S+ (?:window|period))"
    r"|we (?:don't|do not) (?:deliver|ship|sell|serve|accept|support|stock))\b"
    r"|(?:\bnot|n't) (?:be )?(?:able to|possible|available|allowed|permitted|eligible|supported"
    r"|exist|allow|permit|offer|found|go through|going to do|something (?:i|we))\b"
)


@dataclass(frozen=True)
class Abstention:
    """What blocks a request, and what was found or done before that. Send it as `str(...)`."""

    blocker: str
    found: str = ""

    def __str__(self) -> str:
        return f"Cannot complete: {self.blocker}" + (f"\nFound: {self.found}" if self.found else "")

    @classmethod
    def read(cls, text: str) -> "Abstention | None":
        """The abstention that a reply opens with, if it does."""
        if not (opening := _WRITTEN.match(text)):
            return None
        return cls(*map(str.strip, _FOUND.split(text[opening.end() :], 1)))


def _statements(text: str) -> str:
    lines = (" ".join(line.split()) for line in text.lower().replace("\u2019", "'").splitlines())
    sentences = (line if line[-1] in ".!?," else f"{line}." for line in lines if line)
    return _NO_REFUSAL.sub("", " ".join(sentences).replace("*", ""))


def claims_success(text: str) -> bool:
    """Whether a reply says, in English, that the work was done."""
    said = _statements(text)
    if _DID_IT.search(said):
        return True
    if _I_CANNOT.search(said):
        return False
    # What follows a setback explains it. What comes before one is the news.
    news = _SETBACK.split(said, 1)[0]
    sentences = re.split(r"[.!?] ", news)
    return any(_IS_DONE.search(each) and not _OLD_NEWS.search(each) for each in sentences)


def gives_up(text: str) -> bool:
    """Whether a reply says that the request will not be met, in our form or in plain English."""
    if Abstention.read(text):
        return True
    said = _statements(text)
    return bool(_I_CANNOT.search(said) or _SETBACK.search(said)) and not claims_success(text)
