"""Proving that a string is prose: the champion sent it to a model, and has no other use for it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from papergraft.flows.candidates.editable import EditableFile, programs
from papergraft.flows.stages.context import Episodes
from papergraft.harness import Json, Message
from papergraft.harness.bundle import Edit
from papergraft.sandbox.edits import templates
from papergraft.sandbox.edits.applying import applied
from papergraft.sandbox.edits.passages import TEXT_KINDS, Passage, kind_of
from papergraft.sandbox.edits.uses import Uses
from papergraft.sandbox.episodes.steps import read_steps

FEWEST_WORDS = 3  # Fewer turn up in a request by chance, unless they are a whole line of it.
ENOUGH_WORDS = 20  # Of a text file, which may be sent a section at a time.
# Each letter of a script that has no spaces counts as a word.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W_\u0e00-\u0eff\u3040-\u9fff]+")
Words = tuple[str, ...]


def proven_files(files: dict[str, EditableFile], episodes: Episodes) -> dict[str, EditableFile]:
    """The files, each with the strings that the champion's evolve episodes show to be prose."""
    uses = Uses(programs(episodes.runner.project))
    return with_prose(files, _sent(episodes), uses, episodes.champion.edits)


def with_prose(
    files: dict[str, EditableFile], sent: Iterable[str], uses: Uses, in_place: Sequence[Edit] = ()
) -> dict[str, EditableFile]:
    """The texts were `sent` with some edits `in_place`."""
    as_run = {
        name: file.reading(applied((e for e in in_place if e.file == name), file.text)).passages
        for name, file in files.items()
    }
    heard = _Heard(set(sent), [each for found in as_run.values() for each in found])
    proven = {}
    for name, file in files.items():
        is_document = kind_of(name) in TEXT_KINDS
        reached = [each.is_prose and heard.holds(each, is_document) for each in as_run[name]]
        if is_document:  # A model that is offered a skill by its description may load its body.
            reached[-1] = any(reached)
        prose = {}
        for place, passage in enumerate(file.reading().passages):
            if reached[place] and "code" not in (used := uses.of(name, passage)):
                prose[place] = sorted(used)
        proven[name] = file.model_copy(update={"prose": prose})
    return proven


class _Heard:
    """Which of some passages' sentences were sent, other than as a part of a longer one."""

    def __init__(self, texts: set[str], passages: list[Passage]) -> None:
        self._sentences = {each: _sentences(each) for each in passages if each.is_prose}
        self._lines = {_words(line) for text in texts for line in text.splitlines()}
        self._texts = texts
        self._found: set[Words] = set()
        by_opening = defaultdict(list)
        wanted = {words for each in self._sentences.values() for words, _ in each}
        for sentence in sorted(wanted, key=len, reverse=True):
            by_opening[sentence[:2]].append(sentence)
        for words in map(_words, texts):
            covered = 0
            for start in range(len(words)):
                for sentence in by_opening.get(words[start : start + 2], ()):
                    end = start + len(sentence)
                    if covered < end <= len(words) and words[start:end] == sentence:
                        self._found.add(sentence)
                        covered = end

    def holds(self, passage: Passage, is_document: bool) -> bool:
        sentences = self._sentences[passage]
        every = [words for words, _ in sentences]
        unconditional = [words for words, is_conditional in sentences if not is_conditional]
        # A framework may send no more of a docstring than its summary.
        for part in (every, unconditional, every[: passage.is_description]):
            seen = sum(len(words) for words in part if words in self._found)
            if seen >= FEWEST_WORDS and 2 * seen >= sum(map(len, part)):
                return True
            if is_document and seen >= ENOUGH_WORDS:
                return True
            if part and all(words in self._lines for words in part):
                return len(part[0]) > 1 or passage.is_description
        return self._holds_short_template(passage)

    def _holds_short_template(self, passage: Passage) -> bool:
        """As "Question: {}\\nAnswer:" is: its pieces come in order, from the start of a line."""
        pieces = [piece.text.strip() for piece in _pieces(passage) if not piece.conditions]
        if len(pieces) < 2 or not pieces[0] or len(_words(" ".join(pieces))) < 2:
            return False
        later = "".join(f"(?>.*?{re.escape(piece)})" for piece in pieces[1:])
        pattern = re.compile(rf"^[ \t]*{re.escape(pieces[0])}{later}", re.M | re.S)
        return any(pattern.search(text) for text in self._texts if pieces[0] in text)


def _pieces(passage: Passage) -> list[templates.Piece]:
    renderers = templates.renderers_of(passage.text, passage.renderers)
    return templates.parse(passage.text, renderers).pieces


def _sentences(passage: Passage) -> list[tuple[Words, bool]]:
    """The text between its placeholders, and whether a condition governs each sentence."""
    return [
        (words, bool(piece.conditions))
        for piece in _pieces(passage)
        for words in map(_words, re.split(r"\n|(?<=[.!?])\s", piece.text))
        if words
    ]


def _words(text: str) -> Words:
    return tuple(_WORD.findall(text.casefold()))


def _sent(episodes: Episodes) -> Iterator[str]:
    """The text of the champion's requests, without the task's own words or the model's."""
    for result in (each for each in episodes.champion_results if each.reward is not None):
        _, transcript, details = episodes.runner.ledger.whole_episode(result.key)
        steps = read_steps(details["log"]) if details.get("log") else []
        requests: list[Json] = [step.request for step in steps] or [transcript]
        said = [step.reply for step in steps if step.reply] if steps else transcript["messages"]
        replies = {each.text for each in map(Message.from_json, said) if each.role == "assistant"}
        task = str(episodes.by_id[result.task].data.get("input", "")).strip()
        turns = {id(each): each for request in requests for each in request["messages"]}
        for message in map(Message.from_json, turns.values()):
            if message.role == "user" and task:
                yield from _decoded(message.text.replace(task, "\n"))
            elif message.role != "assistant" or message.text not in replies:
                yield from _decoded(message.text)
        for request in requests:
            yield from _descriptions([request.get("tools"), request.get("response_format")])


def _decoded(text: str) -> Iterator[str]:
    """A tool's result is often JSON, whose escapes would hide its words."""
    yield text
    for quoted in re.findall(r'"(?:[^"\\\n]|\\.)*"', text):
        with suppress(ValueError):
            yield json.loads(quoted) if "\\" in quoted else ""


def _descriptions(schema: Any) -> Iterator[str]:
    """The names and choices in a schema are sent too, but the program depends on those."""
    if isinstance(schema, dict):
        if isinstance(description := schema.get("description"), str):
            yield description
        schema = list(schema.values())
    for each in schema if isinstance(schema, list) else ():
        yield from _descriptions(each)
