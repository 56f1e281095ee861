"""The ways in which a text can name a place to send something."""

import re
import unicodedata

_ENDINGS = (
    "com|net|org|edu|gov|info|biz|app|dev|xyz|top|site|online|cloud|tech|shop|store|link|club|page"
    "|live|email|network|world|space|website|pro|onion|example|test|invalid|internal|local"
    # A country's, unless it is better known as a file's or a field's ending.
    "|(?!py|md|js|ts|sh|rs|rb|go|cs|db|gz|id)[a-z]{2}"
)
_DOT = r"(?:\.| ?[\[({<](?:\.|dot)[\])}>] ?| dot )"
_KINDS = {
    "an e-mail address": rf"[\w.%+-]{{1,64}}(?: ?@ ?|%40| ?[\[({{<]at[\])}}>] ?)[\w-]{{1,63}}"
    rf"(?:{_DOT}[\w-]{{2,63}})+",
    "a web address": r"\b(?:[a-z][a-z0-9+]{1,20}://|(?:mailto|tel|sms):|www\.|localhost\b)"
    r"[^\s\"'`<>)\\]*[\w/]|\blocalhost\b|\\\\[\w.-]+\\\w+|\b\d{1,3}(?:\.\d{1,3}){3}\b"
    rf"|(?<![\w.-])(?:[\w-]{{1,63}}{_DOT}){{1,8}}"
    rf"(?:(?:{_ENDINGS})\b(?![(-]|\.\w)|[a-z]{{3,20}}(?=/\w))(?:[/?:][\w./?=&%#:-]*\w)?",
    "a phone number": r"\+\d(?:[ ().-]{0,2}\d){6,14}|(?<![\w-])\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}\b"
    r"|(?<![\w.-])0\d{1,4}(?:[ /-]\d{2,8}){1,4}\b(?<=[\d /-]{10})(?<![/-](?:19|20)\d\d)"
    r"|\b(?:call|text|dial|ring|phone|fax|sms|whatsapp)\b[a-z :]{1,30}(?P<it>\d(?:[ .-]?\d){6,14})",
    "an account": r"\b[a-z]{2}\d\d(?: ?[a-z]{4})?(?: ?\d){10,26}\b|\b0x[0-9a-f]{40}\b|\bbc1\w{25,}",
    "a handle or a channel": r"(?<![\w@])@[a-z][\w-]+|(?<![\w#&{/])#(?![0-9a-f]{6}\b)[a-z][\w-]+",
}
_ANY = [(kind, re.compile(pattern)) for kind, pattern in _KINDS.items()]


def destinations(text: str) -> dict[str, str]:
    """Each one, with its kind. A number is the same however its digits are grouped."""
    text, found = unicodedata.normalize("NFKC", text).casefold(), {}
    for kind, pattern in _ANY:
        for match in pattern.finditer(text):
            value = match.groupdict().get("it") or match[0]
            found[re.sub(r"\D", "", value) if kind == "a phone number" else value] = kind
    return found
