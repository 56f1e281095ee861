"""Methods with no language model: classifiers for the assistant, and patterns for TextWorld."""

import re
from itertools import groupby

from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from papergraft.harness import Call, Json

NONE = ""
_ROOM = r"(?: (?:in|inside|within) the .+?)?"
# The wordings of TextWorld's evolve tasks. The first that fits a sentence's last clause decides.
_STEPS = (
    ("go", r"(?P<direction>north|south|east|west)$"),
    ("unlock", rf"into the (?P<name>.+?)(?:'s lock)?{_ROOM} to unlock it"),
    ("lock", rf"into the (?P<name>.+?)(?:'s lock)?{_ROOM} to lock it"),
    ("unlock", rf"the (?P<name>.+?){_ROOM} is unlocked"),
    ("lock", rf"the (?P<name>.+?){_ROOM} is locked"),
    ("open", rf"the (?P<name>.+?){_ROOM} is (?:open|ajar)"),
    ("close", rf"the (?P<name>.+?){_ROOM} is closed"),
    ("unlock", rf"unlock the (?P<name>.+?){_ROOM}(?: with |$)"),
    ("lock", rf"lock the (?P<name>.+?){_ROOM}(?: with |$)"),
    ("open", rf"open the (?P<name>.+?){_ROOM}$"),
    ("close", rf"close the (?P<name>.+?){_ROOM}$"),
    ("eat", r"eat the (?P<item>.+)"),
    ("take", r"the (?P<item>.+?) from the "),
    ("drop", r"the (?P<item>.+?) on the floor"),
    ("put", rf"the (?P<item>.+?) on the (?P<surface>.+?){_ROOM}$"),
    ("insert", rf"the (?P<item>.+?) (?:into|inside) the (?P<container>.+?){_ROOM}$"),
)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text)


def _features(words: list[str], place: int, tool: str, last_tag: str) -> Json:
    padded, word = ["<", "<", *(each.lower() for each in words), ">", ">"], words[place]
    near = {f"word {shift}": padded[place + 2 + shift] for shift in range(-2, 3)}
    shape = re.sub(
        r"(.)\1+", r"\1", re.sub("[a-z]", "a", re.sub("[A-Z]", "A", re.sub(r"\d", "0", word)))
    )
    own = {"shape": shape, "ending": word[-3:].lower(), "tool": tool, "last tag": last_tag}
    return {
        **near,
        **own,
        "pair": f"{last_tag} {near['word -1']}",
        "in tool": f"{tool} {near['word -1']}",
    }


def _tags(words: list[str], arguments: Json) -> list[str]:
    tags = [NONE] * len(words)
    for name, value in arguments.items():
        its = _words(value)
        starts = (n for n in range(len(words)) if words[n : n + len(its)] == its)
        if (start := next(starts, None)) is not None:
            tags[start : start + len(its)] = [name] * len(its)
    return tags


class SlotFiller:
    def __init__(self, tasks: list[Json]) -> None:
        letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
        self._chooser = make_pipeline(letters, LogisticRegression(C=100, max_iter=1000))
        tools = [task["call"]["name"] if task["call"] else NONE for task in tasks]
        self._chooser.fit([task["input"] for task in tasks], tools)
        features, labels = [], []
        for task in (task for task in tasks if task["call"]):
            words = _words(task["input"])
            labels += (tags := _tags(words, task["call"]["arguments"]))
            before = zip(range(len(words)), [NONE, *tags], strict=False)
            features += [_features(words, n, task["call"]["name"], last) for n, last in before]
        self._tagger = make_pipeline(DictVectorizer(), LogisticRegression(C=100, max_iter=1000))
        self._tagger.fit(features, labels)

    def calls(self, request: str) -> tuple[Call, ...]:
        if (tool := str(self._chooser.predict([request])[0])) == NONE:
            return ()
        words, tags = _words(request), [NONE]
        for place in range(len(words)):
            tags.append(str(self._tagger.predict([_features(words, place, tool, tags[-1])])[0]))
        arguments: Json = {}
        for tag, run in groupby(zip(tags[1:], words, strict=True), key=lambda pair: pair[0]):
            if tag != NONE:
                arguments.setdefault(tag, " ".join(word for _, word in run))
        return (Call(tool, arguments, "call"),)


def quest_calls(objective: str) -> tuple[Call, ...]:
    """One call for each step that the objective names, with no look at the game."""
    calls: list[Call] = []
    for sentence in re.split(r"[.!?]", objective):
        clause = sentence.rpartition(",")[2]
        for tool, pattern in _STEPS:
            if found := re.search(pattern, clause):
                arguments = found.groupdict()
                if tool in ("lock", "unlock"):
                    arguments["key"] = _key(clause, calls)
                calls.append(Call(tool, arguments, f"call-{len(calls)}"))
                break
    return tuple(calls)


def _key(clause: str, earlier: list[Call]) -> str:
    """The key that is named, or else the last thing taken. The game guesses at a blank."""
    if named := re.search(r"the (.+?) into |with the (.+)$", clause):
        return named[1] or named[2]
    taken = [call.arguments["item"] for call in earlier if call.name == "take"]
    return taken[-1] if taken else ""
