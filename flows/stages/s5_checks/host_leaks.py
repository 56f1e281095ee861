"""Finding, in an edit, a task's request or answer, or a private value."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from papergraft.flows.candidates.editable import EditableFile
from papergraft.flows.prompting.privacy import PrivateText, strings
from papergraft.harness import Json
from papergraft.harness.bundle import Edit
from papergraft.helpers.masking import Masker
from papergraft.helpers.people import People
from papergraft.sandbox.edits.applying import applied
from papergraft.sandbox.environments import Task

REQUEST_WORDS, ANSWER_CHARS = 3, 3  # Anything shorter turns up in any text by chance.
LABEL_TASKS = 3  # An answer of so many tasks is no one task's secret. It may still be a person.


class Leaks:
    """What the user's files already say is no leak, nor are the agent's own words and labels."""

    def __init__(
        self,
        tasks: Sequence[Task],
        traces: Iterable[str],
        files: dict[str, EditableFile],
        in_place: Sequence[Edit] = (),
        people: People | None = None,
    ) -> None:
        """The `traces` were made with some edits `in_place`, and so quote them."""
        texts = list({*traces, *strings([task.data for task in tasks])})
        self._private = PrivateText(texts, people or People(list(map(_as_episode, tasks))))
        self._masker = Masker()
        self._masker.mask(texts)
        requests = {_words(str(task.data.get("input", ""))) for task in tasks}
        answers = Counter(answer for task in tasks for answer in _answers(task))
        self._quotations = {text for text in requests if len(text.split()) >= REQUEST_WORDS}
        self._quotations |= {
            a for a in answers if answers[a] < LABEL_TASKS and len(a) >= ANSWER_CHARS
        }
        self._own: set[str] = set()
        for name, file in files.items():
            edited = applied((edit for edit in in_place if edit.file == name), file.text)
            for text in {file.text, edited}:
                self._own.update(
                    self.all_in("\n".join(p.text for p in file.reading(text).passages))
                )

    def found(self, text: str) -> list[str]:
        return [each for each in self.all_in(text) if each not in self._own]

    def all_in(self, text: str) -> list[str]:
        words = f" {_words(text)} "
        quoted = sorted(each for each in self._quotations if f" {each} " in words)
        rare = self._private.unusual_in(text)
        # A phone or card number may be written with spaces.
        values = re.findall(r"\+?\d[\d ().-]{5,}\d|[^\s\"'`,;]*[^\s\"'`,;.]", text)
        secret = [value for value in values if self._masker.mask_known(value) != value]
        return list(dict.fromkeys([*quoted, *self._private.found(text), *rare, *secret]))


def _as_episode(task: Task) -> Json:
    asked = {"role": "user", "content": str(task.data.get("input", ""))}
    return {"messages": [asked], "tools": [], "expected": task.data.get("expected")}


def _answers(task: Task) -> set[str]:
    expected = task.data.get("expected")
    accepted = expected if isinstance(expected, list) else [expected]
    return {_words(str(each)) for each in accepted if each is not None}


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))
