"""Finding tasks that are copies of one another, so that they count as one piece of evidence."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from papergraft.harness.bundle import digest
from papergraft.harness.language import COMMON_WORDS
from papergraft.helpers.text import group_name
from papergraft.sandbox.environments import Task
from papergraft.sandbox.tasks.requests import request_in, without_numbers
from papergraft.sandbox.tasks.workspaces import GIVEN

NEAR = 0.8  # The share of their telling words that near-copies have in common.
ALIKE = 0.6  # The same for all their words.
MOST_RIVALS = 30  # Tasks compared for each rare word, which keeps the cost linear.
MANY = 20  # With so many inputs, a word that most of them have is part of a template.

# Scripts without spaces are read letter by letter, and signs count, as in 3+4 and 3*4.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W_]+|[-+*/^<>=%]")

LATER = ("later_turns", "user_brief")  # Many conversations open alike, and differ only in these.

Pair = tuple[Task, Task]


class _Wording(NamedTuple):
    task: Task
    words: frozenset[str]
    telling: frozenset[str]  # Without common words, and those of a template.
    answer: str


def substance(task: Task) -> str:
    """The same for tasks that ask the same, whatever their ids."""
    if (text := _input(task)) is not None:
        earlier = [task.data[name] for name in ("earlier_turns", GIVEN) if name in task.data]
        return digest([text, task.data.get("system"), *earlier])
    return digest(task.data or task.id)


def marks(task: Task) -> set[str]:
    """Hashes by which to know it in a later file, where it may be reworded or have another id."""
    answer = answer_of(task)
    found = [["id", task.id, answer]]
    if task.group and task.group != task.id:
        found.append(["group", group_name(task.group)])
    if len(telling := set(_WORD.findall(_input(task) or "")) - COMMON_WORDS) > 1:
        given = digest([task.data.get(name) for name in ("earlier_turns", GIVEN)])
        found.append([*sorted(telling), given, answer])
    return {substance(task), *(digest(each)[:16] for each in found)}


def copies(tasks: Sequence[Task], openings: Mapping[str, str]) -> Iterator[Pair]:
    """Pairs that belong in one group. `openings` tell apart tasks that have the same data."""
    first: dict[object, Task] = {}
    for task in tasks:
        keys: list[object] = [("group", group_name(task.group))] if task.group else []
        if _input(task) is None:
            keys.append((substance(task), openings.get(task.id)))
        else:
            # Tasks whose groups and answers both differ have been told apart on purpose.
            keys += [(substance(task), answer_of(task)), *([] if task.group else [substance(task)])]
        yield from ((first.setdefault(key, task), task) for key in keys)
    yield from _same_requests(tasks)
    yield from _near_copies(tasks)


def _input(task: Task) -> str | None:
    if not isinstance(text := task.data.get("input"), str):
        return None
    text = " ".join([text, *(str(task.data[name]) for name in LATER if name in task.data)])
    return " ".join(unicodedata.normalize("NFC", text).casefold().split()).rstrip(".?! ")


def answer_of(task: Task) -> str:
    """With no expected answer, any other column may be what the grader reads."""
    if "expected" in task.data:
        return str(task.data["expected"]).casefold()
    return digest({name: value for name, value in task.data.items() if name != "input"})


def _same_requests(tasks: Sequence[Task]) -> Iterator[Pair]:
    """Tasks with one answer that differ only in who is asking."""
    signed: dict[str, Task] = {}
    numbered: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        if isinstance(text := task.data.get("input"), str):
            request = request_in(text)
            rest = [task.data.get(name) for name in (*LATER, "system", "earlier_turns")]
            yield signed.setdefault(digest([request, rest, answer_of(task)]), task), task
            if "expected" in task.data:
                numbered[digest([without_numbers(request), rest])].append(task)
    # An order's number matters, unless the answer is the same for every one.
    for alike in numbered.values():
        if len(set(map(answer_of, alike))) == 1:
            yield from ((alike[0], other) for other in alike[1:])


def _near_copies(tasks: Sequence[Task]) -> Iterator[Pair]:
    """Tasks whose wording gives away each other's answer.

    Where tasks that are as near have other answers, the likeness is only that of a template.
    """
    wordings, counts = _wordings(tasks)
    by_word: dict[str, list[_Wording]] = defaultdict(list)
    for each in wordings:
        for word in _rarest(each, counts):
            by_word[word].append(each)
    near: dict[str, list[_Wording]] = {}
    for each in wordings:
        rivals = (rival for word in _rarest(each, counts) for rival in by_word[word][:MOST_RIVALS])
        distinct = {rival.task.id: rival for rival in rivals if rival is not each}
        found = [rival for rival in distinct.values() if _are_near(each, rival)]
        if all(rival.answer == each.answer for rival in found):
            near[each.task.id] = found
    for each in wordings:
        for rival in near.get(each.task.id, ()):
            if rival.task.id in near:
                yield each.task, rival.task


def _wordings(tasks: Sequence[Task]) -> tuple[list[_Wording], Counter[str]]:
    """One for each distinct input and answer, and how many of them have each word."""
    distinct = {(text, answer_of(task)): task for task in tasks if (text := _input(task))}
    words = {text: frozenset(_WORD.findall(text)) for text, _ in distinct}
    counts = Counter(word for each in words.values() for word in each)
    template = {word for word, n in counts.items() if n > len(words) / 2 and len(words) >= MANY}
    dull = template | COMMON_WORDS
    wordings = [
        _Wording(task, words[text], words[text] - dull, answer)
        for (text, answer), task in distinct.items()
    ]
    return wordings, counts


def _rarest(wording: _Wording, counts: Counter[str]) -> list[str]:
    """Two near-copies always have one of these in common."""
    ranked = sorted(wording.telling, key=lambda word: (counts[word], word))
    return ranked[: min(int(len(ranked) * (1 - NEAR) + 1e-9) + 1, MOST_RIVALS)]


def _are_near(one: _Wording, other: _Wording) -> bool:
    # With no answer to compare, one other name or number may make another task.
    needed = NEAR if "expected" in one.task.data else 1
    return (
        _shared(one.telling, other.telling) >= needed and _shared(one.words, other.words) >= ALIKE
    )


def _shared(one: frozenset[str], other: frozenset[str]) -> float:
    common = len(one & other)
    return common / (len(one) + len(other) - common)
